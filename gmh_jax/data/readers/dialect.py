"""Detects the delimiter of a text file from its first lines, together with its layout."""

import itertools
import re
import statistics
from pathlib import Path
from typing import NamedTuple

from gmh_jax.data.readers import grid
from gmh_jax.data.readers.cells import split_lines
from gmh_jax.data.readers.column_names import Schema
from gmh_jax.data.readers.options import FileOptions
from gmh_jax.data.readers.text import get_suffix
from gmh_jax.errors import InputError, format_option

_DELIMITER_NAMES = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars", " ": "spaces"}
_DEFAULT_DELIMITERS = "\t,;|"
_QUOTED_CELL = re.compile(r'(?<![^\t,;|\n])"[^"]*(?:""[^"]*)*"(?![^\t,;|\n])')


class Dialect(NamedTuple):
    delimiter: str
    layout: grid.GridLayout
    skipped_lines: list[int]  # The 0-based line of each title, and then of the header.


class _Sample(NamedTuple):
    delimiter: str
    rows: list[list[str]]
    line_indices: list[int]

    def make_dialect(self, layout: grid.GridLayout) -> Dialect:
        return Dialect(self.delimiter, layout, self.line_indices[: layout.skipped_row_count])


def detect_dialect(path: Path, lines: list[str], line_offset: int, schema: Schema, options: FileOptions) -> Dialect:
    """Detects the dialect from `lines`: the first non-blank block, which follows `line_offset` lines of the file."""
    nonblank_indices = (index for index, line in enumerate(lines) if not is_blank(line))
    line_indices = list(itertools.islice(nonblank_indices, grid.SAMPLE_ROW_COUNT))
    lines = lines[: line_indices[-1] + 1]
    delimiters = options.delimiter or ("\t " if options.has_count_line else _DEFAULT_DELIMITERS)
    samples = [sample for delimiter in delimiters if (sample := _make_sample(lines, delimiter)).rows]
    samples = samples or [_Sample("\t", [[lines[line_indices[0]]]], line_indices[:1])]
    if delimiters == _DEFAULT_DELIMITERS and schema.is_triple and not any(map(_splits_majority_of_rows, samples)):
        space_sample = _make_sample(lines, " ")
        samples = [space_sample] if _splits_majority_of_rows(space_sample) else samples
    # A header that is a row's only cell matches under every delimiter, so the sample with most columns goes first.
    for sample in sorted(samples, key=lambda sample: -max(map(grid.get_extent, sample.rows))):
        if layout := grid.find_header(sample.rows, schema, options):
            return sample.make_dialect(layout)
    sample = _select_sample(path, samples, len(schema.roles), lines)
    if is_interaction_format(path, schema, options):
        options = FileOptions(("1", "2", "3"))
    if sample.delimiter == " ":
        # A comment becomes a row of one cell, which is a title.
        sample = sample._replace(rows=[row[:1] if row[0] == "#" else row for row in sample.rows])
    if sample.delimiter == " " and delimiters == _DEFAULT_DELIMITERS:
        remedy = (
            f"The cells were split at spaces. {schema.format_remedy()} If names contain spaces, separate the cells by"
            f" tabs, or specify another delimiter with {format_option('delimiter')}."
        )
        schema = schema._replace(format_remedy=lambda: remedy)
    location = f"{path}, line {line_offset + sample.line_indices[grid.count_titles(sample.rows, schema)] + 1}"
    return sample.make_dialect(grid.infer_headerless_layout(sample.rows, schema, options, location))


def is_interaction_format(path: Path, schema: Schema, options: FileOptions) -> bool:
    """Returns whether a file without a header follows Cytoscape's SIF, in which a row has any number of tails."""
    return get_suffix(path) == ".sif" and schema.is_triple and options.columns is None


def is_blank(line: str) -> bool:
    """Returns whether `line` has only whitespace and delimiters, which is how a spreadsheet saves an empty row."""
    return not line.strip("\t,; ").strip()


def format_delimiter(delimiter: str) -> str:
    return _DELIMITER_NAMES.get(delimiter, repr(delimiter))


def _make_sample(lines: list[str], delimiter: str) -> _Sample:
    cells = split_lines(lines, delimiter)
    return _Sample(delimiter, cells.to_rows(), cells.line_index.tolist())


def _splits_majority_of_rows(sample: _Sample) -> bool:
    """Returns whether half of the rows below the titles, and at least 5% of all rows, have several cells."""
    rows = list(itertools.dropwhile(lambda row: len(row) == 1, sample.rows))
    split_count = sum(len(row) > 1 for row in rows)
    return split_count > 0 and 2 * split_count >= len(rows) and 20 * split_count >= len(sample.rows)


def _select_sample(path: Path, samples: list[_Sample], role_count: int, lines: list[str]) -> _Sample:
    """Selects the delimiter of a file without a header.

    It must occur outside quoted cells. A tab is preferred, since names rarely contain one. Otherwise the best delimiter
    gives the most rows of equal length, and is least often followed by a space, as punctuation is.
    """

    def count_regular_rows(sample: _Sample) -> int:
        counts = [count for count in map(grid.count_filled_cells, sample.rows) if count >= role_count]
        return counts.count(statistics.mode(counts)) if counts else 0

    def score_delimiter(sample: _Sample) -> tuple[int, int]:
        return count_regular_rows(sample), -sum(line.count(sample.delimiter + " ") for line in lines)

    if role_count == 1:
        return next(filter(_has_only_trailing_delimiters, samples[1:]), samples[0])
    unquoted_text = _QUOTED_CELL.sub("", "\n".join(lines))
    samples = [sample for sample in samples if sample.delimiter in unquoted_text] or samples
    first = samples[0]
    if len(samples) == 1 or (first.delimiter == "\t" and 2 * count_regular_rows(first) >= len(first.rows)):
        return first
    best, second = sorted(samples, key=score_delimiter, reverse=True)[:2]
    if not count_regular_rows(best):
        default_delimiter = "," if get_suffix(path) == ".csv" else "\t"
        return max(samples, key=lambda sample: (max(map(len, sample.rows)), sample.delimiter == default_delimiter))
    if score_delimiter(best) == score_delimiter(second):
        raise InputError(
            f"{path}, line {best.line_indices[0] + 1}: its cells could be separated by"
            f" {format_delimiter(best.delimiter)} or by {format_delimiter(second.delimiter)}. Add a header, or specify"
            f" the delimiter with {format_option('delimiter')}."
        )
    return best


def _has_only_trailing_delimiters(sample: _Sample) -> bool:
    return all(len(row) > 1 and grid.get_extent(row) == 1 for row in sample.rows)
