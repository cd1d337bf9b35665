"""The graph representation that flow reads: each entity's edges, grouped by relation."""

import jax
import numpy as np
from flax import struct
from jax import Array

from gmh_jax.data.relations.statistics import RelationStatistics
from gmh_jax.data.triples import invert_relation
from gmh_jax.ops.indexing import gather_clipped


class RelationGroups(struct.PyTreeNode):
    """Edges in both directions, sorted by (source, relation, target), without self-loops. See `flow.groups`."""

    offsets: Array  # [entities + 1]: the index of each entity's first group.
    relation: Array  # [groups]
    edge_offsets: Array  # [groups + 1]: the index of each group's first edge.
    target: Array  # [edges]
    basis: Array  # [2 * relations, profile_size]: a fixed vector for each relation.
    profile: Array  # [entities, profile_size]: the sum over an entity's groups of log(1 + size) * basis[relation].
    max_groups: int = struct.field(pytree_node=False)  # The maximum over entities of their number of groups.
    max_edges: int = struct.field(pytree_node=False)  # The maximum over entities of their number of edges.
    statistics: RelationStatistics | None = None  # With a first axis [folds]. See `flow.groups.add_statistics`.

    @property
    def num_entities(self) -> int:
        return len(self.profile)

    def get_statistics(self) -> RelationStatistics | None:
        """Returns the statistics of the first fold, on the host."""
        return jax.tree.map(lambda leaf: np.asarray(leaf)[0], self.statistics)

    def invert_relation(self, relation: Array) -> Array:
        return invert_relation(relation, len(self.basis) // 2)

    def get_size(self, group_index: Array) -> Array:
        """Returns the number of edges in each group."""
        return gather_clipped(self.edge_offsets, group_index + 1) - gather_clipped(self.edge_offsets, group_index)

    def pad_like(self, supergraph: RelationGroups) -> RelationGroups:
        """Pads to the shapes of `supergraph`, which has more facts on the same entities, to reuse its compiled code."""

        def pad_to_match(array: Array, template: Array) -> Array:
            return jax.device_put(np.pad(array, (0, len(template) - len(array)), mode="edge"))

        return supergraph.replace(
            offsets=self.offsets,
            relation=pad_to_match(self.relation, supergraph.relation),
            edge_offsets=pad_to_match(self.edge_offsets, supergraph.edge_offsets),
            target=pad_to_match(self.target, supergraph.target),
            profile=self.profile,
        )
