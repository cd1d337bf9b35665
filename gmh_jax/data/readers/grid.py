"""Finds the titles, header and columns in the rows of a text file or worksheet, and extracts the columns."""

import logging
import statistics
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gmh_jax.data.readers.cells import Cells
from gmh_jax.data.readers.column_names import ABBREVIATED_HEADERS, LABELS, Schema
from gmh_jax.data.readers.columns import (
    ColumnMapping,
    HeaderMatch,
    make_unknown_columns_error,
    match_header,
    parse_positions,
)
from gmh_jax.data.readers.options import FileOptions
from gmh_jax.errors import InputError, format_option

SAMPLE_ROW_COUNT = 200

_MAX_TITLES = 20
_MAX_FULL_TITLES = 3
"""Rows above a header that have enough cells to be data."""

_log = logging.getLogger(__name__)


class GridLayout(NamedTuple):
    match: HeaderMatch
    title_count: int  # The non-blank rows above the header or the data.
    width: int  # Cells from this column on must be empty.
    max_length: int | None  # If the last column is ignored, only a row's length reveals an unquoted delimiter.

    @property
    def skipped_row_count(self) -> int:
        return self.title_count + (self.match.header is not None)


def find_header(rows: list[list[str]], schema: Schema, options: FileOptions) -> GridLayout | None:
    """Returns the layout for the first header among the leading non-blank `rows`, or None."""
    full_row_count = 0
    for index, row in enumerate(rows[: _MAX_TITLES + 1]):
        match = match_header(row, schema, options.columns)
        if match and not _is_abbreviated_fact(match, rows):
            width = get_extent(row)
            last_index = max(max(mapping.indices) for mapping in match.mappings)
            max_length = max(len(row), statistics.mode(map(len, rows[index:])))
            return GridLayout(match, index, width, max_length if last_index + 1 < width else None)
        full_row_count += count_filled_cells(row) >= len(schema.roles)
        if full_row_count > _MAX_FULL_TITLES:
            break
    return None


def count_titles(rows: list[list[str]], schema: Schema) -> int:
    """Counts the titles of a table without a header: the leading rows of one cell."""
    min_cell_count = min(len(schema.roles), 2)
    is_data = [count_filled_cells(row) >= min_cell_count for row in rows[: _MAX_TITLES + 1]]
    return is_data.index(True) if any(is_data) else 0


def infer_headerless_layout(rows: list[list[str]], schema: Schema, options: FileOptions, location: str) -> GridLayout:
    """Assigns the roles to the non-empty columns. `location`, for errors, is that of the first row below the titles."""
    role_count = len(schema.roles)
    title_count = count_titles(rows, schema)
    rows = rows[title_count:]
    filled_indices = statistics.mode(tuple(index for index, cell in enumerate(row) if cell) for row in rows[::-1])
    if positions := parse_positions(options.columns):
        mappings = [positions]
    elif (
        options.columns
        or schema.requires_header
        or (schema.is_triple and len(filled_indices) > role_count and len(rows) > 1)
    ):
        raise make_unknown_columns_error(location, rows[0], schema, options.columns)
    elif schema.is_triple and max(map(len, rows)) == 2:
        raise InputError(
            f"{location}: the table has only two columns, but a fact needs a head, a relation and a tail. Add the"
            f" missing column, give the relation of an edge list with {format_option('default_relation')} or"
            f" {format_option('extra_data', 'RELATION=FILE')}, or specify the delimiter with"
            f" {format_option('delimiter')}."
        )
    elif len(filled_indices) < role_count:
        mappings = [tuple(range(role_count))]
    elif schema is LABELS:
        mappings = [(filled_indices[0], index) for index in filled_indices[1:]]
    else:
        mappings = [filled_indices[:role_count]]
    min_width = max(map(max, mappings)) + 1
    width = max(min_width, statistics.mode(map(len, rows)) if positions or schema is LABELS else 0)
    match = HeaderMatch(None, tuple(map(ColumnMapping, mappings)), is_explicit=bool(positions))
    return GridLayout(match, title_count, width, width if min_width < width else None)


def log_title(location: str, text: str) -> None:
    _log.info("%s: skipped as a title: %r", location, text[:80])


def find_long_rows(cells: Cells, layout: GridLayout) -> np.ndarray:
    return (cells.count_filled(layout.width, cells.length) > 0) | (cells.length > (layout.max_length or np.inf))


def drop_repeated_headers(cells: Cells, match: HeaderMatch) -> Cells:
    """Removes the rows that equal the header, which concatenated files repeat."""
    header = match.header
    indices = match.mappings[0].indices
    if header is None or max(indices) >= len(header):
        return cells
    is_header = np.ones(len(cells.start), bool)
    for index in indices:
        if is_header.any():
            is_header &= np.asarray(pc.equal(cells.get_column(index), pa.scalar(header[index])), bool)
    return cells.filter_rows(~is_header)


def count_filled_cells(row: list[str]) -> int:
    return sum(map(bool, row))


def get_extent(row: list[str]) -> int:
    """Returns the length of a non-blank row without its trailing empty cells."""
    return max(index for index, cell in enumerate(row) if cell) + 1


def _is_abbreviated_fact(match: HeaderMatch, rows: list[list[str]]) -> bool:
    """Returns whether a header such as h, r, t is a fact, because other rows have the relation r."""
    mapping = match.mappings[0]
    header = list(match.header or ())
    if mapping.names not in ABBREVIATED_HEADERS:
        return False
    index = mapping.indices[1]
    return any(row != header and row[index : index + 1] == [header[index]] for row in rows)
