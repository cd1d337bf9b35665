"""Detects and reads data frames. Importing this module does not import Arrow."""

from typing import Any

lazy import pyarrow as pa

from gmh_jax.data.readers.column_names import Schema
from gmh_jax.data.readers.options import FileOptions
from gmh_jax.errors import InputError
lazy from gmh_jax.data.readers.named_columns import load_named_columns
lazy from gmh_jax.data.readers.table import RawTable
lazy from gmh_jax.data.readers.values import convert_array, convert_values

FRAME_SOURCE = "The data frame"


def is_frame(source: object) -> bool:
    """Returns whether `source` is a data frame of any library."""
    return hasattr(source, "columns")


def read_frame(frame: Any, schema: Schema, options: FileOptions) -> RawTable:
    """Reads a pandas frame, or any frame that exports an Arrow stream, as those of Arrow and Polars do."""
    is_pandas = hasattr(frame, "iloc")
    if not is_pandas and not hasattr(frame, "__arrow_c_stream__"):
        raise InputError(f"Cannot read a {type(frame).__name__}. Convert it to a pandas, Polars or Arrow table.")
    table = frame if is_pandas else pa.table(frame)
    names = list(map(str, table.columns)) if is_pandas else table.column_names

    def load_column(index: int) -> pa.ChunkedArray:
        if is_pandas:
            return _convert_series(table.iloc[:, index], names[index])
        return convert_array(table.column(index), FRAME_SOURCE, names[index])

    raw = load_named_columns(names, load_column, FRAME_SOURCE, "a data frame", schema, options)
    return raw._replace(may_escape_formulas=True)


def _convert_series(series: Any, name: str) -> pa.ChunkedArray:
    try:
        array = pa.array(series, from_pandas=True)
    except pa.ArrowException, OverflowError, TypeError, UnicodeError:
        # An object or categorical column can mix types, which an Arrow array cannot.
        return convert_values(series.astype(object).where(series.notna(), None), FRAME_SOURCE, name)
    return convert_array(array, FRAME_SOURCE, name)
