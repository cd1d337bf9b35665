"""The guided sampler against breadth-first search and exhaustive enumeration."""

import dataclasses
from functools import partial

import jax
import numpy as np
import pytest

from gmh_jax.graph import build_graph
from gmh_jax.model import World
from gmh_jax.walker import env, guidance, reinforce
from gmh_jax.walker.model import WalkerModel
from gmh_jax.walker.reward import compute_hit_reward, compute_shaped_reward, discount_reward
from gmh_jax.walker.rollout import rollout
from tests.reference.gmh import sigmoid
from tests.support.graphs import generate_random_dataset
from tests.walker.case import Case
from tests.walker.test_equivalence import cache_per_device, estimate_derivative, project_gradient

MAX_DISTANCE, DISCOUNT = 4, 0.8


@jax.jit
def compute_distances(graph, facts):
    queries = jax.vmap(partial(env.make_query, graph))(*facts.T)
    table = jax.vmap(partial(guidance.compute_target_distances, graph, max_distance=MAX_DISTANCE))(queries)
    distances = guidance.get_distance(table, np.arange(len(facts))[:, None], np.arange(graph.num_entities))
    return distances.clip(max=MAX_DISTANCE + 1)


def search_breadth_first(data, fact):
    """Returns each entity's distance to the tail of `fact` in the other facts, up to MAX_DISTANCE + 1."""
    head, _, tail = data.graph[(data.graph != fact).any(1)].T
    distances = np.where(np.arange(len(data.entities)) == fact[2], 0, MAX_DISTANCE + 1)
    for _ in range(MAX_DISTANCE):
        np.minimum.at(distances, np.r_[head, tail], distances[np.r_[tail, head]] + 1)
    return distances


def test_compute_target_distances_matches_breadth_first_search_without_query_edge(device):
    data = generate_random_dataset(200, 2, 260)
    facts = data.train[:20]
    expected = np.stack([search_breadth_first(data, fact) for fact in facts])
    assert set(expected[np.arange(20), facts[:, 0]]) > {MAX_DISTANCE + 1}
    np.testing.assert_array_equal(compute_distances(build_graph(data), facts), expected)


def test_compute_target_distances_beyond_edge_budget_never_underestimates():
    data = generate_random_dataset(4000, 2, 16_000, hub=1500)
    facts = data.train[data.train[:, 0] != data.entity_ids["e0"]][:8]
    expected = np.stack([search_breadth_first(data, fact) for fact in facts])
    actual = np.asarray(compute_distances(build_graph(data), facts))
    assert (actual >= expected).all() and (actual > expected).any()
    np.testing.assert_array_equal(actual[expected <= 1], expected[expected <= 1])
    assert (actual == expected)[expected == 2].mean() > 0.02


def test_compute_target_distances_allocates_equally_on_larger_graph():
    small_graph = build_graph(generate_random_dataset(2000, 2, 4000))
    query = env.make_query(small_graph, *np.array([0, 0, 1]))

    def count_temporary_bytes(num_entities):
        offsets, edges = (jax.ShapeDtypeStruct((size,), np.int32) for size in (num_entities + 1, 9 * num_entities))
        graph = small_graph.replace(num_entities=num_entities, offsets=offsets, relation=edges, target=edges)
        compiled = jax.jit(guidance.compute_target_distances, static_argnums=2).lower(graph, query, 3).compile()
        return compiled.memory_analysis().temp_size_in_bytes + compiled.memory_analysis().output_size_in_bytes

    assert count_temporary_bytes(50_000) == count_temporary_bytes(50_000_000) < 1_000_000


@cache_per_device
def get_gradient_fn():
    """Returns a case, and one compiled function of the gradient and the walks for both rewards."""
    case = Case(max_loops=1)

    def loss_fn(params, seed, task, is_shaped):
        def compute_reward(*arguments):
            return jax.numpy.where(is_shaped, compute_shaped_reward(*arguments), compute_hit_reward(*arguments))

        keys = jax.random.split(jax.random.key(seed), len(task.queries.head))
        walks = rollout(params, keys, task, rollouts=20, guided=True, **case.static_arguments)
        reward = discount_reward(compute_reward, DISCOUNT, task.graph.self_loop)
        loss, metrics = reinforce.trajectory_loss(task, walks, reward, reinforce.use_raw_rewards, 0.0)
        return loss, (walks, metrics)

    return case, jax.jit(jax.grad(loss_fn, has_aux=True))


@pytest.mark.parametrize("is_shaped", [False, True])
def test_guided_mean_gradient_matches_exact_gradient(is_shaped, device):
    case, compute_gradient = get_gradient_fn()
    query = head, relation, target = tuple(case.facts[1].tolist())
    task = case.make_task(facts=np.tile(case.facts[1], (1500, 1)))

    def compute_expected_reward(oracle):
        total = 0.0
        for path, probability in oracle.search_paths(query).items():
            end, move_count = path[-1][1], sum(step[0] != oracle.self_loop for step in path)
            reward = 1 if end == target else is_shaped * sigmoid(float(oracle.scorer_fn(head, relation, end)))
            total += probability * reward * DISCOUNT**move_count
        return total

    samples = [compute_gradient(case.params, seed, task, is_shaped)[0] for seed in range(10)]
    for name in case.params:
        direction = jax.tree.map(lambda leaf: np.asarray(leaf, float), samples[0][name])
        derivatives = [-project_gradient(sample[name], direction) for sample in samples[1:]]
        expected = estimate_derivative(compute_expected_reward, case, name, direction)
        standard_error = np.std(derivatives, ddof=1) / 3
        assert abs(np.mean(derivatives) - expected) < 4 * standard_error < (0.6 if is_shaped else 0.1) * abs(expected)


def test_guided_walks_mostly_hit_and_hit_rate_estimates_that_of_policy(device):
    case, compute_gradient = get_gradient_fn()
    task = case.make_task(facts=np.tile(case.facts[1], (1500, 1)))
    _, (walks, metrics) = jax.device_get(compute_gradient(case.params, 0, task, False))
    expected = case.oracle.compute_hit_probability(tuple(case.facts[1].tolist()))
    assert expected < 0.4 and (walks.entity[..., -1] == case.facts[1, 2]).mean() > 0.85
    assert metrics["hit_rate"] == pytest.approx(expected, rel=0.03)


def test_search_program_is_independent_of_sampler():
    case = Case(readout=True, merge_paths=True)
    world, head = World(case.graph), case.facts[:, 0]

    def trace_search(sampler):
        model = WalkerModel(dataclasses.replace(case.config, sampler=sampler))
        variables = jax.eval_shape(model.init, jax.random.key(0), world)
        return jax.jit(model.search).lower(variables, world, head, head, True).as_text()

    assert trace_search("guided") == trace_search("policy")
