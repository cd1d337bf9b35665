"""Follows the query relation's trie of rules alongside the mass, so that an edge knows the rule that it completes.

Each entity of a frontier is at one node: that of its most promising incoming edge. See `data.relations.rule_trie`.
"""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from gmh_jax.flow.frontier import Transitions
from gmh_jax.ops.indexing import binary_search, gather_clipped

ROOT, NO_NODE = 0, -1
"""The node at index i of the trie's arrays has the id i + 1."""
_EVIDENCE_FLOOR = 1e-24


class RuleTrie(struct.PyTreeNode):
    """The rules of one query relation."""

    keys: Array  # [nodes], ascending: the parent's id * num_relations + relation.
    values: Array  # [nodes, 4]
    num_relations: int = struct.field(pytree_node=False)

    def find_children(self, node: Array, relation: Array) -> tuple[Array, Array]:
        """Returns the ids [n] of the children of `node` under `relation`, and their values [n, 4], or else zeros."""
        key, size = node * self.num_relations + relation, len(self.keys)
        index = binary_search(self.keys, jnp.array(0), jnp.array(size), key, size.bit_length())
        is_found = gather_clipped(self.keys, index) == key
        return index + 1, jnp.where(is_found[:, None], gather_clipped(self.values, index), 0)


def compute_routing_features(trie: RuleTrie, node: Array, relation: Array) -> Array:
    """Returns [groups, 5]: the values of the rules that edge groups complete or continue, and whether there is one."""
    values = trie.find_children(node, relation)[1]
    return jnp.column_stack([3 * values, values.max(1) > 0])


def follow_rules(trie: RuleTrie, node: Array, transitions: Transitions, frontier_size: int) -> tuple[Array, Array]:
    """Returns the node of each entity of the next frontier, and each edge's evidence [edges, 5], which adds up.

    A sum of fourth powers stands for a maximum, so that attribution can split it among the edges.
    """
    child, values = trie.find_children(gather_clipped(node, transitions.source_index), transitions.relation)
    path_precision, walk_precision, recall = (values[:, :3] ** 2).T
    columns = [path_precision, walk_precision / jnp.maximum(transitions.group_size, 1)]
    evidence = jnp.stack([*columns, path_precision**4, walk_precision**4, recall**4], -1)

    # The low bits of the priority hold the child's id, so that one scatter finds the maximum and its argument.
    priority = jax.lax.stop_gradient(transitions.mass) * values[:, 3]
    id_mask = (1 << len(trie.keys).bit_length()) - 1
    packed = jnp.where(priority > 0, jax.lax.bitcast_convert_type(priority, jnp.int32) & ~id_mask | child, 0)
    best = jnp.zeros(frontier_size, jnp.int32).at[transitions.target_index].max(packed, mode="drop")
    return jnp.where(best > 0, best & id_mask, NO_NODE), evidence


def scale_evidence(evidence: Array) -> Array:
    """Maps sums of the edges' evidence [..., 5] to inputs [..., 7] of about unit scale."""
    sums, maxima = evidence[..., :2], jnp.sqrt(jnp.sqrt(jnp.sqrt(evidence[..., 2:] + _EVIDENCE_FLOOR)))
    return jnp.concatenate([0.25 * jnp.log(1 + 1000 * sums), jnp.log(1 + 4 * sums), 3 * maxima], -1)
