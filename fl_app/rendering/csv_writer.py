"""CSV for spreadsheets: no cell is evaluated as a formula."""

import csv
import io
from collections.abc import Iterable
from typing import Any

from fl_app.common.tables import escape_formula

CsvRow = dict[str, Any]


def format_csv(columns: str, rows: Iterable[CsvRow]) -> str:
    """Return `rows` as CSV text. `columns` holds the column names, separated by spaces."""
    text = io.StringIO()
    text.write("\ufeff")  # Excel needs the byte order mark to detect UTF-8.
    writer = csv.DictWriter(text, columns.split())
    writer.writeheader()
    writer.writerows({column: _format_cell(value) for column, value in row.items()} for row in rows)
    return text.getvalue()


def _format_cell(value: object) -> object:
    if isinstance(value, str):
        return escape_formula(value)
    return f"{value:z.6f}".rstrip("0").rstrip(".") if isinstance(value, float) else value
