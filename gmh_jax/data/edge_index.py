"""Facts as sorted edges: the source of the answer index and of flow's groups, and the host's lookup structure."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gmh_jax.data.triples import (
    UNSEEN,
    add_inverse_triples,
    compute_offsets,
    drop_unseen,
    find_unique_rows,
    mark_run_starts,
)

AnswerLookup = Callable[[int, int], np.ndarray]
"""Maps an entity and a relation, which may be an inverse, to the distinct answers of that query."""


class EdgeIndex(NamedTuple):
    """Both directions of each fact in CSR form, sorted by (source, relation, target)."""

    offsets: np.ndarray  # [entities + 1]: the index of each source entity's first edge.
    relation: np.ndarray  # [edges]
    target: np.ndarray  # [edges]

    def get_answers(self, entity: int, relation: int) -> np.ndarray:
        """Returns the sorted targets of the edges from `entity` with `relation`."""
        offset = self.offsets[entity]
        relations = self.relation[offset : self.offsets[entity + 1]]
        start, stop = relations.searchsorted(np.array([relation, relation + 1], relations.dtype))
        return self.target[offset + start : offset + stop]


def build_edge_index(facts: np.ndarray, num_entities: int, num_relations: int) -> EdgeIndex:
    """Builds the index of `facts` [facts, 3], without duplicates and without facts that have an UNSEEN id."""
    edges = find_unique_rows(add_inverse_triples(drop_unseen(facts) if UNSEEN in facts else facts, num_relations))
    return EdgeIndex(compute_offsets(edges[:, 0], num_entities), edges[:, 1].copy(), edges[:, 2].copy())


def find_relation_groups(edges: EdgeIndex) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Groups `edges` by source and relation.

    Returns:
      Each entity's first group [entities + 1], each group's relation [groups] and each group's first edge [groups + 1].
    """
    is_start = np.append(mark_run_starts(edges.relation), True)
    is_start[edges.offsets] = True
    starts = np.flatnonzero(is_start).astype(np.int32)
    return starts.searchsorted(edges.offsets).astype(np.int32), edges.relation[starts[:-1]], starts
