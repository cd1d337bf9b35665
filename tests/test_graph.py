import dataclasses

import jax
import numpy as np
import pytest

from gmh_jax.data.dataset import make_dataset
from gmh_jax.data.triples import add_inverse_triples
from gmh_jax.errors import InputError
from gmh_jax.graph import build_answer_index, build_graph
from tests.support.graphs import generate_random_dataset


@jax.jit
def compute_answer_masks(index, entity, relation):
    """Returns the mask [queries, entities] from `build_mask`, and the one from `contains`."""
    ranges = index.find_range(entity, relation)
    return index.build_mask(ranges), jax.vmap(index.contains, in_axes=(0, None))(ranges, np.arange(index.num_entities))


@pytest.mark.parametrize("is_padded", [False, True])
def test_answer_index_matches_dense_table(is_padded, device):
    data = generate_random_dataset(40, 3, 200, hub=150)
    facts, index = data.known, build_graph(data).answers
    if is_padded:
        facts = facts[::2]
        index = build_answer_index(data.build_edge_index(facts), template=index)
    expected = np.zeros((40, 6, 40), bool)
    expected[tuple(add_inverse_triples(facts, 3).T)] = True
    for mask in compute_answer_masks(index, *np.indices((40, 6)).reshape(2, -1)):
        np.testing.assert_array_equal(mask, expected.reshape(-1, 40))


def test_build_graph_memory_is_linear_in_facts_for_star_graph():
    star = make_dataset([("hub", "r", f"leaf{index}") for index in range(20_000)], {})
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(build_graph(star))) < 64 * 20_000


def test_build_graph_rejects_negative_bandwidth_and_out_of_range_id():
    data = make_dataset([("a", "r", "b")], {})
    with pytest.raises(InputError, match=r"`bandwidth`.*not -1"):
        build_graph(data, -1)
    with pytest.raises(InputError, match="tail id 2"):
        build_graph(dataclasses.replace(data, graph=np.int32([[0, 0, 2]])))
