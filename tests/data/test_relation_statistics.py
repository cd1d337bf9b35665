from collections import Counter, defaultdict

import numpy as np
import pytest

from gmh_jax.data.edge_index import build_edge_index
from gmh_jax.data.relations import statistics as statistics_module
from gmh_jax.data.relations.rule_trie import PADDING_KEY, TRIE_SIZE
from gmh_jax.data.relations.statistics import MAX_RELATED_RELATIONS, compute_relation_statistics
from gmh_jax.data.segments import sample_segments
from gmh_jax.data.triples import add_inverse_triples
from tests.support.graphs import generate_random_dataset


def compute_statistics(facts, num_entities, num_relations):
    return compute_relation_statistics(build_edge_index(np.int32(facts), num_entities, num_relations), num_relations)


def decode_rules(statistics, query):
    """Returns the values of each node of the trie of `query`, by its chain of relations."""
    chains, rules = [()], {}
    for key, values in zip(statistics.rule_keys[query].tolist(), statistics.rule_values[query], strict=True):
        if key != PADDING_KEY:
            parent, relation = divmod(key, len(statistics.related))
            chains.append((*chains[parent], relation))
            rules[chains[-1]] = values.astype(float)
    return rules


def enumerate_rules(facts, num_relations, query):
    """Returns each chain's path precision, walk precision and recall, from every path without a repeated entity."""
    targets = defaultdict(lambda: defaultdict(list))
    for head, relation, tail in add_inverse_triples(facts, num_relations).tolist():
        targets[head][relation].append(tail)
    pairs = [(head, tail) for head in list(targets) for tail in targets[head].get(query, []) if head != tail]
    sums, supported_pairs = defaultdict(Counter), defaultdict(set)
    for head, tail in pairs:
        walks, head_weight = [((), head, 1.0)], 1 / len(targets[head][query])
        for _ in range(3):
            steps = [(walk, relation, ends) for walk in walks for relation, ends in targets[walk[1]].items()]
            walks = []
            for (prefix, _, probability), relation, ends in steps:
                chain = (*prefix, relation)
                is_reversal = bool(prefix) and abs(prefix[-1] - relation) == num_relations
                sums[chain].update(paths=head_weight * (len(ends) - is_reversal), walks=head_weight * probability)
                if tail in ends and chain != (query,):
                    sums[chain].update(path_hits=1, walk_hits=probability / len(ends))
                    supported_pairs[chain].add((head, tail))
                walks += [(chain, end, probability / len(ends)) for end in ends if end not in (head, tail)]
    rules = {}
    for chain, supported in supported_pairs.items():
        total, reliability = sums[chain], len(supported) / (len(supported) + 2)
        precisions = [
            total[f"{name}_hits"] / max(total[f"{name}s"], total[f"{name}_hits"]) for name in ("path", "walk")
        ]
        rules[chain] = [*(reliability * precision for precision in precisions), len(supported) / len(pairs)]
    return rules


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("chunk_walks", [1, 10**6])
def test_rules_of_small_graph_match_exhaustive_enumeration(monkeypatch, seed, chunk_walks):
    monkeypatch.setattr(statistics_module, "_CHUNK_WALKS", chunk_walks)
    facts = generate_random_dataset(30, 3, 70, seed).graph
    statistics = compute_statistics(facts, 30, 3)
    for query in range(6):
        expected, actual = enumerate_rules(facts, 3, query), decode_rules(statistics, query)
        assert {chain for chain, values in actual.items() if values[2]} == expected.keys()
        for chain, values in expected.items():
            np.testing.assert_allclose(actual[chain][:3] ** 2, values, rtol=5e-3)


def test_sampled_precision_recovers_planted_confidence():
    rng = np.random.default_rng(0)
    people, clubs = np.arange(20_000), 20_000 + rng.integers(500, size=20_000)
    grounds = np.where(rng.random(20_000) < 0.7, clubs + 500, 20_500 + rng.integers(500, size=20_000))
    columns = [(people, 0, clubs), (np.arange(20_000, 20_500), 1, np.arange(20_500, 21_000)), (people, 2, grounds)]
    columns.append((rng.integers(20_000, size=100_000), 3, rng.integers(20_000, size=100_000)))
    facts = np.vstack([np.column_stack(np.broadcast_arrays(*column)) for column in columns])
    np.testing.assert_allclose(decode_rules(compute_statistics(facts, 21_000, 4), 2)[0, 1][:3] ** 2, 0.7, atol=0.03)


def test_overlaps_and_frequent_answers_match_counts():
    facts = generate_random_dataset(30, 3, 120, hub=15).graph
    statistics, counts = compute_statistics(facts, 30, 3), np.zeros((30, 6))
    np.add.at(counts, tuple(add_inverse_triples(facts, 3).T[:2]), 1)
    for query in range(6):
        inverse = (query + 3) % 6
        assert statistics.related[query, :2].tolist() == [query, inverse]
        for relation, features in zip(statistics.related[query], statistics.pair_features[query], strict=True):
            for column, end in ((0, query), (4, inverse)):
                expected = np.average(counts[:, relation] > (relation == end), weights=counts[:, end])
                assert float(features[column]) ** 2 == pytest.approx(expected, abs=2e-3)
        answers = statistics.frequent_answers[query]
        expected_counts = sorted(counts[counts[:, inverse] > 1, inverse], reverse=True)
        assert counts[answers[answers < 30], inverse].tolist() == expected_counts


def test_full_trie_keeps_parents_of_its_rules():
    statistics = compute_statistics(generate_random_dataset(40, 12, 900).graph, 40, 12)
    assert (np.diff(statistics.rule_keys.astype(np.int64)) > 0).all()
    rules = decode_rules(statistics, 0)
    assert len(rules) == TRIE_SIZE
    assert all(rules[chain[:-1]][3] > 0 for chain in rules if len(chain) > 1)


def test_size_of_statistics_per_relation_does_not_grow_with_relations():
    sizes = []
    for num_relations in (MAX_RELATED_RELATIONS, 3000):
        facts = np.random.default_rng(0).integers((2000, num_relations, 2000), size=(6000, 3))
        sizes.append(sum(array.nbytes for array in compute_statistics(facts, 2000, num_relations)) / num_relations)
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("facts", [[(0, 0, 1)], [(0, 0, 0)], [(0, 1, 0), (1, 1, 1)], [(0, 0, 1), (1, 0, 0)]])
def test_statistics_of_degenerate_graph_are_finite(facts):
    assert all(np.isfinite(array).all() for array in compute_statistics(facts, 3, 2))


def test_sample_segments_includes_each_element_equally_often():
    segment, offset = sample_segments(np.random.default_rng(0), np.full(20_000, 7), np.full(20_000, 3))
    assert len(set(zip(segment.tolist(), offset.tolist(), strict=True))) == 60_000
    np.testing.assert_allclose(np.bincount(offset) / 20_000, np.full(7, 3 / 7), atol=0.02)
