"""Infers the column order of a table of facts that has no header from its values, or rejects the table."""

import dataclasses
import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gmh_jax.data.readers.column_names import FACTS
from gmh_jax.data.readers.columns import find_named_roles, make_unknown_columns_error
from gmh_jax.data.readers.options import format_columns_option
from gmh_jax.data.readers.table import Table
from gmh_jax.errors import InputError

DEFAULT_ORDER = (0, 1, 2)

_MAX_SAMPLE_SIZE = 30_000
_MIN_ROWS_TO_CHECK = 8
_MIN_ROWS_TO_INFER = 20
_MAX_ISOLATED_FRACTION = 0.02
_MIN_OVERLAP_TO_CHECK = 0.2
_MIN_OVERLAP_TO_INFER = 0.5
"""The overlap is the fraction of the middle column's cells that also occur in an outer column."""
_CARDINALITY_RATIO = 3
"""A relation column has at least this many times fewer distinct values than the entity columns."""
_INTEGER_PATTERN = r"^[+-]?\d+$"
_NUMBER_PATTERN = r"^[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?$"

_log = logging.getLogger(__name__)


def infer_column_order(table: Table) -> tuple[int, ...]:
    """Returns the indices of the head, relation and tail among `table.columns`.

    Raises:
      InputError: if the first row may be a header, or the values allow several orders or hold no relations.
    """
    if not table.is_order_assumed or not len(table):
        return DEFAULT_ORDER
    is_sampled = np.zeros(len(table), bool)
    is_sampled[:: 1 + len(table) // _MAX_SAMPLE_SIZE] = True
    sample = [column.filter(is_sampled).combine_chunks() for column in table.columns]
    ids = np.asarray(pc.dictionary_encode(pa.concat_arrays(sample)).indices).reshape(3, -1)
    _check_first_row(table, ids)
    _check_weights(table, sample)
    for order in ((0, 2, 1), (1, 0, 2)):
        if _is_relation_column(table, sample, ids, order):
            _log.info("%s has no header, and its relations are in column %d.", table.source, order[1] + 1)
            return order
    return DEFAULT_ORDER


def reorder_columns(table: Table, order: tuple[int, ...]) -> Table:
    """Applies `order`, unless a header or an option assigned the roles of `table`."""
    if not table.is_order_assumed or order == DEFAULT_ORDER:
        return table
    indices = tuple(table.column_indices[index] for index in order)
    positions = ", ".join(str(index + 1) for index in indices)
    description = f"{table.description.rpartition(', columns ')[0]}, columns {positions}"
    columns = [table.columns[index] for index in order]
    return dataclasses.replace(table, columns=columns, column_indices=indices, description=description)


def make_unknown_header_error(table: Table) -> InputError:
    first_row = [column[0].as_py() for column in table.columns]
    cause = make_unknown_columns_error(
        f"{table.format_location(0)}: the row looks like a header", first_row, FACTS, None
    )
    return InputError(f"{cause} If the row is a fact, add {_format_order(table, DEFAULT_ORDER)}.")


def is_first_row_isolated(table: Table) -> bool:
    """Returns whether no cell of the first row occurs again in its column."""
    return all(pc.sum(pc.equal(column, column[0])).as_py() == 1 for column in table.columns)


def _check_first_row(table: Table, ids: np.ndarray) -> None:
    """Rejects a first row that shares no name with the other rows, while those do: it is probably a header."""
    is_isolated = (np.bincount(ids.ravel())[ids] == 1).all(axis=0)
    if not is_isolated[0] or not is_first_row_isolated(table):
        return
    is_outlier = len(table) >= _MIN_ROWS_TO_CHECK and is_isolated[1:].mean() < _MAX_ISOLATED_FRACTION
    if is_outlier or len(find_named_roles([column[0].as_py() for column in table.columns], FACTS)) > 1:
        raise make_unknown_header_error(table)


def _check_weights(table: Table, sample: list[pa.Array]) -> None:
    """Rejects a table with one column of decimal numbers and two columns of names."""
    is_decimal = [
        _matches_all(column, _NUMBER_PATTERN) and not _matches_all(column, _INTEGER_PATTERN) for column in sample
    ]
    if len(table) >= _MIN_ROWS_TO_CHECK and sum(is_decimal) == 1:
        index = is_decimal.index(True)
        raise InputError(
            f"{table.source}: column {table.column_indices[index] + 1} holds numbers such as"
            f" {sample[index][0].as_py()}, so this looks like a weighted edge list without a relation column. Add one,"
            f" under the header head, relation, tail. If the numbers are names, add"
            f" {_format_order(table, DEFAULT_ORDER)}."
        )


def _is_relation_column(table: Table, sample: list[pa.Array], ids: np.ndarray, order: tuple[int, ...]) -> bool:
    """Returns whether the outer column `order[1]` holds the relations. Raises InputError if that is ambiguous."""
    outer = order[1]
    opposite = 2 - outer
    outer_count, middle_count, opposite_count = (len(np.unique(ids[index])) for index in (outer, 1, opposite))
    is_disjoint = not np.isin(ids[outer], ids[[1, opposite]]).any()
    overlap = np.isin(ids[1], ids[opposite]).mean()
    has_low_cardinality = _CARDINALITY_RATIO * outer_count <= min(middle_count, opposite_count)
    has_enough_rows = len(table) >= _MIN_ROWS_TO_INFER
    is_numeric = _matches_all(sample[outer], _NUMBER_PATTERN)
    if has_enough_rows and is_disjoint and has_low_cardinality and overlap > _MIN_OVERLAP_TO_INFER and not is_numeric:
        return True
    has_lower_cardinality = outer_count < middle_count
    has_entities_in_middle = overlap > _MIN_OVERLAP_TO_CHECK and (
        has_lower_cardinality or (has_enough_rows and 2 * middle_count > opposite_count)
    )
    # Integer ids of relations overlap with those of entities, so only their count identifies them.
    has_few_values = has_enough_rows and (
        (is_disjoint and has_lower_cardinality) or (is_numeric and has_low_cardinality)
    )
    if (is_disjoint and has_entities_in_middle) or has_few_values:
        hint = " If that column holds weights or times, the file lacks a relation column: add one."
        raise InputError(
            f"{table.source}: its relations seem to be in column {table.column_indices[outer] + 1}, and not in the"
            f" middle. If so, add {_format_order(table, order)}, or else {_format_order(table, DEFAULT_ORDER)}."
            f" A header would also determine the order.{hint if is_numeric else ''}"
        )
    return False


def _matches_all(column: pa.Array, pattern: str) -> bool:
    """Returns whether every cell matches. The first cell is tested alone, since it usually decides the result."""
    return all(pc.all(pc.match_substring_regex(cells, pattern)).as_py() for cells in (column[:1], column))


def _format_order(table: Table, order: tuple[int, ...]) -> str:
    return format_columns_option(table.column_indices[index] + 1 for index in order)
