"""One time-limited job for a GPU: the equivalence tests, each model's rates, and variants of the execution profile.

Compilation takes most of the time, so the cases compile in parallel processes. They are then timed one at a time.
"""

import dataclasses
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import IO, Any, NamedTuple

import jax

from gmh_jax.config import MODELS
from gmh_jax.data.sources import load_dataset
from gmh_jax.evaluation.protocol import rank_split
from gmh_jax.experiments.speed import UpdateTimer, measure_search_seconds
from gmh_jax.experiments.workload import Workload, make_workload
from gmh_jax.ops.profile import ACCELERATOR, CPU, ExecutionProfile, get_device, use_profile
from gmh_jax.runtime.throughput import measure_rows_per_second

Record = dict[str, Any]
"""One line of the results file. Its keys include the options of its case."""

_TIMED_DISPATCH_COUNT = 3
_REPORTED_KERNEL_COUNT = 8
_MAX_TEST_OUTPUT_LENGTH = 20_000
_MAX_TRACEBACK_LENGTH = 3000


class Case(NamedTuple):
    """One benchmark: a model's options on a dataset, under an execution profile."""

    dataset: str
    options: Mapping[str, Any]
    variant: str = "default"
    profile: ExecutionProfile = ACCELERATOR
    member_count: int = 1


def list_cases() -> list[Case]:
    """Returns the cases in descending priority, since a timeout drops the last."""
    multihop = {"model": "multihop", "preset": "paper"}
    gmh = {"model": "gmh"}
    flow = {"model": "flow"}

    def make_variant(dataset: str, options: Mapping[str, Any], **profile_fields: Any) -> Case:
        variant = ",".join(f"{name}={value}" for name, value in profile_fields.items())
        return Case(dataset, options, variant, dataclasses.replace(ACCELERATOR, **profile_fields))

    return [
        *(Case(dataset, multihop) for dataset in ("umls", "wn18rr", "fb15k-237")),
        *(Case("wn18rr", {"model": model}) for model in MODELS),
        Case("wn18rr", flow | {"batch_size": 256, "frontier": 512, "edges": 1792, "dim": 64}, "large"),
        Case("wn18rr", {"model": "complex"}, "six stacked", member_count=6),
        *(make_variant(dataset, multihop, max_dense_table_rows=1024) for dataset in ("wn18rr", "fb15k-237")),
        *(Case("wn18rr", options, "cpu profile", CPU) for options in (gmh, flow, multihop)),
        *(make_variant("wn18rr", options, unroll_hops=False) for options in (gmh, flow)),
        make_variant("wn18rr", {"model": "complex"}, max_steps_per_dispatch=1),
        Case("wn18rr", multihop | {"precision": "bfloat16"}, "bfloat16"),
        *(Case(dataset, options) for dataset in ("umls", "fb15k-237") for options in (gmh, flow)),
    ]


