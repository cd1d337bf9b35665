"""Reads the one worksheet of an Excel or OpenDocument workbook that holds the table."""

from pathlib import Path

import numpy as np
import pyarrow as pa
lazy import python_calamine as calamine

from gmh_jax.data.readers import grid
from gmh_jax.data.readers.cells import Cells, make_cells
from gmh_jax.data.readers.column_names import Schema
from gmh_jax.data.readers.options import FileOptions
from gmh_jax.data.readers.table import RawTable, make_empty_table
from gmh_jax.data.readers.text import get_suffix, open_file
from gmh_jax.data.readers.values import format_value
from gmh_jax.errors import InputError


def read_workbook(path: Path, schema: Schema, options: FileOptions) -> RawTable:
    """Reads the only visible worksheet that has a header, or else the only visible worksheet."""
    sheets = _read_sheets(path)
    if not sheets:
        return make_empty_table(str(path), schema)
    samples = {name: cells.to_rows(grid.SAMPLE_ROW_COUNT) for name, cells in sheets.items()}
    layouts = {name: grid.find_header(rows, schema, options) for name, rows in samples.items()}
    name, *other_names = [name for name, layout in layouts.items() if layout] or sheets
    if other_names:
        raise InputError(
            f"{path}: any of the sheets {', '.join(map(repr, [name, *other_names]))} could hold the table. Put all rows"
            f" on one sheet with the header {', '.join(schema.roles)}, or save that sheet as a separate file."
        )
    cells = sheets[name]
    rows = samples[name]
    source = f"{path}, sheet {name!r}"
    location = f"{source}, row {cells.line_index[grid.count_titles(rows, schema)] + 1}"
    layout = layouts[name] or grid.infer_headerless_layout(rows, schema, options, location)
    for row, line_index in zip(rows[: layout.title_count], cells.line_index, strict=False):
        grid.log_title(f"{source}, row {line_index + 1}", " ".join(filter(None, row)))
    cells = cells.filter_rows(np.arange(len(cells.start)) >= layout.skipped_row_count)
    cells = grid.drop_repeated_headers(cells, layout.match)
    indices = layout.match.required_indices + layout.match.attribute_indices
    columns = {index: pa.chunked_array([cells.get_column(index)]) for index in indices}
    description = f"the sheet {name!r} of a workbook"
    return RawTable(columns, layout.match, source, description, cells.line_index + 1, may_escape_formulas=True)


def _read_sheets(path: Path) -> dict[str, Cells]:
    """Returns the visible worksheets that are not empty, by name."""
    try:
        with open_file(path, "rb") as file, calamine.load_workbook(file) as workbook:
            has_merged_cells = get_suffix(path) != ".ods"
            sheets = {
                sheet.name: _read_cells(workbook, sheet.name, has_merged_cells)
                for sheet in workbook.sheets_metadata
                if sheet.typ == calamine.SheetTypeEnum.WorkSheet and sheet.visible == calamine.SheetVisibleEnum.Visible
            }
    except calamine.CalamineError as error:
        raise InputError(
            f"{path} is not a readable workbook ({error}). Save it as CSV, or again without a password."
        ) from None
    return {name: cells for name, cells in sheets.items() if len(cells.start)}


def _read_cells(workbook: calamine.CalamineWorkbook, name: str, has_merged_cells: bool) -> Cells:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merged_cells)
    rows = [list(map(format_value, row)) for row in sheet.to_python(skip_empty_area=False)]
    # A cell that is merged over several rows stores its value in the first row only.
    if has_merged_cells:
        for (first_row, column), (last_row, _) in sheet.merged_cell_ranges:
            for row in rows[first_row + 1 : last_row + 1]:
                row[column : column + 1] = rows[first_row][column : column + 1]
    return make_cells(rows)
