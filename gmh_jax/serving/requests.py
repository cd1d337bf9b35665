"""The bodies of the API's requests, with their limits. A field has the meaning of `Reasoner`'s keyword."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from gmh_jax.config import MAX_QUERIES, MAX_SEARCHES
from gmh_jax.serving.reviewed_model import PathFilter

MAX_ANSWERS = 1000
MAX_NAME_LENGTH = 10_000

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
Names = Annotated[tuple[Name, ...], Field(min_length=1, max_length=10_000)]
AnswerCount = Annotated[int, Field(ge=1, le=MAX_ANSWERS)]
PathCount = Annotated[int, Field(ge=0, le=10)]
Triple = tuple[Name, Name, Name]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class _SearchRequest(_Request):
    path_relations: Names | None = None
    exclude_path_relations: Names | None = None

    def get_path_filter(self) -> PathFilter:
        return self.path_relations, self.exclude_path_relations


class PredictRequest(_SearchRequest):
    """Give `relation` with either `head` or `tail`."""

    head: Name | None = None
    relation: Name
    tail: Name | None = None
    top_k: AnswerCount = 10
    paths: PathCount = 3
    include_known: bool = False
    types: Names | None = None
    candidates: Names | None = None


class ExplainRequest(_SearchRequest):
    head: Name
    relation: Name
    tail: Name
    paths: PathCount = 3


class QueryRequest(_SearchRequest):
    where: list[Triple]
    where_not: list[Triple] = []
    select: Name | None = None
    top_k: AnswerCount = 10
    paths: PathCount = 1
    include_known: bool = True
    max_searches: Annotated[int, Field(ge=1, le=256)] = MAX_SEARCHES


class ScoreRequest(_SearchRequest):
    triples: Annotated[list[Triple], Field(min_length=1, max_length=MAX_ANSWERS)]


class CompleteRequest(_SearchRequest):
    relations: Names | None = None
    head: Name | None = None
    tail: Name | None = None
    head_types: Names | None = None
    tail_types: Names | None = None
    candidates: Names | None = None
    top_k: AnswerCount = 100
    paths: PathCount = 3
    max_queries: Annotated[int, Field(ge=1, le=MAX_QUERIES)] = 2000


class VerdictRequest(_Request):
    """A `verdict` of null makes the fact undecided again."""

    head: Name
    relation: Name
    tail: Name
    verdict: Literal["accept", "reject"] | None
