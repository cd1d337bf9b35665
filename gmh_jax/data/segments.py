"""Vectorised operations on variable-length segments of an array."""

import numpy as np


def expand_ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Concatenates `range(start, start + size)` for each start and size."""
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


def expand_segments(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each element of consecutive segments of `sizes`, its segment and its offset within that."""
    return np.repeat(np.arange(len(sizes)), sizes), expand_ranges(np.zeros_like(sizes), sizes)


def sample_segments(rng: np.random.Generator, sizes: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the segment and offset of `counts` evenly spaced elements of each segment, from a random start.

    `counts` is at most `sizes`. Each element is included with probability `counts / sizes`.
    """
    segment, index = expand_segments(counts)
    return segment, (index * sizes[segment] + rng.integers(np.maximum(sizes, 1))[segment]) // counts[segment]


def select_top_per_row(row: np.ndarray, score: np.ndarray, max_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indices of each row's `max_count` highest of `score` >= 0, and their ranks within the row.

    Ties go to the lower index. The result is sorted by row and rank.
    """
    # The bits of a non-negative float are ordered like its value.
    keys = (row.astype(np.int64) << 32) - score.astype(np.float32).view(np.int32)
    order = np.argsort(keys, kind="stable")
    rank = expand_segments(np.bincount(row))[1]
    return order[rank < max_count], rank[rank < max_count]
