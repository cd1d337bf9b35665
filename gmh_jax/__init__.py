"""Explainable knowledge-graph completion in JAX. Names load on first use, so importing this does not import JAX."""

lazy from gmh_jax.answers.reasoner import Reasoner
lazy from gmh_jax.api import evaluate, load, train
lazy from gmh_jax.data.dataset import Dataset
lazy from gmh_jax.data.sources import inspect, load_dataset
lazy from gmh_jax.errors import GmhError, InputError, NonFiniteError
lazy from gmh_jax.output.rows import to_frame, to_rows
lazy from gmh_jax.runtime.process import tune_process
lazy from gmh_jax.serving.server import serve
lazy from gmh_jax.training.callbacks import ValidationEvent
lazy from gmh_jax.walker.conformance import check_policy

__all__ = [
    "Dataset",
    "GmhError",
    "InputError",
    "NonFiniteError",
    "Reasoner",
    "ValidationEvent",
    "check_policy",
    "evaluate",
    "inspect",
    "load",
    "load_dataset",
    "serve",
    "to_frame",
    "to_rows",
    "train",
    "tune_process",
]
