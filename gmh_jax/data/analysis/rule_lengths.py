"""Estimates the hops that each relation needs, from the chains of relations that predict a sample of its facts.

The distance between a fact's entities is only a lower bound: the shortest path may be a coincidence. So this searches
from both entities, with the fact hidden, and scores each chain on which the two searches meet. The score is the
probability that a random walk along the chain ends at an answer.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gmh_jax.data.dataset import Dataset
from gmh_jax.data.edge_index import find_relation_groups
from gmh_jax.data.segments import expand_ranges
from gmh_jax.data.triples import argsort_stable, compute_offsets, invert_relation, invert_triples, mark_run_starts

_SCREENING_FACTS = 400
"""Facts that are sampled first, over all relations."""
_MIN_SAMPLE_SIZE = 10
"""The lower bound on one relation's part of that sample."""
_MAX_SAMPLE_SIZE = 64
"""Facts that are then sampled from each relation that appears to need more hops."""
_MIN_FACTS = 4
_MIN_GAIN = 0.15
"""A longer chain must raise the score by this much."""
_MIN_STANDARD_SCORE = 3
"""It must also raise it by this many standard errors, since the best of many chains fits a few facts by chance."""
_MIN_SCORE = 0.05
"""A chain's score on one fact counts as 0 below this."""
_MIN_CHAIN_SUPPORT = 0.2
"""A chain is extended only if it leads somewhere for this fraction of the sampled facts."""
_STEP_BUDGET = 40_000
"""Edges that one step of a search follows, over all the facts of a batch."""
_MIN_FACT_BUDGET, _MAX_FACT_BUDGET = 48, 1024
"""Bounds on one fact's part of _STEP_BUDGET."""
_CONFIRMATION_FACT_BUDGET = 256
"""The lower bound in the last stage, which looks for a short chain that a narrower search missed."""


class _Paths(NamedTuple):
    """Paths of one length from one end of each query. Each field is [paths]."""

    query: np.ndarray
    chain: np.ndarray  # Equal for paths with the same query relation and the same sequence of relations.
    entity: np.ndarray
    previous_entity: np.ndarray
    outward_probability: np.ndarray  # Of this path, for a random walk along its chain.
    inward_probability: np.ndarray  # Of this path, for a random walk from its last entity to its first.
    priority: np.ndarray  # `outward_probability` times the fraction of the sample that the chain applies to.


