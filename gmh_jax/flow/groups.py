"""Builds the `RelationGroups` of a graph, and reads them with a training query's edges hidden."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse
lazy import chex
lazy from scipy import linalg

from gmh_jax.data.edge_index import EdgeIndex, build_edge_index, find_relation_groups
from gmh_jax.data.relations.statistics import RelationStatistics
from gmh_jax.flow.checks import assert_scalar_ids
from gmh_jax.graph import match_relations, validate_facts
from gmh_jax.ops.indexing import binary_search, gather_clipped
from gmh_jax.relation_groups import RelationGroups

MAX_PROFILE_SIZE = 32
"""The maximum length of `RelationGroups.profile`'s rows. More relations than this are randomly projected."""
_NO_HIDDEN_EDGE = 2**30
"""An offset past the end of any group."""


def build_groups(facts: np.ndarray, num_entities: int, num_relations: int) -> RelationGroups:
    """Builds the graph that flow reads, on the host.

    Args:
      facts: int [facts, 3], rows of (head, relation, tail). Inverse edges are added.
      num_entities: an upper bound of the entity ids.
      num_relations: an upper bound of the relation ids, without inverses.

    Raises:
      InputError: if `facts` has another shape or dtype, or an id is out of range.
    """
    validate_facts(facts, num_entities, num_relations)
    return group_edges(build_edge_index(facts, num_entities, num_relations), num_relations)


def group_edges(edges: EdgeIndex, num_relations: int, trained_relation_count: int | None = None) -> RelationGroups:
    """Returns `build_groups` of the facts that `edges` already indexes.

    The relations after the first `trained_relation_count` get further columns of the profile, and change no other.
    """
    num_entities = len(edges.offsets) - 1
    offsets, relation, edge_offsets = find_relation_groups(edges)
    basis = _make_basis(2 * (trained_relation_count or num_relations))
    if added_count := 2 * num_relations - len(basis):
        is_trained = np.arange(2 * num_relations) % num_relations < len(basis) // 2
        blocks = linalg.block_diag(basis, _make_basis(added_count))
        basis = blocks[np.argsort(np.argsort(~is_trained, kind="stable"))]
    log_sizes = sparse.csr_array((np.log1p(np.diff(edge_offsets)), relation, offsets), (num_entities, len(basis)))
    return RelationGroups(
        offsets=jax.device_put(offsets),
        relation=jax.device_put(relation),
        edge_offsets=jax.device_put(edge_offsets),
        target=jax.device_put(edges.target),
        basis=jax.device_put(basis),
        profile=jax.device_put((log_sizes @ basis).astype(np.float32)),
        max_groups=int(np.diff(offsets).max()),
        max_edges=int(np.diff(edges.offsets).max()),
    )


def add_statistics(groups: RelationGroups, folds: Sequence[RelationStatistics]) -> RelationGroups:
    """Returns `groups` with the statistics that an encoder reads. `View.fold` selects one of `folds`."""
    return groups.replace(statistics=jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *folds)))


def _make_basis(num_directed_relations: int) -> np.ndarray:
    """Returns `RelationGroups.basis`. Stored weights depend on it, and NumPy never changes RandomState's stream."""
    if num_directed_relations <= MAX_PROFILE_SIZE:
        return np.eye(num_directed_relations, dtype=np.float32)
    samples = np.random.RandomState(0).standard_normal((num_directed_relations, MAX_PROFILE_SIZE))
    return (samples / np.sqrt(MAX_PROFILE_SIZE)).astype(np.float32)


class HiddenEdges(NamedTuple):
    """Hidden edges between two entities. Rows 0 and 1 describe those two, and row 2 every other entity."""

    endpoints: Array  # [2]
    edge_offset: Array  # [3, 2 * relations]: the hidden edge's offset in the relation's group, or _NO_HIDDEN_EDGE.
    visible_groups: Array  # [3, max_groups]: the offsets, from the entity's first group, of those that keep an edge.
    group_count: Array  # [3]: groups whose only edge is hidden.
    edge_count: Array  # [3]
    profile: Array  # [2, profile_size]: without the hidden edges.


