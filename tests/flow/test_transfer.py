import jax
import numpy as np
import pytest

from gmh_jax.data.edge_index import build_edge_index
from gmh_jax.data.relations.statistics import compute_relation_statistics
from gmh_jax.flow.groups import add_statistics, group_edges
from gmh_jax.flow.network import condition_layer
from gmh_jax.flow.params import sample_combined_params
from gmh_jax.flow.propagate import plan
from gmh_jax.flow.transfer import extend_relations, select_hops, transfer_params
from gmh_jax.runs.pretrained import load_packaged_model
from tests.flow.small_graph import FACTS, NUM_ENTITIES, NUM_RELATIONS, UNLIMITED
from tests.flow.test_propagate import run_query, tabulate_by_entity


def make_combined_params(dim, num_relations, profile_size):
    shapes = jax.eval_shape(lambda: sample_combined_params(jax.random.key(0), 3, dim, num_relations, profile_size))
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype(np.float32), shapes)


@pytest.mark.parametrize(("num_hops", "expected"), [(1, [101]), (3, [1, 2, 103]), (6, [1, 2, 3, 4, 4, 104])])
def test_select_hops_repeats_the_fourth_and_adds_to_the_final(num_hops, expected):
    params = select_hops({"hops": {"update": np.array([1, 2, 3, 4, 100])}}, num_hops)
    assert params["hops"]["update"].tolist() == expected


@pytest.mark.parametrize(("dim", "num_relations"), [(32, NUM_RELATIONS), (48, 70)])
def test_transferred_params_compute_the_pretrained_logits(dim, num_relations):
    edges, pretrained = build_edge_index(FACTS, NUM_ENTITIES, num_relations), load_packaged_model().params
    groups = add_statistics(group_edges(edges, num_relations), [compute_relation_statistics(edges, num_relations)])
    transferred = transfer_params(pretrained, make_combined_params(dim, *groups.basis.shape))
    for head, relation in [(0, 0), (3, 1), (4, num_relations + 2), (17, num_relations)]:
        actual, expected = (
            tabulate_by_entity(run_query(params, groups, head, relation, plan(groups, *[UNLIMITED] * 3)))
            for params in (transferred, select_hops(pretrained, 3))
        )
        assert np.ptp(expected[0]) > 1
        np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("trained_count", [3, 70])
def test_extend_relations_keeps_trained_weights_and_zeroes_added_ones(trained_count):
    params, count = make_combined_params(4, 2 * trained_count, 6), trained_count + 2
    extended = extend_relations(params, 2 * count)
    trained_ids = np.r_[:trained_count, count : count + trained_count]
    expected, actual = (
        condition_layer(jax.tree.map(lambda leaf: leaf[1], tree["hops"]), tree["query"][relation], relation)
        for tree, relation in ((params, trained_count + 1), (extended, count + 1))
    )
    for name, ids in (
        ("route", [*trained_ids, 2 * count]),
        ("route_bias", [*trained_ids, -1]),
        ("relation", trained_ids),
    ):
        weights = np.asarray(getattr(actual, name))
        np.testing.assert_allclose(weights[ids], getattr(expected, name), atol=1e-6)
        assert not np.delete(weights, ids, 0).any()
    assert actual.log_size_weight == expected.log_size_weight
    np.testing.assert_array_equal(extended["key_by_query"][trained_ids], params["key_by_query"])


@pytest.mark.parametrize("trained_count", [NUM_RELATIONS, 20])
def test_added_relations_change_no_trained_column_of_the_profile(trained_count):
    facts = np.vstack([FACTS, [[0, trained_count, 1], [2, trained_count + 1, 1]]])
    expected = group_edges(build_edge_index(FACTS, NUM_ENTITIES, trained_count), trained_count).profile
    actual = group_edges(build_edge_index(facts, NUM_ENTITIES, trained_count + 2), trained_count + 2, trained_count)
    trained_columns, added_columns = np.split(np.asarray(actual.profile), [expected.shape[1]], 1)
    np.testing.assert_allclose(trained_columns, expected, atol=1e-6)
    assert np.flatnonzero(added_columns.any(1)).tolist() == [0, 1, 2]
