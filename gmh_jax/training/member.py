"""One model in training: its weights, its position in the schedule, and its files."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import jax
import numpy as np
import optax

from gmh_jax.config import TrainingConfig
from gmh_jax.errors import NonFiniteError, format_option
from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.evaluation.validation import ValidationSample
from gmh_jax.model import Model, Variables, World
from gmh_jax.runs.schema import MODEL_STAGE, Checkpoint, StageState
from gmh_jax.runs.stage import Stage
from gmh_jax.runtime import sharding
from gmh_jax.training import early_stopping
from gmh_jax.training.batches import count_epoch_steps, get_batch_size, iterate_batch_indices
from gmh_jax.training.callbacks import Callback, ValidationEvent, run_callbacks
from gmh_jax.training.dispatch import MemberInputs, Update
from gmh_jax.training.schedule import TrainingSchedule
from gmh_jax.training.step import get_compiled_config, init_train_state
from gmh_jax.training.update import TrainState

_log = logging.getLogger(__name__)

_PROGRESS_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Job:
    """One model to train."""

    stage: Stage
    model: Model
    config: TrainingConfig
    examples: np.ndarray  # [examples, 4]: head, relation, target and fold.
    train_world: World
    search_world: World
    validation: ValidationSample
    seed: int
    final_search_count: int = 0  # Searches that must fit between the end of training and the deadline.
    # Replaces the random variables with trained ones, which then compete with every later validation's.
    initialise: Callable[[Variables], Variables] | None = None


class Member:
    """The mutable state of a job, restored from its stage's files if there are any.

    Attributes:
      train_state: the weights and the optimiser's state, on the devices.
      state: the loop's counters.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        init_key, key = jax.random.split(jax.random.key(job.seed))
        self.inputs = MemberInputs(key, job.train_world, job.examples)
        self.batch_size = get_batch_size(job.config, job.examples)
        self.epoch_steps = count_epoch_steps(len(job.examples), self.batch_size)
        self.total_steps = job.config.epochs * self.epoch_steps
        train_state = init_train_state(job.model, get_compiled_config(job.config), init_key, job.train_world)
        if job.initialise:
            train_state = train_state._replace(variables=jax.device_put(job.initialise(train_state.variables)))
        train_state, self.state = _restore(job.stage, train_state)
        self.train_state = sharding.replicate(train_state)
        self._host_state: TrainState | None = None
        self._batch_indices = iterate_batch_indices(len(job.examples), self.batch_size, job.seed, self.state.step)
        self.set_deadline(math.inf, 0.0)

    @property
    def ranker(self) -> BatchRanker:
        return BatchRanker(self.job.model, self.train_state.variables, self.job.search_world)

    @property
    def is_finished(self) -> bool:
        """Whether no validation is pending, and the schedule has ended or training stops early."""
        state = self.state
        has_ended = state.progress >= 1 or early_stopping.should_stop_early(state, self.job.config.patience)
        return has_ended and not state.validation_progress

    @property
    def is_validation_due(self) -> bool:
        """False before the first step since the last validation, and True once the member is finished."""
        state = self.state
        is_reached = state.progress >= state.validation_progress - _PROGRESS_TOLERANCE
        return self.is_finished or (state.metric_step_count > 0 and is_reached)

    def set_deadline(self, deadline: float, now: float) -> None:
        """Fits the rest of the schedule into the time from `now` until `deadline`."""
        self._schedule = TrainingSchedule(self.total_steps, deadline, now, self.state.progress, self.state.first_step)

    def schedule_validation(self) -> None:
        """Sets the progress of the next validation, unless the checkpoint holds one."""
        state, validation_count = self.state, self.job.config.validations
        if not state.validation_progress:
            completed_count = math.floor(state.progress * validation_count + _PROGRESS_TOLERANCE)
            state.validation_progress = min((completed_count + 1) / validation_count, 1.0)
            state.metric_sums, state.metric_step_count = {}, 0

    def plan_updates(self, max_count: int, now: float) -> list[Update]:
        """Returns the next `max_count` updates, or those before the next validation, and counts them as taken."""
        state, updates = self.state, list[Update]()
        self._host_state = None  # On a CPU it is a view, which would keep the update from reusing the buffers.
        while len(updates) < max_count and not self.is_validation_due:
            learning_rate = self._schedule.get_learning_rate(self.job.config, state.step, now)
            updates.append(Update(next(self._batch_indices), learning_rate))
            state.step += 1
            state.metric_step_count += 1
            state.train_queries += self.batch_size
            state.progress = self._schedule.get_progress(state.step, now)
        return updates

    def record_metrics(self, metrics: dict[str, list[float]], seconds: float, now: float) -> None:
        """Accumulates the `metrics` of each update that finished in the `seconds` before `now`."""
        state = self.state
        # Unlike `sum`, plain addition gives the same total however the updates were grouped.
        state.metric_sums = {
            name: reduce(add, values, state.metric_sums.get(name, 0.0)) for name, values in metrics.items()
        }
        if not math.isfinite(state.metric_sums["loss"]):
            raise self._make_divergence_error("loss")
        state.train_seconds += seconds
        state.progress = self._schedule.get_progress(state.step, now)

    def validate_saved_weights(self) -> None:
        """Measures the saved weights if they came from `Job.initialise`, or were measured on another sample."""
        job, state = self.job, self.state
        is_unmeasured = job.initialise is not None and not state.step
        if is_unmeasured or state.validation_search_count not in (0, job.validation.search_count):
            variables, _ = job.stage.load_weights(self.train_state.variables)
            metrics = job.validation(BatchRanker(job.model, variables, job.search_world))
            state.best_mrr = metrics.get("valid_mrr", state.best_mrr)
        state.validation_search_count = job.validation.search_count

    def validate(self, callbacks: Sequence[Callback]) -> float | None:
        """Saves the weights unless earlier ones were better, and reports the metrics. Returns the validation MRR."""
        state, stage = self.state, self.job.stage
        try:
            validation_metrics = self.job.validation(self.ranker)
        except NonFiniteError:
            raise self._make_divergence_error("scores") from None
        variables, mrr = self._get_host_state().variables, validation_metrics.get("valid_mrr")
        if is_best := early_stopping.record_mrr(state, mrr):
            stage.save_weights(variables, state)
        metrics = {
            "epoch": state.step / self.epoch_steps,
            "step": state.step,
            "train_queries": state.train_queries,
            "train_seconds": state.train_seconds,
            **{name: total / state.metric_step_count for name, total in state.metric_sums.items()},
            **validation_metrics,
        }
        stage.append_metrics(metrics)
        if callbacks:
            event = ValidationEvent(stage.name, state.step, metrics, jax.tree.map(np.array, variables), is_best)
            state.is_stopped_by_callback = run_callbacks(callbacks, event)
        return mrr

    def save_checkpoint(self) -> None:
        self.job.stage.save_checkpoint(_make_checkpoint(self._get_host_state()), self.state)

    def load_result(self) -> tuple[Variables, StageState]:
        """Returns the best weights, and the final counters."""
        state, stage = self.state, self.job.stage
        if state.progress < 1 and not state.is_stopped_by_callback:
            count = state.validations_since_best
            _log.info("%s: stopped early, after %d validations without an improvement.", stage.name, count)
        state.epochs = state.step / self.epoch_steps
        state.is_stopped_by_budget = state.progress >= 1 and state.step < self.total_steps
        return stage.load_weights(self.train_state.variables)[0], state

    def _get_host_state(self) -> TrainState:
        """Copies the state to the host once after each update, and checks that it is finite."""
        if self._host_state is None:
            host_state = jax.tree.map(np.asarray, self.train_state)
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(host_state)):
                raise self._make_divergence_error("weights")
            self._host_state = host_state
        return self._host_state

    def _make_divergence_error(self, quantity: str) -> NonFiniteError:
        stage = self.job.stage
        option = format_option("learning_rate" if stage.name == MODEL_STAGE else "scorer_learning_rate")
        return NonFiniteError(
            f"Training stopped: the {quantity} became non-finite by step {self.state.step}. The last good weights are"
            f" kept in {stage.weights_path}. Train into a new directory with a lower {option}."
        )


