"""The popularity baseline: it ranks the entities by how many known facts of the query's relation they answer."""

import numpy as np

from gmh_jax.data.dataset import Dataset
from gmh_jax.data.edge_index import EdgeIndex
from gmh_jax.data.triples import UNSEEN, add_inverse_triples, argsort_stable, compute_offsets


def rank_by_popularity(data: Dataset, facts: np.ndarray, filtered: EdgeIndex) -> np.ndarray:
    """Returns the filtered ranks [2 * facts] of the tails of `facts`, then of the heads. Ties get their mean rank.

    Args:
      data: its known facts give the counts.
      facts: [facts, 3]. One with an UNSEEN id gets an infinite rank.
      filtered: every true fact, including `facts`.
    """
    num_entities, num_relations = len(data.entities), len(data.relations)
    triples, known = add_inverse_triples(facts, num_relations), data.known_edges
    ranks, seen_rows = np.full(len(triples), np.inf), np.flatnonzero((triples != UNSEEN).all(1))
    groups = [_group_by_relation(relation, 2 * num_relations) for relation in (known.relation, triples[seen_rows, 1])]
    sources = np.repeat(np.arange(num_entities), np.diff(filtered.offsets))
    groups.append(_group_by_relation(filtered.relation, 2 * num_relations))
    for known_edges, rows, filtered_edges in zip(*groups, strict=True):
        if len(rows):
            head, _, target = triples[seen_rows[rows]].T
            answers, counts = np.unique(known.target[known_edges], return_counts=True)
            own_count = _look_up_counts(answers, counts, target)
            # Entities that never answer the relation tie at 0.
            above_all = _count_above(np.sort(counts), own_count, len(counts))
            above_all += (own_count == 0) * (num_entities - len(counts)) / 2
            base = np.int64(counts.max(initial=0) + 1)
            filtered_counts = _look_up_counts(answers, counts, filtered.target[filtered_edges])
            keys = np.sort(sources[filtered_edges] * base + filtered_counts)
            above_filtered = _count_above(keys, head * base + own_count, keys.searchsorted((head + 1) * base))
            ranks[seen_rows[rows]] = 1 + above_all - above_filtered
    return ranks


def _group_by_relation(relation: np.ndarray, num_relations: int) -> list[np.ndarray]:
    order = argsort_stable(relation)
    return np.split(order, compute_offsets(relation[order], num_relations)[1:-1])


def _look_up_counts(answers: np.ndarray, counts: np.ndarray, entities: np.ndarray) -> np.ndarray:
    index = answers.searchsorted(entities)
    return np.r_[counts, 0][index] * (np.r_[answers, UNSEEN][index] == entities)


def _count_above(sorted_values: np.ndarray, values: np.ndarray, stop: np.ndarray | int) -> np.ndarray:
    """Counts the elements before `stop` that exceed each of `values`, and half of those that equal it."""
    return stop - (sorted_values.searchsorted(values) + sorted_values.searchsorted(values, "right")) / 2
