"""Flow's parameters. None belongs to an entity, so they apply to any graph with the same relations.

The dictionary keys are stored in run directories. In the shapes, `relations` includes inverses.
"""

from typing import Any, NotRequired, TypedDict

import flax.linen as nn
import jax
from jax import Array
lazy import chex

from gmh_jax.config import PRETRAINED_DIM
from gmh_jax.data.relations.statistics import PAIR_FEATURE_COUNT, RELATION_FEATURE_COUNT
from gmh_jax.flow.neighbours import VOTE_FEATURE_COUNT

MAX_UNFACTORED_RELATIONS = 128
"""Up to this many relations, inverses included, each pair of a query's and an edge's relation has its own weights.
Above it they are factored, which is faster and overfits less."""
_NUM_SCALAR_FEATURES = 6
"""The columns of `network.compute_node_features` after the profile."""
_NUM_HEAD_FEATURES, _NUM_COMPARISON_FEATURES, _NUM_EVIDENCE_FEATURES, _NUM_TYPES = 3, 4, 7, 8
"""The columns that `encoder` and `rules` add."""


class HopParams(TypedDict):
    """The weights of the hops, stacked along a first axis [hops] that the shapes below omit."""

    update: Array  # [inputs, 2 * dim]
    update_by_query: Array  # [dim, 2 * dim]

    # With an encoder:
    route_projection: NotRequired[Array]  # [encoder dim, dim + 1]: from a relation's vector to its route and bias.
    self_loop_route: NotRequired[Array]  # [dim + 1]
    relation_projection: NotRequired[Array]  # [encoder dim, dim]
    crowding_projection: NotRequired[Array]  # [encoder dim]
    rule_route: NotRequired[Array]  # [5]: from a rule's values to the logit of the edges that follow it.

    # With stored relation weights:
    route: NotRequired[Array]  # [relations + 1, dim]: from a state to each relation's logit, then the self-loop's.
    crowding: NotRequired[Array]  # [relations]: per query relation, the coefficient of a group's log size in a logit.
    relation: NotRequired[Array]  # [relations, dim]: multiplies the messages along each relation's edges.

    # Up to MAX_UNFACTORED_RELATIONS:
    route_bias: NotRequired[Array]  # [relations, relations + 1]
    relation_by_query: NotRequired[Array]  # [dim, relations * dim]

    # Above MAX_UNFACTORED_RELATIONS:
    route_by_query: NotRequired[Array]  # [relations + 1, dim]
    relation_factor: NotRequired[Array]  # [relations, dim]
    query_factor: NotRequired[Array]  # [dim, dim]
    output_factor: NotRequired[Array]  # [dim, dim]


class ReadoutParams(TypedDict):
    """The weights of the two-layer network that scores the last frontier."""

    hidden: Array  # [dim + features + 1, 2 * dim]
    hidden_by_query: Array  # [dim, 2 * dim]
    output: Array  # [2 * dim]
    output_by_query: Array  # [dim, 2 * dim]


class EncoderParams(TypedDict):
    """The weights of the two-layer network that computes each relation's vector from its statistics."""

    input: Array  # [features, 2 * encoder dim]
    query_input: Array  # [2 * features, 2 * encoder dim]: from the features of the query relation and its inverse.
    bias: Array  # [2 * encoder dim]
    output: Array  # [2 * encoder dim, encoder dim]
    query: Array  # [encoder dim, dim]: from the query relation's vector to its embedding.
    types: Array  # [encoder dim, types]: from a relation's vector to what it tells about an entity that has it.
    key: Array  # [encoder dim]: from a relation's vector to the logit of its edges' weight in a similarity.


class FlowParams(TypedDict):
    """All of flow's trainable weights, as a plain dictionary. It has `query`, `encoder` or both, whose terms add up."""

    query: NotRequired[Array]  # [relations, dim]: the embedding of the query relation, and the head's initial state.
    encoder: NotRequired[EncoderParams]
    key_by_query: NotRequired[
        Array
    ]  # [relations, dim], with both of the above: adds to the logits of `encoder["key"]`.
    hops: HopParams
    readout: ReadoutParams


def sample_params(key: Array, num_hops: int, dim: int, num_relations: int, profile_size: int) -> FlowParams:
    """Returns random parameters. `network.init_params` documents the arguments."""
    return _sample_tree(key, _make_stored_specs(num_hops, dim, num_relations, profile_size))


def sample_shared_params(key: Array, num_hops: int, dim: int) -> FlowParams:
    """Returns random parameters with an encoder and no stored relation weights, which suit every graph."""
    return _sample_tree(key, _make_shared_specs(num_hops, dim, profile_size=0))


def sample_combined_params(key: Array, num_hops: int, dim: int, num_relations: int, profile_size: int) -> FlowParams:
    """Returns random parameters with both an encoder and stored relation weights."""
    stored = _make_stored_specs(num_hops, dim, num_relations, profile_size)
    shared = _make_shared_specs(num_hops, dim, profile_size)
    key_by_query = nn.initializers.zeros, (num_relations, dim)
    return _sample_tree(key, stored | shared | {"hops": stored["hops"] | shared["hops"], "key_by_query": key_by_query})


