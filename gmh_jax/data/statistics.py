"""The statistics of a dataset that default settings depend on. None of them reads a test fact."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gmh_jax.data.analysis.distances import UNREACHABLE, compute_distances
from gmh_jax.data.analysis.mirror_groups import count_mirrors, find_mirrored_relations
from gmh_jax.data.analysis.rule_lengths import find_required_hops
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import drop_unseen

_MAX_DISTANCE_SAMPLE_SIZE = 3000
_MAX_TRAINING_SAMPLE_SIZE = 500_000


class MirrorCounts(NamedTuple):
    """How many validation facts have a mirror in the graph. Facts with an unseen name are not counted."""

    fact_count: int
    mirrored_count: int
    expected_mirrored_count: float  # If each relation had the mirrored fraction of its training facts.


class LinkCounts(NamedTuple):
    """How often another fact of the graph links a fact's head and tail, in either direction."""

    train_linked_fraction: float
    valid_fact_count: int  # Without facts that have an unseen name.
    valid_linked_count: int


class GraphStatistics:
    """The sizes of a dataset, and its costlier statistics, each of which is computed on first use.

    Attributes:
      num_entities: the entities of the training graph.
      num_relations: its relations, without inverses.
      num_graph_facts: the facts that can be walked.
      num_train_facts: the facts that are asked as training queries.
      num_known_facts: the size of the union of those two sets.
    """

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self.num_entities = len(data.entities)
        self.num_relations = len(data.relations)
        self.num_graph_facts = len(data.graph)
        self.num_train_facts = len(data.train)
        self.num_known_facts = len(data.known)

    @property
    def digest(self) -> str:
        """The hash of the names, the graph and the training facts."""
        return self._data.digest

    @cached_property
    def num_trained_relations(self) -> int:
        """The number of relations that have a training fact."""
        return len(np.unique(self._data.train[:, 1]))

    def count_fold_facts(self, fraction: float) -> int:
        """Returns the number of training facts that are within `fraction` of their relation's known facts."""
        data = self._data
        train_counts, known_counts = (
            np.bincount(facts[:, 1], minlength=len(data.relations)) for facts in (data.train, data.known)
        )
        return int(np.minimum(train_counts, np.ceil(fraction * known_counts)).sum())

    @cached_property
    def median_degree(self) -> float:
        """The median degree of the entities that have an edge."""
        degrees = np.bincount(self._data.graph[:, ::2].ravel())
        return float(np.median(degrees[degrees > 0]))

    @cached_property
    def mean_target_degree(self) -> float:
        """The geometric mean, over edges, of the degree of the edge's target."""
        targets = self._data.graph[:, ::2].ravel()
        return float(np.exp(np.log(np.bincount(targets)[targets]).mean()))

    @cached_property
    def validation_distances(self) -> np.ndarray:
        """The hops from head to tail for a sample of the validation facts, without the unreachable ones."""
        sample = np.random.default_rng(0).permutation(self._data.valid)[:_MAX_DISTANCE_SAMPLE_SIZE]
        distances = compute_distances(self._data, sample)
        return distances[distances != UNREACHABLE]

    @cached_property
    def has_automatic_validation_split(self) -> bool:
        """Whether there are validation facts, and the automatic split chose them."""
        return "valid" in self._data.origin.split_off and len(self._data.valid) > 0

    @cached_property
    def has_mirrored_relations(self) -> bool:
        """Whether a relation with training facts is symmetric, or has an inverse or a duplicate."""
        return bool(find_mirrored_relations(self._data.mirror_classes)[self._data.train[:, 1]].any())

    @cached_property
    def validation_mirrors(self) -> MirrorCounts:
        """The actual and the expected number of validation facts with a mirror."""
        data, train, valid = self._data, self._training_sample, self._seen_validation_facts
        has_mirror = count_mirrors(np.vstack([train, valid]), data.graph, data.mirror_classes) > 0
        train_has_mirror, valid_has_mirror = np.split(has_mirror, [len(train)])
        mirrored_counts = np.bincount(train[:, 1], train_has_mirror, minlength=len(data.relations))
        fact_counts = np.bincount(train[:, 1], minlength=len(data.relations))
        mirrored_fractions = mirrored_counts / np.maximum(fact_counts, 1)
        return MirrorCounts(len(valid), int(valid_has_mirror.sum()), float(mirrored_fractions[valid[:, 1]].sum()))

    def count_linked_pairs(self, ignore_mirrors: bool) -> LinkCounts:
        """Counts the facts whose head and tail another fact links. With `ignore_mirrors`, a mirror is no link."""
        data, train, valid = self._data, self._training_sample, self._seen_validation_facts
        graph_keys = np.sort(_compute_pair_keys(data.graph, self.num_entities))

        def count_links(facts: np.ndarray) -> np.ndarray:
            keys = _compute_pair_keys(facts, self.num_entities)
            mirror_counts = count_mirrors(facts, data.graph, data.mirror_classes) if ignore_mirrors else 0
            return graph_keys.searchsorted(keys, "right") - graph_keys.searchsorted(keys) - mirror_counts

        is_train_linked = count_links(train) > data.is_in_graph(train)
        return LinkCounts(float(is_train_linked.mean()), len(valid), int((count_links(valid) > 0).sum()))

    def find_longest_rule(self, min_hops: int, max_hops: int, hide_mirrors: bool) -> int:
        """Returns the length of the longest rule that a relation with training facts needs, or `min_hops`.

        With `hide_mirrors`, a fact's mirror does not count as a rule of length 1.
        """
        data = self._data
        hidden_classes = data.mirror_classes if hide_mirrors else np.arange(2 * len(data.relations))
        return int(find_required_hops(data, min_hops, max_hops, hidden_classes).max())

    @cached_property
    def _training_sample(self) -> np.ndarray:
        return self._data.train[:: 1 + self.num_train_facts // _MAX_TRAINING_SAMPLE_SIZE]

    @cached_property
    def _seen_validation_facts(self) -> np.ndarray:
        return drop_unseen(self._data.valid)


def _compute_pair_keys(facts: np.ndarray, num_entities: int) -> np.ndarray:
    """Returns int64 [facts] keys that are equal for facts between the same two entities, in either direction."""
    pairs = np.sort(facts[:, ::2]).astype(np.int64)
    return pairs[:, 0] * num_entities + pairs[:, 1]
