"""Filtered ranks. Entities with equal scores all get the mean of their ranks."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gmh_jax.data.triples import UNSEEN, compute_row_keys, mark_run_starts
from gmh_jax.evaluation.search import BatchRanker, ScoredBatch
from gmh_jax.graph import AnswerIndex
from gmh_jax.model import MASKED_SCORE
from gmh_jax.runtime import sharding

BatchCallback = Callable[[ScoredBatch], None]
"""Receives the scores of every query whose entity and relation are in the vocabulary, even if its target is not."""

_CHUNKS_PER_BATCH = 2
_MIN_CHUNK_SIZE = 8
"""The queries of a batch have any number of targets, which are ranked in chunks of one compiled size."""


class Ranks(NamedTuple):
    """The ranks of the targets of triples. Each array is [triples]."""

    rank: np.ndarray  # Infinite for a triple with an unseen name.
    is_reached: np.ndarray  # Whether the model gave the target a score.
    unfused: Ranks | None = None  # By the unfused scores, if the model fuses its scores with a scorer's.


def group_by_query(triples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Groups rows of (entity, relation, target) by their first two columns.

    Returns:
      The distinct queries [queries, 2] in sorted order; the row indices in that order; and the offsets [queries + 1]
      of each query's rows among those.
    """
    (keys,) = compute_row_keys(triples[:, :2])
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(mark_run_starts(keys[order]))
    return triples[order[starts], :2], order, np.append(starts, len(triples))


def rank_triples(
    ranker: BatchRanker, triples: np.ndarray, held_out: AnswerIndex, on_batch: BatchCallback | None = None
) -> Ranks:
    """Ranks the target of each triple. Each distinct query is searched once, and the model never sees a target.

    Args:
      ranker: the model. The known answers of its graph are filtered.
      triples: [triples, 3], rows of (entity, relation, target). Any id may be UNSEEN.
      held_out: further answers to filter, which must include every target.
      on_batch: called with each scored batch, in order.
    """
    required_ids = triples[:, :2] if on_batch else triples
    searched_rows = np.flatnonzero((required_ids != UNSEEN).all(axis=1))
    queries, order, offsets = group_by_query(triples[searched_rows])
    sorted_rows = searched_rows[order]
    query_indices = np.repeat(np.arange(len(queries)), np.diff(offsets))
    held_out = sharding.replicate(held_out)
    ranks, unfused_ranks = (Ranks(np.full(len(triples), np.inf), np.zeros(len(triples), bool)) for _ in range(2))

    def rank_batch(batch: ScoredBatch) -> ScoredBatch:
        positions = np.arange(offsets[batch.start], offsets[batch.start + len(batch.queries)])
        positions = positions[triples[sorted_rows[positions], 2] != UNSEEN]
        rows = sorted_rows[positions]
        score_rows = query_indices[positions] - batch.start
        for output, scores in ((ranks, batch.scores), (unfused_ranks, batch.unfused_scores)):
            if scores is not None and len(rows):
                counts, target_scores = count_competitors(batch, scores, score_rows, triples[rows, 2], held_out)
                output.rank[rows] = 1 + counts
                output.is_reached[rows] = target_scores > MASKED_SCORE / 2
        return batch

    is_fused = False
    for batch in ranker.map(rank_batch, queries):
        is_fused = batch.unfused_scores is not None
        if on_batch:
            on_batch(batch)
    return ranks._replace(unfused=unfused_ranks) if is_fused else ranks


def count_competitors(
    batch: ScoredBatch,
    scores: Array,
    rows: np.ndarray,
    targets: np.ndarray,
    held_out: AnswerIndex,
) -> tuple[np.ndarray, np.ndarray]:
    """Counts, on the device, the entities that score above each target and are neither known nor held-out answers.

    Args:
      batch: the batch that `scores` belongs to.
      scores: [batch.size, entities].
      rows: [targets], the row of `scores` for each target.
      targets: [targets], entity ids.
      held_out: answers to filter in addition to the known ones.

    Returns:
      The counts, in which a tie is one half, and the targets' scores, each [targets].
    """
    chunk_size = max(batch.size // _CHUNKS_PER_BATCH, min(batch.size, _MIN_CHUNK_SIZE))
    indexed_triples = np.column_stack([rows, batch.queries[rows], targets]).astype(np.int32)
    padded_triples = np.pad(indexed_triples, ((0, -len(targets) % chunk_size), (0, 0)), mode="edge")
    results = [
        _count_competitors(scores, batch.known, held_out, chunk) for chunk in padded_triples.reshape(-1, chunk_size, 4)
    ]
    counts, target_scores = np.concatenate(jax.device_get(results), 1)[:, : len(targets)]
    return counts.astype(float), target_scores


@jax.jit
def _count_competitors(scores: Array, known: AnswerIndex, held_out: AnswerIndex, indexed_triples: Array) -> Array:
    """Counts over whole rows and subtracts the answers, since masking them would copy `scores`."""
    row, entity, relation, target = indexed_triples.T
    target_scores = scores[row, target]
    known_ranges = known.find_range(entity, relation)

    def count_higher_scores(values: Array) -> Array:
        threshold = target_scores[:, None]
        return jnp.where(values > threshold, 1.0, jnp.where(values == threshold, 0.5, 0.0)).sum(-1)

    def subtract_answers(counts: Array, answers: Array) -> Array:
        return counts - count_higher_scores(scores.at[row[:, None], answers].get(mode="fill", fill_value=-np.inf))

    def subtract_unknown_answers(counts: Array, answers: Array) -> Array:
        is_known = jax.vmap(known.contains)(known_ranges, answers)
        return subtract_answers(counts, jnp.where(is_known, scores.shape[1], answers))

    counts = known.fold_answers(subtract_answers, count_higher_scores(scores[row]), known_ranges)
    counts = held_out.fold_answers(subtract_unknown_answers, counts, held_out.find_range(entity, relation))
    return jnp.stack([counts, target_scores])
