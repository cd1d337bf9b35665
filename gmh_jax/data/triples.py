"""Set operations on integer arrays [rows, columns] of ids, and the inversion of triples."""

import math
from typing import Any

import numpy as np

Triple = tuple[str, str, str]
"""The names of a head, a relation and a tail."""

UNSEEN = -1
"""The id, in a held-out fact, of a name that the training graph lacks."""
MAX_FACTS = 500_000_000
"""Both directions of each fact, and a self-loop for each entity, need an int32 index."""
MAX_KEYS = 2**63
"""Each row is packed into one int64 key."""
_BLOCK_ROWS = 2**15
"""Rows are packed and unpacked in blocks of this size, which fit in the CPU cache."""


def compute_row_keys(*row_arrays: np.ndarray) -> list[np.ndarray]:
    """Returns int64 keys [rows] for each array. Keys compare as their rows do, also between the arrays."""
    radices = _compute_radices(*row_arrays)
    return [_pack_rows(rows, radices) for rows in row_arrays]


def find_unique_rows(rows: np.ndarray) -> np.ndarray:
    """Returns the distinct `rows`, sorted. Many times faster than `np.unique(axis=0)`."""
    radices = _compute_radices(rows)
    keys = _pack_rows(rows, radices)
    keys.sort()
    return _unpack_keys(keys[mark_run_starts(keys)], radices, rows.dtype)


def mark_run_starts(values: np.ndarray) -> np.ndarray:
    """Returns the mask of the first value, and of each value that differs from its predecessor."""
    return np.concatenate([np.ones(len(values[:1]), bool), values[1:] != values[:-1]])


def argsort_stable(ids: np.ndarray) -> np.ndarray:
    """Returns `np.argsort(ids, kind="stable")` for 32-bit `ids`, several times faster."""
    keys = ids.astype(np.int64)
    keys <<= 32
    keys |= np.arange(len(ids), dtype=np.int32)
    keys.sort()
    return keys.astype(np.int32)


def compute_offsets(sorted_ids: np.ndarray, num_ids: int) -> np.ndarray:
    """Returns CSR offsets [num_ids + 1]: id i occupies `sorted_ids[offsets[i] : offsets[i + 1]]`."""
    return sorted_ids.searchsorted(np.arange(num_ids + 1, dtype=sorted_ids.dtype)).astype(np.int32)


def is_row_in(rows: np.ndarray, reference_rows: np.ndarray) -> np.ndarray:
    """Returns the mask of the `rows` that occur in `reference_rows`."""
    keys, reference_keys = compute_row_keys(rows, reference_rows)
    # The sentinel keeps every search result in bounds.
    reference_keys = np.append(np.sort(reference_keys), np.iinfo(reference_keys.dtype).max)
    # Searching in sorted order avoids cache misses.
    order = np.argsort(keys)
    sorted_keys = keys[order]
    is_member = np.empty(len(keys), bool)
    is_member[order] = reference_keys[reference_keys.searchsorted(sorted_keys)] == sorted_keys
    return is_member


def drop_unseen(facts: np.ndarray) -> np.ndarray:
    """Returns the `facts` without an UNSEEN id."""
    return facts[(facts != UNSEEN).all(axis=1)]


def invert_relation(relation: Any, num_relations: int) -> Any:
    """Maps r to r + num_relations and back. `relation` is an integer, or a NumPy or JAX array."""
    return (relation + num_relations) % (2 * num_relations)


def invert_triples(facts: np.ndarray, num_relations: int) -> np.ndarray:
    """Maps each (h, r, t) to (t, r + num_relations, h): the inverse edge, or the head query. UNSEEN is preserved."""
    return add_inverse_triples(facts, num_relations)[len(facts) :]


def add_inverse_triples(facts: np.ndarray, num_relations: int) -> np.ndarray:
    """Returns `facts` followed by `invert_triples(facts, num_relations)`."""
    rows = np.concatenate([facts, facts])
    heads, relations, tails = rows[len(facts) :].T
    heads[:] = facts[:, 2]
    tails[:] = facts[:, 0]
    np.add(relations, num_relations, out=relations, where=relations != UNSEEN)
    return rows


def _compute_radices(*row_arrays: np.ndarray) -> list[int]:
    """Returns each column's radix in a key: the number of values from UNSEEN to the column's maximum."""
    column_count = row_arrays[0].shape[1]
    radices = [max(int(rows[:, index].max(initial=0)) for rows in row_arrays) + 2 for index in range(column_count)]
    if math.prod(radices) >= MAX_KEYS:
        raise OverflowError(f"Columns of {radices} ids do not fit into one int64 key.")
    return radices


def _pack_rows(rows: np.ndarray, radices: list[int]) -> np.ndarray:
    keys = np.zeros(len(rows), np.int64)
    for start in range(0, len(rows), _BLOCK_ROWS):
        block_keys = keys[start : start + _BLOCK_ROWS]
        for column, radix in zip(rows[start : start + _BLOCK_ROWS].T, radices, strict=True):
            block_keys *= radix
            block_keys += column + 1
    return keys


def _unpack_keys(keys: np.ndarray, radices: list[int], dtype: np.dtype) -> np.ndarray:
    rows = np.empty((len(keys), len(radices)), dtype)
    for start in range(0, len(rows), _BLOCK_ROWS):
        block_keys = keys[start : start + _BLOCK_ROWS]
        for column, radix in zip(rows[start : start + _BLOCK_ROWS].T[::-1], radices[::-1], strict=True):
            quotient = block_keys // radix
            column[:] = block_keys - quotient * radix - 1
            block_keys = quotient
    return rows
