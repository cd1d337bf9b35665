from collections import Counter

import numpy as np
import pytest

import gmh_jax as gmh
from gmh_jax.data.analysis import mirrors
from gmh_jax.data.analysis.mirror_groups import count_mirrors, find_group_representatives, find_mirrored_relations
from gmh_jax.data.dataset import MIRROR_SPLIT, make_dataset
from gmh_jax.data.triples import find_unique_rows
from tests.support.graphs import decode_facts, generate_mirrored_facts, generate_random_dataset, generate_random_facts

NOISE_FACTS = [(head, "noise", tail) for head, _, tail in generate_random_facts(200, 1, 300, seed=1)]
FORWARD_FACTS = generate_mirrored_facts(mirrored_fraction=0)
MIRRORED_GRAPHS = {
    "symmetric": generate_mirrored_facts(),
    "partly_symmetric": generate_mirrored_facts(mirrored_fraction=0.15),
    "inverse": generate_mirrored_facts("s"),
    "partly_inverse": generate_mirrored_facts("s", 0.3),
    "two_inverses": FORWARD_FACTS
    + [(tail, f"s{index % 2}", head) for index, (head, _, tail) in enumerate(FORWARD_FACTS)],
    "duplicate": FORWARD_FACTS + [(head, "s", tail) for head, _, tail in FORWARD_FACTS],
}


def get_pairs(facts):
    return {frozenset((head, tail)) for head, relation, tail in facts if relation != "noise"}


def test_count_relation_overlaps_matches_enumeration():
    facts = generate_random_dataset(9, 4, 150).graph
    rows = [tuple(fact) for fact in facts.tolist() if fact[0] != fact[2]]
    expected = Counter(
        (first[1], second[1], first[0] != second[0])
        for first in rows
        for second in rows
        if first != second and {first[0], first[2]} == {second[0], second[2]}
    )
    overlaps = mirrors.count_relation_overlaps(facts, 4)
    assert {row[:3]: row[3] for row in zip(*(column.tolist() for column in overlaps[:4]), strict=True)} == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("symmetric", {"r": "r"}),
        ("partly_symmetric", {}),
        ("inverse", {"r": "s", "s": "r"}),
        ("partly_inverse", {"s": "r"}),
        ("duplicate", {}),
    ],
)
def test_find_mirror_relations_returns_planted_mirrors(name, expected):
    data = make_dataset(MIRRORED_GRAPHS[name] + NOISE_FACTS, {})
    actual = mirrors.find_mirror_relations(data.graph, len(data.relations))
    assert {
        data.relations[index]: data.relations[other] for index, other in enumerate(actual) if other >= 0
    } == expected


def test_find_mirror_relations_handles_thousands_of_relations_on_few_pairs():
    facts = find_unique_rows(np.random.default_rng(0).integers([0, 0, 30], [30, 1000, 60], (40_000, 3), np.int32))
    actual = mirrors.find_mirror_relations(np.vstack([facts, facts[:, ::-1] + np.int32([0, 1000, 0])]), 2000)
    np.testing.assert_array_equal(actual, (np.arange(2000) + 1000) % 2000)


@pytest.mark.parametrize(("num_entities", "num_facts"), [(200, 2000), (30, 1500)])
def test_find_mirrored_relations_finds_none_in_random_graph(num_entities, num_facts):
    assert not find_mirrored_relations(generate_random_dataset(num_entities, 4, num_facts).mirror_classes).any()


def test_find_group_representatives_and_count_mirrors_match_planted_pairs():
    data = make_dataset([*MIRRORED_GRAPHS["partly_inverse"], ("e1", "r", "e1"), ("e1", "s", "e1"), *NOISE_FACTS], {})
    keys = [
        {"r": (head, tail), "s": (tail, head), "noise": (head, tail, "noise")}[data.relations[relation]]
        for head, relation, tail in data.graph.tolist()
    ]
    assert find_group_representatives(data.graph, data.mirror_classes).tolist() == [keys.index(key) for key in keys]
    assert count_mirrors(data.graph, data.graph, data.mirror_classes).tolist() == [keys.count(key) - 1 for key in keys]


@pytest.mark.parametrize("name", MIRRORED_GRAPHS)
def test_load_dataset_keeps_mirrors_in_one_split(name):
    facts = MIRRORED_GRAPHS[name] + NOISE_FACTS
    data = gmh.load_dataset(facts)
    train, valid, test = (
        decode_facts(data, split) for split in (data.train, data.get_split("valid"), data.get_split("test"))
    )
    assert sorted([*train, *valid, *test]) == sorted(facts)
    assert sum(len(get_pairs(split)) for split in (train, valid, test)) == len(get_pairs(facts))
    assert {len(valid), len(test)} <= {len(facts) // 10 - 1, len(facts) // 10}
    assert {name for fact in train for name in fact} == {name for fact in facts for name in fact}
    noise_fraction = np.mean([relation == "noise" for _, relation, _ in valid | test])
    assert noise_fraction == pytest.approx(len(NOISE_FACTS) / len(facts), abs=0.1)


def test_load_dataset_with_relations_withholds_mirrors_of_other_relations():
    facts = MIRRORED_GRAPHS["inverse"] + NOISE_FACTS
    data = gmh.load_dataset(facts, relations="r")
    held_out = decode_facts(data, data.get_split("valid")) | decode_facts(data, data.get_split("test"))
    assert {relation for _, relation, _ in held_out | decode_facts(data, data.train)} == {"r"}
    assert not get_pairs(held_out) & get_pairs(decode_facts(data, data.graph))
    assert decode_facts(data, data.get_split(MIRROR_SPLIT)) == {(tail, "s", head) for head, _, tail in held_out}
    assert (decode_facts(data, data.unsplit.graph), data.unsplit.held_out) == (set(facts), {})
    assert decode_facts(data, data.unsplit.train) == set(FORWARD_FACTS)
    assert gmh.load_dataset(data, relations="r").digest == data.digest
