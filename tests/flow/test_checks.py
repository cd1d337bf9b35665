"""The argument checks of flow's public functions. `jax.eval_shape` runs them without compiling."""

import jax
import numpy as np
import pytest

from gmh_jax.errors import InputError
from gmh_jax.flow.attribution import best_paths
from gmh_jax.flow.groups import View, hide
from gmh_jax.flow.loss import flow_loss
from gmh_jax.flow.network import init_params
from gmh_jax.flow.propagate import plan, propagate
from tests.flow.small_graph import FACTS, NUM_ENTITIES, NUM_RELATIONS, make_groups, make_random_params
from tests.support.processes import start_python

FRONTIER_SIZE = 6
ID_VECTOR = np.int32([0, 1])
NEGATIVE_MASK = np.ones(FRONTIER_SIZE, bool)


@pytest.fixture(scope="module")
def groups():
    return make_groups()


@pytest.fixture(scope="module")
def flow(groups):
    """A `Flow` of zeros with the shapes of one query's result."""
    params, sizes = make_random_params(groups, 1), plan(groups, FRONTIER_SIZE, 9)
    shapes = jax.eval_shape(lambda params: propagate(params, View(groups), 0, 1, sizes), params)
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


@pytest.mark.parametrize("to_id", [int, np.int64, np.array])
def test_public_functions_accept_python_and_numpy_ids(groups, to_id):
    def run_pipeline(params):
        view = View(groups, hide(groups, to_id(4), to_id(0), to_id(5), False))
        flow = propagate(params, view, to_id(4), to_id(0), plan(groups, FRONTIER_SIZE, 9))
        return flow_loss(flow, to_id(5), NEGATIVE_MASK, 1)[0], best_paths(flow, np.array([5]), 2).entity

    loss, path_entities = jax.eval_shape(run_pipeline, make_random_params(groups, 1))
    assert (loss.shape, path_entities.shape) == ((), (1, 2, 1))


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_init_params_accepts_typed_and_raw_keys(make_key):
    params = jax.eval_shape(lambda: init_params(make_key(0), 2, np.int64(4), 6, 6))
    assert type(params) is dict
    assert params["query"].shape == (6, 4)


@pytest.mark.parametrize(
    ("key_shape", "sizes", "message"),
    [((2,), (2, 4, 6, 6), "one PRNG key"), ((), (0, 4, 6, 6), "`num_hops`"), ((), (2, 4.0, 6, 6), "`dim`")],
)
def test_init_params_rejects_invalid_arguments(key_shape, sizes, message):
    with pytest.raises(AssertionError, match=message):
        jax.eval_shape(lambda: init_params(jax.random.split(jax.random.key(0), key_shape), *sizes))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ID_VECTOR, 0, 5, False), "`head` must be a scalar"),
        ((4, 0, 5.0, False), "`target` must be an integer"),
        ((4, 0, 5, NEGATIVE_MASK), "`hide_pair`"),
        ((4, 0, 5, False, np.zeros(7)), "`mirror_classes` must be integers"),
    ],
)
def test_hide_rejects_invalid_arguments(groups, arguments, message):
    with pytest.raises(AssertionError, match=message):
        hide(groups, *arguments)


@pytest.mark.parametrize(
    ("num_relations", "query", "message"),
    [
        (NUM_RELATIONS, (ID_VECTOR, ID_VECTOR), "`head` must be a scalar. Use jax.vmap"),
        (NUM_RELATIONS, (0, 1.0), "`relation` must be an integer"),
        (NUM_RELATIONS + 1, (0, 1), "`params` must come from init_params"),
    ],
)
def test_propagate_rejects_invalid_arguments(groups, num_relations, query, message):
    params = make_random_params(make_groups(FACTS, num_relations), 1)
    with pytest.raises(AssertionError, match=message):
        propagate(params, View(groups), *query, plan(groups, FRONTIER_SIZE, 9))


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (flow_loss, (ID_VECTOR, NEGATIVE_MASK, 0.5), "`target` must be a scalar"),
        (flow_loss, (0, np.ones(NUM_ENTITIES, bool), 0.5), "`negative_mask`"),
        (flow_loss, (0, NEGATIVE_MASK, np.ones(2)), "`mass_weight`"),
        (best_paths, (0, 2), "`answers` must be a vector"),
        (best_paths, (np.ones(2), 2), "`answers` must be integer"),
        (best_paths, (ID_VECTOR, -1), "`count`"),
    ],
)
def test_flow_loss_and_best_paths_reject_invalid_arguments(flow, function, arguments, message):
    with pytest.raises(AssertionError, match=message):
        function(flow, *arguments)


@pytest.mark.parametrize(("function", "arguments"), [(flow_loss, (0, NEGATIVE_MASK, 1)), (best_paths, (ID_VECTOR, 2))])
def test_flow_loss_and_best_paths_reject_batched_flow(flow, function, arguments):
    with pytest.raises(AssertionError, match="result of one query"):
        function(jax.tree.map(lambda leaf: leaf[None], flow), *arguments)


@pytest.mark.parametrize(("limits", "message"), [((0, 9), "`max_entities`"), ((6, -1), "`max_edges`.*not -1")])
def test_plan_rejects_nonpositive_limits(groups, limits, message):
    with pytest.raises(InputError, match=message):
        plan(groups, *limits)


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        (FACTS.T, r"shape \[facts, 3\]"),
        (FACTS.astype(float), "not float64"),
        (np.int32([[0, NUM_RELATIONS, 1]]), "relation id 3"),
        (np.int32([[0, 0, NUM_ENTITIES]]), "tail id 24"),
        (np.int32([[-2, 0, 1]]), "negative id -2"),
    ],
)
def test_build_groups_rejects_invalid_facts(facts, message):
    with pytest.raises(InputError, match=message):
        make_groups(facts)


@pytest.mark.slow
def test_predict_does_not_import_chex():
    script = """
import sys
import gmh_jax as gmh
gmh.tune_process()
reasoner = gmh.load("tests/runs/formats/4-flow")
queries = [(reasoner.data.entities[0], reasoner.data.relations[0], None)] * 5
answers = next(reasoner.predict_many(queries, top_k=3, paths=1, include_known=True))["answers"]
print(bool(answers[0]["paths"]), "chex" in sys.modules)
"""
    assert start_python("-c", script).communicate(timeout=300)[0].split() == ["True", "False"]
