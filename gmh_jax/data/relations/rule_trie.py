"""Stores each query relation's best rules as a trie, which a search descends by one relation per hop."""

from typing import NamedTuple

import numpy as np

from gmh_jax.data.relations.rule_sampling import Rules
from gmh_jax.data.segments import expand_segments, select_top_per_row

TRIE_SIZE = 511
"""The nodes of one query relation's trie, without its root."""
PADDING_KEY = np.iinfo(np.int32).max
_LENGTH_PRIORITY = (1, 1, 0.5)
"""Factors on the priority of the rules of each length. The longest are the noisiest and the most redundant."""


class TrieNodes(NamedTuple):
    """The nodes of several tries, sorted by `query` and `index`. Each field has a first axis [nodes]."""

    query: np.ndarray
    index: np.ndarray  # Within the query relation's trie, in breadth-first order.
    key: np.ndarray  # (1 + the parent's index) * num_relations + relation, which ascends with `index`.
    depth: np.ndarray  # From 0, for a child of the root.
    values: np.ndarray  # [nodes, 4]: the square roots of both precisions and the recall; the best descendant's score.


def build_trie(rules: list[Rules], num_relations: int) -> TrieNodes:
    """Returns the best TRIE_SIZE of each query relation's `rules` and their prefixes. A parent is always kept."""
    levels = []
    child_code, child_priority = np.zeros(0, np.int64), np.zeros(0)
    for level, factor in zip(rules[::-1], _LENGTH_PRIORITY[::-1], strict=True):
        code, index = np.unique(np.concatenate([level.code, child_code // num_relations]), return_inverse=True)
        own_index, parent = np.split(index, [len(level.code)])
        level_values = np.zeros((len(code), 4))
        level_values[own_index, :3] = np.sqrt(np.column_stack(level[1:]))
        np.maximum.at(level_values[:, 3], parent, child_priority)
        score = factor * np.sqrt(level_values[:, :2].max(1) * level_values[:, 2])
        child_code, child_priority = code, np.maximum(score, level_values[:, 3])
        levels.append((code, level_values, child_priority, parent))

    codes, values, priorities, parents = zip(*levels[::-1], strict=True)
    sizes = np.array([len(code) for code in codes])
    depth, code = np.repeat(np.arange(len(sizes)), sizes), np.concatenate(codes)
    query = code // num_relations ** (depth + 1)
    # `parents[d]` indexes level d, for the nodes of level d + 1.
    parent = np.concatenate([np.full(sizes[0], -1), *map(np.add, parents, np.cumsum(sizes) - sizes, strict=True)])
    kept = select_top_per_row(query, np.concatenate(priorities), TRIE_SIZE)[0]
    kept = kept[np.lexsort((kept, query[kept]))]
    index = np.full(len(code) + 1, -1)
    index[kept] = expand_segments(np.bincount(query[kept]))[1]
    key = (1 + index[parent[kept]]) * num_relations + code[kept] % num_relations
    return TrieNodes(query[kept], index[kept], key, depth[kept], np.concatenate(values)[kept])
