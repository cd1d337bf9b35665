"""`gmh` and the scripts as programs."""

import json
import runpy
import subprocess
import sys

import pytest

from gmh_jax.cli import main
from gmh_jax.cli.commands import COMMANDS
from tests.cli.optimised_process import run_optimised_gmh
from tests.support.processes import REPOSITORY_DIRECTORY

pytestmark = pytest.mark.slow


def run_python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=True)


def trace_imports(*arguments):
    """Runs `gmh` in a new process. Returns its stdout and the modules that it imported."""
    process = run_python("-X", "importtime", "-m", "gmh_jax", *arguments)
    return process.stdout, {line.split("|")[-1].strip() for line in process.stderr.splitlines()}


@pytest.fixture
def run_script(monkeypatch, capsys):
    """Returns a function that runs a script as `__main__` in this process, to reuse its imports and compilations."""
    monkeypatch.setattr(main, "_prepare_process", lambda command: None)

    def run_as_main(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        with pytest.raises(SystemExit) as exit_info:
            runpy.run_path(str(REPOSITORY_DIRECTORY / script), run_name="__main__")
        stdout, stderr = capsys.readouterr()
        assert exit_info.value.code == 0, stderr
        return stdout

    return run_as_main


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_does_not_import_jax(command):
    stdout, modules = trace_imports(*command.split(), "--help")
    assert stdout.startswith("Usage: gmh")
    assert "absl.flags" in modules
    assert "jax" not in modules


def test_inspect_counts_umls_without_importing_jax(shared):
    stdout, modules = trace_imports("inspect", f"--data={shared}/data/umls", "--json")
    expected = {"entities": 135, "relations": 46, "facts": 6529, "splits": {"train": 5216, "valid": 652, "test": 661}}
    assert json.loads(stdout).items() >= expected.items()
    assert "jax" not in modules


def test_scripts_run_from_data_to_answers(run_script, tmp_path):
    data_directory = tmp_path / "data"
    run_directory = tmp_path / "run"
    training_flags = (f"--data={data_directory}", "--model=transe", "--dim=8", "--epochs=1")
    run_flag = f"--run={run_directory}"

    run_python(REPOSITORY_DIRECTORY / "data_prep/generate_league.py", f"--out={data_directory}")
    summary = json.loads(run_script("data_prep/prepare.py", *training_flags))
    run_script("launch/train.py", f"--out={run_directory}", *training_flags)
    assert summary["settings"] == json.loads((run_directory / "run.json").read_text())["settings"]
    metrics = json.loads(run_script("launch/evaluate.py", run_flag, "--json"))
    assert metrics["tail"]["count"] == summary["splits"]["test"]
    assert "(no path)" in run_script("launch/predict.py", run_flag, "--head=Player 01", "--relation=teammate")
    rates = json.loads(run_script("launch/benchmark.py", "--steps=1", *training_flags))
    assert rates["train_queries_per_second"] > 0
    assert json.loads(run_script("launch/completion.py", run_flag))["100"]["count"] == 100
    assert "umls" in run_script("data_prep/download.py", "--help")


def test_independent_checker_confirms_metrics_and_paths_on_umls(shared, tmp_path):
    checker = shared / "tools/check_answers.py"
    data_directory = shared / "data/umls"
    run_directory = tmp_path / "run"
    queries_path = tmp_path / "queries"
    answers_path = tmp_path / "answers"
    training_flags = ("--epochs=1", "--folds=0", "--validations=1", "--scorer_epochs=12", "--scorer_validations=1")

    run_optimised_gmh("train", f"--data={data_directory}", f"--out={run_directory}", *training_flags)
    queries_path.write_text(run_python(checker, "queries", data_directory).stdout)
    answers = run_optimised_gmh(
        "predict", f"--run={run_directory}", f"--queries={queries_path}", "--top_k=135", "--json"
    )
    answers_path.write_text(answers)
    expected = json.loads(run_python(checker, "score", data_directory, answers_path).stdout)
    actual = json.loads(run_optimised_gmh("evaluate", f"--run={run_directory}", "--json"))

    assert expected["paths"] > 10_000
    assert expected["false_paths"] == 0
    assert actual["tail"]["mrr"] > 0.85
    for direction in ("tail", "head", "both"):
        # The checker computes no mean rank, since a list of answers can lack the target.
        metrics = {name: value for name, value in actual[direction].items() if name != "mean_rank"}
        assert metrics == pytest.approx(expected[direction], abs=1e-3)
