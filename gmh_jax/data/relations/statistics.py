"""Describes each relation by its rules, its overlaps with other relations and its counts. No name is read.

Stored weights depend on the meaning and the order of every feature here.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gmh_jax.data.edge_index import EdgeIndex
from gmh_jax.data.relations.rule_sampling import MAX_RULE_LENGTH, FactSample, SamplingGraph, sample_rules
from gmh_jax.data.relations.rule_trie import PADDING_KEY, TRIE_SIZE, TrieNodes, build_trie
from gmh_jax.data.segments import sample_segments, select_top_per_row
from gmh_jax.data.triples import argsort_stable, invert_relation

MAX_RELATED_RELATIONS = 48
FREQUENT_ANSWER_COUNT = 48
PAIR_FEATURE_COUNT, RELATION_FEATURE_COUNT = 19, 12

_WALKS_PER_EDGE, _MIN_WALKS, _MAX_WALKS = 24, 800_000, 12_000_000
"""The walks of each length that all relations share equally."""
_MIN_RELATION_WALKS, _MAX_FACT_WALKS = 1024, 512
_CHUNK_WALKS = 500_000
"""Relations are processed in chunks of about this many walks, which bounds the memory."""
_OVERLAP_RELEVANCE = 0.05


class RelationStatistics(NamedTuple):
    """Each field has a first axis [relations], including inverses: the query relation."""

    features: np.ndarray  # [RELATION_FEATURE_COUNT]
    fact_count: np.ndarray
    related: (
        np.ndarray
    )  # [related]: itself, its inverse, then others by relevance; padded with the number of relations.
    pair_features: np.ndarray  # [related, PAIR_FEATURE_COUNT]
    rule_keys: np.ndarray  # [TRIE_SIZE]: see `TrieNodes`; padded with PADDING_KEY.
    rule_values: np.ndarray  # [TRIE_SIZE, 4]
    frequent_answers: np.ndarray  # [FREQUENT_ANSWER_COUNT], padded with PADDING_KEY.


def compute_relation_statistics(edges: EdgeIndex, num_relations: int) -> RelationStatistics:
    """Computes the statistics of a graph, in time and memory near linear in its facts and relations.

    Args:
      edges: the graph.
      num_relations: an upper bound of the relation ids, without inverses.
    """
    rng, graph = np.random.default_rng(0), SamplingGraph(edges, 2 * num_relations)
    facts = _sample_facts(rng, graph)
    trie = _find_rules(rng, graph, facts)
    overlaps = _measure_overlaps(graph, facts)
    related = _select_related_relations(trie, overlaps)
    rule_keys = np.full((graph.num_relations, TRIE_SIZE), PADDING_KEY, np.int32)
    rule_values = np.zeros((*rule_keys.shape, trie.values.shape[1]), np.float16)
    rule_keys[trie.query, trie.index], rule_values[trie.query, trie.index] = trie.key, trie.values
    return RelationStatistics(
        features=_describe_relations(graph, trie, overlaps).astype(np.float16),
        fact_count=graph.fact_counts.astype(np.int32),
        related=related,
        pair_features=_describe_pairs(trie, overlaps, related).astype(np.float16),
        rule_keys=rule_keys,
        rule_values=rule_values,
        frequent_answers=_find_frequent_answers(graph),
    )


def _sample_facts(rng: np.random.Generator, graph: SamplingGraph) -> FactSample:
    """Returns facts of each relation, sorted by relation and target. A larger budget buys more facts and more walks."""
    edges, counts = graph.edges, graph.fact_counts
    total_walks = np.clip(_WALKS_PER_EDGE * len(edges.target), _MIN_WALKS, _MAX_WALKS)
    relation_walks = max(total_walks // max(np.count_nonzero(counts), 1), _MIN_RELATION_WALKS)
    sample_sizes = np.minimum(counts, int(1.2 * relation_walks**0.6))
    relation, offset = sample_segments(rng, counts, sample_sizes)
    edge = argsort_stable(edges.relation)[(np.cumsum(counts) - counts)[relation] + offset]
    edge = edge[np.lexsort((edges.target[edge], relation))]
    group = graph.edge_group[edge]
    walk_count = np.minimum(relation_walks // sample_sizes[relation], _MAX_FACT_WALKS)
    return FactSample(graph.group_entity[group], relation, edges.target[edge], graph.group_size[group], walk_count)


def _find_rules(rng: np.random.Generator, graph: SamplingGraph, facts: FactSample) -> TrieNodes:
    facts = FactSample(*(field[facts.head != facts.target] for field in facts))
    chunk = np.cumsum(np.bincount(facts.relation, facts.walk_count)) // _CHUNK_WALKS
    boundaries = [0, *(1 + np.flatnonzero(np.diff(chunk[facts.relation]))), len(facts.head)]
    chunks = (FactSample(*(field[start:stop] for field in facts)) for start, stop in pairwise(boundaries))
    tries = [build_trie(sample_rules(rng, graph, chunk), graph.num_relations) for chunk in chunks]
    return TrieNodes(*map(np.concatenate, zip(*tries, strict=True)))


def _measure_overlaps(graph: SamplingGraph, facts: FactSample) -> sparse.csr_array:
    """Returns [a, b]: the square root of the fraction of a's facts whose head has another fact, of the relation b."""
    weight = 1 / np.bincount(facts.relation)[facts.relation]
    heads = sparse.csr_array((weight, (facts.relation, facts.head)), (graph.num_relations, graph.num_entities))
    only_answer_fraction = np.bincount(facts.relation, weight * (facts.answer_count == 1), graph.num_relations)
    overlaps = abs(heads @ graph.group_matrix - sparse.diags_array(only_answer_fraction, dtype=float)).sqrt()
    overlaps.sort_indices()
    return overlaps


