"""The JSON results of `Reasoner`. The label keys are present only if the data has labels."""

from typing import NotRequired, TypedDict

from gmh_jax.answers.records import Direction
from gmh_jax.output.formatting import NamedPath


class Label(TypedDict):
    label: NotRequired[str]


class RelationLabel(TypedDict):
    relation_label: NotRequired[str]


class NamedTriple(TypedDict):
    """A name is None at the unknown end of a query, and in a held-out fact if the graph lacks it."""

    head: str | None
    relation: str | None
    tail: str | None
    head_label: NotRequired[str | None]
    relation_label: NotRequired[str | None]
    tail_label: NotRequired[str | None]


class PathEvidence(TypedDict):
    paths: list[NamedPath]
    embedding_only: bool
    path_labels: NotRequired[list[NamedPath]]
    path_attributes: NotRequired[list[list[dict[str, str]]]]  # For each fact of each path, if the data has attributes.


class Evidence(PathEvidence):
    confidence: float | None
    conditional_confidence: float | None


class NamedEntity(Label):
    entity: str
    type: NotRequired[str | None]  # Present if the data has types.


class NamedAnswer(NamedEntity, Evidence):
    score: float | None
    known: bool


class Prediction(NamedTriple):
    answers: list[NamedAnswer]


class ConditionEvidence(NamedTriple, PathEvidence):
    attributes: NotRequired[dict[str, str]]  # Of a known fact, if the data has attributes.
    negated: bool
    known: bool
    confidence: float | None


class PatternAnswer(NamedEntity):
    confidence: float | None
    known: bool
    bindings: dict[str, str]
    binding_labels: NotRequired[dict[str, str]]
    evidence: list[ConditionEvidence]


class PatternResult(TypedDict):
    select: str | None
    answers: list[PatternAnswer]


class Explanation(NamedTriple, Evidence):
    score: float | None
    rank: int | None
    asked: Direction
    known: bool
    rejected: bool


class Proposal(NamedTriple, Evidence):
    asked: Direction


class NamedExample(NamedTriple, Evidence):
    score: float | None
    known: bool
    held_out: bool


class TripleScore(NamedTriple):
    score: float | None
    rank: int | None
    confidence: float | None
    conditional_confidence: float | None
    known: bool


class QueryRank(NamedTriple):
    direction: Direction
    rank: float | None


class ChainLink(Label):
    relation: str
    inverse: bool


class NamedRule(RelationLabel):
    relation: str
    chain: list[ChainLink]
    answers: int
    share: float
    support: int
    pairs: int
    precision: float | None
    counted: float
    example: NamedPath


class RuleList(TypedDict):
    rules: list[NamedRule]


class ExportSummary(TypedDict):
    out: str
    files: list[str]
