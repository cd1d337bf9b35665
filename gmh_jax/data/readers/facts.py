"""Reads the facts of one source, and counts the rows that are not facts."""

import dataclasses
import logging
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gmh_jax.data.readers.column_names import FACTS, PAIRS, RELATION_NAMES, VERDICT_NAME, get_id_space
from gmh_jax.data.readers.column_selection import select_triple_columns
from gmh_jax.data.readers.dispatch import check_filled, is_output_header, is_path, read_raw_table, read_triple_source
from gmh_jax.data.readers.frames import FRAME_SOURCE, is_frame
from gmh_jax.data.readers.labels import select_labels
from gmh_jax.data.readers.markers import find_marked_rows
from gmh_jax.data.readers.options import FileOptions
from gmh_jax.data.readers.table import RawTable, Table, is_filled, repeat_string
from gmh_jax.data.readers.text import get_stem
from gmh_jax.errors import InputError

_SKIP_DESCRIPTIONS = {
    "literals": "literal{s}",
    "incomplete": "row{s} with an empty head or tail",
    "rejected": "rejected row{s}",
    "negated": "negated row{s}",
    "undecided": "row{s} with an empty verdict",
}
_PANDAS_HINT = " If pandas parsed a name such as NA as missing, read the file with dtype=str, keep_default_na=False."

_log = logging.getLogger(__name__)


def read_facts(source: Any, options: FileOptions, reference: Table | None = None) -> Table:
    """Reads a path, a data frame or an iterable of triples. The result can be empty.

    Rows that are rejected, undecided or negated, or have an empty head or tail, are counted in `skipped_counts`.
    `reference` is another split of the same dataset, whose columns are reused if it has the same header.
    """
    if is_path(source) and re.search(r"(^|[-_.])negatives$", get_stem(Path(source)), re.IGNORECASE):
        raise InputError(f"{source} holds false triples, judging by its name. Rename it if its rows are facts.")
    raw = _read_pairs(source, options) if options.relation else read_triple_source(source, options)
    if isinstance(raw, Table):
        return raw
    table = _add_relation(raw, options.relation) if options.relation else select_triple_columns(raw, reference)
    if options.keeps_attributes:
        table = dataclasses.replace(table, attributes=_select_attributes(raw, table))
    has_head, has_relation, has_tail = map(is_filled, table.columns)
    # A row without any of the three is blank, or describes a node.
    is_fact = has_head | (has_relation & (options.relation is None)) | has_tail
    skipped_counts = {}
    for reason, mask in (find_marked_rows(raw, table) | {"incomplete": ~(has_head & has_tail)}).items():
        if len(rows := np.flatnonzero(is_fact & mask)):
            skipped_counts[reason] = len(rows)
            is_fact[rows] = False
            hint = _PANDAS_HINT if reason == "incomplete" and table.source == FRAME_SOURCE else ""
            summary = _format_skipped(reason, len(rows))
            _log.warning("Skipped %s, starting at %s.%s", summary, table.format_location(int(rows[0])), hint)
    table = table.filter_rows(is_fact)
    if not has_relation[is_fact].all():
        check_filled(table, FACTS.roles)
    table = dataclasses.replace(table, skipped_counts=skipped_counts, labels=_read_node_labels(raw))
    return _qualify_id_spaces(table)


def require_facts(table: Table) -> Table:
    """Returns `table`, or raises InputError if it is empty."""
    if len(table):
        return table
    skipped = [_format_skipped(reason, count) for reason, count in table.skipped_counts.items() if count]
    cause = f", only {' and '.join(skipped)}" if skipped else ""
    if "undecided" in table.skipped_counts:
        remedy = "Set the verdict of each fact to accept."
    else:
        remedy = "Add rows of head, relation and tail."
    raise InputError(f"{table.source} holds no facts{cause}. {remedy}")


def _format_skipped(reason: str, count: int) -> str:
    return f"{count:,} {_SKIP_DESCRIPTIONS[reason].format(s='' if count == 1 else 's')}"


def _read_pairs(source: Any, options: FileOptions) -> RawTable:
    if not is_path(source) and not is_frame(source):
        raise InputError(f"The facts of {options.relation!r} must be a file or a data frame of heads and tails.")
    return read_raw_table(source, PAIRS._replace(has_attributes=options.keeps_attributes), options)


def _add_relation(raw: RawTable, relation: str) -> Table:
    """Returns the head and tail columns of `raw`, with `relation` between them."""
    table = raw.select_columns(raw.match.mappings[0].indices)
    if indices := set(raw.match.find_columns(RELATION_NAMES)) - set(table.column_indices):
        raise InputError(
            f"{raw.source} has the relation column {raw.match.format_column(min(indices))}, but was given the relation"
            f" {relation!r}. Omit that relation, or rename the column."
        )
    head, tail = table.columns
    return dataclasses.replace(table, columns=[head, repeat_string(relation, len(table)), tail])


def _select_attributes(raw: RawTable, table: Table) -> dict[str, pa.ChunkedArray]:
    """Returns the named columns that `table` does not hold. Those of this package's own lists describe no fact."""
    header = raw.match.header or ()
    if is_output_header(header):
        return {}
    indices = sorted(raw.columns.keys() - {*table.column_indices, *raw.match.find_columns((VERDICT_NAME,))})
    return {header[index]: raw.columns[index] for index in indices if index < len(header) and header[index]}


def _read_node_labels(raw: RawTable) -> dict[str, str]:
    indices = raw.match.node_indices
    return select_labels(raw, [indices]) if indices else {}


def _qualify_id_spaces(table: Table) -> Table:
    """Prefixes ids from two Neo4j ID spaces with their space, since they are unique only within it."""
    if table.header is None or max(table.column_indices) >= len(table.header):
        return table
    id_spaces = [get_id_space(table.header[table.column_indices[0]]), None]
    id_spaces.append(get_id_space(table.header[table.column_indices[-1]]))
    if id_spaces[0] == id_spaces[2]:
        return table
    columns = [
        pc.binary_join_element_wise(id_space, column, ":") if id_space else column
        for id_space, column in zip(id_spaces, table.columns, strict=True)
    ]
    return dataclasses.replace(table, columns=columns)
