"""Splits lines into cells. A cell wholly in double quotes is unquoted; any other quotation mark is part of its name."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_CONTEXT_LINE_COUNT = 100
_MIN_UNIFORM_LINE_COUNT = 4


class Cells(NamedTuple):
    """The non-blank rows of a block of lines. Row i is `text[start[i] : start[i] + length[i]]`."""

    text: pa.Array  # Without leading and trailing whitespace.
    start: np.ndarray
    length: np.ndarray
    line_index: np.ndarray  # The 0-based line of the block at which each row begins.
    filled_offsets: np.ndarray  # [cells + 1]: the number of non-empty cells before each cell.

    def count_filled(self, start: int, stop: int | np.ndarray) -> np.ndarray:
        """Counts each row's non-empty cells in the columns from `start` up to `stop`."""
        count_before_start = self.filled_offsets[self.start + np.minimum(start, self.length)]
        return self.filled_offsets[self.start + np.minimum(stop, self.length)] - count_before_start

    def filter_rows(self, mask: np.ndarray) -> Cells:
        return self._replace(start=self.start[mask], length=self.length[mask], line_index=self.line_index[mask])

    def get_column(self, index: int) -> pa.Array:
        """Returns the column `index`, with an empty cell for each row that ends before it."""
        is_missing = self.length <= index
        if not is_missing.any():
            return self.text.take(self.start + index)
        return self.text.take(pa.array(self.start + index, mask=is_missing)).fill_null("")

    def to_rows(self, max_rows: int | None = None) -> list[list[str]]:
        ranges = zip(self.start[:max_rows].tolist(), self.length[:max_rows].tolist(), strict=True)
        return [self.text.slice(start, length).to_pylist() for start, length in ranges]


def make_cells(rows: Sequence[Sequence[str]]) -> Cells:
    row_array = pa.array(rows, pa.list_(pa.string()))
    offsets = np.asarray(row_array.offsets)
    return _index_cells(pc.utf8_trim_whitespace(row_array.values), offsets[:-1], np.diff(offsets))


def split_lines(lines: list[str], delimiter: str) -> Cells:
    """Splits `lines` at `delimiter`. If that is a space, a run of spaces is one delimiter.

    Arrow splits all lines at once. Only those with a delimiter, quote or line break inside quotes are reparsed.
    """
    rows = pc.split_pattern(pa.array(lines, pa.string()), delimiter)
    text = pc.utf8_trim_whitespace(rows.values)
    offsets = np.asarray(rows.offsets)
    start = offsets[:-1].copy()
    length = np.diff(offsets)
    opens_quote = pc.starts_with(text, '"')
    if opens_quote.true_count:
        is_simple = pc.match_substring_regex(text, '^"[^"]*"$')
        text = pc.if_else(is_simple, pc.utf8_trim(text, '"'), text)
        complex_lines = pc.list_parent_indices(rows).filter(pc.and_not(opens_quote, is_simple))
        reparsed: list[str] = []
        for index in np.unique(np.asarray(complex_lines)).tolist():
            if length[index]:
                row, line_count = _parse_record(lines, index, delimiter)
                start[index] = len(text) + len(reparsed)
                length[index] = len(row)
                length[index + 1 : index + line_count] = 0
                reparsed += row
        text = pc.utf8_trim_whitespace(pa.concat_arrays([text, pa.array(reparsed, pa.string())]))
    cells = _index_cells(text, start, length)
    return _drop_empty_cells(cells) if delimiter == " " else cells


def _index_cells(text: pa.Array, start: np.ndarray, length: np.ndarray) -> Cells:
    filled_offsets = np.concatenate([[0], np.cumsum(np.asarray(pc.binary_length(text)) > 0)])
    cells = Cells(text, start, length, np.arange(len(start)), filled_offsets)
    return cells.filter_rows(cells.count_filled(0, length) > 0)


def _drop_empty_cells(cells: Cells) -> Cells:
    text = cells.text.filter(pc.not_equal(cells.text, ""))
    start = cells.filled_offsets[cells.start]
    return Cells(text, start, cells.count_filled(0, cells.length), cells.line_index, np.arange(len(text) + 1))


def _parse_record(lines: list[str], start: int, delimiter: str) -> tuple[list[str], int]:
    """Returns the row that begins at `lines[start]`, and the number of lines that it spans."""
    for strip_padding in (False, True):
        source = (lines[index] + "\n" for index in range(start, len(lines)))
        if strip_padding:
            source = (re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', line) for line in source)
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            row = next(reader)
        except csv.Error:
            continue
        stop = start + reader.line_num
        spans_tab_rows = delimiter == "\t" and _spans_tab_rows(row, lines[start:stop])
        if not spans_tab_rows and not _are_separate_rows(lines, start, stop, delimiter):
            return row, reader.line_num
    return lines[start].split(delimiter), 1


def _spans_tab_rows(row: list[str], lines: list[str]) -> bool:
    """Returns whether a quoted cell of `row`, which was parsed from `lines`, joins complete tab-separated rows.

    Tab-separated files are often written without quoting, and free text rarely has tabs on every line.
    """
    if not any("\t" in cell and "\n" in cell for cell in row):
        return False
    tab_counts = {line.count("\t") for line in lines if line.strip()}
    return min(tab_counts) > 1 or tab_counts == {1}


def _are_separate_rows(lines: list[str], start: int, stop: int, delimiter: str) -> bool:
    """Returns whether `lines[start:stop]` are rows between two unpaired quotes, and not one multi-line record."""
    rows = [line.split(delimiter) for line in lines[start:stop] if line.strip()]
    width = len(rows[0])
    continuations = [row for row in rows[1:] if len(row) == width]
    if width < 2 or 2 * len(continuations) < len(rows):
        return False
    context = lines[max(0, start - _CONTEXT_LINE_COUNT) : start] + lines[stop : stop + _CONTEXT_LINE_COUNT]
    context_rows = [line.split(delimiter) for line in context if '"' not in line]
    context_rows = [row for row in context_rows if len(row) == width]
    if len(continuations) + 1 == len(rows) >= _MIN_UNIFORM_LINE_COUNT and 2 * len(context_rows) >= len(context):
        return True
    # Rows of facts repeat their relations and entities in the same column, which lines of free text do not.
    context_cells = {(index, cell) for row in context_rows for index, cell in enumerate(row) if cell}
    return width > 2 and any(not context_cells.isdisjoint(enumerate(row)) for row in continuations)
