"""Parses a command line, runs the command, and converts a failure into one message and an exit status."""

import atexit
import contextlib
import gc
import inspect
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from gmh_jax.cli.commands import COMMANDS, Command
from gmh_jax.cli.flags import format_flag_help, parse_flags
from gmh_jax.errors import GmhError, InputError, format_suggestion, use_flag_syntax
from gmh_jax.runtime.cpu import reexecute_with_huge_pages

_HELP_FLAGS = {"--help", "-help", "-h", "--helpfull", "--helpshort"}
_GC_ALLOCATION_THRESHOLD = 100_000
_FAILURE_STATUS = 1
_INPUT_ERROR_STATUS = 2
_SIGNAL_STATUS_OFFSET = 128


class _Terminated(BaseException):
    """Raised on SIGTERM, so that it unwinds the stack as KeyboardInterrupt does."""


class _DiagnosticStream(io.FileIO):
    """Discards what it cannot write, so that a closed pipe or a full disk behind stderr does not end the command."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data) or len(data)
        except OSError:
            return len(data)


def main() -> NoReturn:
    """Runs `gmh` on `sys.argv`, and exits."""
    arguments = sys.argv[1:]
    _prepare_process(COMMANDS.get(arguments[0]) if arguments else None)
    sys.exit(dispatch_command(arguments))


def launch_command(command: Command) -> NoReturn:
    """Runs `command` on `sys.argv` as a standalone script, and exits."""
    _prepare_process(command)
    sys.exit(execute_command(sys.argv[0], command, sys.argv[1:]))


def dispatch_command(arguments: Sequence[str]) -> int:
    """Runs the command that `arguments[0]` names, and returns its exit status."""
    name = arguments[0] if arguments else "help"
    if name in COMMANDS:
        return execute_command(f"gmh {name}", COMMANDS[name], arguments[1:])
    if name in {"help", *_HELP_FLAGS}:
        print(_format_command_list())
        return 0
    message = f"Unknown command {name!r}.{format_suggestion(name, COMMANDS)} The commands are {', '.join(COMMANDS)}."
    return _report_error(message, _INPUT_ERROR_STATUS)


def execute_command(program: str, command: Command, arguments: Sequence[str]) -> int:
    """Runs `command` with the flags `arguments`, and returns its exit status. Messages call it `program`."""
    if _HELP_FLAGS.intersection(arguments):
        print(f"Usage: {program} [flags]\n\n{inspect.getdoc(command.run)}\n\n{format_flag_help(command.flags)}")
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _log_to_stderr(), use_flag_syntax():
            command.run(parse_flags(program, command.flags, arguments))
        sys.stdout.flush()
    except BrokenPipeError:
        # Only stdout raises this, when its reader has stopped. Python would flush it again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except InputError as error:
        return _report_error(str(error), _INPUT_ERROR_STATUS)
    except (GmhError, OSError) as error:
        return _report_error(str(error), _FAILURE_STATUS)
    except KeyboardInterrupt:
        return _report_error("Interrupted.", _SIGNAL_STATUS_OFFSET + signal.SIGINT)
    except _Terminated:
        return _report_error("Terminated.", _SIGNAL_STATUS_OFFSET + signal.SIGTERM)
    return 0


def _format_command_list() -> str:
    lines = ["Usage: gmh COMMAND [flags]", ""]
    for name, command in COMMANDS.items():
        summary, _, _ = (command.run.__doc__ or "").partition("\n")
        lines.append(f"  {name:<10}{summary}")
    return "\n".join([*lines, "", "`gmh COMMAND --help` lists a command's flags."])


@contextlib.contextmanager
def _log_to_stderr() -> Iterator[None]:
    logger = logging.getLogger("gmh_jax")
    handler = logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


def _prepare_process(command: Command | None) -> None:
    """Applies process-wide settings before the flags are parsed, since a --flagfile may be a read-once pipe."""
    uses_jax = command is not None and any(flag.name == "execution" for flag in command.flags)
    if uses_jax and not _HELP_FLAGS.intersection(sys.argv):
        reexecute_with_huge_pages()
    signal.signal(signal.SIGTERM, _raise_terminated)
    # Importing JAX and tracing allocate millions of long-lived objects, which each collection would traverse.
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    atexit.register(gc.freeze)
    if (stderr := sys.__stderr__) and sys.stderr is stderr:
        stream = _DiagnosticStream(stderr.fileno(), "w", closefd=False)
        sys.stderr = io.TextIOWrapper(stream, stderr.encoding, "backslashreplace", write_through=True)


def _raise_terminated(*_: object) -> NoReturn:
    raise _Terminated


def _report_error(message: str, exit_status: int) -> int:
    """Prints `message` on stderr, and returns `exit_status`."""
    print(f"error: {message}", file=sys.stderr)
    return exit_status
