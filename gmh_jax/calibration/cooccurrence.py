"""How often two relations occur together, at one entity or on one pair of entities. Relations include inverses."""

from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

_MAX_ENTRIES = 2**21
"""Bounds the table, and each block of the product that fills it. Up to 724 relations, no entry is dropped."""
_MIN_ENTRIES_PER_RELATION = 32
_PRIOR_COUNT = 2


class Cooccurrence(NamedTuple):
    """A sparse [relation, other] table of counts, without its diagonal."""

    keys: np.ndarray  # [entries + 1]: relation * num_relations + other, sorted, and then a sentinel.
    counts: np.ndarray  # [entries + 1]: the items that have both relations.
    totals: np.ndarray  # [num_relations]: the items that have each relation.

    def get_row(self, relation: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the relations that occur with `relation`, and their counts."""
        start, stop = self.keys.searchsorted(np.array([relation, relation + 1], np.int64) * len(self.totals))
        return self.keys[start:stop] % len(self.totals), self.counts[start:stop]

    def get_counts(self, relation: np.ndarray | int, other: np.ndarray) -> np.ndarray:
        """Returns the entries [relation, other]. A scalar `relation` is faster than an array of equal values."""
        if not isinstance(relation, np.ndarray):
            columns, counts = self.get_row(relation)
            row = np.zeros(len(self.totals), self.counts.dtype)
            row[columns] = counts
            return row[other]
        keys = relation.astype(np.int64) * len(self.totals) + other
        indices = self.keys.searchsorted(keys)
        return np.where(self.keys[indices] == keys, self.counts[indices], 0)

    def estimate_fractions(self, counts: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Returns `counts` as fractions of the items that have `other`, shrunk towards 0."""
        return counts / (self.totals[other] + _PRIOR_COUNT)

    def smooth_fractions(self, counts: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Returns the same fractions shrunk towards 1/2, so that a rare `other` never gives a small one."""
        return (counts + 0.5) / (self.totals[other] + 1)


def count_cooccurrence(relations: np.ndarray, offsets: np.ndarray, num_relations: int) -> Cooccurrence:
    """Counts the items that have each pair of relations, in memory linear in `num_relations`.

    A row that exceeds its size limit keeps the relations that imply its relation most strongly.

    Args:
      relations: each item's distinct relations, concatenated.
      offsets: [items + 1], where each item starts in `relations`.
      num_relations: the number of relations, inverses included.
    """
    by_item = sparse.csr_array(
        (np.ones(len(relations), np.int32), relations, offsets), (len(offsets) - 1, num_relations)
    )
    by_relation = by_item.T.tocsr()
    totals = np.bincount(relations, minlength=num_relations)
    max_row_size = max(_MAX_ENTRIES // num_relations, _MIN_ENTRIES_PER_RELATION)
    keys, counts = [], []
    for start in range(0, num_relations, max_row_size):
        block = (by_relation[start : start + max_row_size] @ by_item).tocsr()
        rows = np.repeat(np.arange(start, start + block.shape[0], dtype=np.int64), np.diff(block.indptr))
        is_kept = rows != block.indices
        for row in np.flatnonzero(np.diff(block.indptr) > max_row_size):
            row_start, row_stop = block.indptr[row : row + 2]
            fractions = block.data[row_start:row_stop] / (totals[block.indices[row_start:row_stop]] + _PRIOR_COUNT)
            is_kept[row_start + np.argpartition(-fractions, max_row_size)[max_row_size:]] = False
        keys.append(rows[is_kept] * num_relations + block.indices[is_kept])
        counts.append(block.data[is_kept])
    all_keys = np.concatenate([*keys, [num_relations**2]])
    all_counts = np.concatenate([*counts, [0]])
    order = np.argsort(all_keys)
    return Cooccurrence(all_keys[order], all_counts[order].astype(np.int32), totals)
