"""Prepares other data for evaluating a trained model, so that no held-out fact is one that the model trained on.

`run_data` is the dataset of the model's run, and `data` is the other dataset. Their ids differ.
"""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from gmh_jax.data.dataset import MIRROR_SPLIT, Dataset
from gmh_jax.data.splitting import hold_out_splits
from gmh_jax.data.triples import UNSEEN, drop_unseen, find_unique_rows, is_row_in
from gmh_jax.data.vocabulary import Vocabulary
from gmh_jax.errors import InputError, format_option

_log = logging.getLogger(__name__)


def extend_split(data: Dataset, run_data: Dataset, split_names: Sequence[str]) -> Dataset:
    """Holds out the facts of `data` that `run_data` held out, and the usual fraction of the facts that are new.

    Args:
      data: a dataset without an automatic split.
      run_data: the run's dataset.
      split_names: the splits to create.

    Raises:
      InputError: if no test fact remains because the run trained on nearly all of `data`.
    """
    no_facts = data.train[:0]
    run_splits = {
        name: _translate_facts(run_data.held_out.get(name, no_facts), run_data, data)
        for name in (*split_names, MIRROR_SPLIT)
    }
    trained_facts = _translate_facts(run_data.known, run_data, data)
    is_new = ~is_row_in(data.graph, np.vstack([trained_facts, *run_splits.values()]))
    # Facts between the same entities can imply each other, so a pair with both old and new facts stays in the graph.
    reused_splits = _select_reusable_facts(data, run_splits, _get_entity_pairs(data.graph[is_new]))
    new_queries = data.train[~is_row_in(_get_entity_pairs(data.train), _get_entity_pairs(data.graph[~is_new]))]
    has_old_queries = len(new_queries) < len(data.train)
    new_data = dataclasses.replace(data, train=new_queries) if has_old_queries else data
    new_data = hold_out_splits(new_data, split_names, run_data.origin.split_seed)
    splits = {
        name: find_unique_rows(np.vstack([facts, new_data.held_out.get(name, no_facts)]))
        for name, facts in reused_splits.items()
    }
    if "test" in split_names and not len(splits["test"]) and has_old_queries:
        raise InputError(
            f"{format_option('data')}: the run trained on nearly all of these facts, so too few are left to test on."
            " Add new facts, or name a directory with a test split."
        )
    removed_facts = np.vstack(list(splits.values()))
    graph = data.graph[~is_row_in(data.graph, removed_facts)]
    train = graph if data.train is data.graph else data.train[~is_row_in(data.train, removed_facts)]
    held_out = {name: facts for name, facts in splits.items() if len(facts)} | dict(data.held_out)
    return dataclasses.replace(new_data, graph=graph, train=train, held_out=held_out)


def has_trained_facts(data: Dataset, run_data: Dataset) -> bool:
    """Returns whether any held-out fact of `data` is a graph or training fact of `run_data`."""
    held_out_facts = np.vstack([data.train[:0], *data.held_out.values()])
    return bool(is_row_in(held_out_facts, _translate_facts(run_data.known, run_data, data)).any())


def exclude_trained_facts(data: Dataset, run_data: Dataset) -> Dataset:
    """Moves the held-out facts that the run trained on to `data.train`, where they are filtered but not traversed."""
    trained_facts = _translate_facts(run_data.known, run_data, data)
    held_out = dict(data.held_out)
    excluded_facts = []
    for name, facts in data.held_out.items():
        if (is_trained := is_row_in(facts, trained_facts)).any():
            _log.warning(
                "Excluded %d of the %d %s facts, as the run trained on them.", is_trained.sum(), len(facts), name
            )
            held_out[name] = facts[~is_trained]
            excluded_facts.append(facts[is_trained])
    if not excluded_facts:
        return data
    train = find_unique_rows(np.vstack([data.train, *excluded_facts]))
    return dataclasses.replace(data, train=train, held_out=held_out)


def _select_reusable_facts(
    data: Dataset, run_splits: dict[str, np.ndarray], new_pairs: np.ndarray
) -> dict[str, np.ndarray]:
    """Returns the facts of `run_splits` to hold out of `data` again, by split name.

    These are the queries of `data` whose entities are not among `new_pairs`. MIRROR_SPLIT gets the other facts of
    `run_splits` between the same entities, which are not queries of `data` but could imply one.
    """
    splits = {
        name: facts[is_row_in(facts, data.train) & ~is_row_in(_get_entity_pairs(facts), new_pairs)]
        for name, facts in run_splits.items()
        if name != MIRROR_SPLIT
    }
    queries = np.vstack(list(splits.values()))
    candidates = np.vstack(list(run_splits.values()))
    shares_pair = is_row_in(_get_entity_pairs(candidates), _get_entity_pairs(queries))
    splits[MIRROR_SPLIT] = candidates[shares_pair & data.is_in_graph(candidates) & ~is_row_in(candidates, queries)]
    return splits


def _translate_facts(facts: np.ndarray, source: Dataset, target: Dataset) -> np.ndarray:
    """Returns `facts` of `source` in the ids of `target`, without those that have a name that either lacks."""
    entity_ids = _map_ids(source.entities, target.entity_vocabulary)
    relation_ids = _map_ids(source.relations, target.relation_vocabulary)
    heads, relations, tails = drop_unseen(facts).T
    return drop_unseen(np.column_stack([entity_ids[heads], relation_ids[relations], entity_ids[tails]]))


def _map_ids(names: Sequence[str], vocabulary: Vocabulary) -> np.ndarray:
    """Returns the id of each of `names` in `vocabulary`, or UNSEEN."""
    return np.array([UNSEEN if index is None else index for index in map(vocabulary.lookup_name, names)], np.int32)


def _get_entity_pairs(facts: np.ndarray) -> np.ndarray:
    """Returns the unordered (head, tail) pairs [facts, 2] of `facts`."""
    return np.sort(facts[:, ::2], axis=1)
