"""Reads delimited text, a block of lines at a time."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from gmh_jax.data.readers import grid
from gmh_jax.data.readers.cells import Cells, make_cells, split_lines
from gmh_jax.data.readers.column_names import Schema
from gmh_jax.data.readers.dialect import Dialect, detect_dialect, format_delimiter, is_blank, is_interaction_format
from gmh_jax.data.readers.formats import check_delimited_content
from gmh_jax.data.readers.options import FileOptions, format_columns_option
from gmh_jax.data.readers.table import RawTable, make_empty_table
from gmh_jax.data.readers.text import make_decoding_error, open_text
from gmh_jax.errors import InputError, format_option

_BLOCK_SIZE = 2**22
_MAX_LINE_LENGTH = 2**24
_MAX_LINES_PER_CELL = 1000
"""A block does not end inside quotes, unless they stay open for more lines than this."""


def read_delimited(path: Path, schema: Schema, options: FileOptions) -> RawTable:
    """Detects the dialect from the first non-blank block, and reads the columns that `schema` requires."""
    blocks = itertools.dropwhile(lambda block: all(map(is_blank, block[1])), _read_blocks(path, options.encoding))
    if (first_block := next(blocks, None)) is None:
        return make_empty_table(str(path), schema)
    first_offset, first_lines = first_block
    check_delimited_content(path, next(itertools.filterfalse(is_blank, first_lines)))
    dialect = detect_dialect(path, first_lines, first_offset, schema, options)
    match = dialect.layout.match
    last_skipped_line = first_offset + max(dialect.skipped_lines, default=-1)
    chunks: dict[int, list[pa.Array]] = {index: [] for index in match.required_indices + match.attribute_indices}
    line_numbers = []
    for line_offset, lines in itertools.chain([first_block], blocks):
        cells = split_lines(lines, dialect.delimiter)
        cells = cells.filter_rows(cells.line_index + line_offset > last_skipped_line)
        if match.header is None and is_interaction_format(path, schema, options):
            cells = _expand_interactions(cells)
        else:
            _check_row_lengths(path, lines, line_offset, cells, dialect, schema)
        cells = grid.drop_repeated_headers(cells, match)
        for index, column_chunks in chunks.items():
            column_chunks.append(cells.get_column(index))
        line_numbers.append((cells.line_index + line_offset + 1).astype(np.uint32))
    for index in dialect.skipped_lines[options.has_count_line : dialect.layout.title_count]:
        grid.log_title(f"{path}, line {first_offset + index + 1}", first_lines[index])
    columns = {index: pa.chunked_array(column_chunks) for index, column_chunks in chunks.items()}
    header_note = "with a header" if match.header else "without a header"
    description = f"text separated by {format_delimiter(dialect.delimiter)}, {header_note}"
    row_numbers = np.concatenate(line_numbers)
    return RawTable(columns, match, str(path), description, row_numbers, "line", may_escape_formulas=True)


def _read_blocks(path: Path, encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    """Yields the number of preceding lines and the lines of each block."""
    line_offset = 0
    with open_text(path, encoding) as file:
        while text := file.read(_BLOCK_SIZE):
            parts = [text]
            quote_count = text.count('"')
            while len(parts) == 1 or (quote_count % 2 and len(parts) < _MAX_LINES_PER_CELL):
                parts.append(file.readline(_MAX_LINE_LENGTH))
                quote_count += parts[-1].count('"')
                if len(parts[-1]) == _MAX_LINE_LENGTH:
                    raise InputError(
                        f"{path} has a line of over {_MAX_LINE_LENGTH:,} characters. Write one row per line."
                    )
            text = "".join(parts)
            if "\0" in text:
                raise make_decoding_error(path, line_offset + text.count("\n", 0, text.index("\0")) + 1, encoding)
            # Concatenated files keep their byte-order marks.
            lines = text.removeprefix("\ufeff").replace("\n\ufeff", "\n").removesuffix("\n").split("\n")
            yield line_offset, lines
            line_offset += len(lines)


def _expand_interactions(cells: Cells) -> Cells:
    """Returns one row per tail of each SIF row. A row without a tail stays one row."""
    rows = cells.to_rows()
    tails = [list(filter(None, row[2:])) or [""] for row in rows]
    expanded = make_cells([[*row[:2], tail] for row, row_tails in zip(rows, tails, strict=True) for tail in row_tails])
    return expanded._replace(line_index=np.repeat(cells.line_index, list(map(len, tails))))


def _check_row_lengths(
    path: Path, lines: list[str], line_offset: int, cells: Cells, dialect: Dialect, schema: Schema
) -> None:
    """Raises InputError at the first row with too many or too few cells."""
    match = dialect.layout.match
    min_length = 1 + min(max(mapping.indices[: schema.required_count]) for mapping in match.mappings)
    is_long = grid.find_long_rows(cells, dialect.layout)
    if match.header is None and match.is_explicit:
        # Explicit positions allow optional trailing cells, unless the extra delimiter looks like punctuation.
        for row in np.flatnonzero(is_long).tolist():
            is_long[row] = _is_used_as_punctuation(dialect.delimiter, lines[cells.line_index[row]])
    is_invalid = is_long | (cells.length < min_length)
    if not is_invalid.any():
        return
    row = int(is_invalid.argmax())
    if is_long[row]:
        remedy = "Put double quotes around a name that contains the delimiter."
        if schema.is_triple and not match.header:
            remedy += f" If the extra cells are attributes, add {format_columns_option([1, 2, 3])}."
    elif cells.length[row] == 1:
        remedy = f"Complete the row, or specify the file's delimiter with {format_option('delimiter')}."
    else:
        remedy = "Add the missing cells."
    line_index = cells.line_index[row]
    raise InputError(
        f"{path}, line {line_offset + line_index + 1}: expected {', '.join(schema.roles)} in"
        f" {max(dialect.layout.width, min_length)} columns separated by {format_delimiter(dialect.delimiter)}, but"
        f" found {cells.length[row]} in {lines[line_index][:80]!r}. {remedy}"
    )


def _is_used_as_punctuation(delimiter: str, line: str) -> bool:
    """Returns whether `delimiter` follows a word and precedes a space, outside quotes."""
    if delimiter in "\t ":
        return False
    return bool(re.search(rf"\S{re.escape(delimiter)} ", re.sub(r'"[^"]*"', '""', line)))
