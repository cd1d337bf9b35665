"""Selects the head, relation and tail columns among the mappings that a header allows, using the columns' values."""

import functools
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gmh_jax.data.readers import column_names
from gmh_jax.data.readers.columns import ColumnMapping
from gmh_jax.data.readers.markers import has_class_labels
from gmh_jax.data.readers.options import format_columns_option
from gmh_jax.data.readers.table import RawTable, Table, count_distinct
from gmh_jax.errors import InputError

_Penalty = Callable[[ColumnMapping], bool | tuple[int, ...]]

_STRUCTURAL_VALUES = frozenset({"directed", "undirected", "mutual", "mixed", "node", "relationship"})
"""The values of Gephi's and APOC's type columns, which describe the row and are not relations."""
_MIN_ROWS_FOR_STATISTICS = 8
_MIN_DISTINCT_PAIR_FRACTION = 0.1
_MAX_DISTINCT_RELATION_FRACTION = 0.5


def select_triple_columns(raw: RawTable, reference: Table | None = None) -> Table:
    """Returns the head, relation and tail columns.

    Args:
      raw: the candidate columns.
      reference: another split of the same dataset. If it has the same header, its selection is reused.

    Raises:
      InputError: if two mappings fit equally, or no column holds relations.
    """
    match = raw.match
    if match.header is None or match.is_explicit:
        indices = match.mappings[0].indices
    elif reference is not None and reference.header == match.header:
        indices = reference.column_indices
    else:
        indices = _select_mapping(raw).indices
    header = match.header or ()
    for name in (header[index] for index in indices if index < len(header)):
        if name and header.count(name) > 1:
            raise InputError(f"{raw.source}: two columns are called {name!r}. Rename or remove one.")
    return raw.select_columns(indices)


def _select_mapping(raw: RawTable) -> ColumnMapping:
    """Applies the penalties in order of priority, keeping the mappings that minimise each."""
    header = raw.match.header or ()
    row_count = len(next(iter(raw.columns.values())))
    get_cardinality = functools.cache(lambda index: count_distinct(raw.columns[index]))
    has_statistics = row_count >= _MIN_ROWS_FOR_STATISTICS

    def has_empty_column(mapping: ColumnMapping) -> bool:
        return not all(map(get_cardinality, mapping.indices))

    def has_constant_endpoints(mapping: ColumnMapping) -> bool:
        pair_count = get_cardinality(mapping.indices[0]) * get_cardinality(mapping.indices[2])
        return pair_count <= _MIN_DISTINCT_PAIR_FRACTION * row_count

    def has_row_ids_as_relations(mapping: ColumnMapping) -> bool:
        return has_statistics and get_cardinality(mapping.indices[1]) > _MAX_DISTINCT_RELATION_FRACTION * row_count

    def is_nonstandard(mapping: ColumnMapping) -> bool:
        reserved_names = tuple(column_names.get_reserved_name(header[index]) for index in mapping.indices)
        return {reserved_names, mapping.names}.isdisjoint(column_names.STANDARD_HEADERS)

    mappings = [mapping for mapping in raw.match.mappings if not _has_structural_relations(raw, mapping)]
    if not mappings:
        raise _make_no_relation_error(raw, raw.match.mappings[0])
    penalties: list[_Penalty] = [
        has_empty_column,
        has_constant_endpoints,
        lambda mapping: mapping.names[::2] not in column_names.ENDPOINT_PAIRS,
        is_nonstandard,
        has_row_ids_as_relations,
        lambda mapping: mapping.names[1] in column_names.GENERIC_RELATION_NAMES,
        lambda mapping: get_cardinality(mapping.indices[1]) == 1,
    ]
    for penalty in penalties:
        mappings = _keep_minimal(mappings, penalty)
    variants: dict[tuple[str, ...], list[ColumnMapping]] = {}
    for mapping in mappings:
        variants.setdefault(mapping.names, []).append(mapping)
    best, *others = (mapping for group in variants.values() for mapping in _keep_minimal(group, _rank_suffixes))
    for other in others:
        if not _are_equivalent(raw, best, other):
            first, second = (_format_mapping(raw, mapping) for mapping in (best, other))
            raise InputError(f"{raw.source}: two column mappings fit its header. Choose one: {first} or {second}.")
    return best


def _keep_minimal(mappings: Sequence[ColumnMapping], penalty: _Penalty) -> list[ColumnMapping]:
    if len(mappings) == 1:
        return list(mappings)
    minimum = min(map(penalty, mappings))
    return [mapping for mapping in mappings if penalty(mapping) == minimum]


def _rank_suffixes(mapping: ColumnMapping) -> tuple[int, ...]:
    """Ranks endpoints with the same suffix first, since only those share a namespace."""
    return (mapping.suffix_ranks[0] != mapping.suffix_ranks[2], *mapping.suffix_ranks)


def _has_structural_relations(raw: RawTable, mapping: ColumnMapping) -> bool:
    column = raw.columns[mapping.indices[1]]
    name = mapping.names[1]
    if name == column_names.CLASS_NAME:
        return has_class_labels(column)
    if name != "type":
        return False
    values = set(pc.utf8_lower(column.unique()).to_pylist()) - {""}
    return bool(values) and values <= _STRUCTURAL_VALUES


def _are_equivalent(raw: RawTable, first: ColumnMapping, second: ColumnMapping) -> bool:
    """Returns whether both give the same graph up to the names of the relations."""
    for first_index, second_index in zip(first.indices[::2], second.indices[::2], strict=True):
        if not raw.columns[first_index].equals(raw.columns[second_index]):
            return False
    relations = pa.table([raw.columns[mapping.indices[1]] for mapping in (first, second)], ["first", "second"])
    pair_count = len(relations.group_by(relations.column_names).aggregate([]))
    return all(len(column.unique()) == pair_count for column in relations.columns)


def _format_mapping(raw: RawTable, mapping: ColumnMapping) -> str:
    header = raw.match.header or ()
    return format_columns_option(header[index] for index in mapping.indices)


def _make_no_relation_error(raw: RawTable, mapping: ColumnMapping) -> InputError:
    index = mapping.indices[1]
    values = ", ".join(repr(value) for value in raw.columns[index].unique().to_pylist() if value)
    return InputError(
        f"{raw.source}: there is no relation column, since {raw.match.format_column(index)} holds only {values}."
        f" Add a column called relation, or read those values as relations with {_format_mapping(raw, mapping)}."
    )
