"""Several devices and processes against one."""

import json
import socket

import pytest

import gmh_jax as gmh
from tests.support.processes import start_python
from tests.support.runs import assert_runs_close
from tests.training.cases import RUN_OPTIONS

pytestmark = pytest.mark.slow

QUERIES = [("000", "likes", None)] * 5
FOUR_DEVICE_PROGRAM = f"""
import json, sys, jax, gmh_jax as gmh
gmh.tune_process()
assert jax.device_count() == 4
reasoner = gmh.train(sys.argv[1], out=sys.argv[2], progress=False, **json.loads(sys.argv[3]))
[batch] = reasoner.ranker.search(reasoner.data.train[:5, :2])
assert all(4 * len(leaf.addressable_shards[3].data) == len(leaf) for leaf in jax.tree.leaves(batch.trace))
print(json.dumps(next(reasoner.predict_many({QUERIES}, top_k=3, paths=1))))
"""
AUDITED_PROGRAM = """
import os, sys
from gmh_jax.cli.main import main
output_directory = sys.argv[-1].removeprefix("--out=")
def report_writes(event, arguments):
    opens_for_writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    is_write = opens_for_writing or event in ("os.rename", "os.mkdir", "os.remove")
    if is_write and str(arguments[0]).startswith(output_directory):
        print("wrote")
sys.addaudithook(report_writes)
main()
"""


def test_train_on_four_devices_matches_one_device(marriage, get_reference_run, tmp_path):
    reference_run, options = get_reference_run("gmh"), json.dumps(RUN_OPTIONS["gmh"] | {"execution": "accelerator"})
    process = start_python("-c", FOUR_DEVICE_PROGRAM, marriage, tmp_path, options, JAX_NUM_CPU_DEVICES="4")
    actual = json.loads(process.communicate()[0])["answers"][0]
    expected = next(gmh.load(reference_run).predict_many(QUERIES, top_k=3, paths=1))["answers"][0]
    assert (actual["entity"], actual["paths"]) == (expected["entity"], expected["paths"])
    assert_runs_close(tmp_path, reference_run)


def test_train_in_two_processes_matches_one_and_only_leader_writes(marriage, tmp_path):
    options = RUN_OPTIONS["flow"] | {"hops": 1, "dim": 32}  # This width starts from the pretrained weights.
    reference_run, run_directory = tmp_path / "one", tmp_path / "two"
    with socket.create_server(("127.0.0.1", 0)) as server:
        flags = [f"--coordinator=127.0.0.1:{server.getsockname()[1]}", "--processes=2", "--json", f"--data={marriage}"]
    flags += [*(f"--{name}={value}" for name, value in options.items()), f"--out={run_directory}"]
    processes = [start_python("-c", AUDITED_PROGRAM, "train", f"--process_id={index}", *flags) for index in range(2)]
    try:
        gmh.train(marriage, out=reference_run, progress=False, **options)
        leader_lines, follower_lines = (process.communicate(timeout=600)[0].splitlines() for process in processes)
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    assert (set(leader_lines[:-1]), json.loads(leader_lines[-1])["model"], follower_lines) == ({"wrote"}, "flow", [])
    assert_runs_close(run_directory, reference_run)