def run_job(
    cases: Sequence[Case], data_root: Path | None, timeout_seconds: float, test_filter: str
) -> Iterator[Record]:
    """Yields one record for the tests and one for each case. A record has an "error" after a failure or a timeout.

    Args:
      cases: the benchmarks.
      data_root: a directory that holds their datasets by name. If None, they are downloaded.
      timeout_seconds: the limit of the whole job. The tests get the first half, so that they cannot block the cases.
      test_filter: pytest's `-k` expression for the tests, which run while the first cases compile.
    """
    deadline = time.monotonic() + timeout_seconds
    core_count = os.cpu_count() or 1
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    pytest_arguments = ["-q", "--tb=short", "-k", test_filter, "-n", str(max(core_count // 2, 1))]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen([sys.executable, "-m", "pytest", *pytest_arguments], stdout=log, stderr=log) as test_process,
    ):
        for start in range(0, len(cases), core_count):
            case_group = cases[start : start + core_count]
            workers = [_start_worker(case, data_root, deadline) for case in case_group]
            if start == 0:
                yield _wait_for_tests(test_process, log, deadline - timeout_seconds / 2)
            compilation_records = [_receive_record(connection, deadline) for _, connection in workers]
            for case, (process, connection), record in zip(case_group, workers, compilation_records, strict=True):
                if "error" not in record:
                    connection.send(None)
                    record |= _receive_record(connection, deadline)
                if process.is_alive():
                    process.kill()
                yield {"data": case.dataset, **case.options, "variant": case.variant, **record}


def _start_worker(case: Case, data_root: Path | None, deadline: float) -> tuple[BaseProcess, Connection]:
    """Returns the process of `case` and the connection to it. The process is not started after `deadline`."""
    context = multiprocessing.get_context("spawn")
    connection, worker_connection = context.Pipe()
    process = context.Process(target=_run_worker, args=(case, data_root, worker_connection), daemon=True)
    if time.monotonic() < deadline:
        process.start()
    worker_connection.close()
    return process, connection


def _wait_for_tests(test_process: subprocess.Popen, log: IO[str], deadline: float) -> Record:
    try:
        exit_status = test_process.wait(deadline - time.monotonic())
    except subprocess.TimeoutExpired:
        test_process.terminate()
        exit_status = test_process.wait()
    log.seek(0)
    output = log.read()[-_MAX_TEST_OUTPUT_LENGTH:]
    return {"tests": output.strip().rpartition("\n")[2], **({"error": output} if exit_status else {})}


def _receive_record(connection: Connection, deadline: float) -> Record:
    try:
        if connection.poll(max(deadline - time.monotonic(), 0)):
            return connection.recv()
    except EOFError:
        if time.monotonic() < deadline:
            return {"error": "The worker process exited without a result."}
    return {"error": "timeout"}


def _run_worker(case: Case, data_root: Path | None, connection: Connection) -> None:
    """Compiles `case` and sends a record, blocks until it receives a message, then measures and sends the rates."""
    try:
        with use_profile(case.profile):
            data = load_dataset(data_root / case.dataset if data_root else case.dataset)
            workload = make_workload(data, case.options)
            timer = UpdateTimer(workload, case.member_count)
            start_time = time.perf_counter()
            rank_split(workload.ranker, data, "valid")
            connection.send(
                {
                    "device": get_device().device_kind,
                    "jax": jax.__version__,
                    "first_update_seconds": round(timer.first_dispatch_seconds, 1),
                    "first_evaluation_seconds": round(time.perf_counter() - start_time, 1),
                }
            )
            connection.recv()
            connection.send(_measure_rates(workload, timer))
    except Exception:
        connection.send({"error": traceback.format_exc()[-_MAX_TRACEBACK_LENGTH:]})


def _measure_rates(workload: Workload, timer: UpdateTimer) -> Record:
    """Times a workload that is already compiled."""
    ranker, data = workload.ranker, workload.data
    start_time = time.perf_counter()
    evaluation_rate = len(rank_split(ranker, data, "valid").rank) / (time.perf_counter() - start_time)
    return {
        "train_queries_per_second": round(1 / timer.measure_query_seconds(_TIMED_DISPATCH_COUNT)),
        "search_queries_per_second": round(1 / measure_search_seconds(ranker, data, 1)),
        "evaluate_questions_per_second": round(evaluation_rate),
        "probe_rows_per_second": round(measure_rows_per_second()),
        "peak_device_gb": round((get_device().memory_stats() or {}).get("peak_bytes_in_use", 0) / 1e9, 2),
        "update_kernels": _profile_kernels(lambda: timer.measure_query_seconds(1)),
        "search_kernels": _profile_kernels(lambda: measure_search_seconds(ranker, data, 1)),
    }


def _profile_kernels(function: Callable[[], object]) -> dict[str, float]:
    """Returns the GPU's busy milliseconds during `function`, and those of its longest kernels. Empty on a CPU."""
    if get_device().platform == "cpu":
        return {}
    kernel_nanoseconds = Counter[str]()
    with tempfile.TemporaryDirectory() as directory:
        with jax.profiler.trace(directory):
            function()
        profile = jax.profiler.ProfileData.from_file(str(next(Path(directory).rglob("*.xplane.pb"))))
        lines = (line for plane in profile.planes if "GPU" in plane.name for line in plane.lines)
        for event in (event for line in lines if "Stream" in line.name for event in line.events):
            kernel_nanoseconds.update({name: int(event.duration_ns) for name in ("total", event.name[:60])})
    return {name: round(total / 1e6, 2) for name, total in kernel_nanoseconds.most_common(1 + _REPORTED_KERNEL_COUNT)}
