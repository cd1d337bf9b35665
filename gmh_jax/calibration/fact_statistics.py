"""The types and cardinalities that a graph's known facts imply. Relations include inverses."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gmh_jax.calibration.cooccurrence import Cooccurrence, count_cooccurrence
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.segments import expand_ranges
from gmh_jax.data.triples import argsort_stable, compute_offsets, invert_relation, mark_run_starts

_MIN_LINK_FRACTION = 0.02
"""A link that co-occurs with a relation in less than this fraction of its pairs is no evidence for the relation."""
_RARE_FRACTION = 0.05
"""A cardinality that fewer than this fraction of the entities exceed bounds the probability of a further answer."""
_UNOBSERVED_COUNT = 3
"""The rule of three: an event that n trials did not show has a rate below 3 / n, at 95% confidence."""


class RelationSchema(NamedTuple):
    """The co-occurrence of relations in the training graph. The field names are stored keys."""

    by_entity: Cooccurrence
    by_link: Cooccurrence  # On one ordered pair of entities.


class QueryStatistics(NamedTuple):
    """Statistics of queries (entity, relation, ?). Each field is [queries].

    The affinity of another relation is the fraction of its entities that also have the query's relation.
    """

    answer_count: np.ndarray
    inverse_answer_count: np.ndarray
    degree: np.ndarray
    peer_count: np.ndarray  # Entities with at least `answer_count` answers.
    exceeding_count: np.ndarray  # Entities with more answers.
    max_affinity: np.ndarray  # Over the entity's relations.
    mean_affinity: np.ndarray
    min_affinity: np.ndarray  # Smoothed upwards, so that a rare relation is no evidence against the query.
    type_size: np.ndarray  # Entities that have the entity's most frequent relation.

    @property
    def is_type_compatible(self) -> np.ndarray:
        """Whether the entity has the relation, or shares another with an entity that does."""
        return (self.answer_count > 0) | (self.max_affinity > 0)

    @property
    def max_probability(self) -> np.ndarray:
        """An upper bound on the probability of a further answer, which no model's score can raise."""
        peer_count = np.maximum(self.peer_count, 1)
        by_cardinality = (self.exceeding_count / peer_count / _RARE_FRACTION) ** 2 + _UNOBSERVED_COUNT / peer_count
        by_type = np.where(self.max_affinity > 0, 1, 1 / (self.type_size + 2))
        return np.minimum(np.where(self.answer_count > 0, by_cardinality, by_type), 1)


class LinkStatistics(NamedTuple):
    """Statistics of the edges between the two entities of triples. Each field is [triples].

    An edge's fraction is that of its relation's entity pairs that also have the triple's relation.
    """

    strength: np.ndarray  # The highest fraction, or 0.
    min_log_fraction: np.ndarray  # Very negative if an edge excludes the relation; 0 without edges.
    is_linked: np.ndarray


