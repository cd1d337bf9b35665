"""The policy protocol, and GMH's policy: an LSTM with attention (Eq. 1-2), fused with global knowledge (Eq. 3)."""

from dataclasses import dataclass
from functools import partial
from typing import Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.config import WalkerConfig
from gmh_jax.graph import Graph
from gmh_jax.model import MASKED_SCORE
from gmh_jax.ops.dropout import apply_dropout
from gmh_jax.ops.precision import matmul
from gmh_jax.walker import layers
from gmh_jax.walker.env import Actions, Query, State
from gmh_jax.walker.layers import Params

GmhCarry = tuple[Array, Array]
"""The LSTM's cell [size], and its hidden states [hops, size], latest first."""


class Policy[Weights, CarryInput, Carry, Embedding](Protocol):
    """Pure functions of one walker. The parameters, the carry and the embedding are pytrees of float arrays.

    A policy never sees a label: `query.target` is NO_TARGET, `query.known` is empty, and masked actions are self-loops.

    `conformance.check_policy` tests an implementation. Three more methods are optional:

    - `blank() -> carry` returns the carry before the first hop. The default is `()`, for a stateless policy.
    - `prepare(params) -> (recall_weights, observe_weights, logits_weights)` does the work that a whole batch shares.
      Each method then gets its own weights. By default, each gets `params`.
    - `recall(weights, carry) -> recalled` does the work that depends only on the carry, once for all the walkers that
      share it. `observe` then gets `(carry, recalled)` instead of the carry.
    """

    def observe(
        self, params: Weights, carry: CarryInput, query: Query, state: State, key: Array | None, /
    ) -> tuple[Carry, Embedding]:
        """Encodes the latest step.

        Args:
          params: the parameters, or the second result of `prepare`.
          carry: from the previous hop, or `(carry, recalled)` if the policy defines `recall`.
          query, state: of this walker.
          key: for dropout in training, shared by the walkers of a query. None in a search.

        Returns:
          The new carry, with the shapes and dtypes of the previous one, and the embedding that `logits` gets.
        """
        ...

    def logits(
        self, params: Weights, embedding: Embedding, query: Query, actions: Actions, scorer_logits: Array, /
    ) -> Array:
        """Scores the actions.

        Args:
          params: the parameters, or the third result of `prepare`.
          embedding: from `observe`.
          query: of this walker.
          actions: arrays [width]. The width varies between calls, and must not affect an allowed action's probability.
          scorer_logits: [width]: the scorer's logit for each action's entity, or zeros without a scorer.

        Returns:
          Floats [width], finite at the allowed actions. The caller applies `actions.mask`.
        """
        ...


class TrainablePolicy[Weights, CarryInput, Carry, Embedding](Policy[Weights, CarryInput, Carry, Embedding], Protocol):
    """A policy that creates its own parameters, as `WalkerModel` requires."""

    def init(self, key: Array, graph: Graph, /) -> Weights:
        """Returns the initial parameters. The arrays of `graph` may be traced; its sizes are static."""
        ...


class LocalKnowledge(nn.Module):
    """One LSTM step, attention over its hidden states (Eq. 1), and the two dense layers of Eq. 2."""

    config: WalkerConfig

    @nn.compact
    def __call__(
        self, carry: GmhCarry, gates: Array, query_embedding: Array, skip_inputs: Array, hop: Array, key: Array | None
    ) -> tuple[GmhCarry, Array]:
        """Returns the new carry and the embedding. `gates` are pre-activations, and `query_embedding` is [e_h; r]."""
        config = self.config
        cell, states = carry
        dense = partial(nn.Dense, len(cell), dot_general=lambda values, matrix, *_, **__: matmul(values, matrix))
        cell, state = layers.apply_lstm_cell(cell, gates)
        states = jnp.concatenate([state[None], states[:-1]])

        features = state
        if config.attention:
            is_filled = jnp.arange(len(states)) <= hop
            attention = nn.softmax(jnp.where(is_filled, (states * query_embedding).sum(-1), MASKED_SCORE))
            features = (attention[:, None] * states).sum(0)
        if config.skip_inputs:
            features = jnp.concatenate([features, state, skip_inputs])
        hidden = {"relu": nn.relu, "softmax": nn.softmax}[config.activation](dense(name="w2")(features))
        if key is not None:
            hidden = apply_dropout(key, hidden, config.dropout)
        return (cell, states), dense(name="w1")(hidden)


@dataclass(frozen=True)
class GmhPolicy:
    """GMH's policy. See `Policy` for its methods."""

    config: WalkerConfig

    @property
    def size(self) -> int:
        """The size of an action's embedding, of the query's, and of the LSTM's hidden state."""
        return layers.get_action_size(self.config)

    @property
    def max_hops(self) -> int | None:
        """The number of hidden states in the carry, if the policy attends over them."""
        return self.config.hops if self.config.attention and self.config.local_knowledge else None

    def init(self, key: Array, graph: Graph) -> Params:
        size = self.size
        network_key, relation_key, entity_key, input_key, state_key = jax.random.split(key, 5)
        zeros = jnp.zeros(size)
        network = LocalKnowledge(self.config).init(
            network_key, self.blank(), jnp.zeros(4 * size), zeros, zeros, 0, None
        )
        return layers.init_tables(self.config, relation_key, entity_key, graph) | {
            "lstm_input": nn.initializers.lecun_normal()(input_key, (size, 4 * size)),
            "lstm_state": nn.initializers.lecun_normal()(state_key, (size, 4 * size)),
            "lstm_bias": jnp.zeros(4 * size),
            "network": network["params"],
        }

    def prepare(self, params: Params) -> tuple[Array, Params, Params]:
        observe_weights = layers.prepare_input_projection(self.config, params, params["lstm_bias"])
        observe_weights |= {"relation": params["relation"], "network": params["network"]}
        return params["lstm_state"], observe_weights, layers.select_tables(params)

    def blank(self) -> GmhCarry:
        return jnp.zeros(self.size), jnp.zeros((self.config.hops, self.size))

    def recall(self, recurrent_matrix: Array, carry: GmhCarry) -> Array:
        _, states = carry
        return matmul(states[0], recurrent_matrix)

    def observe(
        self, weights: Params, carry_input: tuple[GmhCarry, Array], query: Query, state: State, key: Array | None
    ) -> tuple[GmhCarry, Array]:
        carry, recurrent_gates = carry_input
        if not self.config.local_knowledge:
            return carry, jnp.zeros(self.size)
        head_embedding, entity_embedding = weights["entity"][jnp.stack([query.head, state.entity])]
        relation_embedding = weights["relation"][query.relation]
        gates = recurrent_gates + layers.project_input(self.config, weights, state)
        query_embedding = jnp.concatenate([head_embedding, relation_embedding])
        skip_inputs = jnp.concatenate([entity_embedding, relation_embedding])
        network = LocalKnowledge(self.config).bind({"params": weights["network"]})
        return network(carry, gates, query_embedding, skip_inputs, state.hop, key)

    def logits(self, tables: Params, embedding: Array, query: Query, actions: Actions, scorer_logits: Array) -> Array:
        return layers.score_actions(self.config, tables, embedding, query, actions, scorer_logits)
