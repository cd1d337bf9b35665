"""The Python API: train, evaluate and load. `gmh_jax` exports these."""

import contextlib
import dataclasses
import hashlib
import logging
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax

from gmh_jax.answers.keywords import check_encoding, check_keywords
from gmh_jax.answers.reasoner import Reasoner
from gmh_jax.config import PRETRAINED, SCORERS, Settings
from gmh_jax.customisation import attach_policy, check_custom_parts, extract_custom_parts
from gmh_jax.data.analysis.summary import format_dataset_summary
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.permissions import add_source_paths
from gmh_jax.data.readers.options import make_file_options
from gmh_jax.defaults.resolve import resolve_settings, validate_options
from gmh_jax.errors import InputError, format_option
from gmh_jax.families import make_world
from gmh_jax.ops.profile import use_profile
from gmh_jax.output.destination import PathLike
from gmh_jax.runs.directory import Run, open_run, read_manifest
from gmh_jax.runtime.distributed import all_gather_scalar
from gmh_jax.training.callbacks import Callback, check_callbacks
lazy from gmh_jax.answers.pretrained import PretrainedReasoner
lazy from gmh_jax.answers.verdicts import apply_training_verdicts
lazy from gmh_jax.data.sources import add_labels, load_dataset
lazy from gmh_jax.runs.creation import acquire_run_directory
lazy from gmh_jax.runs.pretrained import load_packaged_model
lazy from gmh_jax.runs.resume import continue_run
lazy from gmh_jax.runtime.throughput import measure_speedup
lazy from gmh_jax.training.memory import check_memory
lazy from gmh_jax.training.pipeline import train_run
lazy from gmh_jax.training.tensorboard import TensorBoardLogger

_GRAPH_OPTIONS = ("entities", "entity_columns", "extra_data", "default_relation")
_FILE_OPTIONS = ("columns", "delimiter", "encoding", *_GRAPH_OPTIONS)
_READER_OPTIONS = (*_FILE_OPTIONS, "labels", "relations", "split_seed")

_log = logging.getLogger(__name__)


def train(
    data: Any,
    model: str = "gmh",
    out: PathLike | None = None,
    *,
    scorer: PathLike | None = None,
    policy: Any = None,
    reward: Any = None,
    callbacks: Iterable[Callback] = (),
    tensorboard: PathLike | None = None,
    verdicts: Any = None,
    progress: bool = True,
    start_time: float | None = None,
    execution: str = "auto",
    **options: Any,
) -> Reasoner:
    """Trains a model and the scorer that it uses. Repeating the call resumes it.

    Args:
      data: a Dataset, or any source that `load_dataset` takes.
      model: "gmh", "multihop", "minerva", "flow", "transe", "distmult", "complex" or "conve".
      out: the run directory. Without it, nothing stays on disk.
      scorer: the scorer that a walker or flow uses: a scorer's name, "none", or a run directory to copy it from.
      policy: a walker's policy: "attention", "lstm", or a custom one, as an object or as "module:name".
      reward: a walker's reward: "hit", "shaped", or a custom function, as an object or as "module:name".
      callbacks: functions that get a `ValidationEvent` after each validation. Returning True ends that stage.
      tensorboard: a directory for TensorBoard event files. It needs the extra `tensorboard`.
      verdicts: a file, frame or list of verdicts. Accepted facts are trained on; rejected ones are removed, and stored.
      progress: whether to show progress bars on stderr.
      start_time: the `time.monotonic()` from which `max_minutes` counts; by default, now.
      execution: "auto", "cpu" or "accelerator". It changes the speed, and no result beyond rounding.
      **options: the other flags of `gmh train`, such as `hops=3` or `relations=["works_in"]`.

    Returns:
      The trained model. Its `result` holds the validation metrics.

    Raises:
      InputError: if the data or an option is invalid, or `out` holds a different run.
      NonFiniteError: if training diverges.
    """
    start_time = time.monotonic() if start_time is None else start_time
    if out is None and jax.process_count() > 1:
        raise InputError(f"Several processes need {format_option('out')}, a directory that all of them can read.")
    reader_options = {name: options.pop(name) for name in _READER_OPTIONS if name in options}
    options, custom_parts = extract_custom_parts(options | {"model": model, "policy": policy, "reward": reward})
    options, callbacks = validate_options(options), check_callbacks(callbacks)
    data, rejected_facts = load_dataset(data, **reader_options), None
    if verdicts is not None:
        data, _, rejected_facts = apply_training_verdicts(data, verdicts, reader_options.get("encoding"))
        data = add_source_paths(data, verdicts)
    with use_profile(execution), contextlib.ExitStack() as stack:
        if tensorboard is not None:
            callbacks.append(stack.enter_context(contextlib.closing(TensorBoardLogger(tensorboard))))
        settings, scorer_run = _resolve_settings(data, options, scorer)
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out).expanduser()
        option_names = tuple(sorted(options.keys() | ({"scorer"} if scorer is not None else set())))
        run, is_extended = Run(directory, settings, data, option_names, custom_parts), False
        if stored_run := open_run(directory) if read_manifest(directory) else None:
            run, is_extended = continue_run(stored_run, run)
        world = make_world(run.settings, run.data, stored_run.read_statistics() if stored_run else None)
        check_custom_parts(run, world.graph)
        if is_extended or not run.is_finished:
            check_memory(run, world)
        stack.enter_context(acquire_run_directory(run, stored_run, is_extended=is_extended))
        _log.info("%s", format_dataset_summary(run.data))
        if rejected_facts is not None:
            run.write_rejected(rejected_facts)
        train_run(run, world, start_time, scorer_run=scorer_run, callbacks=callbacks, show_progress=progress)
        return Reasoner(run, world)


