"""Checks that a custom policy meets the `Policy` protocol, and reports each violation with its remedy."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gmh_jax.data.adjacency import WIDTH_ALIGNMENT
from gmh_jax.data.dataset import make_dataset
from gmh_jax.errors import InputError
from gmh_jax.graph import Graph, build_graph
from gmh_jax.walker import env
from gmh_jax.walker.adapter import PolicyAdapter, PyTree, count_elements
from gmh_jax.walker.env import Actions, Query, Rules, State
from gmh_jax.walker.hop import gather_tree, get_unlabelled_actions, remove_labels
from gmh_jax.walker.policy import TrainablePolicy

_REQUIRED_METHODS = ("init", "observe", "logits")
_SIGNATURES = {
    "init": "init(key, graph) -> params",
    "observe": "observe(params, carry, query, state, key) -> (carry, embedding)",
    "logits": "logits(params, embedding, query, actions, scorer_logits) -> logits",
    "prepare": "prepare(params) -> (recall_weights, observe_weights, logits_weights)",
    "blank": "blank() -> carry",
    "recall": "recall(weights, carry) -> recalled",
}
_TRACER_ERRORS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)
_DEFAULT_HOPS = 3
_WALK_COUNT = 16
_PERTURBATION_SCALE = 0.1
_LOGIT_TOLERANCE = 1e-4
"""Relative to a walker's largest logit, or to 1 if that is larger."""


class _Step(NamedTuple):
    """The inputs of a policy at one hop of a random walk. Stacked, the arrays are [walks, hops, ...]."""

    query: Query
    state: State
    key: Array
    actions: Actions
    wide_actions: Actions  # The same actions with more padding.
    coefficients: Array  # [width]: the logits' weights in the test objective. They sum to exactly 0.


def check_policy(policy: TrainablePolicy, graph: Graph | None = None, *, rules: Rules | None = None) -> None:
    """Runs `policy` along random walks, and checks its shapes, values and gradients.

    Args:
      policy: an object with `init`, `observe` and `logits`. See `Policy`.
      graph: from `build_graph`. The default is a small generated graph.
      rules: those of training, if the policy's shapes depend on them. The default has up to 3 hops.

    Raises:
      InputError: at the first violation. The message names the method and the remedy.
    """
    graph = _build_default_graph() if graph is None else graph
    rules = rules or _get_default_rules(policy)
    check_policy_shapes(policy, graph, rules=rules)
    adapter = PolicyAdapter(policy)
    steps = _sample_steps(graph, _select_facts(graph), rules)
    params = jax.device_get(jax.jit(lambda graph: policy.init(jax.random.key(0), graph))(graph))
    with jax.default_matmul_precision("highest"):
        _check_training_values(adapter, params, steps)
        _check_search_values(adapter, params, steps)


def check_policy_shapes(policy: TrainablePolicy, graph: Graph, *, rules: Rules | None = None) -> None:
    """Runs the checks of `check_policy` that need only tracing. It compiles nothing and allocates no parameters."""
    if isinstance(policy, type):
        raise InputError(f"The policy is the class {policy.__name__}. Pass an instance: {policy.__name__}(...).")
    if missing := [name for name in _REQUIRED_METHODS if not callable(getattr(policy, name, None))]:
        signatures = " and ".join(_SIGNATURES[name] for name in missing)
        raise InputError(f"The policy {type(policy).__name__} lacks a method. Define {signatures}.")
    adapter = PolicyAdapter(policy)
    facts = jax.ShapeDtypeStruct((_WALK_COUNT, 3), jnp.int32)
    steps = _sample_steps.eval_shape(graph, facts, rules or _get_default_rules(policy))
    step = jax.eval_shape(partial(gather_tree, index=(0, 0)), steps)

    params = _trace_method("init", policy.init, step.key, graph)
    _require_floats("init", "params", params)
    if not count_elements(params):
        raise InputError("policy.init returned no parameters. Return a pytree with at least one float array.")
    _check_step_shapes(adapter, params, step)

    with _explain_failure("The policy fails under jax.vmap", "Use only operations that have a batching rule."):
        jax.eval_shape(partial(_compute_logits, adapter, is_training=True), params, steps)
    remedy = "Replace jax.lax.while_loop with jax.lax.scan, or apply jax.lax.stop_gradient to the operation's inputs."
    with _explain_failure("The policy fails under jax.grad", remedy):
        jax.eval_shape(partial(_compute_gradients, adapter), params, steps)


