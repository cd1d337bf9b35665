"""Subprocesses of the tests."""

import os
import subprocess
import sys
from pathlib import Path

REPOSITORY_DIRECTORY = Path(__file__).parents[2]


def start_python(*arguments, stderr=None, **environment):
    """Starts Python on the CPU, in the repository's root, with the tests' XLA flags and compilation cache."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=REPOSITORY_DIRECTORY,
        env=os.environ | {"JAX_PLATFORMS": "cpu"} | environment,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
    )
