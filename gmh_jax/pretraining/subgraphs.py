"""Samples subgraphs that differ in size, density and relations."""

import numpy as np

from gmh_jax.data.edge_index import build_edge_index
from gmh_jax.data.segments import sample_segments

MAX_RELATIONS = 64
_MAX_FACTS = 120_000


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Returns a number from `low` to `high` whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_subgraph(rng: np.random.Generator, facts: np.ndarray) -> np.ndarray:
    """Returns some of `facts`: those of random relations, thinned, among the entities near a few random ones."""
    weights = np.sqrt(np.bincount(facts[:, 1]))
    relation_count = min(np.count_nonzero(weights), rng.integers(10, MAX_RELATIONS + 1))
    relations = rng.choice(len(weights), relation_count, replace=False, p=weights / weights.sum())
    kept_fraction = min(sample_log_uniform(rng, 0.2, 2), 1)
    facts = facts[np.isin(facts[:, 1], relations) & (rng.random(len(facts)) < kept_fraction)]

    edges = build_edge_index(facts, facts[:, ::2].max() + 1, len(weights))
    remaining_count, fan_out = int(sample_log_uniform(rng, 500, 20_000)), int(sample_log_uniform(rng, 3, 60))
    is_selected = np.zeros(len(edges.offsets) - 1, bool)
    frontier = np.unique(rng.choice(facts[:, 0], max(10, remaining_count // 100)))
    while len(frontier):
        is_selected[frontier] = True
        remaining_count -= len(frontier)
        degree = edges.offsets[frontier + 1] - edges.offsets[frontier]
        source, offset = sample_segments(rng, degree, np.minimum(degree, fan_out))
        neighbours = np.unique(edges.target[edges.offsets[frontier[source]] + offset])
        frontier = rng.permutation(neighbours[~is_selected[neighbours]])[:remaining_count]
    return rng.permutation(facts[is_selected[facts[:, ::2]].all(1)])[:_MAX_FACTS]
