"""Runs that are stopped, killed, out of disk space or started twice."""

import errno
import os
import random
import shutil
import signal
import subprocess
import time

import chex
import pytest

import gmh_jax as gmh
from gmh_jax.runs import files
from gmh_jax.runs.stage import Stage
from gmh_jax.training import timing
from gmh_jax.training.schedule import TrainingSchedule
from tests.support.options import TINY_OPTIONS
from tests.support.processes import start_python
from tests.support.runs import SCORER_OPTIONS, read_metrics_without_times, read_weights

pytestmark = pytest.mark.slow


class Crash(BaseException):
    """Carries the kind of event, and the stage or file that was last written."""


def inject_crash(patch, directory, snapshot_directory, event_count):
    """Raises Crash at an event, after copying `directory` as SIGKILL would leave it: without any cleanup.

    An event is a step, the middle of writing a file, or the moment after a file is renamed.
    """
    write_bytes, get_learning_rate, file_names = files.write_bytes, TrainingSchedule.get_learning_rate, [""]

    def count_event(kind, descriptor=None):
        nonlocal event_count
        if not (event_count := event_count - 1):
            if descriptor:
                os.ftruncate(descriptor, 20)
            shutil.copytree(directory, snapshot_directory)
            raise Crash(kind, file_names[-1].partition(".")[0])

    def write_then_count(path, content):
        file_names.append(path.name)
        write_bytes(path, content)
        count_event("after")

    patch.setattr(files, "write_bytes", write_then_count)
    patch.setattr(os, "fsync", lambda descriptor: count_event("within", descriptor))
    patch.setattr(TrainingSchedule, "get_learning_rate", lambda *args: count_event("step") or get_learning_rate(*args))
    # Saves a checkpoint after each step.
    patch.setattr(timing, "_SYNC_SECONDS", 0)
    patch.setattr(timing.CheckpointTimer, "is_due", lambda *_, **__: True)


def test_resume_after_repeated_crashes_matches_uninterrupted_run(marriage, tmp_path, monkeypatch):
    options = TINY_OPTIONS | {"epochs": 1, "validations": 2, "scorer_epochs": 4, "progress": False}
    uninterrupted_run, crashes, rng = tmp_path / "uninterrupted", [], random.Random(0)
    expected = gmh.train(marriage, out=uninterrupted_run, **options)
    while True:
        directory, snapshot_directory = tmp_path / str(len(crashes)), tmp_path / str(len(crashes) + 1)
        try:
            with monkeypatch.context() as patch:
                inject_crash(patch, directory, snapshot_directory, rng.randint(2, 13) if crashes else 3)
                actual = gmh.train(marriage, out=directory, **options)
            break
        except Crash as crash:
            crashes.append(crash.args)
    assert len(crashes) >= 20
    assert {kind for kind, _ in crashes} == {"step", "within", "after"}
    assert {name for _, name in crashes} >= {"facts", "scorer", "fold0", "fold1", "model"}
    assert actual.result["valid"] == expected.result["valid"]
    chex.assert_trees_all_equal(read_weights(directory), read_weights(uninterrupted_run))
    assert read_metrics_without_times(directory) == read_metrics_without_times(uninterrupted_run)
    assert {path.name for path in directory.iterdir()} == {path.name for path in uninterrupted_run.iterdir()}


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_saves_current_step_and_releases_lock(marriage, tmp_path, signal_number):
    options = {"model": "complex", "dim": 8, "batch_size": 32, "epochs": 1_000_000, "validations": 1}
    flags = [f"--data={marriage}", f"--out={tmp_path}", *(f"--{name}={value}" for name, value in options.items())]
    # A shell's background job ignores SIGINT, and its children would inherit that.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = start_python("-m", "gmh_jax", "train", *flags, stderr=subprocess.PIPE)
    signal.signal(signal.SIGINT, previous_handler)
    try:
        while "model:" not in process.stderr.readline():  # The progress bar.
            assert process.poll() is None
        with pytest.raises(gmh.InputError, match="Another process is training"):
            gmh.train(marriage, out=tmp_path, **options)
        time.sleep(0.5)
        process.send_signal(signal_number)
        _, log = process.communicate(timeout=60)
    finally:
        process.kill()
    if signal_number != signal.SIGKILL:
        step = files.read_metadata(Stage(tmp_path, "model").checkpoint_path)["step"]
        assert process.returncode == 128 + signal_number
        assert step > 0
        assert f"saved at step {step}." in log
        assert "Traceback" not in log
    assert gmh.train(marriage, out=tmp_path, max_minutes=0.001, progress=False, **options).result["stopped_by_budget"]


@pytest.mark.parametrize("write_count", [1, 8])
def test_full_disk_keeps_checkpoint_and_run_resumes(marriage, tmp_path, monkeypatch, write_count):
    remaining_writes = iter(range(write_count))

    def sync_or_fail(_):
        if next(remaining_writes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    resumed_run, uninterrupted_run = tmp_path / "resumed", tmp_path / "uninterrupted"
    with monkeypatch.context() as patch, pytest.raises(gmh.GmhError, match=r"Cannot write .*No space left"):
        patch.setattr(os, "fsync", sync_or_fail)
        gmh.train(marriage, out=resumed_run, **SCORER_OPTIONS)
    assert not list(tmp_path.rglob("*.partial"))
    assert write_count == 1 or files.read_metadata(Stage(resumed_run, "model").checkpoint_path)["step"] > 0
    for directory in (resumed_run, uninterrupted_run):
        gmh.train(marriage, out=directory, **SCORER_OPTIONS)
    chex.assert_trees_all_equal(read_weights(resumed_run), read_weights(uninterrupted_run))


def test_diverged_run_answers_from_last_good_weights(marriage, tmp_path, monkeypatch):
    monkeypatch.setattr(TrainingSchedule, "get_learning_rate", lambda _, config, step, now: 0.05 if step < 50 else 1e30)
    with pytest.raises(gmh.NonFiniteError):
        gmh.train(marriage, out=tmp_path, **SCORER_OPTIONS)
    assert gmh.load(tmp_path).predict("000", "spouse")["answers"]
