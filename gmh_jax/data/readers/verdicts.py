"""Reads a reviewer's verdicts on proposed facts."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import pyarrow as pa

from gmh_jax.data.readers.column_names import VERDICT_NAME, VERDICTS
from gmh_jax.data.readers.column_selection import select_triple_columns
from gmh_jax.data.readers.dispatch import check_filled, is_path, read_raw_table
from gmh_jax.data.readers.frames import is_frame, read_frame
from gmh_jax.data.readers.markers import ACCEPT, REJECT, read_verdict_column
from gmh_jax.data.readers.options import FileOptions
from gmh_jax.data.readers.table import RawTable, Table
from gmh_jax.data.triples import Triple
from gmh_jax.data.vocabulary import normalise_name
from gmh_jax.errors import InputError


class Verdicts(NamedTuple):
    """Distinct (head, relation, tail) names, in the order of the source."""

    accepted: list[Triple]
    rejected: list[Triple]


def read_verdicts(source: Any, encoding: str | None = None) -> Verdicts:
    """Reads the columns head, relation, tail and verdict. A verdict is accept, reject or empty, in any case.

    Args:
      source: the path of a table, a data frame, or an iterable of (head, relation, tail, verdict).
      encoding: the encoding of a text file; by default UTF-8.

    Raises:
      InputError: for any other verdict, or for a triple that is both accepted and rejected.
    """
    if is_path(source) or is_frame(source):
        raw = read_raw_table(source, VERDICTS, FileOptions(encoding=encoding))
    else:
        raw = _read_tuples(source)
    table = select_triple_columns(raw)
    masks = read_verdict_column(raw, table)
    if masks is None:
        if len(table):
            raise InputError(f"{raw.source} has no verdict column. {VERDICTS.format_remedy()}")
        return Verdicts([], [])
    accepted, rejected = (table.filter_rows(masks[verdict]) for verdict in (ACCEPT, REJECT))
    accepted_rows, rejected_rows = _index_triples(accepted), _index_triples(rejected)
    for key, (row, triple) in rejected_rows.items():
        if key in accepted_rows:
            raise InputError(
                f"{rejected.format_location(row)}: {triple} is rejected here, but accepted at"
                f" {accepted.format_location(accepted_rows[key][0])}. Keep one of the two verdicts."
            )
    return Verdicts(*([triple for _, triple in rows.values()] for rows in (accepted_rows, rejected_rows)))


def _index_triples(table: Table) -> dict[tuple[str, ...], tuple[int, Triple]]:
    """Returns the first row and the names of each triple, by its normalised names."""
    check_filled(table, VERDICTS.roles)
    rows: dict[tuple[str, ...], tuple[int, Triple]] = {}
    for row, triple in enumerate(table.iter_rows()):
        rows.setdefault(tuple(map(normalise_name, triple)), (row, triple))
    return rows


def _read_tuples(source: Any) -> RawTable:
    if not isinstance(source, Iterable):
        raise InputError(f"Verdicts are a file, a data frame or a list of 4-tuples, not a {type(source).__name__}.")
    rows = list(source)
    names = (*VERDICTS.roles, VERDICT_NAME)
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, tuple | list) or len(row) != 4 or not all(isinstance(cell, str | None) for cell in row):
            raise InputError(f"Verdict {number}: expected four strings ({', '.join(names)}), not {row!r}.")
    frame = pa.table({name: pa.array([row[index] for row in rows], pa.string()) for index, name in enumerate(names)})
    return read_frame(frame, VERDICTS, FileOptions())._replace(source="The list of verdicts")
