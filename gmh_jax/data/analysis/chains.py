"""Counts how often a chain of relations implies a relation between its first and last entities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import add_inverse_triples, find_unique_rows, is_row_in

_MAX_STEPS = 2_000_000
"""A chain whose walks follow more edges than this is counted from a sample of its heads."""


class ChainCount(NamedTuple):
    """The matches of one rule in the graph."""

    pair_count: int  # Distinct (head, tail) pairs that the chain joins by a path that visits no entity twice.
    support: int  # Those pairs that are also a known fact of the relation.
    sampled_fraction: float  # Of the heads from which the chain can be walked.


class ChainCounter:
    """Counts the matches of rules in one dataset, and caches each relation's adjacency matrix."""

    def __init__(self, data: Dataset) -> None:
        self._known_facts = data.known
        self._num_entities = len(data.entities)
        self._edges = add_inverse_triples(data.graph, len(data.relations))
        self._sampling_order = np.random.default_rng(0).permutation(self._num_entities)
        self._matrices: dict[int, sparse.csr_array] = {}

    def count_matches(self, relation: int, chain: Sequence[int]) -> ChainCount:
        """Counts the rule that `chain` implies `relation`. `chain` leads from head to tail, and may hold inverses."""
        heads, sampled_fraction = self._sample_heads(chain)
        paths = heads[:, None].astype(np.int32)
        for step_relation in chain:
            neighbours = self._get_matrix(step_relation)[paths[:, -1]]
            prefixes = np.repeat(paths, np.diff(neighbours.indptr), axis=0)
            is_simple = (prefixes != neighbours.indices[:, None]).all(axis=1)
            paths = np.column_stack([prefixes, neighbours.indices])[is_simple]
        pairs = find_unique_rows(paths[:, [0, -1]])
        known_pairs = self._known_facts[self._known_facts[:, 1] == relation, ::2]
        return ChainCount(len(pairs), int(is_row_in(pairs, known_pairs).sum()), sampled_fraction)

    def _sample_heads(self, chain: Sequence[int]) -> tuple[np.ndarray, float]:
        """Returns heads whose walks along `chain` total at most _MAX_STEPS edges, and their fraction of all heads."""
        step_counts = np.zeros(self._num_entities)
        walk_counts = np.ones(self._num_entities)
        for relation in reversed(chain):
            matrix = self._get_matrix(relation)
            step_counts = matrix @ (1 + step_counts)
            walk_counts = matrix @ walk_counts
        all_heads = self._sampling_order[walk_counts[self._sampling_order] > 0]
        heads = all_heads[step_counts[all_heads] <= _MAX_STEPS]
        heads = heads[np.cumsum(step_counts[heads]) <= _MAX_STEPS]
        return heads, len(heads) / len(all_heads) if len(all_heads) else 1.0

    def _get_matrix(self, relation: int) -> sparse.csr_array:
        if relation not in self._matrices:
            sources, _, targets = self._edges[self._edges[:, 1] == relation].T
            shape = (self._num_entities, self._num_entities)
            self._matrices[relation] = sparse.csr_array((np.ones(len(sources)), (sources, targets)), shape)
        return self._matrices[relation]