def hide(
    groups: RelationGroups,
    head: Array,
    relation: Array,
    target: Array,
    hide_pair: Array | bool,
    mirror_classes: Array | None = None,
    hide_mirrors: Array | bool = True,
) -> HiddenEdges:
    """Hides one fact and its inverse edge, so that a training query cannot read its own answer.

    Args:
      groups: from `build_groups`.
      head, relation, target: int scalars, the fact. `relation` may be an inverse.
      hide_pair: a bool scalar. If true, hides every fact between `head` and `target`.
      mirror_classes: int [2 * relations + 1]. See `Graph.mirror_classes`.
      hide_mirrors: a bool scalar. If true and `mirror_classes` is set, also hides the fact's mirrors.

    Returns:
      The second argument of `View`.
    """
    assert_scalar_ids(head=head, relation=relation, target=target)
    chex.assert_rank([hide_pair, hide_mirrors], 0, custom_message="`hide_pair` and `hide_mirrors` must be scalars.")
    if mirror_classes is not None:
        chex.assert_rank(mirror_classes, 1, custom_message="`mirror_classes` must have one entry per relation.")
        chex.assert_type(mirror_classes, int, custom_message="`mirror_classes` must be integers.")
    group_offset = jnp.arange(groups.max_groups)

    def hide_at_endpoint(entity: Array, other_entity: Array, outgoing_relation: Array) -> tuple[Array, ...]:
        group_index = groups.offsets[entity] + group_offset
        is_group = group_index < groups.offsets[entity + 1]
        group_relation = gather_clipped(groups.relation, group_index)
        start = gather_clipped(groups.edge_offsets, group_index)
        size = jnp.where(is_group, groups.get_size(group_index), 0)
        edge_index, has_edge = _find_in_range(groups.target, start, start + size, other_entity, groups.max_edges)
        is_forward, is_backward = (
            match_relations(group_relation, hidden_relation, mirror_classes, hide_mirrors)
            for hidden_relation in (outgoing_relation, groups.invert_relation(outgoing_relation))
        )
        is_hidden = has_edge & (hide_pair | is_forward | ((head == target) & is_backward))
        edge_offset = jnp.full(len(groups.basis), _NO_HIDDEN_EDGE)
        edge_offset = edge_offset.at[group_relation].min(jnp.where(is_hidden, edge_index - start, _NO_HIDDEN_EDGE))
        visible_size = size - is_hidden
        return (
            edge_offset,
            jnp.nonzero(visible_size, size=groups.max_groups)[0],
            (is_group & (visible_size == 0)).sum(),
            is_hidden.sum(),
            jnp.log(1.0 + visible_size) @ groups.basis[group_relation],
        )

    endpoints = jnp.stack([head, target])
    outgoing_relations = jnp.stack([relation, groups.invert_relation(relation)])
    *endpoint_rows, profile = jax.vmap(hide_at_endpoint)(endpoints, endpoints[::-1], outgoing_relations)
    default_rows = (jnp.full(len(groups.basis), _NO_HIDDEN_EDGE), group_offset, jnp.array(0), jnp.array(0))
    edge_offset, visible_groups, group_count, edge_count = (
        jnp.concatenate([rows, default_row[None]])
        for rows, default_row in zip(endpoint_rows, default_rows, strict=True)
    )
    return HiddenEdges(endpoints, edge_offset, visible_groups, group_count, edge_count, profile)


class EdgeGroup(NamedTuple):
    """The visible edges of one entity and one relation."""

    relation: Array
    start: Array  # An index into `RelationGroups.target`.
    size: Array
    hidden_offset: Array  # The offset from `start` of the hidden edge, or _NO_HIDDEN_EDGE.

    def take(self, index: Array) -> EdgeGroup:
        """Returns the groups at `index`, of fields that are vectors."""
        return EdgeGroup(*(gather_clipped(field, index) for field in self))


