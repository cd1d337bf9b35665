"""Selects flow's training queries. The facts that it omits stay in the graph."""

import numpy as np

from gmh_jax.config import FlowConfig
from gmh_jax.data.analysis.mirror_groups import count_mirrors
from gmh_jax.data.dataset import Dataset

_MIN_SYMMETRIC_FRACTION = 0.9
"""A relation is symmetric if the graph has the reverse of this fraction of its facts."""
_MAX_MIRRORED_FACTS = 5000
"""Per symmetric relation, the queries that are kept while their reverse is visible."""


def select_training_facts(data: Dataset, config: FlowConfig, seed: int) -> np.ndarray:
    """Returns a mask over `data.train`."""
    head, relation, tail = data.train.T
    hidden_counts = data.is_in_graph(data.train).astype(np.int32)
    if config.hide_mirrors:
        hidden_counts += count_mirrors(data.train, data.graph, data.mirror_classes)
    # No walk leaves or reaches an entity whose facts are all hidden.
    degrees = np.bincount(data.graph[:, [0, 2]].ravel(), minlength=len(data.entities))
    is_selected = np.minimum(degrees[head], degrees[tail]) > hidden_counts
    if not config.hide_pairs and not config.hide_mirrors:
        is_mirrored, num_relations = data.is_in_graph(data.train[:, ::-1]), len(data.relations)
        mirrored_counts, fact_counts = (
            np.bincount(relation, weights, num_relations) for weights in (is_mirrored, None)
        )
        for symmetric_relation in np.flatnonzero(mirrored_counts >= _MIN_SYMMETRIC_FRACTION * fact_counts):
            indices = np.flatnonzero(is_mirrored & (relation == symmetric_relation))
            is_selected[np.random.default_rng(seed).permutation(indices)[_MAX_MIRRORED_FACTS:]] = False
    return is_selected if is_selected.any() else ~is_selected
