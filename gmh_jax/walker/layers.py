"""The layers that the built-in policies share: embedding tables, the LSTM's input and cell, and action scoring.

An action is embedded as [r; e], but that vector is never built: a product with it is a relation term plus an entity
term.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.config import WalkerConfig
from gmh_jax.graph import Graph
from gmh_jax.ops.tables import dot_rows, prepare_projection, project_row
from gmh_jax.walker.env import Actions, Query, State

Params = dict[str, Any]
"""The parameters of a built-in policy, or weights derived from them."""

TABLE_NAMES = ("relation", "entity", "gate", "revisit")
"""The parameters that are indexed by an id. They are the ones that `score_actions` reads."""

_INITIAL_GATE_LOG_SCALE = -1.5
"""At a scale of 1 the scorer's sigmoid is 0 at every intermediate entity, so a product gives the LSTM no gradient."""


def get_action_size(config: WalkerConfig) -> int:
    """Returns the size of the embedding [r; e]."""
    return config.dim + config.entity_dim


def init_tables(config: WalkerConfig, relation_key: Array, entity_key: Array, graph: Graph) -> Params:
    """Returns the initial values of TABLE_NAMES."""
    return {
        # The relations and their inverses are followed by the self-loop and the start token.
        "relation": 0.3 * jax.random.normal(relation_key, (graph.self_loop + 2, config.dim)),
        "entity": 0.1 * jax.random.normal(entity_key, (graph.num_entities, config.entity_dim)),
        "gate": jnp.tile(jnp.array([_INITIAL_GATE_LOG_SCALE, 0.0]), (graph.self_loop, 1)),
        "revisit": jnp.full(graph.self_loop, -config.revisit_penalty, jnp.float32),
    }


def select_tables(params: Params) -> Params:
    """Returns the `tables` argument of `score_actions`."""
    return {name: params[name] for name in TABLE_NAMES}


def prepare_input_projection(config: WalkerConfig, params: Params, bias: Array) -> Params:
    """Returns the `weights` argument of `project_input`."""
    relation_matrix, entity_matrix = jnp.split(params["lstm_input"], [config.dim])
    return {
        "entity": params["entity"],
        "relation_gates": params["relation"] @ relation_matrix + bias,
        "entity_gates": prepare_projection(params["entity"], entity_matrix),
    }


def project_input(config: WalkerConfig, weights: Params, state: State) -> Array:
    """Returns the term of the latest step [r; e] in the pre-activations of the LSTM's gates."""
    relation_gates, relation = weights["relation_gates"], state.relation
    if config.first_input == "start":
        relation = jnp.where(state.hop == 0, len(relation_gates) - 1, relation)
    return relation_gates[relation] + project_row(weights["entity"], weights["entity_gates"], state.entity)


def apply_lstm_cell(cell: Array, gates: Array) -> tuple[Array, Array]:
    """Returns the new cell and hidden state, given the pre-activations of the four `gates`."""
    input_gate, forget_gate, candidate, output_gate = jnp.split(gates, 4)
    cell = nn.sigmoid(forget_gate) * cell + nn.sigmoid(input_gate) * jnp.tanh(candidate)
    return cell, nn.sigmoid(output_gate) * jnp.tanh(cell)


def score_actions(
    config: WalkerConfig, tables: Params, embedding: Array, query: Query, actions: Actions, scorer_logits: Array
) -> Array:
    """Returns the logits [width] of `actions`: `embedding` times [r; e], fused with the scorer's logits."""
    relation_embedding, entity_embedding = jnp.split(embedding, [config.dim])
    local_logits = dot_rows(tables["relation"], actions.relation, relation_embedding, actions.mask)
    local_logits += dot_rows(tables["entity"], actions.entity, entity_embedding, actions.mask)
    if config.learn_gate:
        log_scale, shift = tables["gate"][query.relation]
        scorer_logits = scorer_logits * jnp.exp(log_scale) + shift
    logits = _fuse_logits(config, local_logits, scorer_logits)
    return logits + actions.revisits * tables["revisit"][query.relation] if config.revisit_penalty else logits


def _fuse_logits(config: WalkerConfig, local_logits: Array, scorer_logits: Array) -> Array:
    """Applies the AGG block: lk * gk or lk + gk, where gk is a function of `scorer_logits`."""
    if not config.local_knowledge:
        return scorer_logits
    if config.global_knowledge == "none":
        return local_logits
    if config.global_knowledge == "sigmoid":
        scorer_logits = jax.nn.sigmoid(scorer_logits)
    elif config.global_knowledge == "log_sigmoid":
        scorer_logits = jax.nn.log_sigmoid(scorer_logits)
    return local_logits * scorer_logits if config.aggregator == "product" else local_logits + scorer_logits
