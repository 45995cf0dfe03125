"""Reads and writes a report directory: one run's report, or several runs joined."""

import json
from collections import Counter
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_jsonable_python

from fl_app.common.files import atomic_write
from fl_app.errors import UserError
from fl_app.federation.protocol.run_record import Report
from fl_app.report.csv_report import render_csv_files, render_language_csv
from fl_app.report.html_report import render_html_report
from fl_app.report.metrics import ReportMetrics, find_source_report

_MAX_FILE_BYTES = 1 << 30
_LANGUAGE_FILE = "languages.csv"


class _JoinedReport(BaseModel):
    format: Literal[1]
    runs: list[Report] = Field(min_length=2)


@dataclass(frozen=True)
class ReportBundle:
    """The reports of one or more runs that can be compared."""

    reports: tuple[Report, ...]

    @classmethod
    def read(cls, *directories: Path) -> Self:
        """Read the report.json of each directory. Raises UserError if the runs cannot be joined."""
        reports = [report for directory in directories for report in _read_reports(directory / Report.FILE)]
        for first, second in combinations(reports, 2):
            if cause := _find_incompatibility(first, second):
                raise UserError(f"The runs {first.run} and {second.run} cannot be joined: {cause}")
        return cls(tuple(reports))

    def to_json(self) -> dict[str, Any]:
        """Return the content of report.json."""
        runs = [report.model_dump(mode="json") for report in self.reports]
        if len(runs) == 1:
            return runs[0]
        nodes: dict[str, Any] = {}
        metrics = ReportMetrics(self.reports)
        for name, node in metrics.nodes.items():
            scores = {model: score and score.model_dump(mode="json") for model, score in node.results.items()}
            nodes[name] = {"role": node.role, "models": scores}
        return {
            "format": 1,
            "nodes": nodes,
            "languages": to_jsonable_python(metrics.language_totals),
            "rounds": runs[self.reports.index(find_source_report(self.reports, "federated"))]["rounds"],
            "runs": runs,
        }

    def write(self, directory: Path, *, with_json: bool) -> list[Path]:
        """Write the HTML and CSV files, and report.json if `with_json`. Return their paths."""
        files = render_files(self, directory)
        if with_json:
            files[Report.FILE] = json.dumps(self.to_json(), indent=1).encode()
        for name, content in files.items():
            with atomic_write(directory / name) as temporary_path:
                temporary_path.write_bytes(content)
        return [directory / name for name in files]


def render_files(bundle: ReportBundle, directory: Path | None = None) -> dict[str, bytes]:
    """Return the content of the HTML and CSV files by file name.

    A run in one language has no languages.csv, unless `directory` has one, which would otherwise be stale.
    """
    metrics = ReportMetrics(bundle.reports)
    texts = {"report.html": render_html_report(metrics)} | render_csv_files(metrics)
    if metrics.is_multilingual or (directory and (directory / _LANGUAGE_FILE).exists()):
        texts[_LANGUAGE_FILE] = render_language_csv(metrics)
    return {name: text.encode() for name, text in texts.items()}


def _read_reports(file: Path) -> list[Report]:
    if not file.is_file():
        raise UserError(f"{file.parent}: expected the directory of a run, and found no {file.name} in it.")
    if file.stat().st_size > _MAX_FILE_BYTES:
        raise UserError(f"{file}: expected at most {_MAX_FILE_BYTES >> 30} GiB.")
    try:
        content = json.loads(file.read_bytes(), object_pairs_hook=_reject_duplicate_keys)
        is_joined = isinstance(content, dict) and "runs" in content
        return _JoinedReport.model_validate(content).runs if is_joined else [Report.model_validate(content)]
    except ValidationError as error:
        detail = error.errors()[0]
        location = " > ".join(map(str, (file, *detail["loc"])))
        raise UserError(
            f"{location}: {detail['msg']}. The file is damaged, or from a newer fedasr."
        ) from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file}: expected a report in JSON: {error}.") from error


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON parsers differ on which duplicate they keep, so the other value would go unverified."""
    if len(content := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} occurs twice")
    return content


def _find_incompatibility(first: Report, second: Report) -> str | None:
    if first.run == second.run:
        return "they are the same run."
    if shared := [model for model in first.job.trains if model in second.job.trains]:
        return f"both train a `{shared[0]}` model."
    normalisers = [
        f"version {report.normaliser_version} for `{', '.join(report.job.languages)}`"
        for report in (first, second)
    ]
    if normalisers[0] != normalisers[1]:
        return f"their normalisers differ: {', and '.join(normalisers)}."
    datasets = {
        name: (node.speech, other_node.speech)
        for name, node in first.nodes.items()
        if (other_node := second.nodes.get(name)) and node.speech and other_node.speech
    }
    for name, (left, right) in datasets.items():
        # An older report has no test set fingerprint, only that of the whole dataset.
        if left.fingerprint != right.fingerprint and (
            not left.test_fingerprint or left.test_fingerprint != right.test_fingerprint
        ):
            return (
                f"their test sets differ at {name} ({left.test.utterances} and {right.test.utterances} "
                "utterances). Use the same corpus and `data.max_test_minutes`."
            )
    return None if datasets else "they have no node in common."
