"""The policy of MultiHop and MINERVA: a stacked LSTM, then two dense layers that also read the entity and query."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.config import WalkerConfig
from gmh_jax.graph import Graph
from gmh_jax.ops.dropout import apply_dropout
from gmh_jax.ops.precision import matmul
from gmh_jax.ops.tables import prepare_projection, project_row
from gmh_jax.walker import layers
from gmh_jax.walker.env import Actions, Query, State
from gmh_jax.walker.layers import Params

LstmCarry = tuple[Array, Array]
"""The cells and the hidden states, each [layers, state_dim]."""


@dataclass(frozen=True)
class LstmPolicy:
    """The stacked LSTM policy. See `policy.Policy` for its methods."""

    config: WalkerConfig

    def init(self, key: Array, graph: Graph) -> Params:
        num_layers, state_size = self.config.layers, self.config.state_dim
        action_size = layers.get_action_size(self.config)
        hidden_size = max(action_size, 2 * state_size)
        stacked_shape = (num_layers, state_size, 4 * state_size)
        init_matrix = nn.initializers.lecun_normal()
        init_matrices = nn.initializers.lecun_normal(batch_axis=0)
        keys = jax.random.split(key, 7)
        return layers.init_tables(self.config, keys[0], keys[1], graph) | {
            "lstm_input": init_matrix(keys[2], (action_size, 4 * state_size)),
            # The input matrices of the layers after the first.
            "lstm_below": init_matrices(keys[3], stacked_shape)[1:],
            "lstm_state": init_matrices(keys[4], stacked_shape),
            "lstm_bias": jnp.zeros((num_layers, 4 * state_size)),
            # Its rows multiply the query's relation, the entity and the hidden state, in that order.
            "hidden": init_matrix(keys[5], (action_size + state_size, hidden_size)),
            "hidden_bias": jnp.zeros(hidden_size),
            "output": init_matrix(keys[6], (hidden_size, action_size)),
            "output_bias": jnp.zeros(action_size),
        }

    def prepare(self, params: Params) -> tuple[list[Array], Params, Params]:
        boundaries = [self.config.dim, layers.get_action_size(self.config)]
        query_matrix, entity_matrix, state_matrix = jnp.split(params["hidden"], boundaries)
        observe_weights = layers.prepare_input_projection(self.config, params, params["lstm_bias"][0]) | {
            "deeper_layers": list(zip(params["lstm_below"], params["lstm_bias"][1:], strict=True)),
            "query_hidden": params["relation"] @ query_matrix + params["hidden_bias"],
            "entity_hidden": prepare_projection(params["entity"], entity_matrix),
            "state_hidden": state_matrix,
            "output": (params["output"], params["output_bias"]),
        }
        return list(params["lstm_state"]), observe_weights, layers.select_tables(params)

    def blank(self) -> LstmCarry:
        zeros = jnp.zeros((self.config.layers, self.config.state_dim))
        return zeros, zeros

    def recall(self, recurrent_matrices: list[Array], carry: LstmCarry) -> Array:
        _, states = carry
        return jnp.stack([matmul(state, matrix) for state, matrix in zip(states, recurrent_matrices, strict=True)])

    def observe(
        self, weights: Params, carry_input: tuple[LstmCarry, Array], query: Query, state: State, key: Array | None
    ) -> tuple[LstmCarry, Array]:
        (previous_cells, _), recurrent_gates = carry_input
        gates = recurrent_gates[0] + layers.project_input(self.config, weights, state)
        cell, output = layers.apply_lstm_cell(previous_cells[0], gates)
        cells, outputs = [cell], [output]
        for layer, (matrix, bias) in enumerate(weights["deeper_layers"], start=1):
            gates = recurrent_gates[layer] + matmul(output, matrix) + bias
            cell, output = layers.apply_lstm_cell(previous_cells[layer], gates)
            cells.append(cell)
            outputs.append(output)

        hidden = matmul(output, weights["state_hidden"]) + weights["query_hidden"][query.relation]
        hidden = nn.relu(hidden + project_row(weights["entity"], weights["entity_hidden"], state.entity))
        matrix, bias = weights["output"]
        embedding = matmul(self._apply_dropout(key, 0, hidden), matrix) + bias
        return (jnp.stack(cells), jnp.stack(outputs)), self._apply_dropout(key, 1, embedding)

    def logits(self, tables: Params, embedding: Array, query: Query, actions: Actions, scorer_logits: Array) -> Array:
        return layers.score_actions(self.config, tables, embedding, query, actions, scorer_logits)

    def _apply_dropout(self, key: Array | None, layer: int, values: Array) -> Array:
        return values if key is None else apply_dropout(jax.random.fold_in(key, layer), values, self.config.dropout)
