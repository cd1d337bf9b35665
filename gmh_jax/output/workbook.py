"""Writes a table as an Excel workbook, in which every name is a text cell."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import xlsxwriter

from gmh_jax.data.spreadsheet import escape_formula
from gmh_jax.errors import InputError
from gmh_jax.output.formatting import Record

_MAX_ROWS, _MAX_CELL_LENGTH = 1_048_576, 32_767
_PATH_WIDTH, _COLUMN_WIDTH = 90, 22


@contextlib.contextmanager
def open_workbook_writer(path: Path, columns: list[str]) -> Iterator[Callable[[Sequence[Record]], None]]:
    """Yields a function that appends rows. A `verdict` column offers its two values as a list."""
    with xlsxwriter.Workbook(path, {"in_memory": True}) as workbook:
        sheet, row_count = workbook.add_worksheet("facts"), 1
        sheet.write_row(0, 0, columns, workbook.add_format({"bold": True}))
        sheet.freeze_panes(1, 0)
        percentage = workbook.add_format({"num_format": "0.0%"})
        for index, name in enumerate(columns):
            width = _PATH_WIDTH if name.startswith("path") else _COLUMN_WIDTH
            sheet.set_column(index, index, width, percentage if name.endswith("confidence") else None)

        def write_rows(rows: Sequence[Record]) -> None:
            nonlocal row_count
            for row in rows:
                for index, value in enumerate(row[name] for name in columns):
                    is_text = isinstance(value, str)
                    if row_count == _MAX_ROWS or (is_text and len(value) >= _MAX_CELL_LENGTH):
                        raise InputError("The table has more rows, or a longer cell, than a workbook holds. Write CSV.")
                    if not is_text:
                        sheet.write(row_count, index, value)
                    elif value:
                        sheet.write_string(row_count, index, escape_formula(value))
                row_count += 1

        yield write_rows
        sheet.autofilter(0, 0, row_count - 1, len(columns) - 1)
        if "verdict" in columns:
            index = columns.index("verdict")
            sheet.data_validation(1, index, row_count, index, {"validate": "list", "source": ["accept", "reject"]})
