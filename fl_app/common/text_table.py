"""Plain-text tables for the terminal."""

from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Pad the cells to their column's width. The first column is left-aligned, the others right-aligned."""
    first_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([row[0].ljust(first_width), *map(str.rjust, row[1:], widths)]) for row in rows)