def _check_step_shapes(adapter: PolicyAdapter, params: PyTree, step: _Step) -> None:
    """Traces each method but `init` for one walker."""
    weights = _trace_method("prepare", adapter.prepare, params)
    _require_floats("prepare", "weights", tuple(weights))
    carry = _trace_method("blank", adapter.blank)
    _require_floats("blank", "carry", carry)
    recalled = _trace_method("recall", adapter.recall, weights.recall, carry)
    _require_floats("recall", "recalled", recalled)

    arguments = (weights.observe, carry, recalled, step.query, step.state)
    training_result = _trace_method("observe", adapter.observe, *arguments, step.key)
    with _explain_failure("policy.observe fails with key=None", "A search passes no key: skip dropout if it is None."):
        search_result = jax.eval_shape(partial(adapter.observe, key=None), *arguments)

    for result in (training_result, search_result):
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InputError(f"policy.observe returned {_format_shapes(result)}. Return a pair (carry, embedding).")
        next_carry, embedding = result
        _require_floats("observe", "carry", next_carry)
        _require_floats("observe", "embedding", embedding)
        if _get_layout(next_carry) != _get_layout(carry):
            raise InputError(
                f"policy.observe changed the carry from {_format_shapes(carry)} to {_format_shapes(next_carry)}."
                " Define blank() to return an initial carry with the structure, shapes and dtypes that observe returns."
            )
        for actions in (step.actions, step.wide_actions):
            _check_logits_shape(adapter, weights.logits, embedding, step.query, actions)


def _check_logits_shape(
    adapter: PolicyAdapter, weights: PyTree, embedding: PyTree, query: Query, actions: Actions
) -> None:
    shape = actions.mask.shape
    scorer_logits = jax.ShapeDtypeStruct(shape, jnp.float32)
    logits = _trace_method("logits", adapter.logits, weights, embedding, query, actions, scorer_logits)
    if getattr(logits, "shape", None) != shape:
        raise InputError(
            f"policy.logits returned {_format_shapes(logits)} for {shape[0]} actions. Return one array with the shape"
            " of actions.mask, which varies between calls."
        )
    _require_floats("logits", "logits", logits)


def _check_training_values(adapter: PolicyAdapter, params: PyTree, steps: _Step) -> None:
    gradients, logits = jax.device_get(jax.jit(partial(_compute_gradients, adapter))(params, steps))
    _require_finite_logits(logits, steps.actions, "in training")
    for path, gradient in jax.tree.leaves_with_path(gradients):
        if not np.isfinite(gradient).all():
            raise InputError(
                f"The gradient of params{jax.tree_util.keystr(path)} is NaN or infinite. Keep the arguments of sqrt,"
                " log, norms and divisions away from 0, also at masked actions and in both branches of jnp.where."
            )
    if not any(gradient.any() for gradient in jax.tree.leaves(gradients)):
        raise InputError(
            "No gradient reaches the initial params. Make the differences between the actions' logits depend on params,"
            " without stop_gradient or rounding, and do not initialise both factors of a product to 0."
        )


def _check_search_values(adapter: PolicyAdapter, params: PyTree, steps: _Step) -> None:
    compute_logits = jax.jit(partial(_compute_logits, adapter, is_training=False))
    initial_logits = jax.device_get(compute_logits(params, steps))
    _require_finite_logits(initial_logits[0], steps.actions, "with key=None")

    # Parameters that start at 0 could hide a dependence on the padding.
    rng = np.random.default_rng(0)
    perturbed_params = jax.tree.map(
        lambda leaf: (leaf + rng.normal(0, _PERTURBATION_SCALE, leaf.shape)).astype(leaf.dtype), params
    )
    mask = np.asarray(steps.actions.mask)
    for logits, wide_logits in (initial_logits, jax.device_get(compute_logits(perturbed_params, steps))):
        allowed_logits = np.where(mask, logits, np.nan)
        shifts = wide_logits[..., : mask.shape[-1]] - allowed_logits
        # A shift that all actions share does not change their probabilities. fmax and fmin ignore NaN.
        spread = np.fmax.reduce(shifts, -1) - np.fmin.reduce(shifts, -1)
        if (spread > _LOGIT_TOLERANCE * np.fmax.reduce(np.abs(allowed_logits), -1, initial=1)).any():
            raise InputError(
                f"policy.logits depends on the padding: the probabilities differ between widths {logits.shape[-1]} and"
                f" {wide_logits.shape[-1]}. Restrict every reduction over the actions with where=actions.mask, and do"
                " not use their array's length."
            )


def _compute_logits(adapter: PolicyAdapter, params: PyTree, steps: _Step, *, is_training: bool) -> tuple[Array, Array]:
    """Returns the logits [walks, hops, width] of `steps.actions` and of `steps.wide_actions`."""
    weights = adapter.prepare(params)

    def evaluate_step(carry: PyTree, step: _Step) -> tuple[PyTree, tuple[Array, Array]]:
        recalled = adapter.recall(weights.recall, carry)
        key = step.key if is_training else None
        carry, embedding = adapter.observe(weights.observe, carry, recalled, step.query, step.state, key)

        def score_actions(actions: Actions) -> Array:
            scorer_logits = jnp.sin(actions.entity + step.query.head)
            return adapter.logits(weights.logits, embedding, step.query, actions, scorer_logits)

        return carry, (score_actions(step.actions), score_actions(step.wide_actions))

    return jax.vmap(lambda walk: jax.lax.scan(evaluate_step, adapter.blank(), walk)[1])(steps)


