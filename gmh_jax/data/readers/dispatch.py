"""Dispatches a source to the reader of its format, and reads tables in which every cell is required."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gmh_jax.data.readers import formats
from gmh_jax.data.readers.column_names import CANDIDATES, FACTS, VERDICT_NAME, Schema
from gmh_jax.data.readers.column_selection import select_triple_columns
from gmh_jax.data.readers.delimited import read_delimited
from gmh_jax.data.readers.frames import is_frame, read_frame
from gmh_jax.data.readers.json_lines import read_json_lines
from gmh_jax.data.readers.options import FileOptions
from gmh_jax.data.readers.parquet import is_parquet_directory, read_parquet
from gmh_jax.data.readers.rdf import read_rdf
from gmh_jax.data.readers.table import RawTable, Table, is_filled, make_triple_table
from gmh_jax.data.readers.text import get_suffix
from gmh_jax.data.readers.workbook import read_workbook
from gmh_jax.data.spreadsheet import FORMULA_ESCAPE_PATTERN
from gmh_jax.errors import InputError


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def is_output_header(header: tuple[str, ...] | None) -> bool:
    """Returns whether `header` is that of a file written by `gmh complete` or `gmh score`."""
    names = {cell.casefold() for cell in header or ()}
    return {"confidence", "path"} <= names or {"score", "conditional_confidence"} <= names


def read_raw_table(source: Any, schema: Schema, options: FileOptions) -> RawTable:
    """Reads a data frame, or a path in any tabular format."""
    if is_path(source):
        raw = _read_file(Path(source).expanduser(), schema, options)
    else:
        raw = read_frame(source, schema, options)
    if raw.may_escape_formulas and (is_output_header(raw.match.header) or raw.match.find_columns((VERDICT_NAME,))):
        unescaped = {
            index: pc.replace_substring_regex(column, *FORMULA_ESCAPE_PATTERN) for index, column in raw.columns.items()
        }
        return raw._replace(columns=unescaped)
    return raw


def read_triple_source(source: Any, options: FileOptions) -> Table | RawTable:
    """Reads any source of triples. RDF and iterables give a Table, since they have no columns to select."""
    if is_path(source) and get_suffix(Path(source)) in formats.RDF_SUFFIXES:
        return read_rdf(Path(source).expanduser(), options.encoding)
    if is_path(source) or is_frame(source):
        return read_raw_table(source, FACTS._replace(has_attributes=options.keeps_attributes), options)
    if not hasattr(source, "__iter__"):
        raise InputError(f"Facts are a file, a data frame or a list of triples, not a {type(source).__name__}.")
    return make_triple_table(source)


def read_table(source: Any, options: FileOptions) -> Table:
    """Reads every row of head, relation and tail, as for queries. `read_facts` reads the rows that are facts."""
    content = read_triple_source(source, options)
    if isinstance(content, Table):
        return content
    table = select_triple_columns(content)
    table = table.filter_rows(np.any([is_filled(column) for column in table.columns], axis=0))
    check_filled(table, FACTS.roles)
    return table


def read_names(path: Path, encoding: str | None) -> Table:
    """Reads a file with one name per row."""
    raw = read_raw_table(path, CANDIDATES, FileOptions(encoding=encoding))
    table = raw.select_columns(raw.match.mappings[0].indices)
    check_filled(table, CANDIDATES.roles)
    return table


def check_filled(table: Table, roles: tuple[str, ...]) -> None:
    """Raises InputError at the first empty cell. `roles` names the columns of `table`."""
    is_empty = ~np.column_stack([is_filled(column) for column in table.columns])
    if is_empty.any():
        row, index = np.argwhere(is_empty)[0].tolist()
        raise InputError(
            f"{table.format_location(row)}: the {roles[index]} cell is empty. Fill it in, or delete the row."
        )


def _read_file(path: Path, schema: Schema, options: FileOptions) -> RawTable:
    suffix = get_suffix(path)
    if suffix in formats.PARQUET_SUFFIXES or is_parquet_directory(path):
        return read_parquet(path, schema, options)
    if suffix in formats.WORKBOOK_SUFFIXES:
        return read_workbook(path, schema, options)
    if suffix in formats.JSON_LINES_SUFFIXES:
        return read_json_lines(path, schema, options)
    if suffix in formats.RDF_SUFFIXES:
        raise InputError(f"{path} is RDF, but a table is needed here. {schema.format_remedy()}")
    formats.check_suffix(path)
    return read_delimited(path, schema, options)
