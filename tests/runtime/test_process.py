import os
import subprocess
import sys

import pytest

import gmh_jax as gmh
from gmh_jax.runtime import cpu, throughput
from tests.support.processes import start_python


@pytest.mark.parametrize(("keywords", "expected"), [({}, "false"), ({"preallocate": True}, "true")])
def test_tune_process_preallocates_only_on_request(monkeypatch, keywords, expected):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")
    gmh.tune_process(**keywords)
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == expected


@pytest.mark.parametrize(
    ("environment", "has_plugin", "should_reexecute"),
    [
        ({}, False, True),
        ({}, True, False),
        ({"JAX_PLATFORMS": "cpu"}, True, True),
        ({"CUDA_VISIBLE_DEVICES": ""}, True, True),
        ({"JAX_PLATFORMS": "cuda,cpu"}, False, False),
    ],
)
def test_reexecute_with_huge_pages_requires_cpu_backend(monkeypatch, environment, has_plugin, should_reexecute):
    execve_calls = []
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(os, "execve", lambda *arguments: execve_calls.append(arguments))
    monkeypatch.setattr(sys, "orig_argv", ["python", *sys.argv])
    monkeypatch.setattr(cpu, "_has_huge_pages", lambda: True)
    monkeypatch.setattr(cpu.importlib.util, "find_spec", lambda _: has_plugin)
    cpu.reexecute_with_huge_pages()
    assert bool(execve_calls) == should_reexecute


@pytest.mark.parametrize(("ratio", "expected"), [(0.3, 1), (1.9, 1), (5, 4), (300, 256)])
def test_measure_speedup_rounds_down_to_a_power_of_two(monkeypatch, ratio, expected):
    monkeypatch.setattr(throughput, "measure_rows_per_second", lambda: ratio * throughput._REFERENCE_ROWS_PER_SECOND)
    assert throughput.measure_speedup() == expected


@pytest.mark.slow
def test_train_command_finishes_after_stdout_closes(marriage, tmp_path):
    flags = [f"--data={marriage}", f"--out={tmp_path}", "--model=complex", "--dim=8", "--epochs=2"]
    process = start_python("-m", "gmh_jax", "train", *flags, stderr=subprocess.STDOUT)
    process.stdout.close()
    assert process.wait(timeout=300) == 0
    assert gmh.load(tmp_path).result["epochs"] == 2
