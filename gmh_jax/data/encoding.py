"""Encodes tables of names as ids, and removes duplicates, explicit inverse facts and leaks between splits."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gmh_jax.data.readers.table import Table, make_string_column
from gmh_jax.data.triples import MAX_FACTS, MAX_KEYS, UNSEEN, find_unique_rows, is_row_in
from gmh_jax.data.vocabulary import get_spelling_sort_key, normalise_name
from gmh_jax.errors import InputError, format_option

_TRAINING_SPLITS = ("train", "graph")
_EVALUATION_SPLITS = ("valid", "test")
_INVERSE_NAME_TEMPLATES = ("_{}", "{}_inv", "{}_inverse", "{}_reverse")
_MIN_MIRRORED_FRACTION = 0.9
"""A relation that is named as another's inverse is merged if this fraction of its facts are the other's, reversed."""

_log = logging.getLogger(__name__)


class EncodedSplits(NamedTuple):
    """The result of `encode_tables`."""

    entities: tuple[str, ...]  # Sorted.
    relations: tuple[str, ...]  # Sorted.
    splits: dict[str, np.ndarray]  # Sorted int32 [facts, 3], by split name. Empty held-out splits are omitted.
    counts: dict[str, int]  # See `Origin.counts`.
    labels: dict[str, str]  # Those of the tables, by name.


def encode_tables(
    tables: Mapping[str, Table], model_relations: Sequence[str] = (), node_ids: pa.ChunkedArray | None = None
) -> EncodedSplits:
    """Encodes `tables` with the vocabulary of their training facts. Other names become UNSEEN.

    Args:
      tables: by split name. "train" is required; "graph" and held-out splits are optional.
      model_relations: the relations of a trained model. Each gets an id, and none is merged as an inverse.
      node_ids: further entities. Each gets an id, even without a fact.

    Raises:
      InputError: if the data overflows the id types, or no training fact remains.
    """
    if (row_count := sum(map(len, tables.values()))) > MAX_FACTS:
        raise InputError(
            f"{format_option('data')} has {row_count:,} facts, and 32-bit ids allow {MAX_FACTS:,}. Use a subset."
        )
    tables = {name: tables[name] for name in sorted(tables, key=lambda name: name not in _TRAINING_SPLITS)}
    training_table_count = len(tables.keys() & _TRAINING_SPLITS)
    entity_columns = [table.columns[index] for table in tables.values() for index in (0, 2)]
    entity_columns.append(make_string_column([]) if node_ids is None else node_ids)
    entities, (*entity_ids, node_entity_ids) = _encode_columns(entity_columns, 2 * training_table_count)
    relation_columns = [pa.chunked_array([list(model_relations)], pa.string())]
    relation_columns += [table.columns[1] for table in tables.values()]
    relations, (model_relation_ids, *relation_ids) = _encode_columns(relation_columns, 1 + training_table_count)
    if (len(entities) + 1) ** 2 * (2 * len(relations) + 1) >= MAX_KEYS:
        raise InputError(
            f"{format_option('data')} has {len(entities):,} entities and {len(relations):,} relations, too many for"
            f" 64-bit keys. If the relations are in another column, name it with {format_option('columns')}."
        )
    splits = {
        name: find_unique_rows(np.column_stack(columns))
        for name, *columns in zip(tables, entity_ids[::2], relation_ids, entity_ids[1::2], strict=True)
    }

    counts = {"duplicates": row_count - sum(map(len, splits.values()))}
    counts |= sum((Counter(table.skipped_counts) for table in tables.values()), Counter[str]())
    counts["inverse_edges"] = _merge_inverse_relations(splits, relations.to_pylist(), model_relation_ids)
    all_facts = _compute_union(splits.values())
    counts["entities"] = len(entities)
    counts["relations"] = int(np.count_nonzero(np.bincount(all_facts[:, 1])))
    counts["facts"] = len(all_facts)
    counts["leaked"] = _remove_leaks(splits)

    has_entity, has_relation = _mark_training_ids(splits, len(entities), len(relations))
    has_entity[node_entity_ids] = has_relation[model_relation_ids] = True
    return EncodedSplits(
        entities=tuple(entities.filter(has_entity).to_pylist()),
        relations=tuple(relations.filter(has_relation).to_pylist()),
        splits=_compact_ids(splits, has_entity, has_relation),
        counts=counts,
        labels={name: label for table in reversed(tables.values()) for name, label in table.labels.items()},
    )


def _encode_columns(
    columns: Sequence[pa.ChunkedArray], training_column_count: int
) -> tuple[pa.Array, list[np.ndarray]]:
    """Returns the sorted distinct names of `columns`, and each column as indices into them.

    Names that are equal under `normalise_name` are merged. A spelling from the first `training_column_count` columns
    takes precedence.
    """
    chunks = [chunk for column in columns for chunk in column.chunks]
    encoded = pc.dictionary_encode(pa.chunked_array(chunks, pa.string()))
    if not len(encoded):
        return pa.array([], pa.string()), [np.zeros(0, np.int32) for _ in columns]
    # The dictionary is in order of first occurrence, so the training names have the lowest indices.
    names = encoded.chunks[-1].dictionary
    indices = np.concatenate([np.asarray(chunk.indices) for chunk in encoded.chunks])
    column_ends = np.cumsum([len(column) for column in columns])
    max_training_index = int(indices[: column_ends[training_column_count - 1]].max(initial=-1))
    canonical_indices = _find_canonical_spellings(names, max_training_index)
    order = np.asarray(pc.sort_indices(names))
    order = order[canonical_indices[order] == order]
    ids = np.zeros(len(names), np.int32)
    ids[order] = np.arange(len(order))
    return names.take(order), np.split(ids[canonical_indices][indices], column_ends[:-1])


def _find_canonical_spellings(names: pa.Array, max_training_index: int) -> np.ndarray:
    """Returns, for each of `names`, the index of the name that represents all those with its normal form."""
    non_ascii_indices = np.flatnonzero(~np.asarray(pc.string_is_ascii(names)))
    variants: dict[str, dict[int, str]] = {}
    for index, name in zip(non_ascii_indices.tolist(), names.take(non_ascii_indices).to_pylist(), strict=True):
        if (normal_form := normalise_name(name)) != name:
            variants.setdefault(normal_form, {})[index] = name
    canonical_indices = np.arange(len(names))
    if not variants:
        return canonical_indices
    normal_form_indices = pc.index_in(pa.array(list(variants)), names).to_pylist()
    for (normal_form, spellings), index in zip(variants.items(), normal_form_indices, strict=True):
        if index is not None:
            spellings[index] = normal_form
        canonical_indices[list(spellings)], _ = min(
            spellings.items(), key=lambda item: (item[0] > max_training_index, get_spelling_sort_key(item[1]))
        )
    return canonical_indices


def _merge_inverse_relations(
    splits: dict[str, np.ndarray], relations: list[str], model_relation_ids: np.ndarray
) -> int:
    """Rewrites (h, r_inv, t) as (t, r, h) in `splits`, since it would leak held-out facts. Returns the fact count."""
    relation_ids = {name: index for index, name in enumerate(relations)}
    forward_ids = np.full(len(relations), -1, np.int32)  # -1 if the relation is not an inverse.
    for name, index in relation_ids.items():
        for template in _INVERSE_NAME_TEMPLATES:
            if (inverse_name := template.format(name)) in relation_ids:
                forward_ids[relation_ids[inverse_name]] = index
    forward_ids[model_relation_ids] = -1
    if (forward_ids < 0).all():
        return 0

    def reverse_facts(facts: np.ndarray) -> np.ndarray:
        return np.column_stack([facts[:, 2], forward_ids[facts[:, 1]], facts[:, 0]])

    all_facts = _compute_union(splits.values())
    candidates = all_facts[forward_ids[all_facts[:, 1]] >= 0]
    is_mirrored = is_row_in(reverse_facts(candidates), all_facts)
    mirrored_counts = np.bincount(candidates[is_mirrored, 1], minlength=len(relations))
    fact_counts = np.bincount(candidates[:, 1], minlength=len(relations))
    forward_ids[mirrored_counts < _MIN_MIRRORED_FRACTION * fact_counts] = -1
    for name, facts in splits.items():
        splits[name] = find_unique_rows(np.where(forward_ids[facts[:, 1], None] >= 0, reverse_facts(facts), facts))
    return int(fact_counts[forward_ids >= 0].sum())


def _remove_leaks(splits: dict[str, np.ndarray]) -> int:
    """Makes the training and held-out `splits` disjoint. Returns the number of leaked validation and test facts."""
    training_names = splits.keys() & _TRAINING_SPLITS
    if splits.keys() == training_names:
        return 0
    evaluation_splits = [splits[name] for name in _EVALUATION_SPLITS if name in splits]
    evaluation_facts = _compute_union([splits["train"][:0], *evaluation_splits])
    leaks = []
    for name in training_names:
        is_leaked = is_row_in(splits[name], evaluation_facts)
        leaks.append(splits[name][is_leaked])
        splits[name] = splits[name][~is_leaked]
        if not len(splits[name]):
            raise InputError(
                "No training facts are left once the validation and test facts are removed. Add other facts."
            )
    if leak_count := len(_compute_union(leaks)):
        _log.warning("Removed %d validation or test facts from the training data.", leak_count)
    # Further splits must not change the training data, so they lose the facts that they share with it.
    for name in sorted(splits.keys() - {*_TRAINING_SPLITS, *_EVALUATION_SPLITS}):
        is_training = is_row_in(splits[name], np.vstack([splits[training_name] for training_name in training_names]))
        if is_training.any():
            _log.warning("Left %d training facts out of the split %r.", is_training.sum(), name)
            splits[name] = splits[name][~is_training]
    return leak_count


def _mark_training_ids(
    splits: Mapping[str, np.ndarray], num_entities: int, num_relations: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the masks of the entities and of the relations that occur in a training split."""
    has_entity = np.zeros(num_entities, bool)
    has_relation = np.zeros(num_relations, bool)
    for name in splits.keys() & _TRAINING_SPLITS:
        heads, relations, tails = splits[name].T
        has_entity[heads] = has_entity[tails] = has_relation[relations] = True
    return has_entity, has_relation


def _compact_ids(
    splits: Mapping[str, np.ndarray], has_entity: np.ndarray, has_relation: np.ndarray
) -> dict[str, np.ndarray]:
    """Renumbers the ids in the two masks consecutively, and replaces the others by UNSEEN."""
    entity_ids, relation_ids = (
        np.where(mask, mask.cumsum() - 1, UNSEEN).astype(np.int32) for mask in (has_entity, has_relation)
    )
    compacted = {}
    for name, facts in splits.items():
        rows = np.column_stack([entity_ids[facts[:, 0]], relation_ids[facts[:, 1]], entity_ids[facts[:, 2]]])
        if name in _TRAINING_SPLITS:
            compacted[name] = rows
        elif len(rows):
            compacted[name] = rows[np.lexsort(rows.T[::-1])]  # UNSEEN changes the order.
    return compacted


def _compute_union(fact_arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Returns the distinct rows of `fact_arrays`, each of which must have no duplicates."""
    arrays = list(fact_arrays)
    return arrays[0] if len(arrays) == 1 else find_unique_rows(np.vstack(arrays))
