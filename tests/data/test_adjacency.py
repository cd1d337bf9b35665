import numpy as np
import pytest
from scipy.sparse import csgraph

from gmh_jax.data.adjacency import build_adjacency, choose_widths, compute_pagerank
from gmh_jax.data.analysis.distances import UNREACHABLE, compute_distances
from gmh_jax.data.triples import UNSEEN
from tests.support.graphs import generate_random_dataset

NUM_RELATIONS = 2
DATA = generate_random_dataset(30, NUM_RELATIONS, 60, hub=25)
NUM_ENTITIES = len(DATA.entities)


def build_dense_link_matrix(facts, num_entities):
    matrix = np.zeros((num_entities, num_entities))
    np.add.at(matrix, (facts[:, 0], facts[:, 2]), 1)
    return matrix + matrix.T


def test_compute_pagerank_solves_linear_system():
    num_entities = NUM_ENTITIES + 1  # The extra entity has no edge.
    links = build_dense_link_matrix(DATA.graph, num_entities)
    degrees = links.sum(axis=0)
    transitions = np.where(degrees > 0, links / np.maximum(degrees, 1), 1 / num_entities)
    expected = np.linalg.solve(np.eye(num_entities) - 0.85 * transitions, np.full(num_entities, 0.15 / num_entities))
    np.testing.assert_allclose(compute_pagerank(DATA.graph, num_entities), expected, atol=1e-7)


@pytest.mark.parametrize("bandwidth", [None, 4])
def test_build_adjacency_keeps_self_loop_and_highest_pagerank_edges(bandwidth):
    adjacency = build_adjacency(DATA.graph, NUM_ENTITIES, NUM_RELATIONS, bandwidth)
    pagerank = compute_pagerank(DATA.graph, NUM_ENTITIES)
    dropped_count = 0
    for entity in range(NUM_ENTITIES):
        all_edges = {(relation, tail) for head, relation, tail in DATA.graph if head == entity}
        all_edges |= {(relation + NUM_RELATIONS, head) for head, relation, tail in DATA.graph if tail == entity}
        rows = slice(*adjacency.offsets[entity : entity + 2])
        self_loop, *kept_edges = zip(adjacency.relation[rows], adjacency.target[rows], strict=True)
        dropped_edges = all_edges - set(kept_edges)
        assert self_loop == (2 * NUM_RELATIONS, entity)
        assert set(kept_edges) <= all_edges
        assert len(set(kept_edges)) == len(kept_edges) == min(len(all_edges), bandwidth or len(all_edges))
        assert all(pagerank[dropped] <= pagerank[kept] for _, dropped in dropped_edges for _, kept in kept_edges)
        dropped_count += len(dropped_edges)
    assert adjacency.dropped_edge_count == dropped_count
    assert (dropped_count > 0) == (bandwidth is not None)


def test_choose_widths_separates_hub_only():
    assert choose_widths(np.array([5] * 100_000 + [497])) == (8, 504)
    assert choose_widths(np.array([150, 155, 160] * 30)) == (160,)


def test_compute_distances_matches_all_pairs_shortest_paths():
    data = generate_random_dataset(60, 2, 55)
    num_entities = len(data.entities)
    expected = csgraph.shortest_path(build_dense_link_matrix(data.graph, num_entities), unweighted=True).ravel()
    assert np.isinf(expected).any()
    assert expected[np.isfinite(expected)].max() > 6
    heads, tails = np.indices((num_entities, num_entities)).reshape(2, -1)
    facts = np.vstack([np.column_stack([heads, np.zeros_like(heads), tails]), [[UNSEEN, 0, 0]]])
    np.testing.assert_array_equal(
        compute_distances(data, facts), [*np.where(np.isinf(expected), UNREACHABLE, expected), UNREACHABLE]
    )
