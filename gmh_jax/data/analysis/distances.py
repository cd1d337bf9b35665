"""Shortest-path distances between the heads and tails of facts."""

import numpy as np
from scipy import sparse

from gmh_jax.data.adjacency import build_link_matrix
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import UNSEEN

UNREACHABLE = -1
_BATCH_SIZE = 256


def compute_distances(data: Dataset, facts: np.ndarray) -> np.ndarray:
    """Returns [facts] hop counts from head to tail in the undirected graph of `data`, or UNREACHABLE."""
    adjacency = build_link_matrix(data.graph, len(data.entities)).astype(bool)
    distances = np.full(len(facts), UNREACHABLE)
    seen_indices = np.flatnonzero((facts[:, [0, 2]] != UNSEEN).all(axis=1))
    for start in range(0, len(seen_indices), _BATCH_SIZE):
        indices = seen_indices[start : start + _BATCH_SIZE]
        distances[indices] = _search_bidirectionally(adjacency, facts[indices, 0], facts[indices, 2])
    return distances


def format_distance(hops: int) -> str:
    """Returns the key of the distance `hops` in JSON results."""
    return "unreachable" if hops == UNREACHABLE else str(hops)


def _search_bidirectionally(adjacency: sparse.csr_array, heads: np.ndarray, tails: np.ndarray) -> np.ndarray:
    """Returns each pair's distance, by breadth-first search from both entities until the frontiers intersect.

    With n pairs pending, rows i and n + i of `frontier` and `visited` are the two sides of pair i. Each pair expands
    the side with fewer edges, so that a hub is expanded only when necessary.
    """
    distances = np.full(len(heads), UNREACHABLE)
    pending_pairs = np.arange(len(heads))
    degrees = np.diff(adjacency.indptr)
    roots = np.concatenate([heads, tails])
    shape = (len(roots), adjacency.shape[0])
    frontier = visited = sparse.csr_array((np.ones(len(roots), bool), (np.arange(len(roots)), roots)), shape)
    distance = 0
    while pair_count := len(pending_pairs):
        is_connected = frontier[:pair_count].multiply(frontier[pair_count:]).sum(axis=1) > 0
        distances[pending_pairs[is_connected]] = distance
        edge_counts = (frontier @ degrees).reshape(2, pair_count)
        active_indices = np.flatnonzero(~is_connected & (edge_counts.min(axis=0) > 0))
        pending_pairs = pending_pairs[active_indices]

        side = edge_counts[:, active_indices].argmin(axis=0)
        expanded_rows = active_indices + side * pair_count
        opposite_rows = active_indices + (1 - side) * pair_count
        discovered = (frontier[expanded_rows] @ adjacency) > visited[expanded_rows]
        frontier = sparse.vstack([discovered, frontier[opposite_rows]], format="csr")
        visited = sparse.vstack([visited[expanded_rows] + discovered, visited[opposite_rows]], format="csr")
        distance += 1
    return distances
