"""Times `gmh serve`, which it starts on a free loopback port."""

import http.client
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from gmh_jax.cli.commands import Command
from gmh_jax.cli.flags import RUN, Flag
from gmh_jax.cli.main import launch_command
from gmh_jax.config import SERVER_HOST
from gmh_jax.errors import GmhError
lazy from gmh_jax.runs.directory import open_run


def benchmark_server(flags: dict[str, Any]) -> None:
    """Prints the latency and the rate of /api/predict for random training queries, from one client and from many."""
    data = open_run(Path(flags["run"]).expanduser()).data
    facts = np.random.default_rng(0).choice(data.train, flags["requests"]).tolist()
    bodies = [
        json.dumps({"head": data.entities[head], "relation": data.relations[relation], "paths": flags["paths"]})
        for head, relation, _ in facts
    ]
    command = [sys.executable, "-m", "gmh_jax", "serve", f"--run={flags['run']}", "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            ports = (match[1] for line in server.stderr or () if (match := re.search(r"Serving on .*:(\d+)/", line)))
            if (port := next(ports, None)) is None:
                raise GmhError(f"The server did not start. For its message, run: {' '.join(command)}")
            for client_count in (1, flags["clients"]):
                _measure_clients(int(port), bodies[: 3 * client_count], client_count)  # Compiles for `paths`.
                print(json.dumps(_measure_clients(int(port), bodies, client_count)), flush=True)
        finally:
            server.terminate()


def _measure_clients(port: int, bodies: list[str], client_count: int) -> dict[str, float]:
    def send_requests(client: int) -> list[tuple[float, int]]:
        connection, results = http.client.HTTPConnection(SERVER_HOST, port), []
        for body in bodies[client::client_count]:
            start_time = time.monotonic()
            connection.request("POST", "/api/predict", body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            response.read()
            results.append((time.monotonic() - start_time, response.status))
        connection.close()
        return results

    start_time = time.monotonic()
    with ThreadPoolExecutor(client_count) as executor:
        seconds, status = np.transpose(
            [row for rows in executor.map(send_requests, range(client_count)) for row in rows]
        )
    return {
        "clients": client_count,
        "median_milliseconds": 1000 * np.median(seconds),
        "queries_per_second": len(bodies) / (time.monotonic() - start_time),
        "errors": int((status != 200).sum()),
    }


if __name__ == "__main__":
    script_flags = [
        RUN,
        Flag("requests", int, "The number of requests for each number of clients.", 500),
        Flag("clients", int, "The number of concurrent clients.", 16),
        Flag("paths", int, "Paths per answer.", 3),
    ]
    launch_command(Command(benchmark_server, script_flags))
