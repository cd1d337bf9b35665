"""Training examples, and their assignment to the folds that the scorers hold out."""

import numpy as np

from gmh_jax.config import Settings
from gmh_jax.data.analysis.mirror_groups import find_group_representatives
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import add_inverse_triples, compute_row_keys

NO_FOLD = -1
"""The fold of a fact that every scorer trains on, and that is therefore not a query of the policy."""


def assign_folds(settings: Settings, data: Dataset) -> np.ndarray:
    """Returns the fold of each of `data.known`, or NO_FOLD. If training hides mirrors, a mirror group is in one fold.

    The folds hold a random sample of each relation's training facts, as large as `fold_fraction` allows. A scorer
    that lacked all facts of a relation would teach the policy to ignore it.
    """
    ranks = np.random.default_rng(settings.seed).permutation(len(data.known))
    if settings.hide_mirrors:
        ranks = ranks[find_group_representatives(data.known, data.mirror_classes)]
    if not settings.folds:
        return np.zeros_like(ranks)
    assert settings.walker is not None
    max_counts = settings.folds * settings.walker.fold_fraction * np.bincount(data.known[:, 1])
    train_ranks = ranks[_find_training_indices(data)]
    order = np.lexsort((train_ranks, data.train[:, 1]))
    relations = data.train[order, 1]
    selected_ranks = train_ranks[order][
        np.arange(len(order)) - relations.searchsorted(relations) < max_counts[relations]
    ]
    return np.where(np.isin(ranks, selected_ranks), ranks % settings.folds, NO_FOLD)


def make_query_examples(
    settings: Settings, data: Dataset, known_folds: np.ndarray, is_selected: np.ndarray | bool = True
) -> np.ndarray:
    """Returns int32 [examples, 4]: head, relation, target and fold, for the tail queries and then any head queries.

    The queries are those of `data.train` that have a fold, and that the mask `is_selected` marks.
    """
    folds = known_folds[_find_training_indices(data)]
    is_query = (folds != NO_FOLD) & is_selected
    facts, folds = data.train[is_query], folds[is_query]
    triples = add_inverse_triples(facts, len(data.relations)) if settings.directions == "both" else facts
    return np.column_stack([triples, np.resize(folds, len(triples))]).astype(np.int32)


def _find_training_indices(data: Dataset) -> np.ndarray:
    """Returns the index in `data.known` of each of `data.train`."""
    known_keys, train_keys = compute_row_keys(data.known, data.train)
    return known_keys.searchsorted(train_keys)
