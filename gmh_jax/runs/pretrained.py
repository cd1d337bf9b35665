"""Reads and writes the packaged flow model, whose weights belong to no graph."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

from flax import traverse_util

from gmh_jax.calibration.shared_confidence import SharedConfidence
from gmh_jax.flow.params import FlowParams
from gmh_jax.runs import files

PACKAGED_PATH = Path(__file__).with_name("pretrained.safetensors")


class PretrainedModel(NamedTuple):
    """The content of the file. Its keys are the paths of the leaves, joined by slashes."""

    params: FlowParams  # From `transfer.init_pretrained_params`.
    confidence: SharedConfidence
    recipe: dict[str, Any]  # The flags of the pretraining.


@functools.cache
def load_packaged_model() -> PretrainedModel:
    """Returns the model that `--run=pretrained` names."""
    return read_pretrained_model(PACKAGED_PATH)


def read_pretrained_model(path: Path) -> PretrainedModel:
    """Reads a file that `write_pretrained_model` wrote."""
    arrays, recipe = files.read_arrays(path)
    tree = traverse_util.unflatten_dict(arrays, sep="/")
    return PretrainedModel(tree["params"], SharedConfidence(**tree["confidence"]), recipe)


def write_pretrained_model(path: Path, model: PretrainedModel) -> None:
    """Writes `model` as one safetensors file."""
    tree = {"params": model.params, "confidence": model.confidence._asdict()}
    files.write_arrays(path, traverse_util.flatten_dict(tree, sep="/"), model.recipe)
