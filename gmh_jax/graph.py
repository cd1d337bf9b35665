"""The graph and its answer index as pytrees. Both take memory linear in the number of facts."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from gmh_jax.data.adjacency import build_adjacency, choose_widths
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.edge_index import EdgeIndex
from gmh_jax.data.triples import UNSEEN, invert_relation
from gmh_jax.errors import InputError
from gmh_jax.ops.control_flow import fold_range
from gmh_jax.ops.indexing import binary_search, gather_clipped


class IndexRange(NamedTuple):
    """A half-open range of indices into an `AnswerIndex`. The fields are scalars, or [queries]."""

    start: Array
    stop: Array


class AnswerIndex(struct.PyTreeNode):
    """Facts in both directions, sorted by (entity, relation, answer) for binary search."""

    offsets: Array  # [entities + 1]: the index of each entity's first fact.
    relation: Array  # [2 * facts]
    answer: Array  # [2 * facts]
    search_depth: int = struct.field(pytree_node=False)  # Binary search steps that cover any entity's facts.

    @property
    def num_entities(self) -> int:
        return len(self.offsets) - 1

    def find_range(self, entity: Array, relation: Array) -> IndexRange:
        """Returns the range of the answers of each query (`entity`, `relation`)."""
        entity_range = IndexRange(self.offsets[entity], self.offsets[entity + 1])
        return IndexRange(
            self._find_lower_bound(self.relation, entity_range, relation),
            self._find_lower_bound(self.relation, entity_range, relation + 1),
        )

    def contains(self, answer_range: IndexRange, entity: Array) -> Array:
        """Returns whether `entity` is among the answers in `answer_range`. The arguments broadcast."""
        index = self._find_lower_bound(self.answer, answer_range, entity)
        return (index < answer_range.stop) & (self.answer[index] == entity)

    def fold_answers[Carry](self, body_fn: Callable[[Carry, Array], Carry], carry: Carry, ranges: IndexRange) -> Carry:
        """Folds `body_fn(carry, entity)` over blocks [queries, n] of each query's answers, padded with num_entities."""

        def fold_block(carry: Carry, offsets: Array) -> Carry:
            indices = ranges.start[:, None] + offsets
            return body_fn(carry, jnp.where(indices < ranges.stop[:, None], self.answer[indices], self.num_entities))

        max_length = min(2**self.search_depth, self.num_entities)
        return fold_range(fold_block, carry, (ranges.stop - ranges.start).max(), max_length)

    def fill_answers(self, ranges: IndexRange, table: Array, value: float | bool) -> Array:
        """Returns `table` [queries, entities] with `value` at each query's answers."""
        query_index = jnp.arange(len(table))[:, None]

        def fill_block(table: Array, entity: Array) -> Array:
            return table.at[query_index, entity].set(value, mode="drop")

        return self.fold_answers(fill_block, table, ranges)

    def build_mask(self, ranges: IndexRange) -> Array:
        """Returns a mask [queries, entities] of each query's answers."""
        return self.fill_answers(ranges, jnp.zeros((len(ranges.start), self.num_entities), bool), True)

    def _find_lower_bound(self, values: Array, index_range: IndexRange, key: Array) -> Array:
        return binary_search(values, index_range.start, index_range.stop, key, self.search_depth)


class Graph(struct.PyTreeNode):
    """Edges by source entity, with each entity's self-loop first. See `gmh_jax.data.adjacency`."""

    offsets: Array  # [entities + 1]: the index of each entity's first edge.
    relation: Array  # [edges]
    target: Array  # [edges]
    answers: AnswerIndex  # All known facts, including those that the bandwidth drops from the edges.
    is_reflexive: Array  # [2 * relations]: whether a known fact of the relation has head == tail.
    num_entities: int = struct.field(pytree_node=False)
    num_relations: int = struct.field(pytree_node=False)  # Without inverses and the self-loop.
    widths: tuple[int, ...] = struct.field(pytree_node=False)  # Padded action counts; the last fits every degree.
    dropped_edge_count: int = struct.field(pytree_node=False)  # Edges beyond the bandwidth.
    # [2 * relations + 1], set if training hides mirrors. See `gmh_jax.data.analysis.mirror_groups`.
    mirror_classes: Array | None = None
    entity_type: Array | None = None  # [entities], set if the data has types.
    is_answer_type: Array | None = None  # [2 * relations, types + 1]. See `EntityTypes.tabulate_answer_types`.

    @property
    def self_loop(self) -> int:
        """The relation id of the self-loop."""
        return 2 * self.num_relations

    def invert_relation(self, relation: Array) -> Array:
        return invert_relation(relation, self.num_relations)

    def mark_allowed_types(self, head: Array, relation: Array) -> Array:
        """Returns [queries, entities]: whether the relation has been observed with the types of both entities."""
        assert self.entity_type is not None and self.is_answer_type is not None
        is_head_allowed = self.is_answer_type[self.invert_relation(relation), self.entity_type[head]]
        return gather_clipped(self.is_answer_type[relation].T, self.entity_type).T & is_head_allowed[:, None]

    def get_degree(self, entity: Array) -> Array:
        """Returns the number of edges of `entity`, including its self-loop."""
        return self.offsets[entity + 1] - self.offsets[entity]

    def get_edge(self, entity: Array, offset: Array) -> tuple[Array, Array]:
        """Returns (relation, target) of the edge of `entity` at `offset`, or of its self-loop if there is none."""
        index = self.offsets[entity] + jnp.where(offset < self.get_degree(entity), offset, 0)
        return self.relation[index], self.target[index]


