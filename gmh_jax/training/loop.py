"""The one training loop: it alternates updates with validations, and checkpoints in between."""

import logging
import math
from collections.abc import Callable, Sequence

import jax
from tqdm import tqdm

from gmh_jax.evaluation.validation import compile_and_time_search
from gmh_jax.model import Variables
from gmh_jax.runs.schema import StageState
from gmh_jax.runtime import distributed
from gmh_jax.runtime.signals import defer_signals
from gmh_jax.training.callbacks import Callback
from gmh_jax.training.dispatch import compile_dispatcher
from gmh_jax.training.member import Job, Member
from gmh_jax.training.timing import CheckpointTimer, TimeBudget, choose_dispatches_per_sync

_log = logging.getLogger(__name__)

_BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"

Clock = Callable[[], float]
"""Returns the time in seconds, equal in every process."""


def fit(
    jobs: Sequence[Job],
    budget: TimeBudget,
    *,
    callbacks: Sequence[Callback] = (),
    show_progress: bool = False,
    clock: Clock = distributed.get_leader_time,
) -> list[tuple[Variables, StageState]]:
    """Trains `jobs` together, each as it would train alone, from their checkpoints if they have any.

    Args:
      jobs: with the same model, configuration, batch size and shapes.
      budget: for all of them, on `clock`.
      callbacks: called after each validation of each job.
      show_progress: whether to draw a progress bar on stderr.
      clock: the source of time.

    Returns:
      Each job's best weights and its final state.
    """
    members = [Member(job) for job in jobs]
    loop = _TrainingLoop(members, budget, callbacks, clock)
    with tqdm(
        desc=jobs[0].stage.name if len(jobs) == 1 else "scorers",
        total=1.0,
        initial=loop.progress,
        bar_format=_BAR_FORMAT,
        mininterval=1,
        disable=not (show_progress and distributed.is_leader()),
    ) as progress_bar:
        while active_members := [member for member in members if not member.is_finished]:
            loop.train_until_validation(active_members, progress_bar)
            loop.validate(active_members, progress_bar)
    return [member.load_result() for member in members]


class _TrainingLoop:
    """Runs the members' updates in one compiled program, on a timeline that they share."""

    def __init__(self, members: list[Member], budget: TimeBudget, callbacks: Sequence[Callback], clock: Clock) -> None:
        self._members, self._budget, self._callbacks, self._clock = members, budget, callbacks, clock
        first_member, job = members[0], members[0].job
        self._dispatcher = compile_dispatcher(
            job.model,
            job.config,
            tuple(member.train_state for member in members),
            [member.inputs for member in members],
            first_member.batch_size,
            math.ceil(first_member.total_steps / job.config.validations),
        )
        search_seconds = compile_and_time_search(first_member.ranker, job.examples)
        validation_start_time = clock()
        for member in members:
            member.validate_saved_weights()
        self._start_time = clock()
        self._checkpoint_timer = CheckpointTimer(self._start_time)
        self._validation_seconds, self._dispatches_per_sync = self._start_time - validation_start_time, 1
        self._set_deadlines(distributed.all_gather_scalar(search_seconds)[0])

    @property
    def progress(self) -> float:
        return min(member.state.progress for member in self._members)

    def train_until_validation(self, members: list[Member], progress_bar: tqdm) -> None:
        """Updates `members` until their validations are due. A signal to any process checkpoints and stops all."""
        for member in members:
            member.schedule_validation()
        while not self._is_validation_due():
            with defer_signals() as pending_signals:
                stop_signal = 0
                while not stop_signal and not self._is_validation_due():
                    now = self._run_updates()
                    stop_signal = int(max(distributed.all_gather_scalar(pending_signals[0] if pending_signals else 0)))
                    if stop_signal or self._checkpoint_timer.is_due(now, is_validation_next=self._is_validation_due()):
                        self._save_checkpoints(members)
                    progress_bar.update(self.progress - progress_bar.n)
                if stop_signal:
                    progress_bar.close()
                    for member in members:
                        name, step = member.job.stage.name, member.state.step
                        _log.info("%s: saved at step %d. The same command resumes.", name, step)
                    pending_signals.append(stop_signal)

    def validate(self, members: list[Member], progress_bar: tqdm) -> None:
        """Validates and checkpoints `members`. A time budget may skip any validation but a member's last."""
        start_time = self._clock()
        for member in members:
            member.state.validation_progress = 0.0
        if not self._budget.allows_validation(self._validation_seconds, start_time - self._start_time):
            members = [member for member in members if member.state.progress == 1]
        if not members:
            return
        mrr, *_ = [member.validate(self._callbacks) for member in members]
        progress_bar.set_postfix({} if mrr is None else {"valid_mrr": f"{mrr:.4f}"}, refresh=False)
        search_count = sum(member.job.validation.search_count for member in members)
        self._set_deadlines((self._clock() - start_time) / max(search_count, 1))
        self._save_checkpoints(members)
        self._validation_seconds += self._checkpoint_timer.last_save_time - start_time

    def _is_validation_due(self) -> bool:
        return all(member.is_validation_due for member in self._members)

    def _run_updates(self) -> float:
        """Queues some dispatches, waits for them, and returns the time. Only here does the host wait for updates."""
        members, start_time = self._members, self._clock()
        update_counts, pending_metrics = list[list[int]](), list[dict[str, jax.Array]]()
        while not update_counts or (len(update_counts) < self._dispatches_per_sync and not self._is_validation_due()):
            updates = [member.plan_updates(self._dispatcher.max_steps, start_time) for member in members]
            train_states, metrics = self._dispatcher.run(tuple(member.train_state for member in members), updates)
            for member, train_state in zip(members, train_states, strict=True):
                member.train_state = train_state
            update_counts.append(list(map(len, updates)))
            pending_metrics.append(metrics)
        host_metrics, now = jax.device_get(pending_metrics), self._clock()
        for index, member in enumerate(members):
            values: dict[str, list[float]] = {name: [] for name in host_metrics[0]}
            for counts, metrics in zip(update_counts, host_metrics, strict=True):
                for name, metric in metrics.items():
                    values[name] += metric.reshape(len(members), -1)[index, : counts[index]].tolist()
            if values["loss"]:
                member.record_metrics(values, now - start_time, now)
        self._dispatches_per_sync = choose_dispatches_per_sync(
            self._dispatches_per_sync, len(update_counts), now - start_time
        )
        return now

    def _save_checkpoints(self, members: list[Member]) -> None:
        start_time = self._clock()
        for member in members:
            member.save_checkpoint()
        self._checkpoint_timer.record_save(start_time, self._clock())

    def _set_deadlines(self, seconds_per_search: float) -> None:
        """Reserves time for the final searches at their latest speed, which changes with the machine's load."""
        search_count = sum(
            member.job.validation.search_count + member.job.final_search_count for member in self._members
        )
        deadline = self._budget.get_training_deadline(self._start_time, seconds_per_search * search_count)
        now = self._clock()
        for member in self._members:
            member.set_deadline(deadline, now)
