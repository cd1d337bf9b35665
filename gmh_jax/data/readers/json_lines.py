"""Reads JSON Lines: one object or array per line."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gmh_jax.data.readers.column_names import Schema
from gmh_jax.data.readers.named_columns import load_named_columns
from gmh_jax.data.readers.options import FileOptions
from gmh_jax.data.readers.table import RawTable, make_empty_table
from gmh_jax.data.readers.text import iterate_json_lines
from gmh_jax.data.readers.values import convert_values
from gmh_jax.errors import InputError


def read_json_lines(path: Path, schema: Schema, options: FileOptions) -> RawTable:
    """Reads with the standard parser, since Arrow's converts date-like strings and rejects columns of mixed types."""
    cells_by_name: dict[str, tuple[list[int], list[Any]]] = {}
    line_numbers: list[int] = []
    for line_number, record in iterate_json_lines(path, options.encoding):
        for name, value in _flatten_record(record, path, line_number).items():
            rows, values = cells_by_name.setdefault(name, ([], []))
            rows.append(len(line_numbers))
            values.append(value)
        line_numbers.append(line_number)
    if not line_numbers:
        return make_empty_table(str(path), schema)
    names = list(cells_by_name)

    def load_column(index: int) -> pa.ChunkedArray:
        values_by_row = dict(zip(*cells_by_name[names[index]], strict=True))
        return convert_values(map(values_by_row.get, range(len(line_numbers))), str(path), names[index])

    raw = load_named_columns(names, load_column, str(path), "JSON Lines", schema, options)
    return raw._replace(row_numbers=np.array(line_numbers), row_unit="line")


def _flatten_record(record: Any, path: Path, line_number: int) -> dict[str, Any]:
    """Returns the fields by name: "0", "1", ... for an array, and "start.id" for a field of a nested object."""
    if isinstance(record, list):
        return {str(index): value for index, value in enumerate(record)}
    if not isinstance(record, dict):
        text = json.dumps(record, ensure_ascii=False)[:80]
        raise InputError(f"{path}, line {line_number}: expected a JSON object or array, but found {text!r}.")
    fields: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, dict):
            fields |= {f"{name}.{nested_name}": nested_value for nested_name, nested_value in value.items()}
        else:
            fields[name] = value
    return fields