def _select_related_relations(trie: TrieNodes, overlaps: sparse.csr_array) -> np.ndarray:
    """Prefers the relations of each relation's best rules, and then those that its heads or tails have."""
    count = overlaps.shape[0]
    ids, inverse = np.arange(count), invert_relation(np.arange(count), count // 2)
    node_score = np.maximum(np.sqrt(trie.values[:, :2].max(1) * trie.values[:, 2]), trie.values[:, 3])
    rule_relevance = sparse.csr_array((node_score**4, (trie.query, trie.key % count)), overlaps.shape) ** 0.25
    end_overlaps = overlaps + 2 * overlaps[inverse]
    required = sparse.csr_array((np.repeat([200, 100], count), (np.tile(ids, 2), np.r_[ids, inverse])), overlaps.shape)
    relevance = (required + rule_relevance + _OVERLAP_RELEVANCE * end_overlaps).tocoo()
    related = np.full((count, min(count, MAX_RELATED_RELATIONS)), count, np.int32)
    index, rank = select_top_per_row(relevance.row, relevance.data, related.shape[1])
    related[relevance.row[index], rank] = relevance.col[index]
    return related


def _describe_pairs(trie: TrieNodes, overlaps: sparse.csr_array, related: np.ndarray) -> np.ndarray:
    """Returns, for each query relation and related one, eight overlaps and the best rules at each depth."""
    count = len(related)
    query, slot = np.nonzero(related < count)
    relation = related[query, slot]
    features = np.zeros((*related.shape, PAIR_FEATURE_COUNT), np.float32)
    pairs = [(a, b) for a in _list_directions(query, count) for b in _list_directions(relation, count)]
    features[query, slot, :8] = np.column_stack([overlaps[pair] for a, b in pairs for pair in ((a, b), (b, a))])
    features[:, 0, 8] = features[:, 1, 9] = 1

    if len(trie.key):
        node_slot = sparse.csr_array((slot + 1, (query, relation)), overlaps.shape)[trie.query, trie.key % count] - 1
        nodes = TrieNodes(*(field[node_slot >= 0] for field in trie))
        for offset, values in enumerate((nodes.values[:, :2].max(1), nodes.values[:, 2], nodes.values[:, 3])):
            column = 10 + MAX_RULE_LENGTH * offset + nodes.depth
            np.maximum.at(features, (nodes.query, node_slot[node_slot >= 0], column), values.astype(np.float32))
    return features


def _list_directions(relation: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    return relation, invert_relation(relation, count // 2)


def _describe_relations(graph: SamplingGraph, trie: TrieNodes, overlaps: sparse.csr_array) -> np.ndarray:
    """Returns each relation's size, cardinality and reflexivity, and the score of its best rule of each length."""
    count, size = graph.num_relations, np.maximum(graph.fact_counts, 1)
    inverse = invert_relation(np.arange(count), count // 2)
    is_reflexive = graph.group_entity[graph.edge_group] == graph.edges.target
    group_size = graph.group_size.astype(float)
    mean_log_size = np.bincount(graph.group_relation, group_size * np.log(group_size), count) / size
    collision_rate = np.bincount(graph.group_relation, group_size * (group_size - 1), count) / size**2
    rule_scores = np.zeros((count, MAX_RULE_LENGTH))
    np.maximum.at(rule_scores, (trie.query, trie.depth), trie.values[:, :2].max(1) * trie.values[:, 2])
    is_symmetry = trie.key == inverse[trie.query]
    cardinality = np.column_stack([mean_log_size / 3, collision_rate**0.25, overlaps.diagonal()])
    return np.column_stack(
        [
            np.log(np.minimum(size, 2000)) / 5,
            np.sqrt(np.bincount(graph.edges.relation[is_reflexive], minlength=count) / size),
            np.bincount(trie.query[is_symmetry], trie.values[is_symmetry, 2], count),
            cardinality,
            cardinality[inverse],
            np.sqrt(rule_scores),
        ]
    )


def _find_frequent_answers(graph: SamplingGraph) -> np.ndarray:
    answers = np.full((graph.num_relations, FREQUENT_ANSWER_COUNT), PADDING_KEY, np.int32)
    group = np.flatnonzero(graph.group_size > 1)
    query = invert_relation(graph.group_relation[group], graph.num_relations // 2)
    index, rank = select_top_per_row(query, graph.group_size[group], FREQUENT_ANSWER_COUNT)
    answers[query[index], rank] = graph.group_entity[group[index]]
    return answers
