"""Errors for users, and the spelling of options in their messages."""

import contextlib
import heapq
import os
from collections.abc import Iterable, Iterator

lazy from rapidfuzz import fuzz, process

_NO_VALUE = object()
_uses_flag_syntax = False
"""Process-wide, since worker threads raise errors too."""


class GmhError(Exception):
    """A failure that the command line reports by its message, without a traceback."""


class InputError(GmhError, ValueError):
    """Invalid input. The message names the file, line or option, and the remedy."""


class NonFiniteError(GmhError, FloatingPointError):
    """A loss or a score was NaN or infinite."""


class OutOfMemoryError(GmhError, MemoryError):
    """An allocation failed. The message names the options to lower."""


@contextlib.contextmanager
def use_flag_syntax() -> Iterator[None]:
    """Makes messages name command-line flags instead of Python keywords."""
    global _uses_flag_syntax
    previous_value, _uses_flag_syntax = _uses_flag_syntax, True
    try:
        yield
    finally:
        _uses_flag_syntax = previous_value


def format_option(name: str, value: object = _NO_VALUE) -> str:
    """Returns an option as the user would write it.

    | Arguments | Command line | Python |
    |---|---|---|
    | "hops" | --hops | `hops` |
    | "model", "flow" | --model=flow | model='flow' |
    | "overwrite", True | --overwrite | overwrite=True |
    """
    if value is _NO_VALUE:
        return f"--{name}" if _uses_flag_syntax else f"`{name}`"
    if not _uses_flag_syntax:
        return f"{name}={os.fspath(value) if isinstance(value, os.PathLike) else value!r}"
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no{name}"
    return f"--{name}={','.join(map(str, value)) if isinstance(value, list | tuple) else value}"


def format_options(names: Iterable[str], conjunction: str = "or") -> str:
    """Returns the options `names` as a list, such as "--beam, --dim or --hops"."""
    return format_list(map(format_option, names), conjunction)


def format_list(items: Iterable[str], conjunction: str) -> str:
    """Returns the non-empty `items` as a list, such as "a, b and c" for the `conjunction` "and"."""
    *leading_items, last_item = items
    return f"{', '.join(leading_items)} {conjunction} {last_item}" if leading_items else last_item


def format_command(name: str) -> str:
    """Returns "`gmh train`" on the command line, and "`gmh.train`" in Python, for the `name` "train"."""
    return f"`gmh {name}`" if _uses_flag_syntax else f"`gmh.{name}`"


def find_close_matches(text: str, names: Iterable[str], max_count: int = 3) -> list[int]:
    """Returns the indices of the `names` with a small edit distance to `text`, then of the shortest that contain it.

    Case is ignored. Each kind contributes at most `max_count` indices, and both together at most two more.
    """
    query, spellings = text.strip().casefold(), [name.casefold() for name in names]
    containing = [index for index, name in enumerate(spellings) if query in name] if len(query) > 2 else []
    shortest = heapq.nsmallest(max_count, containing, key=lambda index: len(spellings[index]))
    matches = process.extract(
        query, spellings, scorer=fuzz.ratio, limit=max_count, score_cutoff=80 if containing else 60
    )
    return list(dict.fromkeys([index for _, _, index in matches] + shortest))[: max_count + 2]


def format_suggestion(name: str, known_names: Iterable[str]) -> str:
    """Returns " Did you mean ...?" with the closest of `known_names`, or "" if none is close to `name`."""
    names = list(known_names)
    matches = [names[index] for index in find_close_matches(name, names)[:3]]
    return f" Did you mean {' or '.join(map(repr, matches))}?" if matches else ""