def find_required_hops(data: Dataset, min_hops: int, max_hops: int, hidden_classes: np.ndarray) -> np.ndarray:
    """Returns [relations] hop counts: `min_hops`, or the length of a chain that predicts the relation much better.

    Args:
      data: only its graph and training facts are read.
      min_hops: the hops that every relation gets.
      max_hops: the longest chain to consider.
      hidden_classes: [2 * relations] ids. A fact is hidden with the edges of its class between its two entities.
    """
    required_hops = np.full(len(data.relations), min_hops)
    if min_hops >= max_hops:
        return required_hops
    search = _ChainSearch(data, hidden_classes, max_hops)
    fact_counts = np.bincount(data.train[:, 1], minlength=len(data.relations))
    relations = np.flatnonzero(fact_counts >= _MIN_FACTS)
    screening_size = int(np.clip(_SCREENING_FACTS // max(len(relations), 1), _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE))
    stages = (
        (screening_size, _MIN_FACT_BUDGET),
        (_MAX_SAMPLE_SIZE, _MIN_FACT_BUDGET),
        (_MAX_SAMPLE_SIZE, _CONFIRMATION_FACT_BUDGET),
    )
    for sample_size, min_fact_budget in stages:
        scores = search.score_lengths(relations, sample_size, min_fact_budget)
        hops = _select_lengths(scores, min_hops, np.minimum(fact_counts[relations], _MAX_SAMPLE_SIZE))
        needs_more_hops = hops > min_hops
        relations, hops = relations[needs_more_hops], hops[needs_more_hops]
    required_hops[relations] = hops
    return required_hops


def _select_lengths(scores: np.ndarray, min_hops: int, fact_counts: np.ndarray) -> np.ndarray:
    """Returns, for each row of `scores` [relations, lengths], the last length with a significant gain."""
    lengths = np.full(len(scores), min_hops)
    best_scores = scores[:, : min_hops + 1].max(axis=1)
    for length in range(min_hops + 1, scores.shape[1]):
        standard_error = np.sqrt((best_scores * (1 - best_scores) + 1 / fact_counts) / fact_counts)
        is_better = scores[:, length] >= best_scores + np.maximum(_MIN_GAIN, _MIN_STANDARD_SCORE * standard_error)
        lengths[is_better] = length
        best_scores[is_better] = scores[is_better, length]
    return lengths


class _ChainSearch:
    """A bidirectional search over chains of relations, with a fixed budget of edges for each fact."""

    def __init__(self, data: Dataset, hidden_classes: np.ndarray, max_hops: int) -> None:
        self._data = data
        self._hidden_classes = hidden_classes
        self._max_hops = max_hops
        self._group_offsets, self._group_relation, self._group_start = find_relation_groups(data.graph_edges)
        sources = np.repeat(np.arange(len(data.entities)), np.diff(self._group_offsets))
        self._group_keys = sources * len(hidden_classes) + self._group_relation
        self._fact_order = argsort_stable(data.train[:, 1])
        self._fact_offsets = compute_offsets(data.train[self._fact_order, 1], len(data.relations))

    def score_lengths(self, relations: np.ndarray, sample_size: int, min_fact_budget: int) -> np.ndarray:
        """Returns [relations, max_hops + 1]: the score of each relation's best chain of each length."""
        scores = np.zeros((len(relations), self._max_hops + 1))
        batch_size = _STEP_BUDGET // (min_fact_budget * sample_size)
        for start in range(0, len(relations), batch_size):
            samples = [self._sample_queries(relation, sample_size) for relation in relations[start:][:batch_size]]
            scores[start : start + batch_size] = self._score_samples(samples)
        return scores

    def _sample_queries(self, relation: int, sample_size: int) -> np.ndarray:
        """Returns rows of (head, relation, target, answer count), in the direction that has fewer answers."""
        data = self._data
        start, stop = self._fact_offsets[relation : relation + 2]
        offsets = np.random.default_rng(0).choice(stop - start, min(sample_size, stop - start), replace=False)
        facts = data.train[self._fact_order[start + offsets]]
        directions = (
            np.column_stack([queries, [len(data.known_edges.get_answers(*query)) for query in queries[:, :2].tolist()]])
            for queries in (facts, invert_triples(facts, len(data.relations)))
        )
        return min(directions, key=lambda queries: float(np.log(queries[:, 3]).sum()))

    def _score_samples(self, samples: list[np.ndarray]) -> np.ndarray:
        """Returns [samples, max_hops + 1]: the mean score of each sample's best chain of each length."""
        queries = np.concatenate(samples)
        sample_sizes = np.array([len(sample) for sample in samples])
        sample_ids = np.repeat(np.arange(len(samples)), sample_sizes)
        query_weights = 1 / sample_sizes[sample_ids]
        from_heads, from_targets = (self._search(queries, column, sample_ids, query_weights) for column in (0, 2))
        scores = np.zeros((len(samples), self._max_hops + 1))
        for length, query, total_score in _join_paths(from_heads, from_targets, queries[:, 3], self._max_hops):
            np.maximum.at(scores[:, length], sample_ids[query], total_score)
        return scores / sample_sizes[:, None]

    def _search(self, queries: np.ndarray, column: int, chain: np.ndarray, query_weights: np.ndarray) -> list[_Paths]:
        """Returns the paths of each length from the entities in `column` of `queries`."""
        entity = queries[:, column]
        ones = np.ones(len(queries))
        paths = [_Paths(np.arange(len(queries)), chain, entity, entity, ones, ones, ones)]
        for _ in range((self._max_hops + 1) // 2):
            paths.append(self._extend_paths(paths[-1], queries, column, query_weights))
        return paths

    def _extend_paths(self, paths: _Paths, queries: np.ndarray, column: int, query_weights: np.ndarray) -> _Paths:
        """Extends `paths` by one edge, by descending priority, without a step back or to the first entity."""
        classes = self._hidden_classes
        budget = min(_STEP_BUDGET // len(queries), _MAX_FACT_BUDGET)
        parent, group = _expand_ranges(self._group_offsets, paths.entity, paths.query, paths.priority, budget)
        relation = self._group_relation[group]
        query = paths.query[parent]
        chain = np.unique(paths.chain[parent] * len(classes) + relation, return_inverse=True)[1]
        query_chains = np.sort(chain << 32 | query)
        support = np.bincount(query_chains[mark_run_starts(query_chains)] >> 32)[chain] * query_weights[query]
        probability = paths.outward_probability[parent] / self._count_edges(group)
        priority = probability * support
        supported = np.flatnonzero(support >= _MIN_CHAIN_SUPPORT)
        index, edge = _expand_ranges(self._group_start, group[supported], query[supported], priority[supported], budget)
        parent, relation, query, chain, probability, priority = (
            values[supported[index]] for values in (parent, relation, query, chain, probability, priority)
        )

        source = paths.entity[parent]
        entity = self._data.graph_edges.target[edge].astype(np.int64)
        head, query_relation, target, _ = queries[query].T
        inverse = invert_relation(relation, len(self._data.relations))
        is_excluded = (source == head) & (entity == target) & (classes[relation] == classes[query_relation])
        is_excluded |= (source == target) & (entity == head) & (classes[inverse] == classes[query_relation])
        is_excluded |= (entity == paths.previous_entity[parent]) | (entity == queries[query, column])
        inverse_group = self._group_keys.searchsorted(entity * len(classes) + inverse)
        inward_probability = paths.inward_probability[parent] / self._count_edges(inverse_group)
        fields = (query, chain, entity, source, probability, inward_probability, priority)
        return _Paths(*(values[~is_excluded] for values in fields))

    def _count_edges(self, group: np.ndarray) -> np.ndarray:
        return self._group_start[group + 1] - self._group_start[group]


def _expand_ranges(
    offsets: np.ndarray, ids: np.ndarray, query: np.ndarray, priority: np.ndarray, budget: int
) -> tuple[np.ndarray, np.ndarray]:
    """Lists the ranges `offsets[id]:offsets[id + 1]` by descending `priority`, up to `budget` positions a query.

    Returns:
      For each position, its index in `ids`; and the positions.
    """
    order = np.argsort(query - priority / 2, kind="stable")
    starts = offsets[ids[order]]
    sizes = (offsets[ids[order] + 1] - starts).astype(np.int64)
    preceding_count = np.cumsum(sizes) - sizes
    preceding_count -= np.maximum.accumulate(np.where(mark_run_starts(query[order]), preceding_count, 0))
    sizes = np.clip(budget - preceding_count, 0, sizes)
    return np.repeat(order, sizes), expand_ranges(starts, sizes)


def _index_paths(
    paths: _Paths, probability: np.ndarray, columns: np.ndarray, num_columns: int
) -> tuple[np.ndarray, np.ndarray, sparse.csr_array]:
    """Sums the `probability` of `paths` by (chain, query) and by column. Returns each row's chain and query too."""
    keys, rows = np.unique(paths.chain << 32 | paths.query, return_inverse=True)
    return keys >> 32, keys & 0xFFFFFFFF, sparse.csr_array((probability, (rows, columns)), (len(keys), num_columns))


def _join_paths(
    from_heads: list[_Paths], from_targets: list[_Paths], answer_counts: np.ndarray, max_length: int
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Joins the paths of each query that end at the same entity, for each two depths.

    Yields:
      The joined length; for each joined chain, one of its queries; and its score, summed over its queries.
    """
    all_paths = from_heads + from_targets
    probabilities = [paths.outward_probability * answer_counts[paths.query] for paths in from_heads]
    probabilities += [paths.inward_probability for paths in from_targets]
    endpoint_keys = np.concatenate([paths.query << 32 | paths.entity for paths in all_paths])
    keys, columns = np.unique(endpoint_keys, return_inverse=True)
    columns_by_depth = np.split(columns, np.cumsum([len(paths.query) for paths in all_paths[:-1]]))
    tables = [_index_paths(*part, len(keys)) for part in zip(all_paths, probabilities, columns_by_depth, strict=True)]
    for target_depth, (target_chain, _, target_matrix) in enumerate(tables[len(from_heads) :]):
        transposed = target_matrix.T.tocsr()
        head_tables = tables[: min(len(from_heads), max_length + 1 - target_depth)]
        for length, (head_chain, query, head_matrix) in enumerate(head_tables, target_depth):
            joined = (head_matrix @ transposed).tocoo()
            is_kept = joined.data >= _MIN_SCORE
            rows, columns, scores = joined.row[is_kept], joined.col[is_kept], joined.data[is_kept]
            chain_keys, chain = np.unique(head_chain[rows] << 32 | target_chain[columns], return_inverse=True)
            chain_query = np.empty(len(chain_keys), np.int64)
            chain_query[chain] = query[rows]
            yield length, chain_query, np.bincount(chain, np.minimum(scores, 1))
