"""Builds the adjacency lists that walkers follow, with inverse edges, self-loops and PageRank pruning."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gmh_jax.data.triples import argsort_stable

WIDTH_ALIGNMENT = 8
"""Action arrays are padded to a multiple of this."""

_MAX_PAGERANK_ITERATIONS = 200
_PAGERANK_TOLERANCE = 1e-8
_MAX_COST_RATIO = 0.8
"""Each width adds compile time, so one is added only if it reduces the padded work to this fraction."""


class Adjacency(NamedTuple):
    """Edges in CSR form. Those of entity e are at `offsets[e]:offsets[e + 1]`, starting with its self-loop."""

    offsets: np.ndarray  # [entities + 1]
    relation: np.ndarray  # [edges]
    target: np.ndarray  # [edges]
    dropped_edge_count: int  # The number of edges beyond the bandwidth.


def build_link_matrix(facts: np.ndarray, num_entities: int) -> sparse.csr_array:
    """Returns the symmetric matrix of the number of facts between each two entities."""
    links = sparse.csr_array((np.ones(len(facts)), (facts[:, 0], facts[:, 2])), shape=(num_entities, num_entities))
    return links + links.T


def compute_pagerank(facts: np.ndarray, num_entities: int, damping: float = 0.85) -> np.ndarray:
    """Computes the PageRank [entities] over `facts` and their inverses, by power iteration."""
    links = build_link_matrix(facts, num_entities)
    degrees = links.sum(axis=1)
    pagerank = np.full(num_entities, 1 / num_entities)
    for _ in range(_MAX_PAGERANK_ITERATIONS):
        previous_pagerank = pagerank
        propagated = damping * (links @ (pagerank / np.maximum(degrees, 1)))
        pagerank = propagated + (1 - propagated.sum()) / num_entities
        if np.abs(pagerank - previous_pagerank).sum() < _PAGERANK_TOLERANCE:
            break
    return pagerank


def build_adjacency(facts: np.ndarray, num_entities: int, num_relations: int, bandwidth: int | None) -> Adjacency:
    """Builds each entity's outgoing edges.

    Args:
      facts: int32 [facts, 3].
      num_entities: the number of entities.
      num_relations: the number of relations. The inverse of r is r + num_relations, and the self-loop is
        2 * num_relations.
      bandwidth: the maximum number of edges per entity besides its self-loop, or None. The edges whose targets have
        the highest PageRank are kept.
    """
    heads, fact_relations, tails = facts.T
    entity_ids = np.arange(num_entities, dtype=np.int32)
    self_loops = np.full(num_entities, 2 * num_relations, np.int32)
    sources = np.concatenate([entity_ids, heads, tails])
    relations = np.concatenate([self_loops, fact_relations, fact_relations + num_relations])
    targets = np.concatenate([entity_ids, tails, heads])
    degrees = np.bincount(sources, minlength=num_entities)
    if bandwidth is None or degrees.max() <= bandwidth + 1:
        order = argsort_stable(sources)
    else:
        # Rank 0 is reserved for the self-loops, so that they sort first.
        ranks = 1 + np.unique(-compute_pagerank(facts, num_entities), return_inverse=True)[1].astype(np.int32)
        order = argsort_stable(np.concatenate([np.zeros_like(entity_ids), ranks[targets[num_entities:]]]))
        order = order[argsort_stable(sources[order])]
        kept_counts = np.minimum(degrees, bandwidth + 1)
        run_lengths = np.column_stack([kept_counts, degrees - kept_counts]).ravel()
        order = order[np.repeat(np.tile([True, False], num_entities), run_lengths)]
        degrees = kept_counts
    offsets = np.r_[0, np.cumsum(degrees)].astype(np.int32)
    return Adjacency(offsets, relations[order], targets[order], len(sources) - len(order))


def choose_widths(degrees: np.ndarray, max_width_count: int = 4) -> tuple[int, ...]:
    """Greedily chooses the ascending widths of the degree buckets that minimise padding.

    The cost assumes that walkers visit an entity in proportion to its degree.
    """
    aligned_degrees, entity_counts = np.unique(-(-degrees // WIDTH_ALIGNMENT) * WIDTH_ALIGNMENT, return_counts=True)

    def compute_cost(widths: list[int]) -> float:
        sorted_widths = np.sort(widths).astype(float)
        bucket_widths = sorted_widths[np.searchsorted(sorted_widths, aligned_degrees)]
        return float((bucket_widths * aligned_degrees * entity_counts).sum())

    widths = [int(aligned_degrees[-1])]
    while len(widths) < max_width_count:
        best_widths = min(([*widths, int(width)] for width in aligned_degrees), key=compute_cost)
        if compute_cost(best_widths) > _MAX_COST_RATIO * compute_cost(widths):
            break
        widths = best_widths
    return tuple(sorted(widths))