def _restore(stage: Stage, initial_state: TrainState) -> tuple[TrainState, StageState]:
    """Returns the state of the checkpoint, or else of the weights if the run was extended, or else the initial one."""
    if stage.checkpoint_path.exists():
        checkpoint, state = stage.load_checkpoint(_make_checkpoint(initial_state))
        _log.info("%s: resuming from step %d.", stage.name, state.step)
        return _apply_checkpoint(initial_state, checkpoint), state
    stored_state = stage.read_state()
    if stored_state is None or not stored_state.is_warm_start:
        stage.save_weights(initial_state.variables, StageState())
        return initial_state, StageState()
    # The best weights continue under a new optimiser.
    state = StageState(
        step=stored_state.step,
        first_step=stored_state.step,
        train_queries=stored_state.train_queries,
        train_seconds=stored_state.train_seconds,
        best_mrr=stored_state.best_mrr,
        validation_search_count=stored_state.validation_search_count,
        validations_since_best=stored_state.validations_since_best,
    )
    variables, _ = stage.load_weights(initial_state.variables)
    train_state = initial_state._replace(variables=variables, step=initial_state.step + state.step)
    stage.save_checkpoint(_make_checkpoint(train_state), state)
    _log.info("%s: continuing from step %d.", stage.name, state.step)
    return train_state, state


def _make_checkpoint(train_state: TrainState) -> Checkpoint:
    [adam] = (state for state in train_state.optimiser if isinstance(state, optax.ScaleByAdamState))
    return Checkpoint(train_state.variables, train_state.step, adam.count, adam.mu, adam.nu)


def _apply_checkpoint(train_state: TrainState, checkpoint: Checkpoint) -> TrainState:
    adam = optax.ScaleByAdamState(checkpoint.optimiser_step, checkpoint.first_moments, checkpoint.second_moments)
    optimiser = tuple(adam if isinstance(state, optax.ScaleByAdamState) else state for state in train_state.optimiser)
    return TrainState(checkpoint.variables, optimiser, checkpoint.step)
