"""Reads a node table: each entity's id, and its name and type if there are such columns."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gmh_jax.data.readers.column_names import Schema, get_reserved_name, normalise_column_name
from gmh_jax.data.readers.dispatch import check_filled, is_path, read_raw_table
from gmh_jax.data.readers.frames import is_frame
from gmh_jax.data.readers.options import FileOptions, Names, parse_names
from gmh_jax.data.readers.table import RawTable, Table, is_filled
from gmh_jax.errors import InputError, format_option

_ROLES = ("id", "name", "type")
_ID_NAMES = ("id", "identifier", "entity", "node", "iri", "uri", "name")
_NAME_NAMES = ("name", "nodename", "entityname", "displayname", "title", "label")
_TYPE_NAMES = ("type", "kind", "category", "class", "nodetype", "entitytype", "labels")
_RESERVED_TYPE_NAMES = (":label", "~label")
"""Neo4j and Gremlin call a node's type its label."""


class NodeTable(NamedTuple):
    table: Table  # Its one column holds the ids.
    names: pa.ChunkedArray | None
    types: pa.ChunkedArray | None


def read_nodes(source: Any, columns: Names | None, encoding: str | None) -> NodeTable:
    """Reads a file or a data frame. `columns` are the id, name and type columns; an empty one is absent."""
    if not is_path(source) and not is_frame(source):
        raise InputError(f"{format_option('entities')} is a file or a data frame, not a {type(source).__name__}.")
    user_columns = {} if columns is None else _parse_columns(columns)
    roles = tuple(user_columns) or _ROLES[:1]
    schema = Schema(roles, (_ID_NAMES, _NAME_NAMES, _TYPE_NAMES), 1, _format_remedy, has_attributes=not user_columns)
    schema = schema._replace(names=tuple(schema.names[_ROLES.index(role)] for role in roles), requires_header=True)
    raw = read_raw_table(source, schema, FileOptions(tuple(user_columns.values()) or None, encoding=encoding))
    indices = dict(zip(roles, raw.match.mappings[0].indices, strict=True))
    if not user_columns:
        indices |= _find_optional_columns(raw, indices["id"])
    table = raw.select_columns(tuple(indices.values()))
    table = table.filter_rows(np.any([is_filled(column) for column in table.columns], axis=0))
    if not len(table):
        raise InputError(f"{table.source} holds no entities. Add rows of id, name and type.")
    by_role = dict(zip(indices, table.columns, strict=True))
    id_table = Table([by_role["id"]], table.source, table.description, table.row_numbers, table.row_unit)
    check_filled(id_table, _ROLES)
    return NodeTable(id_table, by_role.get("name"), by_role.get("type"))


def _parse_columns(columns: Names) -> dict[str, str]:
    names = parse_names(columns) if isinstance(columns, Iterable) else ()
    by_role = {role: name for role, name in zip(_ROLES, names, strict=False) if name}
    if "id" not in by_role or len(names) > len(_ROLES):
        raise InputError(f"{format_option('entity_columns')} takes the id, name and type columns, not {columns!r}.")
    return by_role


def _find_optional_columns(raw: RawTable, id_index: int) -> dict[str, int]:
    """Returns the indices of the name and type columns that the header has."""
    cells = {
        index: cell for index, cell in enumerate(raw.match.header or ()) if index != id_index and index in raw.columns
    }
    keys = {
        index: "type" if get_reserved_name(cell) in _RESERVED_TYPE_NAMES else normalise_column_name(cell)
        for index, cell in cells.items()
    }
    indices = {}
    for role, names in (("name", _NAME_NAMES), ("type", _TYPE_NAMES)):
        if matches := [index for name in names for index, key in keys.items() if key == name]:
            indices[role] = matches[0]
    if cells and not indices:
        raise InputError(
            f"{raw.source}: there is no name or type column among {list(cells.values())}. {_format_remedy()}"
        )
    return indices


def _format_remedy() -> str:
    return (
        "Give it the header id, name, type, or specify those columns by name or position with"
        f" {format_option('entity_columns')}."
    )
