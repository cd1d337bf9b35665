"""Running `train` again on a run directory: changed defaults, larger budgets, and locks."""

import dataclasses
import errno
import fcntl
import json
import os
import socket
from types import SimpleNamespace

import pytest

import gmh_jax as gmh
from gmh_jax import api
from gmh_jax.data import sources
from gmh_jax.defaults import scorer
from gmh_jax.evaluation import search
from gmh_jax.runs import lock
from gmh_jax.runs.stage import Stage, read_metrics
from gmh_jax.runtime import distributed
from gmh_jax.training import schedule
from tests.support.graphs import generate_marriage_splits
from tests.support.runs import SCORER_OPTIONS


def interrupt_training(monkeypatch, data, directory, **options):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Stage, "finish", lambda *_: 1 / 0)
        gmh.train(data, out=directory, **options)


def test_train_resumes_with_stored_settings_and_split_after_defaults_change(tmp_path, monkeypatch):
    facts, options = generate_marriage_splits()["train"], SCORER_OPTIONS | {"epochs": 2, "validations": 1}
    interrupt_training(monkeypatch, facts, tmp_path, **options)
    stored = gmh.load(tmp_path)
    choose_defaults, hold_out_splits = scorer.choose_scorer_defaults, sources.hold_out_splits
    monkeypatch.setattr(
        scorer, "choose_scorer_defaults", lambda *arguments: choose_defaults(*arguments) | {"dropout": 0.9}
    )
    monkeypatch.setattr(
        sources, "hold_out_splits", lambda data, names, seed: change_split(hold_out_splits, data, names, seed)
    )
    assert gmh.load_dataset(facts).digest != stored.data.digest
    resumed = gmh.train(facts, out=tmp_path, **options)
    assert (resumed.settings, resumed.data.digest) == (stored.settings, stored.data.digest)
    assert resumed.result["epochs"] == 2


def change_split(hold_out_splits, data, names, seed):
    """Another choice of held-out facts under the same seed."""
    split = hold_out_splits(data, names, seed + 1)
    return dataclasses.replace(split, origin=dataclasses.replace(split.origin, split_seed=seed))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"dim": None}, "scorer.dim is 8"), ({"epochs": 1}, "epochs is 2 there and 1"), ({"scorer_dropout": 0.5}, "drop")],
)
def test_train_refuses_a_dropped_or_changed_option(marriage, tmp_path, change, message):
    options = SCORER_OPTIONS | {"epochs": 2, "validations": 1}
    gmh.train(marriage, out=tmp_path, **options)
    with pytest.raises(gmh.InputError, match=message):
        gmh.train(marriage, out=tmp_path, **options | change)


def test_larger_budget_continues_a_run_that_its_budget_stopped(marriage, tmp_path, monkeypatch):
    """On a clock that moves one second with each update."""
    rates, get_rate = [], schedule.TrainingSchedule.get_learning_rate
    for module in (distributed, search):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: float(len(rates))))
    monkeypatch.setattr(
        schedule.TrainingSchedule, "get_learning_rate", lambda *args: rates.append(get_rate(*args)) or rates[-1]
    )
    monkeypatch.setattr(api, "measure_speedup", lambda: 1)
    options = SCORER_OPTIONS | {"validations": 2, "start_time": 0.0}
    short = gmh.train(marriage, out=tmp_path, max_minutes=0.01, **options).result
    assert (len(rates), short["stopped_by_budget"]) == (1, True)
    assert gmh.train(marriage, out=tmp_path, max_minutes=0.01, **options).result == short

    extended = gmh.train(marriage, out=tmp_path, max_minutes=60, **options).result
    assert (extended["epochs"], extended["stopped_by_budget"]) == (20, False)
    assert extended["train_queries"] == 32 * len(rates)
    assert extended["valid"]["both"]["mrr"] > 2 * short["valid"]["both"]["mrr"]
    assert gmh.train(marriage, out=tmp_path, max_minutes=1, **options).result == extended
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["max_minutes"] == 60


def test_more_epochs_continue_a_finished_run(marriage, tmp_path):
    options = SCORER_OPTIONS | {"validations": 1}
    for epochs in (2, 5):
        gmh.train(marriage, out=tmp_path, **options | {"epochs": epochs})
    assert [line["epoch"] for line in read_metrics(tmp_path)] == [2, 5]


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK])
def test_lock_directory_without_flock_refuses_a_live_holder_and_replaces_a_dead_one(
    tmp_path, monkeypatch, error_number
):
    def fail(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", fail)
    monkeypatch.setattr(lock, "_LEASE_SECONDS", 1.5)
    lease = tmp_path / lock.LEASE_FILE
    with lock.lock_directory(tmp_path):
        claim = lease.read_text()
        with pytest.raises(gmh.InputError, match="Another process"), lock.lock_directory(tmp_path):
            pass
    assert socket.gethostname() in claim
    lease.write_text(claim.replace(socket.gethostname(), "other-node"))
    with lock.lock_directory(tmp_path):
        assert socket.gethostname() in lease.read_text()
