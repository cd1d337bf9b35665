"""Reads patterns: lists of conditions, in which a head or a tail may be a variable such as ?x."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gmh_jax.data.readers.options import parse_names
from gmh_jax.data.readers.text import iterate_json_lines
from gmh_jax.data.triples import Triple
from gmh_jax.errors import InputError, format_option

Conditions = str | Iterable[str | Iterable[str]]
"""One condition or several. Each is a (head, relation, tail), or those three as one CSV row."""
PatternSource = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
"""Objects with `where`, and optionally `where_not` and `select`, or a JSON Lines file of them."""


class Pattern(NamedTuple):
    where: list[Triple]
    where_not: list[Triple]
    select: str | None


def read_patterns(source: PatternSource, encoding: str | None = None) -> Iterator[tuple[str, Pattern]]:
    """Yields each pattern after its location for error messages. Other keys of an object are ignored."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        records = [(f"{path}, line {number}", record) for number, record in iterate_json_lines(path, encoding)]
        if not records:
            raise InputError(f'{path} holds no patterns. Add lines such as {{"where": [["?x", "treats", "asthma"]]}}.')
    else:
        records = [(f"Pattern {number}", record) for number, record in enumerate(source, start=1)]
    for location, record in records:
        try:
            if not isinstance(record, Mapping) or "where" not in record:
                raise InputError('expected an object with the key "where".')
            pattern = make_pattern(record["where"], record.get("where_not"), record.get("select"))
        except InputError as error:
            raise InputError(f"{location}: {error}") from None
        yield location, pattern


def make_pattern(where: Conditions, where_not: Conditions | None, select: str | None) -> Pattern:
    """Validates the form of a pattern's parts."""
    if not isinstance(select, str | None):
        raise InputError(f"{format_option('select')} is one variable, such as ?x, not {select!r}.")
    return Pattern(_parse_conditions(where, "where"), _parse_conditions(where_not or (), "where_not"), select)


def _parse_conditions(conditions: Any, option_name: str) -> list[Triple]:
    if isinstance(conditions, str) or not isinstance(conditions, Iterable):
        conditions = [conditions]
    triples = []
    for condition in conditions:
        terms = parse_names(condition) if isinstance(condition, str) and condition.strip() else condition
        if not isinstance(terms, list | tuple) or len(terms) != 3 or not all(isinstance(t, str) and t for t in terms):
            raise InputError(
                f"A condition of {format_option(option_name)} is a head, a relation and a tail, such as"
                f" '?x,treats,asthma', not {condition!r}. Put double quotes around a name that has a comma."
            )
        triples.append((terms[0], terms[1], terms[2]))
    return triples
