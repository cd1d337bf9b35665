"""Flattens the results of a `Reasoner` into rows of scalars, and those into a data frame."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gmh_jax.output.formatting import Record, format_path, format_rule_chain, get_answer_steps, get_display_label

_NESTED_KEYS = ("paths", "path_labels", "path_attributes", "bindings", "binding_labels", "evidence", "chain", "example")


def to_rows(results: Record | Iterable[Record]) -> list[dict[str, Any]]:
    """Flattens results into dictionaries of scalars, which any data frame library takes.

    Args:
      results: what `predict`, `query`, `explain`, `score`, `complete`, `rank` or `rules` returned, or several of those.

    Returns:
      One row for each answer, fact or rule. Paths are text, in the columns `path`, `path_2` and so on. An answer has
      its `rank`; that of a pattern also has the `query` number, a column for each variable, and its `evidence` as text.
    """
    records = [results] if isinstance(results, Mapping) else results
    return [row for number, record in enumerate(records, start=1) for row in _flatten_result(record, number)]


def to_frame(results: Record | Iterable[Record]) -> Any:
    """Converts results to a flat pandas data frame. It needs pandas, which the extra `pandas` installs.

    Args:
      results: as for `to_rows`.

    Returns:
      The rows of `to_rows`.
    """
    import pandas

    return pandas.DataFrame(to_rows(results))


def get_path_column(index: int) -> str:
    """Returns the name of the column of a fact's path, from 0."""
    return f"path_{index + 1}" if index else "path"


def format_path_cells(fact: Record, start_key: str = "head") -> dict[str, str]:
    """Returns each path of `fact` as text, by column. They start at the entity `fact[start_key]`."""
    paths = get_answer_steps(fact[start_key], fact)
    start_label = get_display_label(fact, start_key)
    return {"path": ""} | {get_path_column(index): format_path(start_label, steps) for index, steps in enumerate(paths)}


def _flatten_result(record: Record, number: int) -> Iterator[dict[str, Any]]:
    if "rules" in record:
        for rule in record["rules"]:
            yield _select_scalars(rule) | {"chain": format_rule_chain(rule)}
    elif "select" in record:
        for rank, answer in enumerate(record["answers"], start=1):
            labels = {f"{variable}_label": label for variable, label in answer.get("binding_labels", {}).items()}
            row = {"query": number, "rank": rank, **_select_scalars(answer), **answer["bindings"], **labels}
            yield row | {"evidence": " and ".join(map(_format_condition, answer["evidence"]))}
    elif "answers" in record:
        start_key, answer_key = ("tail", "head") if record["head"] is None else ("head", "tail")
        query = {key: value for key, value in record.items() if key != "answers"}
        for rank, answer in enumerate(record["answers"], start=1):
            renamed_keys = {"entity": answer_key, "label": f"{answer_key}_label"}
            fact = query | {"rank": rank} | {renamed_keys.get(key, key): value for key, value in answer.items()}
            yield _select_scalars(fact) | format_path_cells(fact, start_key)
    else:
        yield _select_scalars(record) | (format_path_cells(record) if "paths" in record else {})


def _select_scalars(record: Record) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key not in _NESTED_KEYS}


def _format_condition(fact: Record) -> str:
    head, relation, tail = (get_display_label(fact, key) if fact[key] else "?" for key in ("head", "relation", "tail"))
    prefix = "not " if fact["negated"] else "" if fact["known"] else "predicted "
    return f"{prefix}{head} -{relation}-> {tail}"
