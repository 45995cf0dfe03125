"""The result table and the common options of the benchmarks."""

import argparse
import json
import sys
from dataclasses import asdict, dataclass
from typing import Self


@dataclass(frozen=True)
class Row:
    """One measurement of fedasr (`ours`), optionally with that of a baseline (`peer`).

    A higher `ratio` is better. `target` is a ratio if it ends in x, and otherwise a value in `unit`.
    """

    name: str
    unit: str
    ours: float
    peer: float | None = None
    ratio: float | None = None
    target: str | None = None

    @classmethod
    def from_speeds(cls, name: str, unit: str, ours: float, peer: float, target: str | None = None) -> Self:
        return cls(name, unit, ours, peer, ours / peer, target)

    @classmethod
    def from_costs(cls, name: str, unit: str, ours: float, peer: float, target: str | None = None) -> Self:
        return cls(name, unit, ours, peer, peer / ours, target)


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--json", action="store_true", help="print one JSON list")
    return parser


def print_progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_results(rows: list[Row], as_json: bool) -> None:
    if as_json:
        print(json.dumps([asdict(row) for row in rows]))
        return
    lines = [["", "unit", "ours", "peer", "ratio", "target"]]
    for row in rows:
        numbers = map(_format_number, (row.ours, row.peer, row.ratio))
        lines.append([row.name, row.unit, *numbers, row.target or ""])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2f}"
