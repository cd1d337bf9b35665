"""What the stages of one training share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gmh_jax.evaluation.validation import ValidationSample
from gmh_jax.model import Variables, World
from gmh_jax.runs.directory import Run
from gmh_jax.runs.schema import StageState
from gmh_jax.training.callbacks import Callback
from gmh_jax.training.examples import assign_folds
from gmh_jax.training.final_validation import FinalValidation
from gmh_jax.training.loop import fit
from gmh_jax.training.member import Job
from gmh_jax.training.memory import report_training_memory
from gmh_jax.training.timing import TimeBudget

_MIN_STAGE_FRACTION = 0.03
"""Every stage trains for at least this fraction of a time budget. An untrained scorer would waste the rest."""


@dataclass(frozen=True)
class TrainingContext:
    run: Run
    world: World  # Without an ensemble.
    deadline: float  # On `distributed.get_leader_time`; infinite without a time budget.
    final_validation: FinalValidation
    callbacks: Sequence[Callback] = ()
    show_progress: bool = False
    max_searches: float = math.inf  # For each step after training that can use a sample of the validation facts.

    @cached_property
    def validation(self) -> ValidationSample:
        return ValidationSample(self.run.data, self.run.settings.directions)

    @cached_property
    def known_folds(self) -> np.ndarray:
        """The fold of each of `run.data.known`."""
        return assign_folds(self.run.settings, self.run.data)

    def fit(self, jobs: Sequence[Job], deadline: float) -> list[tuple[Variables, StageState]]:
        """Trains `jobs` together until `deadline`. Returns each one's best weights and final state."""
        budget = TimeBudget(deadline, _MIN_STAGE_FRACTION * 60 * self.run.settings.max_minutes)
        with report_training_memory(jobs[0].model, is_ensemble_member=jobs[0].stage != self.run.model_stage):
            return fit(jobs, budget, callbacks=self.callbacks, show_progress=self.show_progress)
