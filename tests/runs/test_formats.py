"""Run directories that released versions wrote on small generated graphs, each beside an answer that it gave then."""

import json
import shutil
from pathlib import Path

import chex
import pytest

import gmh_jax as gmh
from gmh_jax.families import make_world
from gmh_jax.runs.directory import open_run
from gmh_jax.runs.stage import read_metrics
from gmh_jax.training.pipeline import train_run
from tests.training.test_customisation import POLICY

FORMATS = Path(__file__).parent / "formats"


@pytest.mark.parametrize(
    "name", ["1-gmh", "1-complex", "2-flow", "3-flow", "4-multihop", "4-conve", "4-flow", "5-flow", "7-gmh", "8-flow"]
)
def test_load_of_released_format_gives_recorded_answers(name):
    reasoner, recorded = gmh.load(FORMATS / name), json.loads((FORMATS / f"{name}.json").read_text())
    # Five queries use the search that `evaluate` compiles too.
    prediction = next(reasoner.predict_many([(recorded["head"], recorded["relation"], None)] * 5, top_k=3, paths=1))
    for answer, recorded_answer in zip(prediction["answers"], recorded["answers"], strict=True):
        assert (answer["entity"], answer["paths"]) == (recorded_answer["entity"], recorded_answer["paths"])
        assert answer["score"] == pytest.approx(recorded_answer["score"], abs=0.01)
        # Formats 3 and 4 reported the conditional confidence as `confidence`.
        expected = recorded_answer.get(
            "conditional_confidence", recorded_answer.get("confidence", answer["conditional_confidence"])
        )
        assert answer["conditional_confidence"] == pytest.approx(expected, abs=0.01)
        if "conditional_confidence" in recorded_answer:
            assert answer["confidence"] == pytest.approx(recorded_answer["confidence"], abs=0.01)
        assert 0 < answer["confidence"] <= answer["conditional_confidence"] < 1
        for key in ("label", "type", "path_attributes"):
            assert answer.get(key) == recorded_answer.get(key)
    assert prediction["answers"][-1]["conditional_confidence"] <= prediction["answers"][0]["conditional_confidence"]
    metrics, stored_metrics = reasoner.evaluate("valid")["both"], reasoner.result["valid"]["both"]
    assert {name: metrics[name] for name in stored_metrics} == pytest.approx(stored_metrics, abs=0.01)


def test_load_of_format_6_with_custom_policy_gives_recorded_answers():
    reasoner = gmh.load(FORMATS / "6-custom", policy=POLICY, execution="accelerator")
    recorded = json.loads((FORMATS / "6-custom.json").read_text())
    prediction = next(reasoner.predict_many([(recorded["head"], recorded["relation"], None)] * 5, top_k=3, paths=1))
    for answer, recorded_answer in zip(prediction["answers"], recorded["answers"], strict=True):
        assert answer.pop("paths") == recorded_answer.pop("paths")
        assert answer == pytest.approx(recorded_answer, abs=0.01)


def test_train_on_older_finished_run_only_adds_confidence_models(tmp_path):
    copy = shutil.copytree(FORMATS / "1-complex", tmp_path / "run")
    before, fitted = (
        {path.name: path.read_bytes() for path in copy.iterdir()},
        gmh.load(copy).trained.models.conditional,
    )
    train_run(run := open_run(copy), make_world(run.settings, run.data), start_time=0)
    assert {path.name for path in copy.iterdir()} - set(before) == {
        "confidence.safetensors",
        "fact_confidence.safetensors",
    }
    assert all((copy / name).read_bytes() == content for name, content in before.items())
    assert open_run(copy).read_conditional_model().weights == pytest.approx(fitted.weights, abs=1e-3)


@pytest.mark.slow
def test_train_resumes_format_3_checkpoint(marriage, tmp_path):
    copy = shutil.copytree(FORMATS / "3-unfinished", tmp_path / "run")
    options = {"model": "complex", "dim": 4, "epochs": 6, "validations": 3, "progress": False}
    resumed, uninterrupted = gmh.train(marriage, out=copy, **options), gmh.train(marriage, **options)
    assert read_metrics(copy)[0] == read_metrics(FORMATS / "3-unfinished")[0]
    assert [line["epoch"] for line in read_metrics(copy)] == [2, 4, 6]
    chex.assert_trees_all_close(resumed.ranker.variables["params"], uninterrupted.ranker.variables["params"], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["4-unfinished-gmh", "4-unfinished-flow"])
def test_released_checkpoint_resumes_to_the_metrics_of_its_release(marriage, tmp_path, name):
    copy, recorded = (
        shutil.copytree(FORMATS / name, tmp_path / "run"),
        json.loads((FORMATS / f"{name}.json").read_text()),
    )
    gmh.train(marriage, out=copy, progress=False, **recorded["options"])
    *earlier_lines, last_line = read_metrics(copy)
    assert earlier_lines == read_metrics(FORMATS / name)
    assert {key: last_line[key] for key in recorded["last_metrics"]} == pytest.approx(
        recorded["last_metrics"], abs=0.01
    )
