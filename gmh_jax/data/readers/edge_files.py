"""Reads the edge files of one graph: tables of facts, and tables of two columns that hold one relation."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gmh_jax.data.readers.column_order import infer_column_order, reorder_columns
from gmh_jax.data.readers.dispatch import is_path
from gmh_jax.data.readers.facts import read_facts, require_facts
from gmh_jax.data.readers.frames import is_frame
from gmh_jax.data.readers.nodes import NodeTable
from gmh_jax.data.readers.options import FileOptions
from gmh_jax.data.readers.table import Table
from gmh_jax.errors import InputError, format_option

_MAX_ISOLATED_FRACTION = 0.1

_log = logging.getLogger(__name__)


class EdgeSource(NamedTuple):
    source: Any
    relation: str | None = None  # Set for a table of two columns.


def parse_extra_data(extra_data: Any) -> list[EdgeSource]:
    """Returns the sources of the option `extra_data`: one or a list of them, or a dictionary by relation."""
    if isinstance(extra_data, Mapping):
        return [EdgeSource(source, relation) for relation, source in extra_data.items()]
    if is_path(extra_data) or is_frame(extra_data) or not isinstance(extra_data, Iterable):
        extra_data = [] if extra_data is None else [extra_data]
    return [_parse_path(source) if isinstance(source, str) else EdgeSource(source) for source in extra_data]


def read_edge_source(edges: EdgeSource, options: FileOptions) -> Table:
    """Returns the facts of one source, with its further columns as attributes. Raises InputError if it has none."""
    if not isinstance(edges.relation, str | None) or edges.relation == "":
        raise InputError(f"The relation of a table of two columns must be a name, not {edges.relation!r}.")
    options = dataclasses.replace(options, relation=edges.relation and edges.relation.strip(), keeps_attributes=True)
    table = require_facts(read_facts(edges.source, options))
    return table if edges.relation else reorder_columns(table, infer_column_order(table))


def drop_unnamed_header(table: Table, all_tables: Sequence[Table], nodes: NodeTable | None) -> Table:
    """Handles a first row, such as "drug,disease", in a table of two columns whose header was not recognised.

    It is a header if the node table has neither name but has the other rows' names. Without a node table it is refused
    if no other row of `all_tables` shares a name with it, while nearly all its other rows do share one.
    """
    if not table.is_order_assumed or len(table.column_indices) != 2 or len(table) < 2:
        return table
    columns = [column for other in all_tables for column in other.columns[::2]]
    if nodes is None:
        counts = pc.value_counts(pa.chunked_array([chunk for column in columns for chunk in column.chunks]))
        known_names = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    else:
        known_names = nodes.table.columns[0].combine_chunks()
    is_isolated = ~np.any([np.asarray(pc.is_in(column, known_names), bool) for column in table.columns[::2]], axis=0)
    if not is_isolated[0] or is_isolated[1:].mean() > _MAX_ISOLATED_FRACTION:
        return table
    location, first_row = table.format_location(0), [column[0].as_py() for column in table.columns[::2]]
    if nodes is None:
        raise InputError(
            f"{location}: {first_row} looks like a header. If it is one, change it to head, tail. If it is a fact, add"
            " that header above it."
        )
    _log.info("%s: skipped as a header: %s", location, first_row)
    return table.filter_rows(np.arange(len(table)) > 0)


def _parse_path(text: str) -> EdgeSource:
    """Splits "RELATION=FILE" at the first "=" that an existing path follows, unless all of `text` is one."""
    splits = [(None, text), *((text[:index], text[index + 1 :]) for index, char in enumerate(text) if char == "=")]
    for relation, path in splits:
        if path and os.path.exists(Path(path).expanduser()):  # noqa: PTH110 (`Path.exists` raises on a long name)
            return EdgeSource(path, relation)
    raise InputError(f"{format_option('extra_data', text)}: no such file. Give FILE, or RELATION=FILE for two columns.")
