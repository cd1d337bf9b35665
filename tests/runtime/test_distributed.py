import socket

import pytest

from gmh_jax.runtime.distributed import is_loopback
from tests.support.processes import start_python

WRITER_SCRIPT = """
import sys, time
from pathlib import Path
from gmh_jax.runtime.distributed import initialise_distributed, run_on_leader

address, process_id, file = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
initialise_distributed(address, 2, process_id)
write_text = run_on_leader(Path.write_text)
write_text(file, f"first{process_id}")
time.sleep(0.5 * process_id)  # Without the barrier, the leader would overwrite the file during this delay.
print("result", file.read_text())
write_text(file, f"second{process_id}")
print("result", file.read_text())
try:
    write_text(file.parent / "missing" / "file", "")
except Exception as error:
    print("result", type(error).__name__)
"""


def test_is_loopback_recognises_each_spelling():
    assert all(map(is_loopback, ["127.0.0.1:1", "[::1]:1", "[0:0:0:0:0:0:0:1]:1", "LOCALHOST:1", "a.localhost:1"]))
    assert not any(map(is_loopback, ["node1:1", "127.example.org:1", "[2001:db8::1]:1", "0.0.0.0:1"]))


@pytest.mark.slow
def test_run_on_leader_waits_for_readers_and_propagates_failure(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    processes = [start_python("-c", WRITER_SCRIPT, address, process_id, tmp_path / "file") for process_id in (0, 1)]
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    results = [[line.split()[1] for line in output.splitlines() if line.startswith("result")] for output in outputs]
    assert results == [["first0", "second0", "FileNotFoundError"], ["first0", "second0", "GmhError"]]
