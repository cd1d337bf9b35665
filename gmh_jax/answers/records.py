"""The id-level results of the predictor and of the analyses built on it."""

from typing import Literal, NamedTuple, Self

Direction = Literal["tail", "head"]
"""The end of a fact that a query asks for."""


class Fact(NamedTuple):
    """A triple as it is stored in the graph. `relation` is never an inverse."""

    head: int
    relation: int
    tail: int


FactPath = tuple[Fact, ...]
"""The facts of a walk, in the order of traversal."""


class Answer(NamedTuple):
    """One entity as the answer to a query."""

    entity: int
    score: float | None  # None if only a mirror rule implies the fact, or its relation was not trained.
    confidence: float | None  # None, like `conditional_confidence`, if the run is not calibrated.
    conditional_confidence: float | None
    paths: list[FactPath]  # From the query's entity, in descending weight.
    is_known: bool
    is_embedding_only: bool
    rank: int | None = None  # Set only by `Predictor.score_triples`.

    def reverse_paths(self) -> Self:
        """Returns the answer with each path in the opposite order, so that a head query's paths start at the head."""
        return self._replace(paths=[path[::-1] for path in self.paths])


class Assessment(NamedTuple):
    """A fact with its confidences. They override those of `answer`, for example if the fact is known or rejected."""

    fact: Fact
    direction: Direction
    answer: Answer | None  # Its paths start at the head. None if the model gives the fact no score.
    confidence: float | None
    conditional_confidence: float | None
    is_known: bool = False
    is_rejected: bool = False


class Example(NamedTuple):
    """A top answer to a tail query, for the report."""

    fact: Fact
    answer: Answer
    is_held_out: bool


class Rule(NamedTuple):
    """A chain of relations that leads from the head to the tail of `relation`."""

    relation: int
    chain: tuple[int, ...]  # May contain inverse relations.
    answer_count: int  # The top answers whose best path follows `chain`.
    answer_fraction: float  # `answer_count` relative to all top answers of `relation` that have a path.
    pair_count: int  # The (head, tail) pairs that `chain` connects in the graph.
    support: int  # The pairs that are known facts of `relation`.
    counted_fraction: float  # The fraction of the heads that `pair_count` and `support` cover.
    example: FactPath