def match_relations(
    relations: Array, relation: Array, mirror_classes: Array | None, include_mirrors: Array | bool
) -> Array:
    """Returns a mask of the `relations` that equal `relation` or, with `include_mirrors`, share its mirror class."""
    is_equal = relations == relation
    if mirror_classes is None or include_mirrors is False:
        return is_equal
    return is_equal | (include_mirrors & (gather_clipped(mirror_classes, relations) == mirror_classes[relation]))


def sample_mirror_hiding(key: Array, head: Array, target: Array, probability: float) -> Array | bool:
    """Samples whether a training query hides its mirrors, independently of its index in the batch."""
    if not probability:
        return False
    # No entity has this id, so the stream differs from the others that are derived from the query.
    return sample_pair_hiding(jax.random.fold_in(key, 2**32 - 1), head, target, probability)


def sample_pair_hiding(key: Array, head: Array, target: Array, probability: float) -> Array:
    """Samples whether a training query hides every edge between its ends, independently of its index in the batch."""
    return jax.random.bernoulli(reduce(jax.random.fold_in, (head, target), key), probability)


def validate_facts(facts: np.ndarray, num_entities: int, num_relations: int) -> None:
    """Raises an InputError unless `facts` is int [facts, 3] with ids in range. JAX would clamp a bad id silently."""
    if facts.ndim != 2 or facts.shape[1] != 3 or not np.issubdtype(facts.dtype, np.integer):
        raise InputError(f"The facts must be integers of shape [facts, 3], not {facts.dtype} {list(facts.shape)}.")
    if not len(facts):
        return
    if (min_id := facts.min()) < UNSEEN:
        raise InputError(f"The facts contain the negative id {min_id}.")
    for column, name, id_limit in (
        (0, "head", num_entities),
        (1, "relation", num_relations),
        (2, "tail", num_entities),
    ):
        if (max_id := facts[:, column].max()) >= id_limit:
            raise InputError(f"The facts contain the {name} id {max_id}, but {name} ids must be less than {id_limit}.")


def build_answer_index(edges: EdgeIndex, template: AnswerIndex | None = None) -> AnswerIndex:
    """Copies `edges` to the device.

    Args:
      edges: the facts.
      like: the index of a superset of `edges`. The result is padded to its shapes, and so reuses its compiled code.
    """
    offsets, relation, answer = edges
    if template is None:
        search_depth = int(np.diff(offsets).max()).bit_length()
    else:
        search_depth = template.search_depth
        relation, answer = (np.pad(column, (0, len(template.answer) - len(column))) for column in (relation, answer))
    return AnswerIndex(jax.device_put(offsets), jax.device_put(relation), jax.device_put(answer), search_depth)


def build_graph(
    data: Dataset, bandwidth: int | None = None, *, include_edges: bool = True, hide_mirrors: bool = False
) -> Graph:
    """Builds the training graph of `data` on the host. It reads no held-out fact.

    Args:
      data: the dataset.
      bandwidth: the maximum number of edges per entity, chosen by their targets' PageRank. None keeps all edges.
      include_edges: if False, the only edges are self-loops, for a model that reads only `Graph.answers`.
      hide_mirrors: sets `Graph.mirror_classes`, with which a training query also hides its fact's mirrors.

    Raises:
      InputError: if `bandwidth` is negative, or `data.graph` has an id out of range.
    """
    num_entities, num_relations = len(data.entities), len(data.relations)
    if bandwidth is not None and bandwidth < 0:
        raise InputError(f"`bandwidth` must be None or at least 0, not {bandwidth}.")
    edge_facts = data.graph if include_edges else data.graph[:0]
    validate_facts(edge_facts, num_entities, num_relations)

    adjacency = build_adjacency(edge_facts, num_entities, num_relations, bandwidth)
    is_reflexive = np.isin(np.arange(num_relations), data.known[data.known[:, 0] == data.known[:, 2], 1])
    mirror_classes = None
    if hide_mirrors:
        # The self-loop is the only member of the last class.
        mirror_classes = jax.device_put(np.r_[data.mirror_classes, np.int32(2 * num_relations)])
    return Graph(
        offsets=jax.device_put(adjacency.offsets),
        relation=jax.device_put(adjacency.relation),
        target=jax.device_put(adjacency.target),
        answers=build_answer_index(data.known_edges),
        is_reflexive=jax.device_put(np.tile(is_reflexive, 2)),
        num_entities=num_entities,
        num_relations=num_relations,
        widths=choose_widths(np.diff(adjacency.offsets)),
        dropped_edge_count=adjacency.dropped_edge_count,
        mirror_classes=mirror_classes,
        entity_type=jax.device_put(data.types and data.types.get_ids(num_entities)),
        is_answer_type=jax.device_put(
            data.types and data.types.tabulate_answer_types(data.known, num_entities, num_relations)
        ),
    )
