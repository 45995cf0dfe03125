"""Reads Excel and OpenDocument workbooks."""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from fl_app.common.text_files import escape_surrogates
from fl_app.errors import UserError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def read_workbook(path: Path) -> Iterator[tuple[str, list[list[Any]]]]:
    """Yield the name and the rows of each visible sheet. `format_cell` converts a cell to text."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(path) as workbook:
            for metadata in workbook.sheets_metadata:
                if metadata.visible == SheetVisibleEnum.Visible:
                    sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
                    yield metadata.name, sheet.to_python(skip_empty_area=False)
    except (CalamineError, OSError) as error:
        raise UserError(
            f"{path}: expected a workbook, but cannot read it ({error}). Check the path, or save it again."
        ) from None


def format_cell(value: object) -> str:
    """Return a workbook or JSON value as it was typed: 7.0 gives "7". None and NaN give ""."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return "" if value != value else repr(value).removesuffix(".0")
    return "" if value is None else escape_surrogates(str(value).strip())
