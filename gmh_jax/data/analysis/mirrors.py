"""Finds symmetric, inverse and duplicate relations from the entity pairs that their facts have in common."""

from typing import NamedTuple

import numpy as np

from gmh_jax.data.segments import expand_ranges
from gmh_jax.data.triples import mark_run_starts

NO_MIRROR = -1

_MIN_MIRRORED_FRACTION = 0.5
_MIN_MIRRORED_FACTS = 3
_MAX_JOIN_ROWS = 4_000_000
"""Above this many pairs of facts with the same two entities, overlaps are counted on a sample of the entity pairs."""
_MIN_SAMPLING_THRESHOLD = 4
"""Entity pairs with at most this many facts are always counted."""


class RelationOverlaps(NamedTuple):
    """One row for each ordered pair of relations and direction with a nonzero overlap, sorted by `relation`."""

    relation: np.ndarray  # [rows]
    other: np.ndarray  # [rows]
    is_reversed: np.ndarray  # [rows]: whether (h, relation, t) matches (t, other, h) rather than (h, other, t).
    overlap_count: np.ndarray  # [rows]: facts of `relation` that have such a match.
    fact_count: np.ndarray  # [num_relations]: facts that were counted.


def find_mirror_relations(facts: np.ndarray, num_relations: int) -> np.ndarray:
    """Returns, for each relation r, the relation r' such that (h, r, t) implies (t, r', h), or NO_MIRROR.

    r' mirrors more facts of r than any other relation does, and at least half of them. It is r if r is symmetric. The
    map need not be an involution: `father_of` and `mother_of` both map to `child_of`.

    Args:
      facts: [facts, 3] distinct rows of (head, relation, tail), without unseen ids.
      num_relations: the number of relations, without inverses.
    """
    relation, other, is_reversed, overlap_count, fact_count = count_relation_overlaps(facts, num_relations)
    min_overlap_count = np.maximum(_MIN_MIRRORED_FRACTION * fact_count[relation], _MIN_MIRRORED_FACTS)
    # Ties go to the relation itself, and then to the smallest relation, which is the most specific one.
    order = np.lexsort((fact_count[other], other != relation, -overlap_count, relation))
    order = order[(is_reversed & (overlap_count >= min_overlap_count))[order]]
    best_rows = order[mark_run_starts(relation[order])]
    mirrors = np.full(num_relations, NO_MIRROR, np.int32)
    mirrors[relation[best_rows]] = other[best_rows]
    return mirrors


def count_relation_overlaps(facts: np.ndarray, num_relations: int) -> RelationOverlaps:
    """Counts the facts that each two relations have on the same entity pair. Facts with head == tail are ignored."""
    head, relation, tail = facts.T
    pair_keys = np.minimum(head, tail).astype(np.int64) << 32 | np.maximum(head, tail)
    order = np.argsort(pair_keys)
    order = order[(head != tail)[order]]
    pair_sizes = np.diff(np.flatnonzero(mark_run_starts(pair_keys[order])), append=len(order))
    is_sampled = _sample_pairs(pair_sizes)
    fact_count = np.bincount(relation[order[np.repeat(is_sampled, pair_sizes)]], minlength=num_relations)

    is_joined = is_sampled & (pair_sizes > 1)
    order = order[np.repeat(is_joined, pair_sizes)]
    relation = relation[order].astype(np.int64)
    is_ascending = (head < tail)[order]
    left, right = _join_segments(pair_sizes[is_joined])
    keys = 2 * (relation[left] * num_relations + relation[right]) + (is_ascending[left] != is_ascending[right])
    keys, overlap_count = np.unique(keys, return_counts=True)
    relation, other = np.divmod(keys // 2, num_relations)
    return RelationOverlaps(relation, other, keys % 2 == 1, overlap_count, fact_count)


def _sample_pairs(pair_sizes: np.ndarray) -> np.ndarray:
    """Returns a mask over the entity pairs that keeps the size of their self-join linear in the number of facts."""
    threshold = max(_MIN_SAMPLING_THRESHOLD, _MAX_JOIN_ROWS / max(int(pair_sizes.sum()), 1))
    return np.random.default_rng(0).random(len(pair_sizes)) * pair_sizes < threshold


def _join_segments(segment_sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indices of every two different elements of the same segment, in both orders."""
    sizes = np.repeat(segment_sizes, segment_sizes)
    starts = np.repeat(np.cumsum(segment_sizes) - segment_sizes, segment_sizes)
    left = np.repeat(np.arange(len(sizes)), sizes)
    right = expand_ranges(starts, sizes)
    return left[left != right], right[left != right]
