"""Converts typed values to names, so that an id is the same string in every column and format."""

import datetime
import decimal
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gmh_jax.data.readers.table import make_string_column
from gmh_jax.errors import InputError

_MAX_EXACT_INTEGER = 2**53


def format_value(value: Any) -> str:
    """Returns "12" for 12.0 and "" for a missing value. Raises TypeError for a list or another container."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, float | np.floating):
        if np.isnan(value):
            return ""
        return str(int(value)) if _is_exact_integer(float(value)) else str(value)
    if isinstance(value, decimal.Decimal):
        digits = f"{value:f}"
        return digits.rstrip("0").removesuffix(".") if "." in digits else digits
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, list | tuple | dict | set | np.ndarray):
        raise TypeError(f"it has a value of type {type(value).__name__}")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value).lower() if isinstance(value, bool | np.bool_) else str(value)


def convert_values(values: Iterable[Any], source: str, name: str) -> pa.ChunkedArray:
    """Converts Python values of any mix of scalar types. `source` and the column's `name` are for error messages."""
    try:
        return pc.utf8_trim_whitespace(make_string_column(list(map(format_value, values))))
    except (TypeError, UnicodeError) as error:
        raise _make_type_error(source, name, error) from None


def convert_array(array: pa.Array | pa.ChunkedArray, source: str, name: str) -> pa.ChunkedArray:
    """Converts an Arrow column. `source` and the column's `name` are for error messages."""
    column = pa.chunked_array([array]) if isinstance(array, pa.Array) else array
    try:
        if pa.types.is_dictionary(column.type):
            chunks = [convert_array(chunk.dictionary, source, name).take(chunk.indices) for chunk in column.chunks]
            return pa.chunked_array([part for chunk in chunks for part in chunk.chunks], pa.string()).fill_null("")
        if pa.types.is_floating(column.type):
            return _convert_floats(column, source, name)
        if pa.types.is_decimal(column.type) or pa.types.is_timestamp(column.type) or column.type == pa.uuid():
            # Arrow's cast pads the first two types with zeros to their precision, and copies a UUID's bytes.
            return convert_values(column.to_pylist(), source, name)
        names = column.cast(pa.string())
        names.validate(full=True)  # Parquet's reader does not check that strings are UTF-8.
        return pc.utf8_trim_whitespace(names.fill_null(""))
    except (pa.ArrowException, OverflowError) as error:
        raise _make_type_error(source, name, error) from None


def _convert_floats(column: pa.ChunkedArray, source: str, name: str) -> pa.ChunkedArray:
    """Formats integral floats as integers, since pandas stores integer ids as floats once a value is missing."""
    values = column.to_numpy()
    if (np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1)).any():
        raise InputError(
            f"{source}: the column {name!r} holds ids as {values.dtype} values, which are too large to keep all their"
            " digits. Export it as text or integers."
        )
    is_missing = np.isnan(values)
    is_integer = values == np.floor(values)
    integers = pa.array(np.where(is_integer, values, 0).astype(np.int64)).cast(pa.string())
    names = pc.if_else(is_integer, integers, pa.array(values, mask=is_missing).cast(pa.string()))
    return pa.chunked_array([names.fill_null("")])


def _is_exact_integer(value: float) -> bool:
    return value.is_integer() and abs(value) < _MAX_EXACT_INTEGER


def _make_type_error(source: str, name: str, cause: Exception) -> InputError:
    return InputError(f"{source}: the column {name!r} does not hold names ({cause}). Convert it to strings.")