def _make_stored_specs(num_hops: int, dim: int, num_relations: int, profile_size: int) -> dict[str, Any]:
    normal, zeros, lecun_normal = nn.initializers.normal, nn.initializers.zeros, nn.initializers.lecun_normal
    small_normal = normal(0.1 / dim**0.5)
    readout_input_size = dim + profile_size + _NUM_SCALAR_FEATURES + 1
    unfactored_specs = {
        "route_bias": (zeros, (num_hops, num_relations, num_relations + 1)),
        "relation_by_query": (small_normal, (num_hops, dim, num_relations * dim)),
    }
    factored_specs = {
        "route_by_query": (small_normal, (num_hops, num_relations + 1, dim)),
        "relation_factor": (normal(1.0), (num_hops, num_relations, dim)),
        "query_factor": (normal(dim**-0.5), (num_hops, dim, dim)),
        "output_factor": (small_normal, (num_hops, dim, dim)),
    }
    return {
        "query": (normal(1.0), (num_relations, dim)),
        "hops": {
            "route": (small_normal, (num_hops, num_relations + 1, dim)),
            "crowding": (zeros, (num_hops, num_relations)),
            "relation": (normal(1.0), (num_hops, num_relations, dim)),
            **(unfactored_specs if num_relations <= MAX_UNFACTORED_RELATIONS else factored_specs),
            "update": (lecun_normal(batch_axis=0), (num_hops, readout_input_size + dim + 1, 2 * dim)),
            "update_by_query": (small_normal, (num_hops, dim, 2 * dim)),
        },
        "readout": _make_readout_specs(readout_input_size, dim),
    }


def _make_shared_specs(num_hops: int, dim: int, profile_size: int) -> dict[str, Any]:
    normal, zeros, lecun_normal = nn.initializers.normal, nn.initializers.zeros, nn.initializers.lecun_normal
    small_normal = normal(0.1 / dim**0.5)
    input_size = PAIR_FEATURE_COUNT + RELATION_FEATURE_COUNT + _NUM_HEAD_FEATURES
    feature_count = profile_size + _NUM_SCALAR_FEATURES + _NUM_COMPARISON_FEATURES
    return {
        "encoder": {
            "input": (lecun_normal(), (input_size, 2 * PRETRAINED_DIM)),
            "query_input": (small_normal, (2 * input_size, 2 * PRETRAINED_DIM)),
            "bias": (zeros, (2 * PRETRAINED_DIM,)),
            "output": (lecun_normal(), (2 * PRETRAINED_DIM, PRETRAINED_DIM)),
            "query": (lecun_normal(), (PRETRAINED_DIM, dim)),
            "types": (lecun_normal(), (PRETRAINED_DIM, _NUM_TYPES)),
            "key": (zeros, (PRETRAINED_DIM,)),
        },
        "hops": {
            "route_projection": (small_normal, (num_hops, PRETRAINED_DIM, dim + 1)),
            "self_loop_route": (small_normal, (num_hops, dim + 1)),
            "relation_projection": (lecun_normal(batch_axis=0), (num_hops, PRETRAINED_DIM, dim)),
            "crowding_projection": (zeros, (num_hops, PRETRAINED_DIM)),
            "rule_route": (nn.initializers.constant(0.5), (num_hops, 5)),
            "update": (
                lecun_normal(batch_axis=0),
                (num_hops, 2 * dim + feature_count + 2 + _NUM_EVIDENCE_FEATURES, 2 * dim),
            ),
            "update_by_query": (small_normal, (num_hops, dim, 2 * dim)),
        },
        "readout": _make_readout_specs(dim + feature_count + 2 * _NUM_TYPES + VOTE_FEATURE_COUNT + 1, dim),
    }


def _make_readout_specs(input_size: int, dim: int) -> dict[str, Any]:
    return {
        "hidden": (nn.initializers.lecun_normal(), (input_size, 2 * dim)),
        "hidden_by_query": (nn.initializers.lecun_normal(), (dim, 2 * dim)),
        "output": (nn.initializers.normal((2 * dim) ** -0.5), (2 * dim,)),
        "output_by_query": (nn.initializers.zeros, (dim, 2 * dim)),
    }


def _sample_tree(key: Array, specs: dict[str, Any]) -> FlowParams:
    """Returns `specs` with a sample in place of each (initialiser, shape)."""
    leaf_specs, tree_def = jax.tree.flatten(specs, is_leaf=lambda node: isinstance(node, tuple))
    leaf_keys = jax.random.split(key, len(leaf_specs))
    leaves = [init_fn(leaf_key, shape) for leaf_key, (init_fn, shape) in zip(leaf_keys, leaf_specs, strict=True)]
    return jax.tree.unflatten(tree_def, leaves)


def assert_params_match(params: FlowParams, num_relations: int, profile_size: int) -> None:
    """Asserts that `params` came from `init_params` with these values of `num_relations` and `profile_size`."""
    if "encoder" in params:
        return
    message = "`params` must come from init_params(key, hops, dim, *view.groups.basis.shape)."
    chex.assert_shape(params["query"], (num_relations, None), custom_message=message)
    dim = params["query"].shape[1]
    input_size = dim + profile_size + _NUM_SCALAR_FEATURES + 1
    chex.assert_shape(params["readout"]["hidden"], (input_size, 2 * dim), custom_message=message)
