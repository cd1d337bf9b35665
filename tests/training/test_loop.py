"""The training loop, with a stub model and an injected clock."""

import dataclasses
from dataclasses import dataclass, field

import chex
import jax.numpy as jnp
import numpy as np
import pytest

import gmh_jax as gmh
from gmh_jax.config import TrainingConfig
from gmh_jax.model import Report
from gmh_jax.runs.stage import Stage, read_metrics
from gmh_jax.training import loop, step
from gmh_jax.training.member import Job
from gmh_jax.training.schedule import TrainingSchedule
from gmh_jax.training.timing import CheckpointTimer, TimeBudget, choose_dispatches_per_sync
from tests.support.runs import read_weights


@dataclass(frozen=True)
class QuadraticModel:
    """Minimises (weight - optimum) ** 2."""

    optimum: float = 1000.0
    has_separable_loss = False

    def init(self, key, world):
        return {"params": {"weight": jnp.float32(0)}}

    def loss(self, variables, world, batch, key):
        return (variables["params"]["weight"] - self.optimum) ** 2, Report({}, {})

    def select_sparse_rows(self, world, batch, key):
        return None

    def estimate_loss_bytes(self, world):
        return 4


@dataclass
class Simulation:
    """The clock and the validation of a job. A step takes 0.1 seconds."""

    mrrs: list = field(default_factory=list)
    validation_seconds: float = 0.0
    search_count: int = 10
    now: float = 0.0
    learning_rates: list = field(default_factory=list)
    validated_weights: list = field(default_factory=list)

    def __call__(self, ranker):
        self.now += self.validation_seconds
        self.validated_weights.append(float(ranker.variables["params"]["weight"]))
        return {"valid_mrr": self.mrrs.pop(0)} if self.mrrs else {}


@pytest.fixture
def simulation(monkeypatch):
    simulation, get_learning_rate = Simulation(), TrainingSchedule.get_learning_rate

    def take_step(*arguments):
        simulation.now += 0.1
        simulation.learning_rates.append(get_learning_rate(*arguments))
        return simulation.learning_rates[-1]

    monkeypatch.setattr(TrainingSchedule, "get_learning_rate", take_step)
    monkeypatch.setattr(loop, "compile_and_time_search", lambda *_: 0.0)
    return simulation


@pytest.fixture
def fit(simulation, tmp_path):
    """Returns a function that trains the stub, at 4 steps per epoch, and returns its best weight and final state."""

    def fit(deadline=np.inf, callbacks=(), final_search_count=0, optimum=1000.0, **options):
        config = TrainingConfig(**{"epochs": 20, "validations": 20, "batch_size": 2, "learning_rate": 0.1} | options)
        examples, model = np.zeros((8, 4), np.int32), QuadraticModel(optimum)
        job = Job(Stage(tmp_path, "model"), model, config, examples, None, None, simulation, 0, final_search_count)
        [(variables, state)] = loop.fit([job], TimeBudget(deadline), callbacks=callbacks, clock=lambda: simulation.now)
        return float(variables["params"]["weight"]), state

    return fit


def test_fit_traces_update_once_across_steps_and_schedules(fit, monkeypatch, tmp_path):
    chex.clear_trace_counter()
    monkeypatch.setattr(step, "apply_gradients", chex.assert_max_traces(step.apply_gradients, n=1))
    assert fit(optimum=7.0)[1].step == 80
    Stage(tmp_path, "model").reopen()
    assert fit(optimum=7.0, epochs=21, learning_rate=0.2)[1].step == 84


def test_fit_stops_early_and_returns_best_weights(fit, simulation, tmp_path):
    simulation.mrrs = [0.1, 0.5, 0.4, 0.3, 0.45, 0.9]
    weight, state = fit(patience=3)
    assert len(simulation.validated_weights) == len(read_metrics(tmp_path)) == 5
    assert weight == simulation.validated_weights[1] != simulation.validated_weights[4]
    assert (state.best_mrr, state.is_stopped_by_budget) == (0.5, False)


