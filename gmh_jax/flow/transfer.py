"""Adapts pretrained parameters to a model's hops, width and relations, without changing what they compute."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gmh_jax.config import PRETRAINED_DIM
from gmh_jax.flow.params import FlowParams, sample_shared_params

_DISTINCT_HOPS = 4
"""Later hops repeat the weights of the last of these. One more set of weights is added to the final hop's."""
_ZERO_HOP_KEYS = ("route", "crowding", "relation", "route_bias", "relation_by_query", "route_by_query", "output_factor")
"""The stored relation weights add nothing while these are zero."""


def init_pretrained_params(key: Array) -> FlowParams:
    """Returns the parameters that pretraining starts from."""
    params = sample_shared_params(key, _DISTINCT_HOPS + 1, PRETRAINED_DIM)
    return params | {"hops": jax.tree.map(lambda leaf: leaf.at[-1].set(0), params["hops"])}


def select_hops(pretrained: FlowParams, num_hops: int) -> FlowParams:
    """Returns the parameters for `propagate` with `num_hops`. NumPy arrays stay on the host."""
    hop = np.arange(num_hops)

    def select_weights(leaf: Array) -> Array:
        is_final = (hop == num_hops - 1).reshape(-1, *[1] * (leaf.ndim - 1))
        return leaf[np.minimum(hop, _DISTINCT_HOPS - 1)] + is_final * leaf[-1]

    return pretrained | {"hops": jax.tree.map(select_weights, pretrained["hops"])}


def transfer_params(pretrained: FlowParams, initial: FlowParams) -> FlowParams:
    """Returns parameters in the shapes of `initial` that compute the same logits as `pretrained`, on the host.

    Args:
      pretrained: from `init_pretrained_params`, or from pretraining.
      initial: from `sample_combined_params`. A unit that `pretrained` lacks keeps its random inputs, and has no effect
        on the others until training gives it one.
    """
    params = jax.tree.map(np.array, initial)
    hops, encoder, readout = params["hops"], params["encoder"], params["readout"]
    source = jax.tree.map(np.asarray, select_hops(pretrained, len(hops["update"])))
    dim = params["query"].shape[1]
    units = np.arange(PRETRAINED_DIM)
    unit_pairs, units_and_bias = np.r_[units, dim + units], np.r_[units, dim]

    def copy_columns(target: np.ndarray, values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        target[..., columns] = 0
        target[..., rows[:, None], columns] = values

    def list_inputs(state_rows: np.ndarray, target: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The rows of the profile, which `pretrained` lacks, lie between the states' and the other features'."""
        row_count = target.shape[-2]
        return np.r_[state_rows, row_count - values.shape[-2] + len(state_rows) : row_count]

    for name in hops.keys() & _ZERO_HOP_KEYS:
        hops[name][:] = 0
    params["query"][:, units] = params["key_by_query"][:] = 0
    encoder |= source["encoder"] | {"query": encoder["query"]}
    encoder["query"][:, units] = source["encoder"]["query"]

    # The messages of the added units are zero, which lowers the mean square that normalises all of them.
    message_scale, source_hops = (dim / PRETRAINED_DIM) ** 0.5, source["hops"]
    for name in ("route_projection", "self_loop_route", "relation_projection"):
        hops[name][:] = 0
    hops["route_projection"][..., units_and_bias] = source_hops["route_projection"]
    hops["self_loop_route"][..., units_and_bias] = source_hops["self_loop_route"]
    hops["relation_projection"][..., units] = message_scale * source_hops["relation_projection"]
    hops |= {name: source_hops[name] for name in ("crowding_projection", "rule_route")}
    update_rows = list_inputs(unit_pairs, hops["update"], source_hops["update"])
    copy_columns(hops["update"], source_hops["update"], update_rows, unit_pairs)
    hops["update"][:, units] /= message_scale
    copy_columns(hops["update_by_query"], source_hops["update_by_query"], units, unit_pairs)

    hidden_units, source_readout = np.arange(2 * PRETRAINED_DIM), source["readout"]
    hidden_rows = list_inputs(units, readout["hidden"], source_readout["hidden"])
    copy_columns(readout["hidden"], source_readout["hidden"], hidden_rows, hidden_units)
    readout["output"][:] = readout["output_by_query"][:] = 0
    readout["output"][hidden_units] = source_readout["output"]
    for name in ("hidden_by_query", "output_by_query"):
        copy_columns(readout[name], source_readout[name], units, hidden_units)
    return params


def extend_relations(params: FlowParams, num_relations: int) -> FlowParams:
    """Returns `params` with zero stored weights for the relations that were added after training.

    `num_relations` includes inverses. In each direction, the added relations follow the trained ones.
    """
    if "query" not in params or len(params["query"]) == num_relations:
        return params
    trained_count, dim = params["query"].shape
    indices = np.repeat([trained_count // 2, trained_count], (num_relations - trained_count) // 2)

    def insert_zeros(weights: Array, axis: int) -> Array:
        return jnp.insert(weights, indices, 0, axis)

    extended: Any = dict(params)
    hops = extended["hops"] = dict(extended["hops"])
    for name in ("query", "key_by_query"):
        extended[name] = insert_zeros(extended[name], 0)
    for name in hops.keys() & ("route", "crowding", "relation", "route_bias", "route_by_query", "relation_factor"):
        hops[name] = insert_zeros(hops[name], 1)
    if "route_bias" in hops:
        hops["route_bias"] = insert_zeros(hops["route_bias"], 2)
        by_query = insert_zeros(hops["relation_by_query"].reshape(-1, dim, trained_count, dim), 2)
        hops["relation_by_query"] = by_query.reshape(-1, dim, num_relations * dim)
    return extended
