"""The automatic split of a graph that has no splits, and the restriction of a dataset to chosen relations."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from gmh_jax.data.analysis.mirror_groups import find_group_representatives
from gmh_jax.data.dataset import MIRROR_SPLIT, Dataset
from gmh_jax.data.triples import is_row_in
from gmh_jax.errors import InputError, format_option

_SPLIT_FRACTION = 0.1
_MIN_SPLIT_SIZE = 5
_MAX_SPLIT_SIZE = 10_000


def hold_out_splits(data: Dataset, split_names: Sequence[str], seed: int) -> Dataset:
    """Moves whole mirror groups from the graph into the splits `split_names`, unless too few facts can be removed.

    Every entity and relation stays in the graph. Members of those groups that are not training queries, because their
    relation is not queried, go into MIRROR_SPLIT. `Dataset.unsplit` is the inverse.
    """
    origin = dataclasses.replace(data.origin, split_off=tuple(split_names), split_seed=seed)
    split_count = len(split_names)
    is_query = np.ones(len(data.graph), bool) if data.train is data.graph else is_row_in(data.graph, data.train)
    group_ids = _shuffle_groups(data, seed)
    query_counts = np.bincount(group_ids[is_query], minlength=len(group_ids))
    query_counts[_find_first_groups(data, group_ids)] = 0
    split_size = min(int(_SPLIT_FRACTION * len(data.train)), _MAX_SPLIT_SIZE, int(query_counts.sum()) // split_count)
    if split_size < _MIN_SPLIT_SIZE:
        return dataclasses.replace(data, origin=origin)

    # A group with a high id is rarely the first of an entity, so these are nearly a uniform sample.
    candidate_groups = np.flatnonzero(query_counts)[::-1]
    is_held_out = np.zeros(len(group_ids), bool)
    held_out = {}
    for index, name in enumerate(split_names):
        groups = candidate_groups[split_count - 1 - index :: split_count]
        is_selected = np.isin(group_ids, groups[np.cumsum(query_counts[groups]) <= split_size])
        if not is_selected.any():
            return dataclasses.replace(data, origin=origin)
        held_out[name] = data.graph[is_selected & is_query]
        is_held_out |= is_selected
    if len(mirrors := data.graph[is_held_out & ~is_query]):
        held_out[MIRROR_SPLIT] = mirrors
    graph = data.graph[~is_held_out]
    train = graph if data.train is data.graph else data.train[~is_row_in(data.train, data.graph[is_held_out])]
    return dataclasses.replace(data, graph=graph, train=train, held_out=held_out | dict(data.held_out), origin=origin)


def limit_relations(data: Dataset, relation_names: Sequence[str]) -> Dataset:
    """Keeps the training queries and held-out facts of `relation_names`. The graph keeps every relation.

    An automatic split is made again, from those relations only.
    """
    relation_ids = sorted({data.relation_vocabulary.get_id(name) for name in relation_names})
    origin = dataclasses.replace(data.origin, relations=tuple(data.relations[index] for index in relation_ids))
    unsplit = data.unsplit
    train = unsplit.train[np.isin(unsplit.train[:, 1], relation_ids)]
    if not len(train):
        raise InputError(
            f"{format_option('relations', list(relation_names))}: no training fact has any of these. Name other"
            " relations."
        )
    held_out = {name: facts[np.isin(facts[:, 1], relation_ids)] for name, facts in unsplit.held_out.items()}
    held_out = {name: facts for name, facts in held_out.items() if len(facts)}
    limited = dataclasses.replace(unsplit, train=train, held_out=held_out, origin=origin)
    return hold_out_splits(limited, origin.split_off, origin.split_seed) if origin.split_off else limited


def _shuffle_groups(data: Dataset, seed: int) -> np.ndarray:
    """Returns the id of each graph fact's mirror group. Ids are random and less than the number of facts."""
    positions = np.empty(len(data.graph), np.int64)
    positions[np.random.default_rng(seed).permutation(len(positions))] = np.arange(len(positions))
    return positions[find_group_representatives(data.graph, data.mirror_classes)]


def _find_first_groups(data: Dataset, group_ids: np.ndarray) -> np.ndarray:
    """Returns the lowest group id of each entity and of each relation in the graph. Those groups are never held out."""
    first_groups = np.full(len(data.entities) + len(data.relations), len(group_ids))
    for column_index, offset in enumerate((0, len(data.entities), 0)):
        np.minimum.at(first_groups, data.graph[:, column_index] + offset, group_ids)
    return first_groups[first_groups < len(group_ids)]