def test_fit_measures_saved_weights_again_on_another_validation_sample(fit, simulation, tmp_path):
    simulation.mrrs = [0.9, 0.3, 0.5]
    first_weight, _ = fit(validations=1)
    Stage(tmp_path, "model").reopen()
    simulation.search_count += 1
    weight, state = fit(validations=1, epochs=40)
    assert simulation.validated_weights == [first_weight, first_weight, weight]
    assert (state.best_mrr, weight > first_weight) == (0.5, True)


def test_fit_compresses_schedule_into_time_budget(fit, simulation):
    _, state = fit(deadline=60, epochs=100_000)
    assert 55 < simulation.now <= 60.3
    assert simulation.learning_rates[-1] < 0.02 * max(simulation.learning_rates)
    assert state.is_stopped_by_budget


def test_fit_reserves_time_for_final_searches_after_slow_validation(fit, simulation):
    simulation.validation_seconds = 2
    fit(deadline=60, epochs=100_000, final_search_count=3 * simulation.search_count)
    assert 45 < simulation.now <= 60 - 6
    assert 1 < len(simulation.validated_weights) < 10


def test_fit_raises_on_non_finite_loss_and_keeps_last_good_weights(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(TrainingSchedule, "get_learning_rate", lambda _, config, step, now: 0.05 if step < 50 else 1e30)
    with pytest.raises(gmh.NonFiniteError, match=r"last good weights.*`learning_rate`"):
        fit()
    assert 0 < read_metrics(tmp_path)[-1]["step"] <= 50
    chex.assert_tree_all_finite(read_weights(tmp_path))
    assert "model.checkpoint.safetensors" in read_weights(tmp_path)


def test_fit_passes_each_validation_to_callbacks(fit, simulation, tmp_path):
    simulation.mrrs, events = [0.2, 0.1, 0.3], []
    fit(validations=3, callbacks=[events.append, lambda event: 17])
    assert [{"stage": event.stage, **event.metrics} for event in events] == read_metrics(tmp_path)
    assert [(event.step, event.is_best) for event in events] == [(27, True), (54, False), (80, True)]
    assert [event.variables["params"]["weight"] for event in events] == simulation.validated_weights


def test_fit_ends_stage_when_callback_returns_true_also_after_resuming(fit):
    weight, state = fit(callbacks=[lambda event: np.int32(event.step) >= 12])
    assert (state.step, state.is_stopped_by_budget) == (12, False)
    assert fit() == (weight, state)


def test_checkpoint_timer_lengthens_interval_after_slow_save():
    timer = CheckpointTimer(last_save_time=0)
    assert [timer.is_due(now, is_validation_next=False) for now in (4, 6)] == [False, True]
    timer.record_save(10, 12)
    assert [timer.is_due(now, is_validation_next=False) for now in (50, 53)] == [False, True]
    assert timer.is_due(14, is_validation_next=True)


def test_time_budget_grants_min_seconds_and_limits_validation_time():
    budget = TimeBudget(deadline=10, min_seconds=3)
    assert budget.get_training_deadline(start_time=20, search_seconds=1) == 23
    assert [budget.allows_validation(seconds, 10) for seconds in (1, 2)] == [True, False]
    assert TimeBudget().allows_validation(9, 10)


@pytest.mark.parametrize(("seconds", "expected"), [(10.0, 1), (0.1, 4), (0.0, 8)])
def test_choose_dispatches_per_sync_follows_speed_with_bounded_growth(seconds, expected):
    assert choose_dispatches_per_sync(2, 2, seconds) == expected


def test_get_learning_rate_warms_up_then_decays():
    schedule, config = TrainingSchedule(1000, np.inf, 0, 0), TrainingConfig(learning_rate=1.0)
    rates = [schedule.get_learning_rate(config, step, 0) for step in (0, 500, 1000)]
    assert rates == pytest.approx([1 / 30, 0.505, 0.01])
    assert schedule.get_learning_rate(dataclasses.replace(config, schedule="constant"), 1000, 0) == 1
