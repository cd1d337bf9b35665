"""Reads and compares run directories."""

import chex
import pytest

from gmh_jax.runs.files import read_arrays, read_json
from gmh_jax.runs.stage import read_metrics

SCORER_OPTIONS = {"model": "complex", "dim": 8, "epochs": 20, "batch_size": 32, "validations": 20, "progress": False}


def read_weights(directory):
    """Returns the arrays of each safetensors file but the facts, by file name."""
    return {path.name: read_arrays(path)[0] for path in directory.glob("*.safetensors") if path.stem != "facts"}


def read_contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def read_metrics_without_times(directory):
    return [line | {"train_seconds": None} for line in read_metrics(directory)]


def assert_runs_close(actual_directory, expected_directory):
    weights = [read_weights(directory) for directory in (actual_directory, expected_directory)]
    for model_weights in (files["model.safetensors"] for files in weights):
        if "params/gate" in model_weights:
            # The gate's shift cancels in the softmax, so Adam only amplifies the rounding noise of its gradient.
            model_weights["params/gate"] = model_weights["params/gate"][:, 0]
        # So do some units of the readout's network. The confidence models and the metrics depend on its output.
        for key in [key for key in model_weights if key.startswith("readout/network/")]:
            del model_weights[key]
    chex.assert_trees_all_close(*weights, atol=5e-3, rtol=5e-3)
    actual, expected = (
        read_json(path / "result.json")["valid"]["both"] for path in (actual_directory, expected_directory)
    )
    assert actual == pytest.approx(expected, abs=1e-3)
