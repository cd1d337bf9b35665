"""Names, paths, rules and confidences as text."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any, NamedTuple

TRIPLE_KEYS = ("head", "relation", "tail")
_MAX_ATTRIBUTE_LENGTH = 120

Record = Mapping[str, Any]
"""A JSON object in a result of the Reasoner. Their TypedDicts are in higher layers."""

NamedPath = list[list[str]]
"""The facts along a path, by name, each as [head, relation, tail] in the graph's direction."""


class Step(NamedTuple):
    """One hop of a path."""

    relation: str
    is_inverse: bool  # Whether it goes from the fact's tail to its head.
    entity: str  # The entity after the hop.


def escape_control_characters(name: str) -> str:
    """Returns `name` with control characters escaped, so that it cannot control a terminal or corrupt a document."""
    if name.isprintable():
        return name
    return "".join(character if _is_safe_character(character) else repr(character)[1:-1] for character in name)


def get_display_label(record: Record, key: str) -> str:
    """Returns the escaped label of `record[key]`, or its name if it has no label."""
    return escape_control_characters(record.get(f"{key}_label") or record.get("label") or record[key])


def format_label_with_name(record: Record, key: str) -> str:
    """Returns "label [name]" for `record[key]`, since labels need not be unique; or only the name."""
    label = get_display_label(record, key)
    name = escape_control_characters(record[key])
    return name if label == name else f"{label} [{name}]"


def get_path_steps(start: str, path: NamedPath, labels: NamedPath | None = None) -> list[Step]:
    """Returns the steps of `path` from the entity `start`. They use `labels`, of the same shape, if it is given."""
    steps = []
    current_entity = start
    for (head, _, tail), (head_label, relation_label, tail_label) in zip(path, labels or path, strict=True):
        is_inverse = head != current_entity
        steps.append(Step(relation_label, is_inverse, head_label if is_inverse else tail_label))
        current_entity = head if is_inverse else tail
    return steps


def get_answer_steps(start: str, answer: Record) -> list[list[Step]]:
    """Returns the steps of each path of `answer`, from the entity `start`."""
    return [get_path_steps(start, *pair) for pair in zip(answer["paths"], get_path_labels(answer), strict=True)]


def get_path_labels(answer: Record) -> list[NamedPath]:
    """Returns the labels of the paths of `answer`, with each fact's attributes after its relation."""
    paths = answer.get("path_labels", answer["paths"])
    if "path_attributes" not in answer:
        return paths
    return [
        [
            [head, relation + format_attributes(values), tail]
            for (head, relation, tail), values in zip(*pair, strict=True)
        ]
        for pair in zip(paths, answer["path_attributes"], strict=True)
    ]


def format_attributes(values: Mapping[str, str]) -> str:
    """Returns " [source: a, year: 1990]", or "" without values. It is shortened to about a line."""
    text = ", ".join(f"{name}: {value}" for name, value in values.items())
    return f" [{text[:_MAX_ATTRIBUTE_LENGTH]}{'...' * (len(text) > _MAX_ATTRIBUTE_LENGTH)}]" if values else ""


def format_path(start: str, steps: Sequence[Step]) -> str:
    """Returns a path such as "a -r-> b <-s- c". `start` must already be escaped."""
    parts = [start]
    for step in steps:
        relation = escape_control_characters(step.relation)
        parts += [f"<-{relation}-" if step.is_inverse else f"-{relation}->", escape_control_characters(step.entity)]
    return " ".join(parts)


def format_rule_chain(rule: Record) -> str:
    """Returns the chain of `rule` as a path over variables, from the head X to the tail Y."""
    variables = [*ascii_uppercase[: len(rule["chain"]) - 1], "Y"]
    steps = [
        Step(get_display_label(hop, "relation"), hop["inverse"], variable)
        for hop, variable in zip(rule["chain"], variables, strict=True)
    ]
    return format_path("X", steps)


def format_percentage(fraction: float | None) -> str:
    """Returns `fraction` as an integer percentage. Only exactly 0 and 1 become 0% and 100%."""
    if fraction is None:
        return "unknown"
    if 0.995 <= fraction < 1:
        return ">99%"
    if 0 < fraction <= 0.005:
        return "<1%"
    return f"{fraction:.0%}"


def format_status(answer: Record) -> str:
    """Returns "known", "rejected", or the confidence of `answer`."""
    if answer["known"]:
        return "known"
    if answer.get("rejected"):
        return "rejected"
    return f"confidence {format_percentage(answer['confidence'])}"


def format_missing_path(answer: Record) -> str:
    """Returns the placeholder for an answer without paths."""
    return "(no path) Only the embedding supports this." if answer["embedding_only"] else "(no path)"


def _is_safe_character(character: str) -> bool:
    """Also accepts non-ASCII spaces and the joiners of some scripts, which are unprintable but occur in names."""
    return character.isprintable() or character in "\xa0\u202f\u3000\u200c\u200d"
