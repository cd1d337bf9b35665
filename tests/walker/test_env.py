from functools import partial

import chex
import jax
import numpy as np
import pytest

from gmh_jax.data.dataset import make_dataset
from gmh_jax.graph import build_graph
from gmh_jax.walker import env
from tests.support.graphs import generate_mirrored_facts, generate_random_dataset
from tests.walker.case import Case

make_query = jax.jit(env.make_query)
reset = jax.jit(env.reset, static_argnums=1)
actions = jax.jit(env.actions, static_argnums=3)
step = jax.jit(env.step, static_argnums=3)


def get_allowed_actions(graph, query, state, rules):
    """Returns {(relation, entity): action index}."""
    relation, entity, mask, _ = jax.device_get(actions(graph, query, state, rules))
    return {(int(relation[index]), int(entity[index])): int(index) for index in np.flatnonzero(mask)}


@pytest.mark.parametrize("seed", range(3))
def test_actions_match_oracle_and_termination_is_absorbing(seed):
    case = Case(generate_random_dataset(7, 2, 14, seed), hops=5)
    rng = np.random.default_rng(seed)
    early_termination_count = 0
    for head, relation, tail in case.data.train.tolist() * 3:
        target = tail if rng.random() < 0.5 else None
        query = make_query(case.graph, head, relation, env.NO_TARGET if target is None else target)
        state, path = reset(query, case.rules), ()
        while not case.oracle.is_terminated(path):
            assert not state.terminated
            allowed = get_allowed_actions(case.graph, query, state, case.rules)
            assert sorted(allowed) == sorted(case.oracle.get_legal_actions((head, relation, target), path))
            action = list(allowed)[0 if rng.random() < 0.4 else rng.integers(len(allowed))]
            state = step(case.graph, state, allowed[action], case.rules)
            path = (*path, action)
        early_termination_count += len(path) < 5
        assert state.terminated
        assert list(get_allowed_actions(case.graph, query, state, case.rules)) == [(case.graph.self_loop, path[-1][1])]
        chex.assert_trees_all_equal(step(case.graph, state, 1, case.rules), state)
    assert early_termination_count


def test_step_terminates_only_after_consecutive_self_loops():
    graph = build_graph(make_dataset([("a", "r", "b")], {}))
    rules = env.Rules(hops=9, max_loops=2)
    state = reset(make_query(graph, 0, 0), rules)
    terminated = []
    for action_index in (0, 1, 0, 1, 0, 0):
        state = step(graph, state, action_index, rules)
        terminated.append(bool(state.terminated))
    assert terminated == [False] * 5 + [True]


def test_actions_allow_self_loop_if_all_are_masked():
    graph = build_graph(make_dataset([("a", "r", "b")], {}))
    query, rules = make_query(graph, 0, 0), env.Rules(hops=1)
    assert list(get_allowed_actions(graph, query, reset(query, rules), rules)) == [(graph.self_loop, 0)]


def test_actions_under_vmap():
    case = Case()

    @jax.jit
    def count_actions(graph, queries):
        states = jax.vmap(partial(env.reset, rules=case.rules))(queries)
        return jax.vmap(partial(env.actions, graph, rules=case.rules))(queries, states).mask.sum(-1)

    expected = [len(case.oracle.get_legal_actions(tuple(fact), ())) for fact in case.facts.tolist()]
    assert count_actions(case.graph, case.make_task().queries).tolist() == expected


@pytest.mark.parametrize("inverse", ["r", "s"])
@pytest.mark.parametrize("hide_mirrors", [False, True])
def test_actions_mask_exactly_query_fact_and_its_mirror(inverse, hide_mirrors):
    facts = generate_mirrored_facts(inverse, num_entities=12, num_pairs=20)
    head_name, _, tail_name = facts[0]
    data = make_dataset([*facts, (head_name, "other", tail_name)], {})
    graph, rules = build_graph(data, hide_mirrors=True), env.Rules(hops=3)
    head, tail = data.entity_ids[head_name], data.entity_ids[tail_name]
    relation, mirror, other = (data.relation_ids[name] for name in ("r", inverse, "other"))
    inverse_offset = len(data.relations)
    query = make_query(graph, head, relation, tail, hide_mirrors=hide_mirrors)
    for source, target, other_edge, mirror_edge in (
        (head, tail, other, mirror + inverse_offset),
        (tail, head, other + inverse_offset, mirror),
    ):
        allowed = get_allowed_actions(graph, query, reset(query, rules)._replace(entity=np.int32(source)), rules)
        expected = {other_edge} if hide_mirrors else {other_edge, mirror_edge}
        assert {edge for edge, entity in allowed if entity == target} == expected
        assert len(allowed) == np.diff(graph.offsets)[source] - 3 + len(expected)


@pytest.mark.parametrize(("num_entities", "has_dense_mask"), [(7, True), (1500, False)])
def test_make_query_returns_known_answers_record_on_every_graph(num_entities, has_dense_mask):
    graph = build_graph(generate_random_dataset(num_entities, 2, 2 * num_entities))
    known = make_query.eval_shape(graph, 0, 0).known
    assert isinstance(known, env.KnownAnswers)
    assert (known.dense_mask is not None) == has_dense_mask
