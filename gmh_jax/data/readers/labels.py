"""Reads the display labels of entities and relations from a table."""

import logging
from collections.abc import Sequence
from typing import Any

from gmh_jax.data.readers.column_names import LABELS
from gmh_jax.data.readers.dispatch import is_path, read_raw_table
from gmh_jax.data.readers.frames import is_frame
from gmh_jax.data.readers.options import FileOptions
from gmh_jax.data.readers.table import RawTable, Table, count_distinct, is_filled
from gmh_jax.errors import InputError, format_option

_MIN_NAMES_FOR_STATISTICS = 8
_MAX_NAMES_PER_LABEL = 3
"""A column whose values are each shared by more names than this, on average, holds types and not labels."""
_MIN_RELATIVE_CARDINALITY = 0.5
"""A column is skipped if it has at most this fraction of the distinct values of another label column."""

_log = logging.getLogger(__name__)


def read_labels(source: Any, encoding: str | None) -> dict[str, str]:
    """Returns the labels by name, from a file, a data frame or a dictionary."""
    if not is_path(source) and not is_frame(source):
        labels = dict(source.items()) if hasattr(source, "items") else None
        if labels is None or not all(isinstance(text, str) for pair in labels.items() for text in pair):
            raise InputError(f"{format_option('labels')} is a file, a data frame, or a dictionary of strings.")
        return {name: label for name, label in labels.items() if label}
    raw = read_raw_table(source, LABELS, FileOptions(encoding=encoding))
    mappings = [mapping.indices for mapping in raw.match.mappings]
    return select_labels(raw, [indices for indices in mappings if indices[0] == mappings[0][0]])


def select_labels(raw: RawTable, mappings: Sequence[tuple[int, ...]]) -> dict[str, str]:
    """Returns the labels from the first (name, label) pair of column indices whose labels are not nearly constant.

    If a name has several labels, the first is kept.
    """
    tables = [raw.select_columns(indices) for indices in mappings]
    tables = [table.filter_rows(is_filled(table.columns[0]) & is_filled(table.columns[1])) for table in tables]
    usable = [(table, count_distinct(table.columns[1])) for table in tables if not _is_nearly_constant(table)]
    if not usable:
        column = raw.match.format_column(mappings[0][1])
        _log.warning("%s: the column %s is nearly constant, so it holds types and not labels.", raw.source, column)
        return {}
    min_count = _MIN_RELATIVE_CARDINALITY * max(count for _, count in usable)
    table = next((table for table, count in usable if count > min_count), usable[0][0])
    return dict(reversed(list(table.iter_rows())))


def _is_nearly_constant(table: Table) -> bool:
    name_count, label_count = map(count_distinct, table.columns)
    return name_count >= _MIN_NAMES_FOR_STATISTICS and name_count > _MAX_NAMES_PER_LABEL * label_count
