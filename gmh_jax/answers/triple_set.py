"""A set of facts that is looked up from either end."""

import numpy as np

from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import add_inverse_triples


class TripleSet:
    """Looks up triples, which are rows of (entity, relation or its inverse, answer), among `facts`."""

    def __init__(self, data: Dataset, facts: np.ndarray) -> None:
        """Indexes `facts` [facts, 3], which must be distinct."""
        self.facts = facts
        self._num_entities = len(data.entities)
        self._num_relations = 2 * len(data.relations)
        triples = add_inverse_triples(facts, len(data.relations))
        keys = self._pack_queries(triples) + triples[:, 2]
        order = np.argsort(keys)
        # The sentinel keeps every result of `searchsorted` a valid index.
        self._keys = np.append(keys[order], np.iinfo(np.int64).max)
        self._fact_indices = np.append(order % max(len(facts), 1), -1)

    def find_indices(self, triples: np.ndarray) -> np.ndarray:
        """Returns each triple's index into `facts`, or -1."""
        keys = self._pack_queries(triples) + triples[:, 2]
        positions = self._keys.searchsorted(keys)
        return np.where(self._keys[positions] == keys, self._fact_indices[positions], -1)

    def contains(self, triples: np.ndarray) -> np.ndarray:
        return self.find_indices(triples) >= 0

    def find_answers(self, queries: np.ndarray) -> dict[int, np.ndarray]:
        """Returns the sorted answers of each of `queries` [queries, 2] that has any, by its row index."""
        keys = self._pack_queries(queries)
        starts = self._keys.searchsorted(keys)
        stops = self._keys.searchsorted(keys + self._num_entities)
        return {
            row: self._keys[starts[row] : stops[row]] - keys[row] for row in np.flatnonzero(stops > starts).tolist()
        }

    def _pack_queries(self, rows: np.ndarray) -> np.ndarray:
        return (rows[:, 0].astype(np.int64) * self._num_relations + rows[:, 1]) * self._num_entities
