"""Interprets the columns that mark a row as rejected, undecided or negated."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gmh_jax.data.readers import column_names
from gmh_jax.data.readers.table import RawTable, Table
from gmh_jax.errors import InputError

ACCEPT, REJECT = "accept", "reject"

_TRUE_VALUES = ("true", "t", "yes", "y", "1", "1.0")
_FALSE_VALUES = ("false", "f", "no", "n", "0", "0.0")
_NEGATING_VALUES = (*_TRUE_VALUES, "not", "x")
_MISSING_VALUES = ("", "none", "null", "na", "nan")
_POSITIVE_CLASSES = ("1", "+1", "1.0", "true")
_NEGATIVE_CLASSES = ("0", "0.0", "-1", "-1.0", "false")


def find_marked_rows(raw: RawTable, table: Table) -> dict[str, np.ndarray]:
    """Returns the masks of the rejected, undecided and negated rows. `table` holds the selected columns of `raw`."""
    rejected, undecided, negated = np.zeros((3, len(table)), bool)
    if (verdicts := read_verdict_column(raw, table)) is not None:
        rejected |= verdicts[REJECT]
        # `complete` writes an empty verdict column, and a list reviewed by deleting rows leaves it empty.
        is_decided = verdicts[ACCEPT] | verdicts[REJECT]
        undecided |= ~is_decided & is_decided.any()
    for index in _find_marker_columns(raw, table, column_names.STATUS_NAMES):
        rejected |= _is_in(raw.columns[index], (REJECT, "rejected"))
    for index in _find_marker_columns(raw, table, column_names.NEGATION_NAMES):
        _check_values(raw, table, index, (*_NEGATING_VALUES, *_FALSE_VALUES, *_MISSING_VALUES), "true, false or empty")
        if "rejected" in raw.match.format_column(index).casefold():
            rejected |= _is_in(raw.columns[index], _NEGATING_VALUES)
        else:
            negated |= _is_in(raw.columns[index], _NEGATING_VALUES)
    for index in _find_marker_columns(raw, table, (column_names.QUALIFIER_NAME,)):
        negated |= np.asarray(pc.match_substring_regex(raw.columns[index], r"^not($|\|)", ignore_case=True), bool)
    for index in _find_marker_columns(raw, table, (column_names.CLASS_NAME,)):
        if has_class_labels(raw.columns[index]):
            negated |= _is_in(raw.columns[index], _NEGATIVE_CLASSES)
    return {"rejected": rejected, "negated": negated, "undecided": undecided}


def read_verdict_column(raw: RawTable, table: Table) -> dict[str, np.ndarray] | None:
    """Returns the row masks for ACCEPT and REJECT, or None if there is no verdict column."""
    indices = _find_marker_columns(raw, table, (column_names.VERDICT_NAME,))
    if not indices:
        return None
    if len(indices) > 1:
        raise InputError(f"{raw.source}: two columns are called 'verdict'. Rename or remove one.")
    _check_values(raw, table, indices[0], (ACCEPT, REJECT, ""), f"{ACCEPT}, {REJECT} or empty")
    return {verdict: _is_in(raw.columns[indices[0]], (verdict,)) for verdict in (ACCEPT, REJECT)}


def has_class_labels(column: pa.ChunkedArray) -> bool:
    """Returns whether `column` has binary classes, as in triple classification data, and otherwise only empty cells."""
    values = column.unique()
    is_class = _is_in(values, _POSITIVE_CLASSES + _NEGATIVE_CLASSES)
    return bool(is_class.any() and (is_class | _is_in(values, _MISSING_VALUES)).all())


def _find_marker_columns(raw: RawTable, table: Table, names: tuple[str, ...]) -> list[int]:
    return [index for index in raw.match.find_columns(names) if index not in table.column_indices]


def _is_in(column: pa.ChunkedArray, values: Collection[str]) -> np.ndarray:
    return np.asarray(pc.is_in(pc.utf8_lower(column), pa.array(values, pa.string())), bool)


def _check_values(raw: RawTable, table: Table, index: int, allowed: Collection[str], expectation: str) -> None:
    is_allowed = _is_in(raw.columns[index], allowed)
    if not is_allowed.all():
        row = int(is_allowed.argmin())
        raise InputError(
            f"{table.format_location(row)}: the column {raw.match.format_column(index)} must be {expectation}, not"
            f" {raw.columns[index][row].as_py()!r}. Correct the cell, or rename the column if it has another meaning."
        )
