"""Trains and measures an experiment's runs. Finished runs and measurements are stored, and shared by experiments."""

import hashlib
import json
import logging
import time
from dataclasses import dataclass, field
from pathlib import Path

from gmh_jax import api
from gmh_jax.config import SCORER_PREFIX, SCORERS, Settings
from gmh_jax.data.dataset import Dataset, make_dataset
from gmh_jax.data.generators.long_distance import DEFAULT_DISTANCES, DEFAULT_MAX_PAIRS, generate_long_distance_splits
from gmh_jax.data.sources import load_dataset
from gmh_jax.defaults.resolve import resolve_settings
from gmh_jax.experiments.catalogue import LONG_DISTANCE_SOURCES, Experiment, Options
from gmh_jax.experiments.measurements import RunRecord, measure_exploration, measure_ranks, measure_time
from gmh_jax.experiments.workload import Workload
from gmh_jax.runs.directory import Run, open_run
from gmh_jax.runs.files import read_json, write_json
from gmh_jax.runs.schema import RESULT_FILE, encode_settings

_RECORD_FILE = "experiment.json"
_UNPREFIXED_SCORER_OPTIONS = ("preset", "max_minutes")
"""The options of `Runner.options` that apply to a scorer, in addition to those with SCORER_PREFIX."""

_log = logging.getLogger(__name__)

Results = dict[str, list[RunRecord]]
"""Maps each system to one record per seed."""


@dataclass(frozen=True)
class Runner:
    """Runs experiments in `output_directory`, with the seeds from 0 to `seed_count - 1`."""

    output_directory: Path
    seed_count: int = 1
    options: Options = field(default_factory=dict)  # For every system, such as `max_minutes`.
    data_root: Path | None = None  # A directory that holds the benchmarks by name.
    show_progress: bool = True

    def run_experiment(self, experiment: Experiment, dataset_name: str) -> Results:
        """Trains and measures every system on the benchmark or path `dataset_name`, reusing stored results."""
        data = self._load_dataset(dataset_name)
        results: Results = {system: [] for system in experiment.systems}
        for system, options in experiment.systems.items():
            for seed in range(self.seed_count):
                run_directory = self._train_system(dataset_name, data, {"model": "gmh", **options, "seed": seed})
                results[system].append(_measure_run(run_directory, experiment))
        return results

    def _load_dataset(self, name: str) -> Dataset:
        if name in LONG_DISTANCE_SOURCES:
            splits = generate_long_distance_splits(
                self._load_dataset(LONG_DISTANCE_SOURCES[name]), DEFAULT_DISTANCES, DEFAULT_MAX_PAIRS
            )
            return make_dataset(splits.pop("train"), splits, splits.pop("graph"))
        return load_dataset(self.data_root / name if self.data_root else name)

    def _train_system(self, dataset_name: str, data: Dataset, system_options: Options) -> Path:
        """Returns the directory of a finished run. Systems that resolve to equal settings share one."""
        options = dict(self.options)
        if system_options["model"] in SCORERS:
            options = {name: value for name, value in options.items() if _is_scorer_option(name)}
        options.update(system_options)
        scorer = options.pop("scorer", None)
        settings = resolve_settings(data, options, scorer)
        directory = self.output_directory / "runs" / Path(dataset_name).name / make_run_name(data, settings)
        if Run(directory, settings, data).is_finished:
            return directory
        # Walkers share a separately trained scorer. Flow trains its scorer, which it sizes to its time budget.
        if settings.walker and settings.scorer:
            scorer_options = {"model": settings.scorer.name, "seed": settings.seed}
            scorer = _find_run_with_folds(self._train_system(dataset_name, data, scorer_options))
            options = {name: value for name, value in options.items() if not name.startswith(SCORER_PREFIX)}
        _log.info("Training %s on %s into %s.", options, dataset_name, directory)
        start_time = time.monotonic()
        api.train(data, out=directory, scorer=scorer, progress=self.show_progress, **options)
        write_json(directory / _RECORD_FILE, RunRecord(options=options, minutes=(time.monotonic() - start_time) / 60))
        return directory


def make_run_name(data: Dataset, settings: Settings) -> str:
    """Returns the name of a run's directory. Changing the hash would make every stored experiment train again."""
    digest = hashlib.sha256(json.dumps([data.digest, encode_settings(settings)]).encode()).hexdigest()
    return f"{settings.model}-{digest[:10]}"


def _is_scorer_option(name: str) -> bool:
    return name.startswith(SCORER_PREFIX) or name in _UNPREFIXED_SCORER_OPTIONS


def _measure_run(directory: Path, experiment: Experiment) -> RunRecord:
    """Returns the run's record, after adding and storing the measurements of `experiment` that it lacks."""
    path = directory / _RECORD_FILE
    record: RunRecord = read_json(path) if path.exists() else {}
    required_names = {experiment.split, *{"time", "exploration"}.intersection(experiment.analyses)}
    if missing_names := required_names - record.keys():
        reasoner = api.load(directory)
        ranker, data = reasoner.ranker, reasoner.data
        if "exploration" in missing_names:
            record["exploration"] = measure_exploration(ranker, data)
        if experiment.split in missing_names:
            record[experiment.split] = measure_ranks(ranker, data, experiment.split)
        if "time" in missing_names:
            record["time"] = measure_time(Workload(reasoner.settings, data, ranker, ranker.world))
        write_json(path, record)
    record["metrics"] = record[experiment.split]
    return record


def _find_run_with_folds(scorer_directory: Path) -> Path:
    """Returns a finished sibling run that has this scorer and trained its folds, or else `scorer_directory`."""
    scorer_bytes = open_run(scorer_directory).scorer_stage.weights_path.read_bytes()
    for fold_path in sorted(scorer_directory.parent.glob("*/fold0.safetensors")):
        directory = fold_path.parent
        if (directory / RESULT_FILE).exists() and (directory / "scorer.safetensors").read_bytes() == scorer_bytes:
            return directory
    return scorer_directory
