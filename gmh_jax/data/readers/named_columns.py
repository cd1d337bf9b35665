"""Loads the required columns of a source that stores column names: a data frame, Parquet or JSON Lines."""

import contextlib
import re
from collections.abc import Callable, Sequence

import pyarrow as pa

from gmh_jax.data.readers.column_names import STANDARD_HEADERS, Schema
from gmh_jax.data.readers.columns import ColumnMapping, make_unknown_columns_error, match_header, match_positions
from gmh_jax.data.readers.options import FileOptions
from gmh_jax.data.readers.table import RawTable
from gmh_jax.errors import InputError

_GENERATED_NAME = re.compile(r"(column_?|f|_c)?\d+")
"""The default column names of pandas, Polars, Arrow and Spark."""


def load_named_columns(
    names: Sequence[str],
    load_column: Callable[[int], pa.ChunkedArray],
    source: str,
    description: str,
    schema: Schema,
    options: FileOptions,
) -> RawTable:
    """Matches `names` against `schema`, and calls `load_column` with the index of each required column."""
    header = [name.strip() for name in names]
    match = match_header(header, schema, options.columns)
    if match is None and (options.columns or not schema.is_triple or all(map(_GENERATED_NAME.fullmatch, header))):
        match = match_positions(len(header), schema, options.columns)
    if match is None or max(match.required_indices) >= len(header):
        raise make_unknown_columns_error(source, header, schema, options.columns)
    columns = {}
    for index in match.required_indices:
        try:
            columns[index] = load_column(index)
        except InputError:
            # Beside a standard header, a column such as a list of references called "source" is an attribute.
            standard_match = match._replace(mappings=tuple(filter(_is_standard, match.mappings)))
            if not standard_match.mappings or index in standard_match.required_indices:
                raise
            match = standard_match
    for index in match.attribute_indices:
        with contextlib.suppress(InputError):
            columns[index] = load_column(index)
    return RawTable(columns, match, source, description)


def _is_standard(mapping: ColumnMapping) -> bool:
    return mapping.names in STANDARD_HEADERS and not any(mapping.suffix_ranks)
