"""An open run directory: its settings and a copy of its data, beside the files of its stages. See docs/runs.md."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gmh_jax.calibration.fact_confidence import FactModel
from gmh_jax.calibration.logistic import LogisticModel
from gmh_jax.config import Settings
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.permissions import add_source_paths
from gmh_jax.data.relations.statistics import RelationStatistics
from gmh_jax.errors import InputError, format_command
from gmh_jax.families import NO_CUSTOM_PARTS, CustomParts
from gmh_jax.runs import files, schema
from gmh_jax.runs.stage import Stage
from gmh_jax.runtime.distributed import run_on_leader


@dataclass(frozen=True)
class Run:
    """A run directory, which need not exist yet.

    Attributes:
      path: the directory.
      settings, data: what it is trained with.
      option_names: the options that the user set.
      custom_parts: the user's own policy and reward. They are not stored.
    """

    path: Path
    settings: Settings
    data: Dataset
    option_names: tuple[str, ...] = ()
    custom_parts: CustomParts = NO_CUSTOM_PARTS

    @property
    def model_stage(self) -> Stage:
        return Stage(self.path, schema.MODEL_STAGE)

    @property
    def scorer_stage(self) -> Stage:
        """The stage of the scorer that was trained on all known facts, which may be the run's model."""
        return Stage(self.path, schema.SCORER_STAGE) if self.settings.scorer_training else self.model_stage

    @property
    def ensemble_stages(self) -> list[Stage]:
        """The stages of the scorer that the model uses and then of each fold's. Empty if it uses none."""
        fold_stages = (Stage(self.path, schema.FOLD_STAGE.format(index=index)) for index in range(self.settings.folds))
        return [self.scorer_stage, *fold_stages] if self.settings.scorer_training else []

    @property
    def is_finished(self) -> bool:
        return (self.path / schema.RESULT_FILE).exists()

    def read_result(self) -> dict[str, Any] | None:
        """Returns None until the run is finished."""
        return files.read_json(self.path / schema.RESULT_FILE) if self.is_finished else None

    @run_on_leader
    def write_result(self, result: Mapping[str, Any]) -> None:
        files.write_json(self.path / schema.RESULT_FILE, result)

    def read_conditional_model(self) -> LogisticModel | None:
        return self._read_optional(schema.CONDITIONAL_MODEL_FILE, schema.decode_logistic_model)

    @run_on_leader
    def write_conditional_model(self, model: LogisticModel) -> None:
        files.write_arrays(self.path / schema.CONDITIONAL_MODEL_FILE, schema.encode_logistic_model(model))

    def read_fact_model(self) -> FactModel | None:
        return self._read_optional(schema.FACT_MODEL_FILE, schema.decode_fact_model)

    @run_on_leader
    def write_fact_model(self, model: FactModel) -> None:
        files.write_arrays(self.path / schema.FACT_MODEL_FILE, schema.encode_fact_model(model))

    def read_statistics(self) -> RelationStatistics | None:
        """Returns those of the training graph, if the model reads any and its training has started."""
        return self._read_optional(schema.STATISTICS_FILE, schema.decode_statistics)

    @run_on_leader
    def write_statistics(self, statistics: RelationStatistics) -> None:
        files.write_arrays(self.path / schema.STATISTICS_FILE, schema.encode_statistics(statistics))

    def read_rejected(self) -> np.ndarray:
        """Returns the facts [facts, 3] that the training's verdicts rejected."""
        facts = self._read_optional(schema.REJECTED_FILE, lambda arrays: arrays[schema.REJECTED_KEY])
        return self.data.graph[:0] if facts is None else facts

    @run_on_leader
    def write_rejected(self, facts: np.ndarray) -> None:
        if not np.array_equal(facts, self.read_rejected()):  # A finished run may be read-only.
            files.write_arrays(self.path / schema.REJECTED_FILE, {schema.REJECTED_KEY: facts})

    def _read_optional[Value](self, file_name: str, decode: Callable[[schema.Arrays], Value]) -> Value | None:
        path = self.path / file_name
        with files.report_read_errors(path):
            return decode(files.read_arrays(path)[0]) if path.exists() else None


def read_manifest(directory: Path) -> schema.Manifest | None:
    """Returns None if `directory` holds no run. Raises InputError if its format is newer than this version's."""
    path = directory / schema.MANIFEST_FILE
    if not path.is_file():
        return None
    with files.report_read_errors(path):
        stored = files.read_json(path)
        if (version := schema.get_format(stored)) > schema.FORMAT:
            raise InputError(
                f"{directory} has format {version}, but this version reads up to {schema.FORMAT}. Upgrade gmh_jax."
            )
        return schema.decode_manifest(stored)


def open_run(directory: Path) -> Run:
    """Reads the settings and the data of a run directory of any released format."""
    if (manifest := read_manifest(directory)) is None:
        raise InputError(
            f"{directory} is not a run directory: it has no {schema.MANIFEST_FILE}."
            f" Name a directory that {format_command('train')} wrote."
        )
    names_path, facts_path, labels_path = (
        directory / name for name in (schema.NAMES_FILE, schema.FACTS_FILE, schema.LABELS_FILE)
    )
    names, (facts, _) = files.read_json(names_path), files.read_arrays(facts_path)
    labels = files.read_json(labels_path) if labels_path.exists() else {}
    with files.report_read_errors(names_path):
        data = add_source_paths(schema.decode_dataset(names, facts, labels, manifest.origin), names_path)
    if data.digest != manifest.data_digest:
        reason = f"its digest with {schema.NAMES_FILE} differs from the one in {schema.MANIFEST_FILE}"
        raise files.make_corrupt_file_error(facts_path, reason)
    if (attributes_path := directory / schema.ATTRIBUTES_FILE).exists():
        with files.report_read_errors(attributes_path):
            data = replace(data, attributes=schema.decode_attributes(*files.read_arrays(attributes_path)))
    return Run(directory, manifest.settings, data, manifest.option_names)