def _compute_gradients(adapter: PolicyAdapter, params: PyTree, steps: _Step) -> tuple[PyTree, Array]:
    """Returns the gradient of a random combination of differences between logits, and the logits."""

    def objective_fn(params: PyTree) -> tuple[Array, Array]:
        logits, _ = _compute_logits(adapter, params, steps, is_training=True)
        return (jnp.where(steps.actions.mask, logits, 0) * steps.coefficients).sum(), logits

    return jax.grad(objective_fn, has_aux=True)(params)


@partial(jax.jit, static_argnames="rules")
def _sample_steps(graph: Graph, facts: Array, rules: Rules) -> _Step:
    """Samples one uniformly random walk for each of the training `facts` [walks, 3]."""
    width = graph.widths[-1]

    def sample_walk(fact: Array, key: Array) -> _Step:
        query = env.make_query(graph, fact[0], fact[1], fact[2])

        def sample_step(state: State, key: Array) -> tuple[State, _Step]:
            wide_actions = get_unlabelled_actions(graph, query, state, rules, width + WIDTH_ALIGNMENT)
            actions = Actions(*(values[:width] for values in wide_actions))
            priorities = jnp.where(actions.mask, jax.random.uniform(key, (width,)), -1)
            action_index = priorities.argmax()
            contrast = jax.nn.one_hot(action_index, width) - jax.nn.one_hot(actions.mask.argmax(), width)
            step = _Step(remove_labels(query), state, key, actions, wide_actions, priorities.max() * contrast)
            return env.step(graph, state, action_index, rules), step

        return jax.lax.scan(sample_step, env.reset(query, rules), jax.random.split(key, rules.hops))[1]

    return jax.vmap(sample_walk)(facts, jax.random.split(jax.random.key(0), len(facts)))


def _select_facts(graph: Graph) -> np.ndarray:
    """Returns random edges of `graph` other than self-loops, as int32 [_WALK_COUNT, 3]."""
    offsets, relation, target = jax.device_get((graph.offsets, graph.relation, graph.target))
    edge_indices = np.flatnonzero(relation < graph.self_loop)
    if not len(edge_indices):
        raise InputError("`graph` has only self-loops. Build it with include_edges=True.")
    edge_indices = np.random.default_rng(0).choice(edge_indices, _WALK_COUNT)
    head = np.searchsorted(offsets, edge_indices, side="right") - 1
    return np.column_stack([head, relation[edge_indices], target[edge_indices]]).astype(np.int32)


def _build_default_graph() -> Graph:
    """Returns 12 entities with 3 relations and unequal degrees."""
    facts = [
        (f"e{head}", f"r{stride}", f"e{(head + stride) % 12}") for stride in (1, 2, 3) for head in range(0, 12, stride)
    ]
    return build_graph(make_dataset(facts, {}))


def _get_default_rules(policy: TrainablePolicy) -> Rules:
    return Rules(hops=min(PolicyAdapter(policy).max_hops or _DEFAULT_HOPS, _DEFAULT_HOPS))


def _trace_method(name: str, method: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """Returns the shapes of `method(*arguments)`."""
    with _explain_failure(f"policy.{name} fails", f"It must implement {_SIGNATURES[name]}."):
        # A partial is hashable, even if the policy is not.
        return jax.eval_shape(partial(method), *arguments)


@contextlib.contextmanager
def _explain_failure(summary: str, remedy: str) -> Iterator[None]:
    """Converts any exception in the policy's code to an InputError, with that exception as its cause."""
    try:
        yield
    except Exception as error:
        if isinstance(error, _TRACER_ERRORS):
            summary += " under jax.jit"
            remedy = "Its arrays are traced: replace NumPy, `if`, int() and boolean indices with jax.numpy functions."
        first_line = str(error).strip().partition("\n")[0]
        raise InputError(f"{summary} ({type(error).__name__}: {first_line}). {remedy}") from error


def _require_floats(method_name: str, result_name: str, tree: PyTree) -> None:
    for path, leaf in jax.tree.leaves_with_path(tree):
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            raise InputError(
                f"policy.{method_name} returned {result_name}{jax.tree_util.keystr(path)} with dtype {leaf.dtype}."
                " It is differentiated, so convert it with .astype(jnp.float32)."
            )


def _require_finite_logits(logits: np.ndarray, actions: Actions, context: str) -> None:
    if not np.isfinite(logits[np.asarray(actions.mask)]).all():
        raise InputError(
            f"policy.logits is NaN or infinite at an allowed action {context}. Check its logarithms, divisions and"
            " exponentials, and use a finite penalty instead of -inf."
        )


def _get_layout(tree: PyTree) -> tuple[object, list[tuple[tuple[int, ...], np.dtype]]]:
    return jax.tree.structure(tree), [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(tree)]


def _format_shapes(tree: PyTree) -> str:
    """Returns text such as "(float32[3], float32[2, 4])"."""
    return str(jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", tree)).replace("'", "")
