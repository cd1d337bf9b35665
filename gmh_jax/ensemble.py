"""Global knowledge (Eq. 3): trained scorers, frozen and calibrated, as an input of another model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

_LOOKUP_COST_IN_ENTITIES = 64
"""Computing one action's logit at each hop costs about as much as scoring this many entities in one matrix product."""


class LogitFactors(NamedTuple):
    """The operands from which single logits are computed."""

    query_vectors: Array  # [queries, size]
    member_index: Array  # [queries]
    entity_vectors: Array  # [members, entities, size]
    bias: Array  # [members, entities]


class ScorerLogits(NamedTuple):
    """The calibrated logits of a batch of queries. Exactly one field is set."""

    table: Array | None = None  # [queries, entities]
    factors: LogitFactors | None = None

    def gather(self, query_index: Array, entity: Array) -> Array:
        """Returns the logits of `entity`, of any shape, for the query at the scalar `query_index`."""
        if self.table is not None:
            return self.table[query_index, entity]
        assert self.factors is not None
        query_vectors, member_index, entity_vectors, bias = self.factors
        index = (member_index[query_index], entity)
        return entity_vectors[index] @ query_vectors[query_index] + bias[index]


class ScorerEnsemble(struct.PyTreeNode):
    """Stacked scorers of one shape. sigmoid(logit) estimates the probability that a candidate is a missing fact."""

    network: nn.Module = struct.field(pytree_node=False)
    variables: dict[str, Any]  # Each leaf is [members, ...].
    vectors: Array  # [members, entities, size], calibrated.
    bias: Array  # [members, entities], calibrated.

    def compute_logits(self, head: Array, relation: Array, member_index: Array, action_count: int) -> ScorerLogits:
        """Encodes each query once.

        Args:
          head, relation: [queries].
          member_index: [queries]: the scorer that answers each query.
          action_count: how many logits one hop reads for each query. It only selects the faster representation.
        """
        encode = jax.vmap(lambda variables: self.network.bind(variables).encode_query(head, relation))
        query_vectors = encode(self.variables)  # [members, queries, size]
        member_index = jnp.asarray(member_index)  # A NumPy array could not be indexed by a traced query.
        index = (member_index, jnp.arange(len(head)))
        if self.bias.size > _LOOKUP_COST_IN_ENTITIES * action_count:
            return ScorerLogits(factors=LogitFactors(query_vectors[index], member_index, self.vectors, self.bias))
        tables = jnp.einsum("mqd,med->mqe", query_vectors, self.vectors) + self.bias[:, None]
        return ScorerLogits(table=tables[index])


def make_ensemble(network: nn.Module, members: Sequence[dict[str, Any]]) -> ScorerEnsemble:
    """Stacks `members`, each the variables of `network` with the scale and shift of its scores in "calibration"."""
    variables = jax.tree.map(lambda *leaves: jnp.stack(leaves), *members)
    vectors, bias = jax.vmap(lambda member: network.bind(member).encode_tails())(variables)
    scale, shift = variables["calibration"]["scale"], variables["calibration"]["shift"]
    return ScorerEnsemble(network, variables, vectors * scale[:, None, None], bias * scale[:, None] + shift[:, None])
