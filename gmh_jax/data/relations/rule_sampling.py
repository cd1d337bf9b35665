"""Estimates how well each chain of up to three relations predicts a query relation, from sampled facts and walks.

For a sampled fact (h, q, t), walks start at h and avoid h and t. Their last step is not sampled: it is looked up among
the edges into t. So a rule's support is found even where a random walk would rarely end at t.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gmh_jax.data.edge_index import EdgeIndex, find_relation_groups
from gmh_jax.data.segments import expand_segments, sample_segments, select_top_per_row
from gmh_jax.data.triples import argsort_stable, invert_relation, mark_run_starts

MAX_RULE_LENGTH = 3
_MAX_CANDIDATE_RULES = 1024
"""Per query relation and length, the rules with the most support whose precision is measured."""
_PRIOR_SUPPORT = 2
"""A precision is multiplied by support / (support + this), so that a few facts do not decide."""


class SamplingGraph:
    """The indexes of one graph that sampling reads. `num_relations` includes inverses."""

    def __init__(self, edges: EdgeIndex, num_relations: int) -> None:
        self.edges, self.num_relations, self.num_entities = edges, num_relations, len(edges.offsets) - 1
        self.group_offsets, self.group_relation, self.edge_offsets = find_relation_groups(edges)
        self.group_size = np.diff(self.edge_offsets)
        self.group_entity = np.repeat(np.arange(self.num_entities, dtype=np.int32), np.diff(self.group_offsets))
        self.edge_group = np.repeat(np.arange(len(self.group_size), dtype=np.int32), self.group_size)
        self.fact_counts = np.bincount(edges.relation, minlength=num_relations)

    @cached_property
    def size_matrix(self) -> sparse.csr_array:
        """[entities, relations]: the size of each group."""
        return self._make_matrix(self.group_size.astype(np.float32))

    @cached_property
    def group_matrix(self) -> sparse.csr_array:
        """[entities, relations]: 1 for each group."""
        return self._make_matrix(np.ones(len(self.group_size), np.float32))

    def find_edges(self, source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns, for each edge between a pair of `source` and `target`, the pair's index and the edge's."""
        sorted_keys, edge_order = self._pair_index
        keys = target.astype(np.int64) * self.num_entities + source
        start = sorted_keys.searchsorted(keys)
        linked = np.flatnonzero(sorted_keys[start] == keys)
        start = start[linked]
        pair, offset = expand_segments(sorted_keys.searchsorted(keys[linked], "right") - start)
        return linked[pair], edge_order[start[pair] + offset]

    @cached_property
    def _pair_index(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted (target, source) keys of the edges, with a sentinel, and the edge of each."""
        order = argsort_stable(self.edges.target)
        keys = self.edges.target[order].astype(np.int64) * self.num_entities + self.group_entity[self.edge_group[order]]
        return np.append(keys, np.iinfo(np.int64).max), order

    def _make_matrix(self, values: np.ndarray) -> sparse.csr_array:
        shape = (self.num_entities, self.num_relations)
        return sparse.csr_array((values, self.group_relation, self.group_offsets), shape)


class FactSample(NamedTuple):
    """Sampled facts of some query relations. Each field is [facts]."""

    head: np.ndarray
    relation: np.ndarray
    target: np.ndarray
    answer_count: np.ndarray  # Of the query (head, relation), including this fact.
    walk_count: np.ndarray  # The maximum number of walks of each length.


class Rules(NamedTuple):
    """Rules of one length, sorted by `code`. Each field is [rules]."""

    code: np.ndarray  # The query relation and then the chain, as digits in the base `num_relations`.
    path_precision: np.ndarray  # The fraction of the chain's paths that end at an answer, from heads that have one.
    walk_precision: np.ndarray  # The same, with each path weighted by its probability under a random walk.
    recall: np.ndarray  # The fraction of the sampled facts for which a path was found.


class _Walks(NamedTuple):
    """Each field is [walks]. The weights include the inverse of the probability of being sampled."""

    fact: np.ndarray  # An index into the sample.
    code: np.ndarray
    entity: np.ndarray
    path_weight: np.ndarray
    walk_weight: np.ndarray


def sample_rules(rng: np.random.Generator, graph: SamplingGraph, facts: FactSample) -> list[Rules]:
    """Returns the rules of each length from 1 to MAX_RULE_LENGTH that derive any of `facts` without using it."""
    ones = np.ones(len(facts.head), np.float32)
    walks = _Walks(np.arange(len(ones)), facts.relation.astype(np.int64), facts.head, ones, ones)
    rules = [_measure_rules(graph, facts, walks, 1)]
    for length in range(2, MAX_RULE_LENGTH + 1):
        walks = _extend_walks(rng, graph, facts, walks)
        rules.append(_measure_rules(graph, facts, walks, length))
    return rules


def _extend_walks(rng: np.random.Generator, graph: SamplingGraph, facts: FactSample, walks: _Walks) -> _Walks:
    """Shares each fact's `walk_count` equally among its walks, and each walk's among the groups of its entity."""
    step_count = np.maximum(facts.walk_count[walks.fact] // np.bincount(walks.fact)[walks.fact], 1)
    first_group = graph.group_offsets[walks.entity]
    group_count = graph.group_offsets[walks.entity + 1] - first_group
    sampled_group_count = np.minimum(group_count, step_count)
    walk, offset = sample_segments(rng, group_count, sampled_group_count)
    group = first_group[walk] + offset
    size = graph.group_size[group]
    edge_count = np.minimum(size, (step_count // sampled_group_count)[walk])
    weight = ((group_count / sampled_group_count)[walk] / edge_count).astype(np.float32)

    index, offset = sample_segments(rng, size, edge_count)
    entity, fact = graph.edges.target[graph.edge_offsets[group][index] + offset], walks.fact[walk][index]
    is_acyclic = (entity != facts.head[fact]) & (entity != facts.target[fact])
    index = index[is_acyclic]
    return _Walks(
        fact=fact[is_acyclic],
        code=(walks.code[walk] * graph.num_relations + graph.group_relation[group])[index],
        entity=entity[is_acyclic],
        path_weight=(walks.path_weight[walk] * weight * size)[index],
        walk_weight=(walks.walk_weight[walk] * weight)[index],
    )


def _measure_rules(graph: SamplingGraph, facts: FactSample, walks: _Walks, length: int) -> Rules:
    """Returns the rules that consist of a chain of `walks` and one more relation."""
    base = graph.num_relations
    walk, edge = graph.find_edges(walks.entity, facts.target[walks.fact])
    if length == 1:
        is_other_fact = graph.edges.relation[edge] != facts.relation[walk]
        walk, edge = walk[is_other_fact], edge[is_other_fact]
    code, rule = np.unique(walks.code[walk] * base + graph.edges.relation[edge], return_inverse=True)
    supported_pairs = np.sort(walks.fact[walk] * len(code) + rule)
    support = np.bincount(supported_pairs[mark_run_starts(supported_pairs)] % max(len(code), 1), minlength=len(code))
    path_hits = np.bincount(rule, walks.path_weight[walk], len(code))
    walk_hits = np.bincount(rule, walks.walk_weight[walk] / graph.group_size[graph.edge_group[edge]], len(code))

    kept = np.sort(select_top_per_row(code // base**length, support, _MAX_CANDIDATE_RULES)[0])
    code, support = code[kept], support[kept]
    path_total, walk_total = _count_completions(graph, facts, walks, code, length)
    reliability = support / (support + _PRIOR_SUPPORT)
    return Rules(
        code=code,
        path_precision=reliability * path_hits[kept] / np.maximum(path_total, path_hits[kept]),
        walk_precision=reliability * walk_hits[kept] / np.maximum(walk_total, walk_hits[kept]),
        recall=support / np.bincount(facts.relation)[code // base**length],
    )


def _count_completions(
    graph: SamplingGraph, facts: FactSample, walks: _Walks, code: np.ndarray, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the number of paths of each rule in `code`, and their probability, summed over the sampled heads."""
    if not len(code):
        return np.zeros(0), np.zeros(0)
    prefix_code, relation = np.divmod(code, graph.num_relations)
    prefixes, prefix = np.unique(prefix_code, return_inverse=True)
    walk_prefix = np.minimum(prefixes.searchsorted(walks.code), len(prefixes) - 1)
    order = np.flatnonzero(prefixes[walk_prefix] == walks.code)
    order = order[argsort_stable(walk_prefix[order])]
    walk_prefix = walk_prefix[order]
    row_offsets = walk_prefix.searchsorted(np.arange(len(prefixes) + 1)).astype(np.int32)
    # A head is sampled once for each of its answers.
    head_weight = (1 / facts.answer_count).astype(np.float32)[walks.fact[order]]

    def sum_over_walks(weight: np.ndarray, matrix: sparse.csr_array) -> np.ndarray:
        ends = sparse.csr_array((weight, walks.entity[order], row_offsets), (len(prefixes), graph.num_entities))
        return (ends @ matrix)[prefix, relation]

    path_weight = (walks.path_weight[order] * head_weight).astype(np.float32)
    path_total = sum_over_walks(path_weight, graph.size_matrix)
    if length > 1:
        is_reversal = relation == invert_relation(prefix_code % graph.num_relations, graph.num_relations // 2)
        path_total = path_total - is_reversal * np.bincount(walk_prefix, path_weight)[prefix]
    return path_total, sum_over_walks(walks.walk_weight[order] * head_weight, graph.group_matrix)
