"""The highest-scoring answers of a batch of queries, selected on the device."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gmh_jax.evaluation.search import ScoredBatch
from gmh_jax.graph import AnswerIndex
from gmh_jax.model import MASKED_SCORE
from gmh_jax.ops.indexing import select_top_k
from gmh_jax.ops.profile import use_profile

TOP_CANDIDATE_COUNT = 32
"""The number of a query's answers from which a confidence is computed."""


class ScoredAnswers(NamedTuple):
    """Entities and their scores. Each field is [queries, answers]."""

    entity: np.ndarray
    score: np.ndarray  # MASKED_SCORE where there are no more answers.
    unfused_score: np.ndarray | None  # Without the scorer, if `score` includes one.

    def truncate(self, answer_count: int) -> ScoredAnswers:
        """Returns the first `answer_count` answers of each query."""
        return jax.tree.map(lambda field: field[:, :answer_count], self)


class TopCandidates(NamedTuple):
    """Each query's highest-scoring unknown answers, with the query features that a confidence reads."""

    query: np.ndarray  # [queries, 2]
    entity: np.ndarray  # [queries, answers], in descending score.
    score: np.ndarray  # [queries, answers]: MASKED_SCORE where there are no more answers.
    known_count: np.ndarray  # [queries]: the number of known answers.
    top_unfused_score: np.ndarray  # [queries]: the first answer's score without the scorer, or 0 without fusion.


def select_top_answers(
    batch: ScoredBatch, answer_count: int, candidate_mask: np.ndarray | None = None, *, select_known: bool = False
) -> ScoredAnswers:
    """Returns each query's highest-scoring answers. Ties are in id order, so a shorter list is a prefix of a longer.

    Args:
      batch: the scores.
      answer_count: the maximum number of answers per query.
      candidate_mask: bool [entities], the entities that may be answers; by default all.
      select_known: if true, selects among the known answers instead of among the other entities.
    """
    # Each k is compiled, so it is rounded up to a power of two.
    k = min(1 << (max(answer_count, TOP_CANDIDATE_COUNT) - 1).bit_length(), batch.scores.shape[1])
    arguments = (batch.scores, batch.unfused_scores, batch.known, batch.pad_rows(batch.queries), candidate_mask)
    with use_profile(batch.profile):
        answers = ScoredAnswers(*jax.device_get(_select_top_answers(*arguments, k=k, select_known=select_known)))
    return jax.tree.map(lambda field: field[: len(batch.queries), :answer_count], answers)


def make_top_candidates(batch: ScoredBatch, answers: ScoredAnswers) -> TopCandidates:
    """Adds the query features to `answers`: the top TOP_CANDIDATE_COUNT or more unknown answers among all entities."""
    top_unfused_score = np.zeros(len(batch.queries)) if answers.unfused_score is None else answers.unfused_score[:, 0]
    return TopCandidates(batch.queries, answers.entity, answers.score, batch.count_known_answers(), top_unfused_score)


def select_top_candidates(batch: ScoredBatch) -> TopCandidates:
    """Returns the TOP_CANDIDATE_COUNT highest-scoring unknown answers of each query in `batch`."""
    return make_top_candidates(batch, select_top_answers(batch, TOP_CANDIDATE_COUNT))


def concatenate_top_candidates(batches: Sequence[TopCandidates]) -> TopCandidates:
    """Concatenates `batches`, which must not be empty, along the query axis."""
    return TopCandidates(*map(np.concatenate, zip(*batches, strict=True)))


@partial(jax.jit, static_argnames=("k", "select_known"))
def _select_top_answers(
    scores: Array,
    unfused_scores: Array | None,
    known_answers: AnswerIndex,
    queries: Array,
    candidate_mask: Array | None,
    *,
    k: int,
    select_known: bool,
) -> tuple[Array, Array, Array | None]:
    known_ranges = known_answers.find_range(queries[:, 0], queries[:, 1])
    if select_known:
        scores = jnp.where(known_answers.build_mask(known_ranges), scores, MASKED_SCORE)
    else:
        scores = known_answers.fill_answers(known_ranges, scores, MASKED_SCORE)
    if candidate_mask is not None:
        scores = jnp.where(candidate_mask, scores, MASKED_SCORE)
    top_scores, entities = select_top_k(scores, k)
    return entities, top_scores, None if unfused_scores is None else jnp.take_along_axis(unfused_scores, entities, 1)
