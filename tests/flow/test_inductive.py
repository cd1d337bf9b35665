import json
import re
import shutil

import pytest

import gmh_jax as gmh
from gmh_jax.cli.main import dispatch_command
from gmh_jax.data.generators.split_files import write_split_directory
from gmh_jax.errors import format_option
from gmh_jax.runs.files import read_arrays, write_arrays
from tests.support.graphs import generate_family_splits
from tests.support.options import TINY_FLOW_OPTIONS

pytestmark = pytest.mark.slow

# This graph has no `grandparent` fact, so its relation ids differ from the training graph's.
INFERENCE_SPLITS = generate_family_splits("b", ring_count=16, seed=1)


def write_inductive_directory(directory):
    training_splits = generate_family_splits("a")
    splits = {
        "train": training_splits["train"],
        "valid": training_splits["valid"],
        "inference": INFERENCE_SPLITS["train"],
        "inference_test": INFERENCE_SPLITS["test"],
    }
    write_split_directory(directory, splits)


def test_evaluate_command_accepts_new_entities_and_fewer_relations(flow_run, tmp_path, capsys):
    write_split_directory(tmp_path, {"train": INFERENCE_SPLITS["train"], "test": INFERENCE_SPLITS["test"]})
    assert dispatch_command(["evaluate", f"--run={flow_run}", f"--data={tmp_path}", "--json"]) == 0
    metrics = json.loads(capsys.readouterr().out)
    assert (metrics["both"]["mrr"], metrics["both"]["count"], "scorer" in metrics) == (1, 16, False)


def test_evaluate_uses_inference_graph_of_inductive_directory(flow_reasoner, tmp_path):
    write_inductive_directory(tmp_path)
    metrics = flow_reasoner.evaluate(data=tmp_path)
    assert (metrics["both"]["mrr"], metrics["both"]["count"]) == (1, 16)


def test_evaluate_rejects_untrained_relation(flow_reasoner, marriage):
    with pytest.raises(gmh.InputError, match="not trained on the relation 'likes'"):
        gmh.evaluate(flow_reasoner, data=marriage)


def test_transductive_model_rejects_other_graphs_and_suggests_flow(reasoner, marriage, family_directory):
    assert gmh.evaluate(reasoner, data=marriage) == reasoner.evaluate()
    message = re.escape(format_option("model", "flow"))
    with pytest.raises(gmh.InputError, match=message):
        reasoner.evaluate(data=family_directory)
    with pytest.raises(gmh.InputError, match=message):
        reasoner.predict("000", "spouse", facts=[("000", "likes", "001")])


def test_load_ignores_stored_negative_split(flow_run, tmp_path):
    run_directory = shutil.copytree(flow_run, tmp_path / "run")
    arrays, _ = read_arrays(run_directory / "facts.safetensors")
    test_facts = arrays.pop("held_out/test")
    write_arrays(run_directory / "facts.safetensors", arrays | {"held_out/test_negatives": test_facts})
    assert list(gmh.load(run_directory).data.held_out) == ["valid"]


@pytest.fixture(scope="module")
def unfused_run(tmp_path_factory):
    """A run without a scorer, on an inductive directory that has since been deleted."""
    directory = tmp_path_factory.mktemp("inductive")
    write_inductive_directory(directory / "data")
    gmh.train(directory / "data", out=directory / "run", scorer="none", epochs=8, progress=False, **TINY_FLOW_OPTIONS)
    shutil.rmtree(directory / "data")
    return directory / "run"


@pytest.mark.slow
def test_train_on_inductive_directory_stores_inference_graph(unfused_run, tmp_path):
    metrics = gmh.evaluate(unfused_run)
    write_inductive_directory(tmp_path)
    assert metrics == gmh.evaluate(unfused_run, data=tmp_path)
    assert metrics["reached"] == 1


@pytest.mark.slow
def test_predict_without_scorer_returns_only_reached_entities(unfused_run):
    reasoner = gmh.load(unfused_run)
    answers = reasoner.predict("a3.0", "grandparent", top_k=100)["answers"]
    assert answers[0]["entity"] == "a3.2"
    assert all(answer["entity"].startswith("a3.") and answer["paths"] for answer in answers)
    assert not {"alone", "scorer"} & set(reasoner.result["valid"])
