import jax
import numpy as np
import pytest

from gmh_jax.data.edge_index import build_edge_index
from gmh_jax.data.relations import statistics as statistics_module
from gmh_jax.data.triples import add_inverse_triples
from gmh_jax.flow.attribution import best_paths
from gmh_jax.flow.groups import add_statistics
from gmh_jax.flow.params import sample_shared_params
from gmh_jax.flow.propagate import plan
from gmh_jax.model import MASKED_SCORE
from tests.flow.small_graph import FACTS, NUM_ENTITIES, NUM_RELATIONS, UNLIMITED, make_groups
from tests.flow.test_propagate import default_profile_only, jitted_hide, run_query, tabulate_by_entity
from tests.reference.flow import DenseFlow
from tests.reference.flow_encoder import propagate_densely


def make_random_shared_params(num_hops):
    shapes = jax.eval_shape(lambda: sample_shared_params(jax.random.key(0), num_hops, 4))
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: rng.normal(0, 0.2, leaf.shape).astype(np.float32), shapes)


@pytest.fixture
def statistics(monkeypatch):
    """Statistics that list five of the six relations as related to each."""
    monkeypatch.setattr(statistics_module, "MAX_RELATED_RELATIONS", 5)
    edges = build_edge_index(FACTS, NUM_ENTITIES, NUM_RELATIONS)
    return statistics_module.compute_relation_statistics(edges, NUM_RELATIONS)


def test_propagate_with_encoder_matches_reference(device, statistics):
    groups, params = add_statistics(make_groups(), [statistics]), make_random_shared_params(3)
    adjacency = DenseFlow(FACTS, NUM_ENTITIES, NUM_RELATIONS, {}, groups.basis).adjacency
    unreached_count = voted_count = 0
    for head in range(NUM_ENTITIES):
        relation = head % (2 * NUM_RELATIONS)
        logit, mass = tabulate_by_entity(run_query(params, groups, head, relation, plan(groups, *[UNLIMITED] * 3)))
        expected_logit, expected_mass, has_vote = propagate_densely(
            params, adjacency, np.asarray(groups.basis), statistics, head, relation
        )
        is_scored = (expected_mass > 0) | np.isin(np.arange(NUM_ENTITIES), statistics.frequent_answers[relation])
        is_scored |= has_vote
        voted_count += has_vote.sum()
        np.testing.assert_allclose(logit, expected_logit * is_scored, atol=1e-3)
        np.testing.assert_allclose(mass, expected_mass, rtol=2e-3)
        unreached_count += (is_scored & (expected_mass == 0)).sum()
    assert unreached_count
    assert voted_count > 50


@default_profile_only
def test_hide_with_encoder_matches_graph_without_the_fact(device, statistics):
    groups, params = add_statistics(make_groups(), [statistics]), make_random_shared_params(3)
    sizes = plan(groups, *[UNLIMITED] * 3)
    for index, fact in list(enumerate(FACTS.tolist()))[::4]:
        remaining_groups = make_groups(np.delete(FACTS, index, 0)).pad_like(groups)
        actual = run_query(params, groups, *fact[:2], sizes, jitted_hide(groups, *fact, False))
        expected = run_query(params, remaining_groups, *fact[:2], sizes)
        np.testing.assert_allclose(tabulate_by_entity(actual), tabulate_by_entity(expected), atol=1e-4)


def test_answer_that_only_votes_reach_gets_paths_of_the_graph(statistics):
    groups, params = add_statistics(make_groups(), [statistics]), make_random_shared_params(4)
    edges = set(map(tuple, add_inverse_triples(FACTS, NUM_RELATIONS).tolist()))
    trace_paths, voted_count = jax.jit(best_paths, static_argnums=2), 0
    for head in range(NUM_ENTITIES):
        flow = run_query(params, groups, head, head % (2 * NUM_RELATIONS), plan(groups, 2, 2, UNLIMITED))
        paths = jax.device_get(trace_paths(flow, np.arange(NUM_ENTITIES), 3))
        has_vote, is_reached = np.isin(np.arange(NUM_ENTITIES), flow.votes.answer), tabulate_by_entity(flow)[1] > 0
        np.testing.assert_array_equal(paths.score[:, 0] > MASKED_SCORE, has_vote | is_reached)
        voted_count += (has_vote & ~is_reached).sum()
        for answer, index in np.argwhere(paths.score > MASKED_SCORE):
            entities = [head, *paths.entity[answer, index].tolist()]
            steps = zip(entities, paths.relation[answer, index].tolist(), entities[1:], strict=False)
            assert all(step in edges or step == (step[0], 2 * NUM_RELATIONS, step[0]) for step in steps)
            assert entities[-1] == answer
    assert voted_count > 30
