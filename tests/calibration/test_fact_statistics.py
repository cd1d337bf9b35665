import tracemalloc
from collections import Counter, defaultdict

import numpy as np
import pytest

from gmh_jax.calibration import cooccurrence
from gmh_jax.calibration.fact_statistics import FactStatistics
from gmh_jax.data.dataset import make_dataset
from gmh_jax.data.triples import add_inverse_triples
from tests.support.graphs import generate_random_dataset, generate_random_facts

DATA = generate_random_dataset(25, 6, 90)
EDGES = {tuple(edge) for edge in add_inverse_triples(DATA.known, 6).tolist()}


def test_describe_queries_matches_enumeration():
    statistics = FactStatistics(DATA)
    answer_counts = Counter(edge[:2] for edge in EDGES)
    relation_entities = defaultdict(set)
    for entity, relation in answer_counts:
        relation_entities[relation].add(entity)
    entities = np.arange(len(DATA.entities))
    for relation in range(12):
        actual = statistics.describe_queries(entities, relation)
        np.testing.assert_array_equal(actual, statistics.describe_queries(entities, np.full_like(entities, relation)))
        assert (
            statistics.find_compatible_entities(relation).tolist() == np.flatnonzero(actual.is_type_compatible).tolist()
        )
        for entity in entities.tolist():
            answer_count = answer_counts[entity, relation]
            affinities = [
                len(other_entities & relation_entities[relation]) / (len(other_entities) + 2)
                for other_relation, other_entities in relation_entities.items()
                if entity in other_entities and other_relation != relation
            ]
            assert actual.answer_count[entity] == answer_count
            peer_counts = [answer_counts[peer, relation] for peer in relation_entities[relation]]
            assert actual.exceeding_count[entity] == sum(peer_count > answer_count for peer_count in peer_counts)
            assert actual.max_affinity[entity] == pytest.approx(max(affinities, default=0))


def test_compute_max_link_strength_matches_enumeration():
    statistics = FactStatistics(DATA)
    pairs = defaultdict(set)
    for source, relation, target in EDGES:
        pairs[relation].add((source, target))
    for relation in range(12):
        expected = np.zeros(len(DATA.entities))
        for other_relation in set(pairs) - {relation}:
            fraction = len(pairs[other_relation] & pairs[relation]) / (len(pairs[other_relation]) + 2)
            for source, target in pairs[other_relation] - pairs[relation]:
                expected[source] = max(expected[source], fraction)
                assert statistics.describe_links(*np.array([[source], [relation], [target]])).strength[0] >= fraction
        np.testing.assert_allclose(statistics.compute_max_link_strength(relation), expected)


def test_count_cooccurrence_keeps_strongest_entries_when_truncated(monkeypatch):
    full_table = FactStatistics(DATA).schema.by_entity
    monkeypatch.setattr(cooccurrence, "_MAX_ENTRIES", 1)
    monkeypatch.setattr(cooccurrence, "_MIN_ENTRIES_PER_RELATION", 4)
    truncated_table = FactStatistics(DATA).schema.by_entity
    for relation in range(12):
        actual, expected = (
            np.sort(table.estimate_fractions(*table.get_row(relation)[::-1]))[::-1]
            for table in (truncated_table, full_table)
        )
        assert 3 <= len(actual) <= 4
        np.testing.assert_array_equal(actual, expected[: len(actual)])


def test_fact_statistics_memory_is_not_quadratic_in_relation_count():
    data = make_dataset(generate_random_facts(3000, 5000, 15_000), {})
    FactStatistics(DATA)  # Imports SciPy.
    tracemalloc.start()
    FactStatistics(data)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < (2 * len(data.relations)) ** 2 / 2
