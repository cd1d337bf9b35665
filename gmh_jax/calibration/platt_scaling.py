"""Calibrates a scorer's sigmoid by logistic regression on validation facts (Platt scaling)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from gmh_jax.calibration.lbfgs import minimise_regularised_loss
from gmh_jax.data.triples import drop_unseen
from gmh_jax.evaluation.search import BatchRanker, ScoredBatch
from gmh_jax.evaluation.validation import ValidationSample
from gmh_jax.graph import AnswerIndex
from gmh_jax.model import MASKED_SCORE
from gmh_jax.ops.indexing import select_top_k
from gmh_jax.runtime import sharding

_NEGATIVE_COUNT = 256
"""Each triple has this many highest-scoring negatives, and this many sampled ones."""
_RIDGE = 0.1
"""A weak L2 penalty keeps the fit finite when the classes are separable, as they are on easy graphs."""


def fit_platt_scaling(ranker: BatchRanker, validation: ValidationSample) -> dict[str, np.ndarray]:
    """Returns the float32 scalars for which `sigmoid(scale * score + shift)` is the probability of being the answer."""
    triples, num_entities = drop_unseen(validation.triples), ranker.world.graph.num_entities
    sampled_entities = np.random.default_rng(0).integers(num_entities, size=(len(triples), _NEGATIVE_COUNT))
    held_out = sharding.replicate(validation.answers)

    def collect_examples(batch: ScoredBatch) -> np.ndarray:
        """Returns rows of (score, sign, weight): the target, its top negatives, and a sample of the others."""
        rows = slice(batch.start, batch.start + len(batch.queries))
        padded_scores = _select_scores(
            batch.scores, (batch.known, held_out), batch.pad_rows(triples[rows]), batch.pad_rows(sampled_entities[rows])
        )
        scores = np.asarray(padded_scores)[: len(batch.queries)]
        columns = np.arange(scores.shape[1])
        signs = np.where(columns == 0, 1.0, -1.0)
        weights = np.where(columns >= len(columns) - _NEGATIVE_COUNT, num_entities / _NEGATIVE_COUNT, 1.0)
        is_scored = scores > MASKED_SCORE / 2
        return np.stack(np.broadcast_arrays(scores, signs, weights), -1)[is_scored & is_scored[:, :1]]

    examples = np.vstack([np.zeros((0, 3)), *ranker.map(collect_examples, triples[:, :2])])
    scale, shift = _fit_scale_and_shift(*examples.T) if len(examples) else (1.0, 0.0)
    return {"scale": np.array(scale, np.float32), "shift": np.array(shift, np.float32)}


@jax.jit
def _select_scores(scores: Array, filters: tuple[AnswerIndex, ...], triples: Array, sampled_entities: Array) -> Array:
    """Returns the scores of each triple's target, its top negatives, and the `sampled_entities` ranked below those."""
    target_scores = jnp.take_along_axis(scores, triples[:, 2:], 1)
    for answers in filters:
        scores = answers.fill_answers(answers.find_range(triples[:, 0], triples[:, 1]), scores, MASKED_SCORE)
    top_scores, top_entities = select_top_k(scores, min(_NEGATIVE_COUNT, scores.shape[1]))
    sampled_scores = jnp.take_along_axis(scores, sampled_entities, 1)
    last_score, last_entity = top_scores[:, -1:], top_entities[:, -1:]
    is_below = (sampled_scores < last_score) | ((sampled_scores == last_score) & (sampled_entities > last_entity))
    return jnp.concatenate([target_scores, top_scores, jnp.where(is_below, sampled_scores, MASKED_SCORE)], 1)


def _fit_scale_and_shift(scores: np.ndarray, signs: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Fits a logistic regression of `signs` (1 or -1) on the standardised `scores`, and undoes the standardisation."""
    mean, deviation = scores.mean(), scores.std() + 1e-9
    signed_features = np.stack([(scores - mean) / deviation, np.ones_like(scores)]) * signs

    def logistic_loss(params: np.ndarray) -> tuple[float, np.ndarray]:
        margins = params @ signed_features
        return -weights @ special.log_expit(margins), -signed_features @ (weights * special.expit(-margins))

    slope, intercept = minimise_regularised_loss(logistic_loss, np.zeros(2), _RIDGE)
    return slope / deviation, intercept - slope * mean / deviation
