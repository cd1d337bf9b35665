from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gmh_jax.flow.attribution import best_paths
from gmh_jax.flow.frontier import Budget, Frontier, expand_frontier
from gmh_jax.flow.groups import View, hide
from gmh_jax.flow.loss import flow_loss
from gmh_jax.flow.propagate import Flow, plan, propagate
from gmh_jax.flow.selection import select_within_budget
from gmh_jax.model import MASKED_SCORE
from tests.flow.small_graph import FACTS, NUM_ENTITIES, NUM_RELATIONS, UNLIMITED, make_groups, make_random_params
from tests.reference.flow import DenseFlow

jitted_hide = jax.jit(hide)

# Each combination of shapes and execution profile is a separate compilation. Tests with this mark cover code that does
# not depend on the profile, so they run under each device's default profile only.
default_profile_only = pytest.mark.parametrize("device", ["cpu", "gpu"], indirect=True)


@partial(jax.jit, static_argnames="sizes")
def run_query(params, groups, head, relation, sizes, hidden=None):
    return propagate(params, View(groups, hidden), head, relation, sizes)


def tabulate_by_entity(flow):
    """Returns [2, entities]: the logits and the masses, which are zero at unreached entities."""
    table = np.zeros((2, NUM_ENTITIES + 1))
    table[:, flow.frontier.entity] = flow.logit, flow.frontier.mass
    return table[:, :-1]


def assert_hiding_equals_removal(fact, remaining_facts, budget, *hide_arguments):
    """Compares `hide` on FACTS with a graph of `remaining_facts`, for the tail query and the head query of `fact`."""
    groups = make_groups()
    remaining_groups = make_groups(remaining_facts).pad_like(groups)
    params, sizes = make_random_params(groups, 3), plan(groups, *budget)
    head, relation, tail = fact
    for query in [(head, relation, tail), (tail, relation + NUM_RELATIONS, head)]:
        actual = run_query(params, groups, *query[:2], sizes, jitted_hide(groups, *query, *hide_arguments))
        expected = run_query(params, remaining_groups, *query[:2], sizes)
        np.testing.assert_allclose(tabulate_by_entity(actual), tabulate_by_entity(expected), atol=1e-4)


def assert_matches_reference(num_hops, num_relations):
    """Compares `propagate` without a budget with the dense reference, and its mass with the sum over all walks."""
    groups = make_groups(FACTS, num_relations)
    params, sizes = make_random_params(groups, num_hops), plan(groups, UNLIMITED, UNLIMITED)
    reference = DenseFlow(FACTS, NUM_ENTITIES, num_relations, params, groups.basis)
    for head, relation in [(0, 0), (3, 1), (4, num_relations + 2), (17, num_relations)]:
        logit, mass = tabulate_by_entity(run_query(params, groups, head, relation, sizes))
        expected_logit, expected_mass, hop_probabilities = reference.propagate(head, relation)
        np.testing.assert_allclose(logit, expected_logit * (expected_mass > 0), atol=2e-4)
        np.testing.assert_allclose(mass, expected_mass, rtol=1e-3)
        _, last_entities, probabilities = zip(*reference.enumerate_walks(head, hop_probabilities), strict=True)
        np.testing.assert_allclose(mass, np.bincount(last_entities, probabilities, NUM_ENTITIES), rtol=1e-3)
        assert mass.sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("num_hops", [1, 3])
def test_propagate_matches_reference(device, num_hops):
    assert_matches_reference(num_hops, NUM_RELATIONS)


@default_profile_only
def test_propagate_with_factored_relations_matches_reference(device):
    assert_matches_reference(2, 70)


def test_propagate_without_budget_is_equivariant_to_entity_permutation(device):
    permutation = np.random.default_rng(0).permutation(NUM_ENTITIES).astype(np.int32)
    groups = make_groups()
    permuted_groups = make_groups(np.c_[permutation[FACTS[:, 0]], FACTS[:, 1], permutation[FACTS[:, 2]]])
    params, sizes = make_random_params(groups, 3), plan(groups, UNLIMITED, UNLIMITED)
    for head in (0, 4, 9):
        expected = tabulate_by_entity(run_query(params, groups, head, 1, sizes))
        actual = tabulate_by_entity(run_query(params, permuted_groups, int(permutation[head]), 1, sizes))
        np.testing.assert_allclose(actual[:, permutation], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("device", "budget"),
    [*product(["cpu", "gpu"], [(UNLIMITED, UNLIMITED), (6, 9)]), ("accelerator", (UNLIMITED, UNLIMITED))],
    indirect=["device"],
)
@pytest.mark.parametrize("hide_pair", [False, True])
def test_hide_matches_graph_without_the_fact(device, budget, hide_pair):
    """The fact must not leak through a degree, a count, a profile, a slot or its inverse edge."""
    for head, relation, tail in [*FACTS[::4].tolist(), (3, 0, 3), (4, 0, 5), (4, 1, 5)]:
        is_same_pair = (np.sort(FACTS[:, [0, 2]]) == sorted((head, tail))).all(1)
        is_same_fact = ((head, relation, tail) == FACTS).all(1)
        remaining_facts = FACTS[~(is_same_pair if hide_pair else is_same_fact)]
        assert_hiding_equals_removal((head, relation, tail), remaining_facts, budget, hide_pair)


