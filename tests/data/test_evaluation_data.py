import pytest

import gmh_jax as gmh
from gmh_jax.data.dataset import Dataset, make_dataset
from gmh_jax.data.generators.split_files import write_split_directory
from gmh_jax.data.readers.options import FileOptions
from gmh_jax.data.sources import load_evaluation_data
from tests.data.tables import write_rows
from tests.support.graphs import decode_facts, generate_family_splits, generate_random_facts

FACTS = [fact for fact in generate_random_facts(150, 3, 900) if fact[0] != fact[2]]
INDUCTIVE_LAYOUTS = {
    "ULTRA": ("transductive_train", "inference_graph", "inf_valid", "inf_test"),
    "ILPC": ("train", "inference", "inference_validation", "inference_test"),
    "GraIL": ("train", "train_ind", "valid_ind", "test_ind"),
    "InGram": ("train", "msg", "valid", "test"),
}


@pytest.mark.parametrize("relations", [None, ["r0", "r1"]])
@pytest.mark.parametrize("load_fn", [list, gmh.load_dataset])
def test_extend_split_holds_out_no_trained_fact(load_fn, relations):
    run_data = gmh.load_dataset(FACTS[:600], relations=relations, split_seed=3)
    updated_facts = [("a_new_entity", "r0", "e1"), *FACTS[10:]]
    data = load_evaluation_data(load_fn(updated_facts), run_data, FileOptions())
    test, run_test = decode_facts(data, data.get_split("test")), decode_facts(run_data, run_data.get_split("test"))
    assert not (test | decode_facts(data, data.valid)) & decode_facts(run_data, run_data.known)
    assert not test & (decode_facts(run_data, run_data.valid) | decode_facts(data, data.known))
    assert len(test & run_test) > 0.8 * len(run_test)
    assert test & set(FACTS[600:])
    assert decode_facts(data, data.unsplit.graph) == set(updated_facts)


def test_extend_split_keeps_pairs_with_added_mirrors_in_graph():
    old_facts = [fact for fact in FACTS[:600] if fact[::-1] not in FACTS]
    both_directions = old_facts + [fact[::-1] for fact in old_facts]
    data = load_evaluation_data(both_directions + FACTS[600:], gmh.load_dataset(old_facts), FileOptions())
    test = decode_facts(data, data.get_split("test"))
    assert test
    assert not test & set(both_directions)


def test_extend_split_reproduces_split_of_unchanged_data():
    run_data = gmh.load_dataset(FACTS, split_seed=5)
    data = load_evaluation_data(FACTS[::-1], run_data, FileOptions())
    assert (data.digest, data.get_split("test").tolist()) == (run_data.digest, run_data.get_split("test").tolist())


@pytest.mark.parametrize("run_relations", [None, ["r0"]])
def test_extend_split_withholds_mirrors_of_unqueried_relation(run_relations):
    facts = FACTS + [(tail, "inverse", head) for head, relation, tail in FACTS if relation == "r0"]
    run_data = gmh.load_dataset(facts, relations=run_relations)
    data = load_evaluation_data(gmh.load_dataset(facts, relations="r0", split_seed=1), run_data, FileOptions())
    test = decode_facts(data, data.get_split("test"))
    assert test == {fact for fact in decode_facts(run_data, run_data.get_split("test")) if fact[1] == "r0"}
    assert not {(tail, "inverse", head) for head, _, tail in test} & decode_facts(data, data.graph)
    assert decode_facts(data, data.unsplit.graph) == set(facts)


def test_exclude_trained_facts_keeps_them_for_filtering(tmp_path):
    run_data = make_dataset(FACTS[:600], {})
    write_split_directory(tmp_path, {"train": FACTS[:500], "valid": FACTS[500:550], "test": FACTS[590:610]})
    data = load_evaluation_data(tmp_path, run_data, FileOptions())
    assert decode_facts(data, data.get_split("test")) == set(FACTS[600:610])
    assert decode_facts(data, data.graph) == set(FACTS[:500])
    assert set(FACTS[590:600]) <= decode_facts(data, data.known)
    with pytest.raises(gmh.InputError, match="trained on all of its facts"):
        data.get_split("valid")


def test_extend_split_rejects_only_trained_facts():
    with pytest.raises(gmh.InputError, match="too few are left to test on"):
        load_evaluation_data(FACTS, make_dataset(FACTS, {}), FileOptions())


@pytest.mark.parametrize("layout", INDUCTIVE_LAYOUTS)
def test_load_evaluation_data_selects_inference_graph(tmp_path, layout):
    training, inference = generate_family_splits("a")["train"], generate_family_splits("b", seed=1)
    write_split_directory(tmp_path, dict(zip(INDUCTIVE_LAYOUTS[layout], [training, *inference.values()], strict=True)))
    run_data = gmh.load_dataset(tmp_path)
    assert decode_facts(run_data, run_data.unsplit.known) == set(training)
    assert list(run_data.held_out) == ["valid"]
    assert gmh.inspect(run_data)["facts"] == len({*training, *(fact for part in inference.values() for fact in part)})
    for source in (tmp_path, run_data):
        data = load_evaluation_data(source, run_data, FileOptions())
        assert decode_facts(data, data.graph) == set(inference["train"])
        assert decode_facts(data, data.valid) == set(inference["valid"])
        assert decode_facts(data, data.get_split(INDUCTIVE_LAYOUTS[layout][3])) == set(inference["test"])


def test_load_dataset_assigns_transductive_validation_to_training_graph(tmp_path):
    training, inference = generate_family_splits("a"), generate_family_splits("b")
    parts = (training["train"], inference["train"], training["valid"], inference["test"])
    write_split_directory(tmp_path, dict(zip(INDUCTIVE_LAYOUTS["ULTRA"], parts, strict=True)))
    data = gmh.load_dataset(tmp_path)
    assert (decode_facts(data, data.valid), list(data.inference.held_out)) == (set(training["valid"]), ["test"])


def test_get_split_rejects_only_unseen_facts():
    with pytest.raises(gmh.InputError, match="none of its 1 facts can be answered"):
        make_dataset(FACTS, {"test": [("x", "r0", "y")]}).get_split("test")


def test_load_dataset_ignores_negatives_and_proposals(tmp_path):
    write_split_directory(
        tmp_path, {"train": FACTS[20:], "test": FACTS[:5], "valid": FACTS[5:9], "test_negatives": FACTS[9:20]}
    )
    write_rows(tmp_path / "new.csv", [("head", "relation", "tail", "confidence", "path"), (*FACTS[9], 0.5, "")])
    assert gmh.inspect(tmp_path)["splits"] == {"train": len(FACTS) - 20, "valid": 4, "test": 5}
    assert gmh.inspect(tmp_path)["facts"] == len(FACTS) - 11
    with pytest.raises(gmh.InputError, match="false triples"):
        gmh.load_dataset(tmp_path / "test_negatives.txt")


def test_dataset_drops_negative_split():
    data = make_dataset(FACTS[5:], {"test": FACTS[:5]})
    restored = Dataset(
        data.entities, data.relations, data.graph, data.train, {"valid_negatives": data.get_split("test")}
    )
    assert not restored.held_out
    with pytest.raises(gmh.InputError, match="false triples"):
        restored.get_split("valid_negatives")
