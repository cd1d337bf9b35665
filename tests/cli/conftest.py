from typing import NamedTuple

import pytest

from gmh_jax.cli.main import dispatch_command


class CommandOutput(NamedTuple):
    exit_status: int
    stdout: str
    stderr: str


@pytest.fixture
def run_gmh(capsys):
    """Returns a function that runs `gmh` in this process."""

    def run_command(*arguments):
        exit_status = dispatch_command([str(argument) for argument in arguments])
        return CommandOutput(exit_status, *capsys.readouterr())

    return run_command
