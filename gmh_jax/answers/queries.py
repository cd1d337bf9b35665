"""Validates and encodes the queries, patterns, triples, relations and candidates that a user gives by name or label."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from gmh_jax.answers.patterns.tree import Node, build_tree
from gmh_jax.answers.records import Fact
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.readers.frames import is_frame
from gmh_jax.data.readers.options import FileOptions, Names, parse_names
from gmh_jax.data.readers.patterns import Pattern, PatternSource, read_patterns
from gmh_jax.errors import InputError, format_option
lazy from gmh_jax.data.readers.dispatch import read_names, read_table

NamedQuery = tuple[str | None, str | None, str | None]
"""(head, relation, tail), with None at the unknown end."""
QuerySource = str | os.PathLike[str] | Iterable[NamedQuery]
"""The queries, or a file or data frame with "?" at the unknown end."""
CandidateSource = str | os.PathLike[str] | Iterable[str]
"""The entities, or a file with one entity per line."""

_CANDIDATE_HEADERS = ("entity", "entities", "name", "names", "id", "label")


def encode_relation(data: Dataset, name: str) -> int:
    """Returns the id of a relation that the run was trained on."""
    relation = data.relation_vocabulary.get_id(name)
    check_trained_relation(data, relation, name)
    return relation


def check_trained_relation(data: Dataset, relation: int, name: str) -> None:
    """Raises InputError, which calls `relation` by `name`, unless the run was trained on it."""
    if not data.is_trained_relation(relation):
        option = format_option("relations", list(data.origin.relations))
        raise InputError(f"This run was trained with {option}. Train another run to query {name!r}.")


def encode_relations(data: Dataset, names: Names | None) -> np.ndarray:
    """Returns the sorted, distinct ids of `names`. None selects every relation that has training queries."""
    if names is None:
        return np.unique(data.train[:, 1])
    if not len(names):
        raise InputError(f"{format_option('relations')} is empty. Name at least one relation, or omit it.")
    return np.unique([encode_relation(data, name) for name in parse_names(names)])


def encode_fact(data: Dataset, head: str, relation: str, tail: str) -> Fact:
    return Fact(
        data.entity_vocabulary.get_id(head), encode_relation(data, relation), data.entity_vocabulary.get_id(tail)
    )


def encode_triples(data: Dataset, source: Any, encoding: str | None = None) -> np.ndarray:
    """Returns the int32 ids [rows, 3] of a file, data frame or list of triples, in order and with duplicates."""
    table = read_table(source, FileOptions(encoding=encoding))
    if not len(table) and isinstance(source, str | os.PathLike):
        raise InputError(f"{table.source} contains no triples. Add lines of head, relation and tail.")
    facts = []
    for row, names in enumerate(table.iter_rows()):
        try:
            facts.append(encode_fact(data, *names))
        except InputError as error:
            raise InputError(f"{table.format_location(row)}: {error}") from None
    return np.array(facts, np.int32).reshape(-1, 3)


def encode_queries(data: Dataset, source: QuerySource, encoding: str | None = None) -> np.ndarray:
    """Returns int32 [queries, 2] rows of (entity, relation). A head query has the inverse relation."""
    if isinstance(source, str | os.PathLike) or is_frame(source):
        queries = _read_queries(data, source, encoding)
    else:
        queries = [_encode_query(data, query) for query in source]
    return np.array(queries, np.int32).reshape(-1, 2)


def encode_patterns(data: Dataset, source: PatternSource | Pattern, encoding: str | None = None) -> list[Node]:
    """Returns the tree of each pattern."""
    if isinstance(source, Pattern):
        return [build_tree(data, source)]
    roots = []
    for location, pattern in read_patterns(source, encoding):
        try:
            roots.append(build_tree(data, pattern))
        except InputError as error:
            raise InputError(f"{location}: {error}") from None
    return roots


def encode_candidates(data: Dataset, source: CandidateSource, encoding: str | None = None) -> np.ndarray:
    """Returns the sorted, distinct ids of the entities in `source`."""
    if isinstance(source, str | os.PathLike):
        ids = _read_candidates(data, Path(source).expanduser(), encoding)
        source_name = os.fspath(source)
    else:
        ids = [data.entity_vocabulary.get_id(name) for name in source]
        source_name = "The list of candidates"
    if not ids:
        raise InputError(f"{source_name} names no entity. Give one entity per line.")
    return np.unique(ids)


def _encode_query(data: Dataset, query: NamedQuery) -> tuple[int, int]:
    head, relation, tail = query
    if relation is None or (head is None) == (tail is None):
        raise InputError("A query needs a relation and exactly one of its head and its tail.")
    entity = data.entity_vocabulary.get_id(tail if head is None else head)
    return entity, data.relation_vocabulary.get_id(relation) + (len(data.relations) if head is None else 0)


def _read_queries(data: Dataset, source: Any, encoding: str | None) -> list[tuple[int, int]]:
    table = read_table(source, FileOptions(encoding=encoding))
    if not len(table):
        raise InputError(
            f"{table.source} holds no queries. Add lines of head, relation and tail, with ? for the unknown end."
        )
    queries = []
    for row, (head, relation, tail) in enumerate(table.iter_rows()):
        try:
            if (head == "?") == (tail == "?"):
                raise InputError("Put ? in place of either the head or the tail.")
            queries.append(_encode_query(data, (None, relation, tail) if head == "?" else (head, relation, None)))
        except InputError as error:
            raise InputError(f"{table.format_location(row)}: {error}") from None
    return queries


def _read_candidates(data: Dataset, path: Path, encoding: str | None) -> list[int]:
    table = read_names(path, encoding)
    ids = []
    for row, (name,) in enumerate(table.iter_rows()):
        try:
            ids.append(data.entity_vocabulary.get_id(name))
        except InputError as error:
            # The first row is a header only if no entity has that name.
            if row or name.casefold() not in _CANDIDATE_HEADERS:
                raise InputError(f"{table.format_location(row)}: {error}") from None
    return ids
