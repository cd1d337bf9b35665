"""Resolves a user's own policy and reward. Only an argument is ever imported, never a name from a run directory."""

import dataclasses
import functools
import logging
import pkgutil
import sys
from typing import Any

import jax
import jax.numpy as jnp

from gmh_jax.config import is_custom
from gmh_jax.errors import InputError, format_option
from gmh_jax.families import CustomParts
from gmh_jax.graph import Graph
from gmh_jax.runs.directory import Run
from gmh_jax.walker import env
from gmh_jax.walker.model import WalkerModel
from gmh_jax.walker.reward import RewardFn
from gmh_jax.walker.rollout import Trajectories
lazy from gmh_jax.walker.conformance import check_policy_shapes

_log = logging.getLogger(__name__)


def extract_custom_parts(options: dict[str, Any]) -> tuple[dict[str, Any], CustomParts]:
    """Returns `options` with a custom "policy" or "reward" replaced by its qualified name, and those objects."""
    parts = CustomParts(_resolve_policy(options.get("policy")), _resolve_object("reward", options.get("reward")))
    names = {name: _get_qualified_name(part) for name, part in parts._asdict().items() if part is not None}
    return options | names, parts


def check_custom_parts(run: Run, graph: Graph) -> None:
    """Traces the custom parts, without compiling them, and raises InputError if a signature or a shape is wrong."""
    parts, config = run.custom_parts, run.settings.walker
    if config is None:
        return
    rules = WalkerModel(config, parts.policy, parts.reward).rules
    if parts.policy is not None:
        check_policy_shapes(parts.policy, graph, rules=rules)
    if parts.reward is not None:
        _check_reward(parts.reward, graph, rules.hops)


def attach_policy(run: Run, policy: Any) -> Run:
    """Returns `run` with `policy`, an object or "module:name", which only a run with a custom one takes."""
    stored_name = run.settings.walker.policy if run.settings.walker else None
    option = format_option("policy")
    if not is_custom(stored_name):
        if policy is not None:
            raise InputError(f"{run.path} has no custom policy. Omit {option}.")
        return run
    if (policy := _resolve_policy(policy)) is None:
        raise InputError(
            f"{run.path} was trained with the custom policy {stored_name!r}. Opening a run imports no code, so pass"
            f" that policy as {format_option('policy', 'module:name')}."
        )
    if (name := _get_qualified_name(policy)).partition(":")[2] != str(stored_name).partition(":")[2]:
        _log.warning("%s was trained with the policy %r, and is opened with %r.", run.path, stored_name, name)
    return dataclasses.replace(run, custom_parts=CustomParts(policy))


def _check_reward(reward: RewardFn, graph: Graph, num_hops: int) -> None:
    def compute_reward(graph: Graph) -> Any:
        ids, floats, flags = (jnp.zeros(num_hops, dtype) for dtype in (jnp.int32, jnp.float32, bool))
        walk = Trajectories(ids, ids, floats, floats, flags, floats, flags, floats)
        return jnp.asarray(reward(env.make_query(graph, ids[0], ids[0], ids[0]), walk, floats[0]))

    requirement = f"{format_option('reward')} must be a function of (query, walk, scorer_logit) that returns a scalar"
    try:
        shape = jax.eval_shape(compute_reward, graph).shape
    except (TypeError, AttributeError) as error:
        raise InputError(f"{requirement} under jit, but it raised: {error}") from error
    if shape:
        raise InputError(f"{requirement}, not an array of shape {shape}.")


def _resolve_policy(value: Any) -> Any:
    """Returns the policy object, instantiating a class without arguments, or None for a built-in policy."""
    policy = _resolve_object("policy", value)
    if not isinstance(policy, type):
        return policy
    try:
        return policy()
    except TypeError as error:
        raise InputError(
            f"{format_option('policy')} is a class that needs arguments ({error}). Name an instance."
        ) from error


def _resolve_object(option_name: str, value: Any) -> Any:
    """Returns the object that `value` is or names, or None if it is None or the name of a built-in part."""
    if not isinstance(value, str):
        return value
    if not is_custom(value):
        return None
    # An installed script does not search the working directory. Appending it shadows no installed module.
    if "" not in sys.path:
        sys.path.append("")
    try:
        return pkgutil.resolve_name(value)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import {format_option(option_name, value)}: {error}. Name a module in the working directory or on"
            " PYTHONPATH, and an object in it."
        ) from error


def _get_qualified_name(part: Any) -> str:
    """Returns "module:name" of a function, or of an object's class."""
    while isinstance(part, functools.partial):
        part = part.func
    definition = part if hasattr(part, "__qualname__") else type(part)
    return f"{definition.__module__}:{definition.__qualname__}"
