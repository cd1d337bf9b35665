import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gmh_jax.config import WalkerConfig
from gmh_jax.errors import InputError
from gmh_jax.graph import build_graph
from gmh_jax.walker.conformance import check_policy, check_policy_shapes
from gmh_jax.walker.env import Rules
from gmh_jax.walker.lstm import LstmPolicy
from gmh_jax.walker.policy import GmhPolicy
from tests.walker.case import SMALL_DATASET, PairPolicy


@pytest.fixture(scope="module")
def graph():
    return build_graph(SMALL_DATASET)


def override_methods(**methods):
    policy = PairPolicy()
    vars(policy).update(methods)
    return policy


def override_observe(transform, **methods):
    """Returns a policy whose `observe` returns `transform(embedding, key)`."""
    return override_methods(
        observe=lambda params, carry, query, state, key: transform(params[state.relation], key), **methods
    )


def override_logits(transform):
    """Returns a policy whose `logits` returns `transform(logits, actions)`."""
    return override_methods(
        logits=lambda params, embedding, query, actions, scorer_logits: transform(embedding[actions.relation], actions)
    )


def add_callback_result(logits, actions):
    return logits + jax.pure_callback(np.float32, jax.ShapeDtypeStruct((), jnp.float32), actions.entity[0])


def halve_until_small(logits, actions):
    return jax.lax.while_loop(lambda values: values.max() > 1, lambda values: values / 2, logits)


SHAPE_VIOLATIONS = {
    r"Pass an instance: PairPolicy\(": PairPolicy,
    r"Define init\(key, graph\) -> params and observe\(.* and logits\(": object(),
    r"Define logits\(params, embedding": override_methods(logits=None),
    r"policy\.init fails \(TypeError.*implement init\(key, graph\)": override_methods(init=lambda key: 0.0),
    r"params\['ids'\] with dtype int32": override_methods(init=lambda key, graph: {"ids": jnp.arange(3)}),
    "returned no parameters": override_methods(init=lambda key, graph: ()),
    r"policy\.prepare fails.*logits_weights": override_methods(prepare=lambda params: (params, params)),
    r"policy\.blank returned carry with dtype int32": override_methods(blank=lambda: 0),
    r"policy\.recall returned recalled with dtype bool": override_methods(recall=lambda params, carry: True),
    r"returned float32\[5\]\. Return a pair": override_observe(lambda embedding, key: embedding),
    "observe returned carry with dtype int32": override_observe(lambda embedding, key: (1, embedding)),
    "returned embedding with dtype bool": override_observe(lambda embedding, key: ((), embedding > 0)),
    r"from \(\) to float32\[5\]\. Define blank": override_observe(lambda embedding, key: (embedding, embedding)),
    r"from float32\[3\] to float32\[5\]": override_observe(
        lambda embedding, key: (embedding, embedding), blank=lambda: jnp.zeros(3)
    ),
    "fails with key=None.*skip dropout": override_observe(
        lambda embedding, key: ((), embedding * jax.random.bernoulli(key))
    ),
    r"returned float32\[\d+, 1\] for": override_logits(lambda logits, actions: logits[:, None]),
    r"returned float32\[8\] for 16 actions": override_logits(lambda logits, actions: logits[:8]),
    "returned logits with dtype int32": override_logits(lambda logits, actions: actions.entity),
    r"logits fails under jax\.jit \(TracerBool": override_logits(lambda logits, actions: logits[0] > 0 and logits),
    r"logits fails under jax\.jit \(TracerArray": override_logits(lambda logits, actions: np.tanh(logits)),
    r"fails under jax\.vmap": override_logits(add_callback_result),
    r"fails under jax\.grad.*jax\.lax\.scan": override_logits(halve_until_small),
}
VALUE_VIOLATIONS = {
    "infinite at an allowed action in training": override_logits(lambda logits, actions: jnp.log(logits)),
    "infinite at an allowed action with key=None": override_observe(
        lambda embedding, key: ((), embedding + (jnp.nan if key is None else 0))
    ),
    "gradient of params is NaN": override_logits(lambda logits, actions: jnp.sqrt(logits)),
    "No gradient reaches": override_logits(lambda logits, actions: jax.lax.stop_gradient(logits) + logits[0]),
    # The initial logits are 0 at both widths.
    "depends on the padding": override_logits(lambda logits, actions: logits / len(logits)),
}


@pytest.mark.parametrize("message", SHAPE_VIOLATIONS)
def test_check_policy_shapes_reports_violation(message, graph):
    with pytest.raises(InputError, match=message):
        check_policy_shapes(SHAPE_VIOLATIONS[message], graph.replace(widths=(8,)))


@pytest.mark.parametrize("message", VALUE_VIOLATIONS)
def test_check_policy_reports_violation(message):
    with pytest.raises(InputError, match=message):
        check_policy(VALUE_VIOLATIONS[message])


def test_check_policy_checks_shapes():
    with pytest.raises(InputError, match="lacks a method"):
        check_policy(object())


@pytest.mark.parametrize(
    "policy",
    [
        # Neither a shift of all logits nor the logit of a masked action affects a probability.
        override_logits(lambda logits, actions: jnp.where(actions.mask, logits + len(logits), -jnp.inf)),
        GmhPolicy(WalkerConfig(dim=4, dropout=0.25)),
    ],
)
def test_check_policy_accepts_valid_policy(policy):
    check_policy(policy)


def test_check_policy_rejects_graph_without_edges():
    with pytest.raises(InputError, match="include_edges=True"):
        check_policy(PairPolicy(), build_graph(SMALL_DATASET, include_edges=False))


def test_check_policy_shapes_uses_rules(graph):
    policy = override_methods(
        observe=lambda params, carry, query, state, key: (carry, params[state.relation] * state.visited_entities)
    )
    check_policy_shapes(policy, graph, rules=Rules(hops=5))
    with pytest.raises(InputError, match=r"policy\.observe fails"):
        check_policy_shapes(policy, graph)


def test_check_policy_shapes_compiles_nothing(graph, caplog):
    with jax.log_compiles():
        check_policy_shapes(LstmPolicy(WalkerConfig(dim=7, state_dim=3, layers=2)), graph)
        assert "Compiling" not in caplog.text
        jax.jit(lambda: 0)()
        assert "Compiling" in caplog.text