class FactStatistics:
    """Indexes the known facts of `data`. A group is the edges of one entity and one relation."""

    def __init__(self, data: Dataset, schema: RelationSchema | None = None) -> None:
        """Builds the indexes, and counts `schema` from `data` if it is None."""
        self.num_entities = len(data.entities)
        self.num_relations = 2 * len(data.relations)
        self._edges = edges = data.known_edges
        self._degree = np.diff(edges.offsets)
        self._source = np.repeat(np.arange(self.num_entities, dtype=np.int32), self._degree)
        starts = np.flatnonzero(mark_run_starts(self._source) | mark_run_starts(edges.relation))
        self._group_entity, self._group_relation = self._source[starts], edges.relation[starts]
        self._group_offsets = compute_offsets(self._group_entity, self.num_entities)
        self._group_size = np.diff(starts, append=len(self._source))
        self._group_keys = self._group_entity.astype(np.int64) * self.num_relations + self._group_relation
        self._size_keys = np.sort(self._encode_size_key(self._group_relation, self._group_size))
        self._link_keys = np.sort(self._encode_link_key(self._source, edges.target) + edges.relation)
        self.schema = schema or self._count_schema()

    def describe_queries(self, entity: np.ndarray, relation: np.ndarray | int) -> QueryStatistics:
        """Returns the statistics of the queries (entity, relation, ?)."""
        table = self.schema.by_entity
        group_counts = self._group_offsets[entity + 1] - self._group_offsets[entity]
        other_relations = self._group_relation[expand_ranges(self._group_offsets[entity], group_counts)]
        counts = table.get_counts(_repeat_relation(relation, group_counts), other_relations)
        affinity = table.estimate_fractions(counts, other_relations)
        answer_count = self._count_answers(entity, relation)
        relation_stop = self._size_keys.searchsorted(self._encode_size_key(relation + 1, 0))
        return QueryStatistics(
            answer_count=answer_count,
            inverse_answer_count=self._count_answers(entity, invert_relation(relation, self.num_relations // 2)),
            degree=self._degree[entity],
            peer_count=relation_stop - self._size_keys.searchsorted(self._encode_size_key(relation, answer_count)),
            exceeding_count=relation_stop
            - self._size_keys.searchsorted(self._encode_size_key(relation, answer_count + 1)),
            max_affinity=_reduce_segments(np.maximum, affinity, group_counts),
            mean_affinity=_reduce_segments(np.add, affinity, group_counts) / np.maximum(group_counts, 1),
            min_affinity=_reduce_segments(np.minimum, table.smooth_fractions(counts, other_relations), group_counts),
            type_size=_reduce_segments(np.maximum, table.totals[other_relations], group_counts),
        )

    def describe_links(self, entity: np.ndarray, relation: np.ndarray, answer: np.ndarray) -> LinkStatistics:
        """Returns the statistics of the edges from `entity` to `answer`, as evidence for `relation` between them."""
        table = self.schema.by_link
        keys = self._encode_link_key(entity, answer)
        starts = self._link_keys.searchsorted(keys)
        edge_counts = self._link_keys.searchsorted(keys + self.num_relations) - starts
        other_relations = self._link_keys[expand_ranges(starts, edge_counts)] % self.num_relations
        counts = table.get_counts(np.repeat(relation, edge_counts), other_relations)
        fractions = table.estimate_fractions(counts, other_relations)
        return LinkStatistics(
            strength=_reduce_segments(np.maximum, fractions * (fractions > _MIN_LINK_FRACTION), edge_counts),
            min_log_fraction=_reduce_segments(
                np.minimum, np.log(table.smooth_fractions(counts, other_relations)), edge_counts
            ),
            is_linked=edge_counts > 0,
        )

    def compute_max_link_strength(self, relation: int) -> np.ndarray:
        """Returns [entities]: the highest `LinkStatistics.strength` among the unknown facts of `relation`."""
        table = self.schema.by_link
        order, offsets = self._edges_by_relation
        other_relations, counts = table.get_row(relation)
        fractions = table.estimate_fractions(counts, other_relations)
        is_evidence = fractions > _MIN_LINK_FRACTION
        other_relations, fractions = other_relations[is_evidence], fractions[is_evidence]
        edge_counts = offsets[other_relations + 1] - offsets[other_relations]
        edges = order[expand_ranges(offsets[other_relations], edge_counts)]
        keys = self._encode_link_key(self._source[edges], self._edges.target[edges]) + relation
        is_unknown = self._link_keys.take(self._link_keys.searchsorted(keys), mode="clip") != keys
        strength = np.zeros(self.num_entities)
        np.maximum.at(strength, self._source[edges[is_unknown]], np.repeat(fractions, edge_counts)[is_unknown])
        return strength

    def find_compatible_entities(self, relation: int) -> np.ndarray:
        """Returns the sorted entities whose query of `relation` is type-compatible."""
        order, offsets = self._groups_by_relation
        relations = np.append(self.schema.by_entity.get_row(relation)[0], relation)
        groups = order[expand_ranges(offsets[relations], offsets[relations + 1] - offsets[relations])]
        is_compatible = np.zeros(self.num_entities, bool)
        is_compatible[self._group_entity[groups]] = True
        return np.flatnonzero(is_compatible)

    @cached_property
    def _edges_by_relation(self) -> tuple[np.ndarray, np.ndarray]:
        return self._index_by_relation(self._edges.relation)

    @cached_property
    def _groups_by_relation(self) -> tuple[np.ndarray, np.ndarray]:
        return self._index_by_relation(self._group_relation)

    def _index_by_relation(self, relations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        order = argsort_stable(relations)
        return order, compute_offsets(relations[order], self.num_relations)

    def _count_schema(self) -> RelationSchema:
        links, link_relations = np.divmod(self._link_keys, self.num_relations)
        link_offsets = np.flatnonzero(np.append(mark_run_starts(links), True))
        return RelationSchema(
            by_entity=count_cooccurrence(self._group_relation, self._group_offsets, self.num_relations),
            by_link=count_cooccurrence(link_relations, link_offsets, self.num_relations),
        )

    def _count_answers(self, entity: np.ndarray, relation: np.ndarray | int) -> np.ndarray:
        keys = entity.astype(np.int64) * self.num_relations + relation
        groups = np.minimum(self._group_keys.searchsorted(keys), len(self._group_keys) - 1)
        return np.where(self._group_keys[groups] == keys, self._group_size[groups], 0)

    def _encode_size_key(self, relation: np.ndarray | int, size: np.ndarray | int) -> np.ndarray:
        return np.asarray(relation, np.int64) * (self.num_entities + 2) + size

    def _encode_link_key(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        return (source.astype(np.int64) * self.num_entities + target) * self.num_relations


def _repeat_relation(relation: np.ndarray | int, counts: np.ndarray) -> np.ndarray | int:
    return np.repeat(relation, counts) if isinstance(relation, np.ndarray) else relation


def _reduce_segments(operation: np.ufunc, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Reduces consecutive segments of `values` with these `sizes`. An empty segment gives 0."""
    result = np.zeros(len(sizes))
    result[sizes > 0] = operation.reduceat(values, (np.cumsum(sizes) - sizes)[sizes > 0])
    return result
