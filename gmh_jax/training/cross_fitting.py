"""Computes flow's relation statistics for training: each query reads those of a graph without its own fact."""

import math

import numpy as np

from gmh_jax.data.analysis.mirror_groups import find_group_representatives
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.relations.statistics import RelationStatistics, compute_relation_statistics
from gmh_jax.data.triples import is_row_in
from gmh_jax.runtime.cpu import map_threads
from gmh_jax.training.examples import NO_FOLD

_PART_COUNT = 8
"""A fold is one of this many parts of the facts, so that its statistics resemble those of the whole graph."""
_MAX_TOTAL_FACTS, _FACTS_PER_RELATION, _MIN_FOLD_COUNT = 4_000_000, 200, 2
"""The folds together process about this many facts. A relation's arrays cost as much as that many facts."""


def assign_statistics_folds(data: Dataset, seed: int) -> np.ndarray:
    """Returns the fold of each of `data.known`. A fact shares its mirrors' fold. On a large graph, most get NO_FOLD."""
    ranks = np.random.default_rng(seed).permutation(len(data.known))
    parts = ranks[find_group_representatives(data.known, data.mirror_classes)] % _PART_COUNT
    fold_count = math.ceil(_MAX_TOTAL_FACTS / (len(data.graph) + _FACTS_PER_RELATION * len(data.relations)))
    # If few of the facts are queries, as under `relations`, all of those are needed.
    fold_count = math.ceil(max(fold_count, _MIN_FOLD_COUNT) * len(data.known) / len(data.train))
    return np.where(parts < fold_count, parts, NO_FOLD)


def compute_fold_statistics(data: Dataset, known_folds: np.ndarray) -> list[RelationStatistics]:
    """Returns, for each fold, the statistics of `data.graph` without the facts of that fold."""
    graph_folds = known_folds if data.known is data.graph else known_folds[is_row_in(data.known, data.graph)]

    def compute_statistics(fold: int) -> RelationStatistics:
        return compute_relation_statistics(data.build_edge_index(data.graph[graph_folds != fold]), len(data.relations))

    return list(map_threads(compute_statistics, range(known_folds.max() + 1)))