@default_profile_only
@pytest.mark.parametrize("hide_mirrors", [False, True])
def test_hide_matches_graph_without_the_mirrors(device, hide_mirrors):
    # Relation 0 is symmetric, and 1 is the inverse of 2.
    mirror_classes = np.array([0, 1, 2, 0, 2, 1, 6], np.int32)
    mirrors_by_fact = {(4, 0, 5): [(5, 0, 4)], (4, 2, 5): [(5, 1, 4)], (3, 1, 3): [(3, 2, 3)], (5, 2, 4): []}
    facts = set(map(tuple, FACTS.tolist()))
    for fact, mirrors in mirrors_by_fact.items():
        assert {fact, *mirrors} <= facts
        remaining_facts = np.int32(sorted(facts - {fact, *(mirrors if hide_mirrors else [])}))
        assert_hiding_equals_removal(fact, remaining_facts, (6, 9), False, mirror_classes, hide_mirrors)


def test_select_within_budget_fills_segments_in_descending_priority(device):
    rng = np.random.default_rng(0)
    select = jax.jit(select_within_budget)
    for budget in (0, 1, 17, 60, 1000):
        priority, segment_size = 2.0 ** -rng.permutation(40), rng.integers(0, 6, 40)
        expected, remaining_budget = np.zeros(40, int), budget
        for segment in np.argsort(-priority):
            expected[segment] = min(segment_size[segment], remaining_budget)
            remaining_budget -= expected[segment]
        np.testing.assert_array_equal(select(priority, segment_size, budget), expected)


@jax.jit
def expand_from_entity_zero(groups, favoured_relation):
    def compute_edge_logits(source_index, relation, group_size):
        return 2.0 * (relation == favoured_relation)

    frontier = Frontier(jnp.array([0]), jnp.ones(1))
    return expand_frontier(View(groups), frontier, compute_edge_logits, jnp.zeros(1), Budget(2, 4, 5))[0]


@pytest.mark.parametrize(("favoured_relation", "is_rare_edge_selected"), [(1, True), (0, False)])
def test_expand_frontier_selects_hub_edges_by_logit(device, favoured_relation, is_rare_edge_selected):
    facts = np.array([*((0, 0, tail) for tail in range(1, 23)), (0, 1, 23)], np.int32)
    frontier = expand_from_entity_zero(make_groups(facts), favoured_relation)
    assert (23 in frontier.entity.tolist()) == is_rare_edge_selected


@pytest.mark.parametrize(("target", "is_reached"), [(7, True), (8, False)])
def test_flow_loss_matches_documented_equation(target, is_reached):
    logit, mass = np.float32([0.5, -1, 2, 9]), np.float32([0.2, 0.3, 0.5, 0])
    flow = Flow(Frontier(np.int32([3, 7, 5, NUM_ENTITIES]), mass), logit, *[None] * 5)
    loss, metrics = jax.jit(flow_loss)(flow, target, np.array([True, False, False, False]), 0.5)
    ranking_loss = np.log(1 + np.exp(-1) + np.exp(0.5)) + 1 if is_reached else np.log(1 + np.exp(0.5))
    assert jax.device_get(metrics) == pytest.approx(
        {"ranking_loss": ranking_loss, "reached": int(is_reached)}, rel=1e-5
    )
    assert float(loss) == pytest.approx(ranking_loss - 0.5 * np.log(0.3) * is_reached, rel=1e-5)


@pytest.mark.parametrize("num_hops", [1, 3])
def test_best_paths_returns_distinct_walks_for_every_reached_entity(device, num_hops):
    groups = make_groups()
    params, sizes = make_random_params(groups, num_hops), plan(groups, UNLIMITED, UNLIMITED)
    reference = DenseFlow(FACTS, NUM_ENTITIES, NUM_RELATIONS, params, groups.basis)
    walks = {(steps, entity) for steps, entity, _ in reference.enumerate_walks(4, reference.propagate(4, 1)[2])}
    paths = jax.jit(best_paths, static_argnums=2)(run_query(params, groups, 4, 1, sizes), np.arange(NUM_ENTITIES), 4)
    for answer, answer_paths in enumerate(zip(*map(np.asarray, paths), strict=True)):
        traced_walks = [
            tuple(step for step in zip(relations, entities, strict=True) if step[0] < 2 * NUM_RELATIONS)
            for relations, entities, score in zip(*answer_paths, strict=True)
            if score > MASKED_SCORE / 2
        ]
        assert len(set(traced_walks)) == len(traced_walks)
        assert {(steps, answer) for steps in traced_walks} <= walks
        assert bool(traced_walks) == any(entity == answer for _, entity in walks)