class View(NamedTuple):
    """The graph lookups of a hop. Their array arguments broadcast against each other.

    Attributes:
      groups: from `build_groups`.
      hidden: from `hide`. If set, every result equals that of a graph built without those edges.
      fold: an int scalar, the index of the statistics to read. In training, they must lack the query's fact.
    """

    groups: RelationGroups
    hidden: HiddenEdges | None = None
    fold: Array | int = 0

    def count_groups(self, entity: Array) -> Array:
        """Returns the number of distinct relations among the edges of `entity`."""
        group_count = gather_clipped(self.groups.offsets, entity + 1) - gather_clipped(self.groups.offsets, entity)
        if self.hidden is None:
            return group_count
        return group_count - gather_clipped(self.hidden.group_count, self._get_hidden_row(entity))

    def get_degree(self, entity: Array) -> Array:
        """Returns the number of edges of `entity`."""
        start = gather_clipped(self.groups.edge_offsets, gather_clipped(self.groups.offsets, entity))
        stop = gather_clipped(self.groups.edge_offsets, gather_clipped(self.groups.offsets, entity + 1))
        if self.hidden is None:
            return stop - start
        return stop - start - gather_clipped(self.hidden.edge_count, self._get_hidden_row(entity))

    def get_group(self, entity: Array, offset: Array) -> EdgeGroup:
        """Returns the group of `entity` at `offset`, which is less than `count_groups(entity)`."""
        if self.hidden is not None:
            offset = gather_clipped(self.hidden.visible_groups, self._get_hidden_row(entity), offset)
        return self._read_group(entity, gather_clipped(self.groups.offsets, entity) + offset)

    def get_target(self, group: EdgeGroup, offset: Array) -> Array:
        """Returns the target of the edge of `group` at `offset`, which is less than `group.size`."""
        return gather_clipped(self.groups.target, group.start + offset + (offset >= group.hidden_offset))

    def count_edges(self, entity: Array, relation: Array) -> Array:
        """Returns the number of edges of `entity` with `relation`."""
        return self.find_group(entity, relation).size

    def find_group(self, entity: Array, relation: Array) -> EdgeGroup:
        """Returns the group of `entity` with `relation`. If there is none, `size` is 0 and the rest is unspecified."""
        start = gather_clipped(self.groups.offsets, entity)
        stop = gather_clipped(self.groups.offsets, entity + 1)
        group_index, has_group = _find_in_range(self.groups.relation, start, stop, relation, self.groups.max_groups)
        group = self._read_group(entity, group_index)
        return group._replace(size=jnp.where(has_group, group.size, 0))

    def get_profile(self, entity: Array) -> Array:
        """Returns the rows [n, profile_size] of `RelationGroups.profile` for `entity` [n]."""
        profile = gather_clipped(self.groups.profile, entity)
        if self.hidden is None:
            return profile
        row = self._get_hidden_row(entity)
        return jnp.where((row < 2)[:, None], gather_clipped(self.hidden.profile, row), profile)

    def _get_hidden_row(self, entity: Array) -> Array:
        assert self.hidden is not None
        return jnp.where(entity == self.hidden.endpoints[0], 0, jnp.where(entity == self.hidden.endpoints[1], 1, 2))

    def _read_group(self, entity: Array, group_index: Array) -> EdgeGroup:
        relation = gather_clipped(self.groups.relation, group_index)
        if self.hidden is None:
            hidden_offset = jnp.full_like(group_index, _NO_HIDDEN_EDGE)
        else:
            hidden_offset = gather_clipped(self.hidden.edge_offset, self._get_hidden_row(entity), relation)
        start = gather_clipped(self.groups.edge_offsets, group_index)
        size = self.groups.get_size(group_index) - (hidden_offset < _NO_HIDDEN_EDGE)
        return EdgeGroup(relation, start, size, hidden_offset)


def _find_in_range(values: Array, start: Array, stop: Array, key: Array, max_length: int) -> tuple[Array, Array]:
    """Returns the index of `key` in the sorted `values[start:stop]`, and whether it is present."""
    index = binary_search(values, start, stop, key, max_length.bit_length())
    return index, (index < stop) & (gather_clipped(values, index) == key)
