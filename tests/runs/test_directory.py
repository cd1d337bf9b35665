"""Opening and writing run directories."""

import json
import os
import shutil

import jax
import numpy as np
import pytest

import gmh_jax as gmh
from gmh_jax.runs.stage import Stage, read_metrics
from tests.support.runs import SCORER_OPTIONS


@pytest.mark.parametrize(
    "name", ["run.json", "names.json", "facts.safetensors", "model.safetensors", "scorer.safetensors"]
)
def test_load_names_truncated_file(run, tmp_path, name):
    copy = shutil.copytree(run, tmp_path / "copy")
    (copy / name).write_bytes((run / name).read_bytes()[:-20])
    with pytest.raises(gmh.InputError, match=f"{name} is missing or damaged"):
        gmh.load(copy)


def test_load_opens_moved_run_and_refuses_newer_format(run, reasoner, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    assert gmh.evaluate(copy) == reasoner.evaluate()
    (copy / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(gmh.InputError, match="format 99"):
        gmh.load(copy)


def test_evaluate_raises_on_non_finite_weights(run):
    reasoner = gmh.load(run)
    variables = reasoner.ranker.variables
    variables["params"] = jax.device_put(jax.tree.map(lambda leaf: np.asarray(leaf) * np.nan, variables["params"]))
    with pytest.raises(gmh.NonFiniteError):
        reasoner.evaluate()


def test_train_names_truncated_checkpoint(marriage, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Stage, "finish", lambda *_: 1 / 0)
        gmh.train(marriage, out=tmp_path, **SCORER_OPTIONS)
    os.truncate(Stage(tmp_path, "model").checkpoint_path, 100)
    with pytest.raises(gmh.InputError, match=r"model\.checkpoint\.safetensors is missing or damaged"):
        gmh.train(marriage, out=tmp_path, **SCORER_OPTIONS)


def test_train_leaves_directory_of_other_files_unchanged(marriage, tmp_path):
    (tmp_path / "names.json").write_text("mine")
    with pytest.raises(gmh.InputError, match="not a run directory"):
        gmh.train(marriage, out=tmp_path, **SCORER_OPTIONS)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("names.json", "mine")]


def test_append_metrics_replaces_truncated_and_repeated_lines(tmp_path):
    for name, step in (("scorer", 9), ("model", 1), ("model", 2)):
        Stage(tmp_path, name).append_metrics({"step": step})
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"stage": "mo')
    Stage(tmp_path, "model").append_metrics({"step": 2, "is_repeated": True})
    lines = [tuple(line.values()) for line in read_metrics(tmp_path)]
    assert lines == [("scorer", 9), ("model", 1), ("model", 2, True)]