def load(
    run: PathLike,
    *,
    data: Any = None,
    policy: Any = None,
    labels: Any = None,
    encoding: str | None = None,
    execution: str = "auto",
    **reading: Any,
) -> Reasoner:
    """Opens a run directory, or the pretrained model on a graph. Nothing in a directory causes an import.

    Args:
      run: a directory that `train` wrote, or "pretrained". A run directory of that name takes precedence.
      data: for "pretrained", the graph: a Dataset, or any source that `load_dataset` takes.
      policy: the custom policy that the run was trained with, if any, as an object or as "module:name".
      labels: a file, data frame or dictionary of labels to add to those of the run.
      encoding: that of `labels` and `data`; by default UTF-8.
      execution: "auto", "cpu" or "accelerator".
      **reading: for `data`: `columns`, `delimiter`, `entities`, `entity_columns`, `extra_data` and `default_relation`.

    Returns:
      The run's model, with its best weights.
    """
    check_keywords("load", reading.keys() - _GRAPH_OPTIONS, load, make_file_options)
    if _is_pretrained(run):
        return _load_pretrained(data, policy, execution, labels=labels, encoding=encoding, **reading)
    for name, value in {"data": data, **reading}.items():
        if value is not None:
            raise InputError(
                f"{format_option(name)} applies only to {format_option('run', PRETRAINED)}, since a run directory holds"
                f" its graph. Omit it, or add facts with {format_option('facts')}."
            )
    check_encoding(encoding, labels=labels)
    stored_run = attach_policy(open_run(Path(run).expanduser()), policy)
    if labels is not None:
        stored_run = dataclasses.replace(stored_run, data=add_labels(stored_run.data, labels, encoding))
    with use_profile(execution):
        return Reasoner(stored_run)


def evaluate(
    reasoner: Reasoner | PathLike,
    split: str = "test",
    data: Any = None,
    *,
    policy: Any = None,
    execution: str = "auto",
    **options: Any,
) -> dict[str, Any]:
    """Computes filtered ranking metrics.

    Args:
      reasoner: a Reasoner, a run directory, or "pretrained".
      split: the name of the held-out facts.
      data: other data to evaluate on; by default the run's. "pretrained" requires it.
      policy, execution: as in `load`, if `reasoner` is a directory.
      **options: the keywords of `Reasoner.evaluate`.

    Returns:
      What `gmh evaluate --json` prints.
    """
    if not isinstance(reasoner, Reasoner) and _is_pretrained(reasoner):
        reading = {name: options.pop(name) for name in _FILE_OPTIONS if name in options}
        reasoner, data = _load_pretrained(data, policy, execution, **reading), None
        _log.info("%s", format_dataset_summary(reasoner.data))
    elif not isinstance(reasoner, Reasoner):
        reading = {name: options.pop(name) for name in _GRAPH_OPTIONS if name in options}
        reasoner = load(reasoner, policy=policy, execution=execution, **reading)
    elif policy is not None or execution not in ("auto", reasoner.ranker.profile.name):
        raise InputError("A Reasoner keeps its `policy` and `execution`. Pass them to gmh.load or gmh.train.")
    return reasoner.evaluate(split, data, **options)


def _is_pretrained(run: PathLike) -> bool:
    return run == PRETRAINED and read_manifest(Path(run)) is None


def _load_pretrained(source: Any, policy: Any, execution: str, **reading: Any) -> Reasoner:
    option = format_option("run", PRETRAINED)
    if source is None:
        raise InputError(f"{option} has no graph of its own. Name one with {format_option('data')}.")
    if policy is not None:
        raise InputError(f"{option} is flow, which has no policy. Omit {format_option('policy')}.")
    with use_profile(execution):
        return PretrainedReasoner(load_packaged_model(), load_dataset(source, **reading))


def _resolve_settings(data: Dataset, options: dict[str, Any], scorer: PathLike | None) -> tuple[Settings, Run | None]:
    """Returns the settings, and the run that `scorer` names if it is a directory."""
    speedup = all_gather_scalar(measure_speedup())[0] if options.get("max_minutes") else 1
    if scorer is None or scorer in (*SCORERS, "none"):
        return resolve_settings(data, options, None if scorer is None else str(scorer), speedup), None
    scorer_run = _open_scorer_run(Path(scorer).expanduser(), data)
    settings = resolve_settings(data, options, scorer_run.settings, speedup)
    digest = hashlib.sha256(scorer_run.scorer_stage.weights_path.read_bytes()).hexdigest()
    return dataclasses.replace(settings, scorer_digest=digest), scorer_run


def _open_scorer_run(path: Path, data: Dataset) -> Run:
    if not path.is_dir():
        raise InputError(
            f"{format_option('scorer')} must be one of {', '.join(SCORERS)}, none, or a run directory,"
            f" not {str(path)!r}."
        )
    scorer_run, option = open_run(path), format_option("scorer", path)
    if scorer_run.settings.scorer is None or not scorer_run.scorer_stage.is_finished():
        raise InputError(f"{option} holds no finished scorer. Train one there, or name a scorer to train now.")
    if scorer_run.data.digest != data.digest:
        raise InputError(f"{option} was trained on other data. Name a scorer to train on this data.")
    return scorer_run
