"""Invariants of the automatic split on generated graphs, against oracles that use only Python sets."""

import itertools
import random
from collections import defaultdict
from typing import NamedTuple

from hypothesis import assume, given, settings
from hypothesis import strategies as st

import gmh_jax as gmh
from gmh_jax.data.dataset import MIRROR_SPLIT
from gmh_jax.data.readers.options import FileOptions
from gmh_jax.data.sources import load_evaluation_data
from tests.support.graphs import decode_facts

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=40)


class Case(NamedTuple):
    facts: list  # Distinct and sorted.
    relations: list | None
    split_seed: int

    def load(self, facts=None):
        return gmh.load_dataset(facts or self.facts, relations=self.relations, split_seed=self.split_seed)

    def select_queries(self, facts):
        return {fact for fact in facts if self.relations is None or fact[1] in self.relations}


@st.composite
def draw_case(draw):
    """Random facts with self-loops, of which some relations are copied or reversed, wholly or in part."""
    rng = random.Random(draw(st.integers(0, 2**16)))
    entities = [f"e{index}" for index in range(draw(st.sampled_from([30, 4, 12, 80, 300])))]
    base_relations = [f"r{index}" for index in range(draw(st.integers(1, 3)))]
    facts = set()
    for relation in base_relations:
        fact_count = draw(st.sampled_from([120, 1, 3, 60, 200]))
        facts |= {(rng.choice(entities), relation, rng.choice(entities)) for _ in range(fact_count)}
    mirror_specs = st.tuples(
        st.sampled_from(base_relations),
        st.sampled_from(["m0", "m1", *base_relations]),
        st.booleans(),
        st.sampled_from([1.0, 0.95, 0.3]),
    )
    for source, target, is_reversed, fraction in draw(st.lists(mirror_specs, max_size=3)):
        pairs = [(head, tail) for head, relation, tail in sorted(facts) if relation == source]
        for head, tail in rng.sample(pairs, round(fraction * len(pairs))):
            facts.add((tail, target, head) if is_reversed else (head, target, tail))
    relation_lists = st.lists(st.sampled_from(sorted({fact[1] for fact in facts})), min_size=1, unique=True)
    return Case(sorted(facts), draw(st.none() | relation_lists), draw(st.integers(0, 2**32)))


def decode_splits(data):
    splits = {"graph": data.graph, "train": data.train, **data.held_out}
    return {name: decode_facts(data, facts) for name, facts in splits.items()}


def get_evaluation_facts(splits):
    return splits.get("valid", set()) | splits.get("test", set())


def find_mirrors(facts, all_facts):
    """Returns the triples that imply one of `facts` or follow from one.

    One relation implies another if the other has 90% of its entity pairs, and at least two, in either direction.
    """
    pairs = defaultdict(set)
    for head, relation, tail in all_facts:
        if head != tail:
            pairs[relation].add((head, tail))
    mirrors = set()
    for relation, other, step in itertools.product(pairs, pairs, (1, -1)):
        overlap_count = len(pairs[relation] & {pair[::step] for pair in pairs[other]})
        if overlap_count >= max(2, 0.9 * min(len(pairs[relation]), len(pairs[other]))):
            mirrors |= {(fact[0], other, fact[2])[::step] for fact in facts if fact[1] == relation}
    return mirrors - set(facts)


@SEEDED
@given(draw_case())
def test_splits_partition_facts(case):
    data = case.load()
    splits = decode_splits(data)
    assert sum(map(len, [data.graph, *data.held_out.values()])) == len(case.facts)
    assert set().union(*splits.values()) == set(case.facts)
    assert splits["train"] == case.select_queries(splits["graph"])
    assert case.select_queries(get_evaluation_facts(splits)) == get_evaluation_facts(splits)
    assert not case.select_queries(splits.get(MIRROR_SPLIT, ()))
    assert ("valid" in splits) == ("test" in splits)
    for name in splits.keys() & {"valid", "test"}:
        assert 0 < len(splits[name]) <= len(case.select_queries(case.facts)) // 10


@SEEDED
@given(draw_case())
def test_graph_has_no_held_out_fact_or_mirror(case):
    splits = decode_splits(case.load())
    held_out = get_evaluation_facts(splits)
    mirrors = find_mirrors(held_out, case.facts)
    assume(held_out)
    assert not (held_out | mirrors) & splits["graph"]
    assert not find_mirrors(splits["test"], case.facts) & splits["valid"]
    # Only a fact between the entities of a held-out query may be withheld.
    assert {frozenset(fact[::2]) for fact in splits.get(MIRROR_SPLIT, ())} <= {
        frozenset(fact[::2]) for fact in held_out
    }


@SEEDED
@given(draw_case())
def test_graph_keeps_every_name(case):
    splits = decode_splits(case.load())
    assume(get_evaluation_facts(splits))
    assert {name for fact in splits["graph"] for name in fact} == {name for fact in case.facts for name in fact}
    assert {fact[1] for fact in get_evaluation_facts(splits)} <= {fact[1] for fact in splits["train"]}


@SEEDED
@given(draw_case(), st.integers(0, 2**16))
def test_split_ignores_row_order_and_duplicates(case, shuffle_seed):
    rng = random.Random(shuffle_seed)
    rows = case.facts + rng.choices(case.facts, k=len(case.facts) // 2)
    rng.shuffle(rows)
    expected, actual = case.load(), case.load(rows)
    assert actual.digest == expected.digest
    assert decode_splits(actual) == decode_splits(expected)


@SEEDED
@given(draw_case())
def test_split_is_determined_by_seed(case):
    splits = decode_splits(case.load())
    assume(get_evaluation_facts(splits))
    assert decode_splits(case.load()) == splits
    other_cases = (case._replace(split_seed=case.split_seed + offset) for offset in (1, 2, 3))
    assert any(decode_splits(other_case.load()) != splits for other_case in other_cases)


@SEEDED
@given(draw_case())
def test_unsplit_restores_all_facts(case):
    assert decode_splits(case.load().unsplit) == {"graph": set(case.facts), "train": case.select_queries(case.facts)}


@SEEDED
@given(draw_case())
def test_load_evaluation_data_reproduces_split_of_unchanged_facts(case):
    run_data = case.load()
    assume(run_data.held_out)
    assert decode_splits(load_evaluation_data(case.facts, run_data, FileOptions())) == decode_splits(run_data)


@SEEDED
@given(draw_case())
def test_load_evaluation_data_extends_split_without_leaks(case):
    entities = sorted({name for fact in case.facts for name in fact[::2]})
    new_entities = set(entities[::4])
    old_facts = [fact for fact in case.facts if new_entities.isdisjoint(fact[::2])]
    assume({fact[1] for fact in old_facts} == {fact[1] for fact in case.facts})
    run_data = case.load(old_facts)
    assume(run_data.held_out)
    run_splits = decode_splits(run_data)
    data = load_evaluation_data(case.facts, run_data, FileOptions())
    splits = decode_splits(data)
    held_out = get_evaluation_facts(splits)
    assert run_splits["valid"] <= splits["valid"]
    assert run_splits["test"] <= splits["test"]
    assert not held_out & (splits["graph"] | run_splits["graph"])
    assert not run_splits.get(MIRROR_SPLIT, set()) & splits["graph"]
    assert not find_mirrors(held_out - set(old_facts), case.facts) & splits["graph"]
    assert decode_splits(data.unsplit) == {"graph": set(case.facts), "train": case.select_queries(case.facts)}
