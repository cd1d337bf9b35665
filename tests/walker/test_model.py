"""WalkerModel with a custom policy or reward."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gmh_jax.config import WalkerConfig
from gmh_jax.errors import InputError
from gmh_jax.graph import build_graph
from gmh_jax.model import MASKED_SCORE, Batch, World, get_variable_shapes
from gmh_jax.ops import assertions
from gmh_jax.ops.profile import use_profile
from gmh_jax.walker.model import WalkerModel
from tests.walker.case import SMALL_DATASET, PairPolicy

CONFIG = WalkerConfig(hops=2, rollouts=8, beam=8, policy="fork:policy", reward="fork:reward", embedding_dropout=0.5)
BATCH = Batch(*SMALL_DATASET.train[:4].T, np.zeros(4, np.int32))
VARIABLES = {"params": np.zeros((5, 5), np.float32)}


@pytest.fixture(scope="module")
def world():
    return World(build_graph(SMALL_DATASET))


def is_first_step_self_loop(query, walk, scorer_logit):
    return walk.relation[0] == 4


def test_eq_compares_custom_objects_by_identity():
    policy = PairPolicy()
    model = WalkerModel(CONFIG, policy, is_first_step_self_loop)
    assert len({model, WalkerModel(dataclasses.replace(CONFIG), policy, is_first_step_self_loop)}) == 1
    assert model != WalkerModel(CONFIG, PairPolicy(), is_first_step_self_loop)
    assert model != WalkerModel(CONFIG, policy)
    assert model != WalkerModel(dataclasses.replace(CONFIG, hops=3), policy, is_first_step_self_loop)


def test_loss_uses_custom_policy_and_boolean_reward(world, fast_profile):
    config = dataclasses.replace(CONFIG, advantage="leave_one_out", action_dropout="none")
    model = WalkerModel(config, PairPolicy(), is_first_step_self_loop)
    compute_gradient = jax.jit(jax.grad(WalkerModel.loss, argnums=1, has_aux=True), static_argnums=0)
    gradient, report = jax.device_get(compute_gradient(model, VARIABLES, world, BATCH, jax.random.key(0)))
    assert 0 < report.metrics["reward"] < 1
    # Descent raises the logit of the self-loop after the queries' relations.
    assert gradient["params"][np.unique(BATCH.relation)].sum(0).argmin() == 4


def test_search_needs_neither_custom_reward_nor_chex(world, fast_profile, monkeypatch):
    model = WalkerModel(CONFIG, PairPolicy())
    monkeypatch.setattr(assertions, "chex", None)

    @jax.jit
    def search(variables, world):
        result = model.search(variables, world, BATCH.head, BATCH.relation, False)
        return result.scores, model.trace_paths(world, result.trace, result.scores.argmax(-1)[:, None], 1)

    scores, paths = jax.device_get(search(VARIABLES, world))
    assert (scores.max(-1) > MASKED_SCORE / 2).all()
    np.testing.assert_array_equal(paths.entity[:, 0, 0, -1], scores.argmax(-1))


def test_model_rejects_missing_custom_object(world):
    with pytest.raises(InputError, match="'fork:policy', but custom_policy is None"):
        get_variable_shapes(WalkerModel(CONFIG), world)
    with pytest.raises(InputError, match="'fork:reward', but custom_reward is None"):
        jax.eval_shape(WalkerModel(CONFIG, PairPolicy()).loss, VARIABLES, world, BATCH, jax.random.key(0))


@pytest.mark.parametrize(
    ("wrap", "dense_count"),
    [
        (lambda table: table, 25),
        (lambda table: [(table,)], 25),
        (lambda table: {"table": table}, 25),
        (lambda table: {"entity": {"nested": table}}, 0),
        (lambda table: {"relation": table}, 0),
    ],
)
def test_model_accepts_any_parameter_tree(wrap, dense_count, world, fast_profile):
    class WrappedPolicy(PairPolicy):
        def init(self, key, graph):
            return wrap(super().init(key, graph))

        def observe(self, params, carry, query, state, key):
            return carry, jax.tree.leaves(params)[0][state.relation]

    model = WalkerModel(CONFIG, WrappedPolicy(), is_first_step_self_loop)
    variables = get_variable_shapes(model, world)
    assert jax.eval_shape(model.loss, variables, world, BATCH, jax.random.key(0))[0].shape == ()
    assert model.count_multiplications(variables, world) == (9 * dense_count, 9 * dense_count)


def test_sample_applies_embedding_dropout_to_custom_relation_table(world, fast_profile):
    class TablePolicy(PairPolicy):
        def observe(self, params, carry, query, state, key):
            return carry, params["relation"][state.relation]

    # Equal logits give a uniform distribution, unless dropout zeroes some of them.
    variables = {"params": {"relation": np.ones((5, 5), np.float32)}}
    sample = jax.jit(WalkerModel(CONFIG, TablePolicy()).sample_walks)
    _, walks = jax.device_get(sample(variables, world, BATCH, jax.random.key(0)))
    assert np.abs(walks.log_prob + walks.entropy).max() > 0.1


@pytest.mark.parametrize("profile", ["cpu", "accelerator"])
def test_estimate_bytes_grows_with_custom_carry(profile, world):
    class WideCarryPolicy(PairPolicy):
        def blank(self):
            return jnp.zeros(1000)

    stateless, wide = WalkerModel(CONFIG, PairPolicy()), WalkerModel(CONFIG, WideCarryPolicy())
    carry_bytes = 4 * 1000
    with use_profile(profile):
        assert stateless.estimate_loss_bytes(world) > 0
        extra_loss_bytes = wide.estimate_loss_bytes(world) - stateless.estimate_loss_bytes(world)
        extra_search_bytes = wide.estimate_search_bytes(world) - stateless.estimate_search_bytes(world)
    assert extra_loss_bytes >= CONFIG.rollouts * CONFIG.hops * carry_bytes
    assert extra_search_bytes >= CONFIG.beam * carry_bytes
