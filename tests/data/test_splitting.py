import pytest

import gmh_jax as gmh
from gmh_jax.data.dataset import make_dataset
from tests.support.graphs import decode_facts, generate_random_facts


@pytest.mark.parametrize("seed", range(5))
def test_load_dataset_holds_out_two_tenths_and_keeps_every_name(seed):
    facts = [*generate_random_facts(150, 40, 300, seed), ("unique_head", "unique_relation", "unique_tail")]
    data = gmh.load_dataset(facts + facts[:7], split_seed=seed)
    train = decode_facts(data, data.train)
    valid, test = (decode_facts(data, data.get_split(name)) for name in ("valid", "test"))
    assert len(valid) == len(test) == len(facts) // 10
    assert sorted([*train, *valid, *test]) == sorted(facts) == sorted(decode_facts(data, data.unsplit.graph))
    assert {name for fact in train for name in fact} == {name for fact in facts for name in fact}
    assert gmh.inspect(data)["duplicates"] == 7


def test_load_dataset_split_depends_on_seed_but_not_row_order():
    facts = generate_random_facts(30, 3, 200)
    assert gmh.load_dataset(facts).digest == gmh.load_dataset(facts[::-1]).digest
    assert gmh.load_dataset(facts).digest != gmh.load_dataset(facts, split_seed=1).digest


@pytest.mark.parametrize(
    "facts",
    [generate_random_facts(5, 2, 20), [("hub", "r", f"e{index}") for index in range(200)]],
    ids=["small", "star"],
)
def test_load_dataset_skips_split_with_too_few_removable_facts(facts):
    data = gmh.load_dataset(facts)
    assert (decode_facts(data, data.train), data.held_out) == (set(facts), {})


def test_limit_relations_restricts_queries_but_not_graph():
    facts = generate_random_facts(30, 3, 400)
    data = gmh.load_dataset(facts, relations="r1")
    train, valid, test = (decode_facts(data, split) for split in (data.train, *data.held_out.values()))
    assert sorted([*train, *valid, *test]) == sorted(fact for fact in facts if fact[1] == "r1")
    assert decode_facts(data, data.graph) == set(facts) - valid - test
    assert gmh.load_dataset(gmh.load_dataset(facts), relations=["r1"]).digest == data.digest


def test_inspect_counts_planted_duplicates_leaks_and_distances():
    chain = [(f"e{index}", "next", f"e{index + 1}") for index in range(6)]
    valid = [chain[5], ("e1", "next", "e0"), ("e0", "far", "e3"), ("e0", "next", "e4")]
    summary = gmh.inspect(make_dataset([*chain, chain[0], ("e2", "far", "e2")], {"valid": valid, "test": valid[2:3]}))
    assert [summary[key] for key in ("entities", "training_entities", "facts", "duplicates")] == [7, 6, 10, 1]
    assert summary["leaks"] == {
        "removed_from_training": 1,
        "in_valid_and_test": 1,
        "reversed_in_graph": {"valid": 1, "test": 0},
    }
    assert summary["distances"] == {"valid": {"1": 1, "3": 1, "4": 1, "unreachable": 1}, "test": {"3": 1}}
    assert summary["unseen"] == {"valid": 1, "test": 0}
    assert summary["degrees"]["hubs"][0] == {"entity": "e2", "degree": 4}
