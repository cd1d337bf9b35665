"""Runs `gmh` with XLA's basic optimisations, for trainings that take longer to execute than to compile."""

import os
import subprocess
import sys

from tests.support.processes import REPOSITORY_DIRECTORY

_XLA_FLAGS = "--xla_backend_optimization_level=1 --xla_cpu_opt_preset=CPU_OPT_PRESET_FAST_COMPILE"


def run_optimised_gmh(*arguments):
    """Runs `gmh` in a new process, in the working directory. Returns its stdout; it must exit with status 0."""
    environment = os.environ | {"XLA_FLAGS": _XLA_FLAGS, "PYTHONPATH": str(REPOSITORY_DIRECTORY)}
    command = [sys.executable, "-m", "gmh_jax", *arguments]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
