"""Turns a graph into a benchmark whose queries are at chosen distances, modelled on the GMH paper's FC17."""

from collections.abc import Collection

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from gmh_jax.data.adjacency import build_link_matrix
from gmh_jax.data.analysis.distances import compute_distances
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import Triple, compute_row_keys, drop_unseen, find_unique_rows
from gmh_jax.errors import InputError, format_option

DEFAULT_DISTANCES = (2, 3, 4, 5, 6, 7)
"""The supported distances, and the default of `distances`."""
DEFAULT_MAX_PAIRS = 20_000
"""The default of `max_pairs`."""

_MIN_SPLIT_PAIRS, _MAX_SPLIT_PAIRS = 50, 500
"""Validation and test each take a tenth of the pairs at a distance, within these bounds, but at most a third."""
_MAX_DISTANCE_MATRIX_SIZE = 2**24
"""The number of entries that one call of Dijkstra's algorithm may return."""


def generate_long_distance_splits(
    data: Dataset, distances: Collection[int], max_pairs: int, seed: int = 0
) -> dict[str, list[Triple]]:
    """Removes facts from a graph to serve as queries whose head and tail are `distances` apart in the remainder.

    All facts of an entity pair go to the same split, so that no fact leaks its mirror. Pairs at other distances are
    returned to the graph, repeatedly, since each return can shorten the remaining distances.

    Args:
      data: the source. The facts of all its splits are used.
      distances: the permitted hop counts, from 2 to 7.
      max_pairs: the maximum number of entity pairs to remove.
      seed: seeds the choice of pairs.

    Returns:
      The facts of "graph", "valid", "test" and "train", by name.

    Raises:
      InputError: if an argument is out of range, or fewer than three pairs are at one of `distances`.
    """
    if not distances or not set(distances) <= set(DEFAULT_DISTANCES) or max_pairs < 1 or seed < 0:
        raise InputError(
            f"{format_option('distances')} takes numbers from 2 to 7, {format_option('pairs')} one of at least 1, and"
            f" {format_option('seed')} one of at least 0."
        )
    rng = np.random.default_rng(seed)
    facts = find_unique_rows(np.vstack([data.known, *map(drop_unseen, data.held_out.values())]))
    [pair_keys] = compute_row_keys(np.sort(facts[:, ::2]))
    _, first_indices, pair_ids = np.unique(pair_keys, return_index=True, return_inverse=True)
    pair_facts = facts[first_indices]  # One fact for each pair.
    removable_pairs = rng.permutation(_find_removable_pairs(pair_facts, len(data.entities), rng))
    removed_pairs = removable_pairs[: min(max_pairs, len(removable_pairs) // 2)]
    while True:
        graph = facts[~np.isin(pair_ids, removed_pairs)]
        remainder = Dataset(data.entities, data.relations, graph, graph, {})
        pair_distances = compute_distances(remainder, pair_facts[removed_pairs])
        if (is_permitted := np.isin(pair_distances, list(distances))).all():
            break
        removed_pairs = removed_pairs[is_permitted]
    _verify_distances(graph, pair_facts[removed_pairs], pair_distances, len(data.entities))

    splits: dict[str, list[np.ndarray]] = {"graph": [graph], "valid": [], "test": [], "train": []}
    for distance in sorted(set(distances)):
        pairs = removed_pairs[pair_distances == distance]
        split_size = min(max(len(pairs) // 10, _MIN_SPLIT_PAIRS), _MAX_SPLIT_PAIRS, len(pairs) // 3)
        if not split_size:
            raise InputError(
                f"Only {len(pairs)} pairs lie {distance} hops apart. Remove {distance} from"
                f" {format_option('distances')}, or increase {format_option('pairs')}."
            )
        pairs_by_split = np.split(pairs, [split_size, 2 * split_size])
        for name, split_pairs in zip(("valid", "test", "train"), pairs_by_split, strict=True):
            splits[name].append(facts[np.isin(pair_ids, split_pairs)])
    return {name: _decode_facts(data, np.vstack(fact_arrays)) for name, fact_arrays in splits.items()}


def _find_removable_pairs(pair_facts: np.ndarray, num_entities: int, rng: np.random.Generator) -> np.ndarray:
    """Returns the indices of the pairs outside a random spanning forest, whose removal preserves connectivity."""
    heads, _, tails = pair_facts.T
    weights = rng.permutation(len(pair_facts)) + 1.0  # Distinct, so that a weight identifies its pair.
    forest = csgraph.minimum_spanning_tree(sparse.csr_array((weights, (heads, tails)), (num_entities, num_entities)))
    return np.flatnonzero(~np.isin(weights, forest.data) & (heads != tails))


def _verify_distances(graph: np.ndarray, facts: np.ndarray, distances: np.ndarray, num_entities: int) -> None:
    """Checks the `distances` of `facts` with SciPy's search, which shares no code with `compute_distances`."""
    links = build_link_matrix(graph, num_entities)
    batch_size = max(_MAX_DISTANCE_MATRIX_SIZE // num_entities, 1)
    for distance in np.unique(distances):
        queries = facts[distances == distance]
        for batch in np.split(queries, range(batch_size, len(queries), batch_size)):
            distance_matrix = csgraph.dijkstra(links, indices=batch[:, 0], unweighted=True, limit=distance)
            if (distance_matrix[np.arange(len(batch)), batch[:, 2]] != distance).any():
                raise AssertionError(f"compute_distances and SciPy disagree about facts at distance {distance}.")


def _decode_facts(data: Dataset, facts: np.ndarray) -> list[Triple]:
    entities, relations = data.entities, data.relations
    return [(entities[head], relations[relation], entities[tail]) for head, relation, tail in facts.tolist()]
