"""Fits a linear score of candidates, with weights for each relation, by softmax regression."""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from gmh_jax.calibration.lbfgs import minimise_regularised_loss
from gmh_jax.evaluation.metrics import compute_mrr
from gmh_jax.model import MASKED_SCORE

_SHARED_RIDGE = 1.0
"""The L2 penalty on the distance of the weights that all relations share from the prior."""
_RELATION_RIDGE = 10.0
"""The L2 penalty on the distance of each relation's weights from the shared ones."""
_PROBABILITY_FLOOR = 1e-3
"""The gradient of a target vanishes below this probability, where its rank would add nothing to the MRR."""


class RankingExamples(NamedTuple):
    """Validation triples whose target is among their query's candidates."""

    relation: np.ndarray  # [examples]
    features: np.ndarray  # [examples, candidates, features]
    candidate_mask: np.ndarray  # [examples, candidates]: the target and the negatives.
    target_index: np.ndarray  # [examples]: an index into the candidates.


def fit_ranking_weights(examples: RankingExamples, prior: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Returns weights [relations, features].

    Args:
      examples: at least one.
      prior: [features], the centre of the penalty on the weights.
      fallback: [relations, features]. It is returned if its MRR on `examples` is at least as high as the fit's.
    """
    num_relations = len(fallback)
    rows, target_index = np.arange(len(examples.target_index)), examples.target_index
    relation_indicator = sparse.csr_array((np.ones(len(rows)), (examples.relation, rows)), (num_relations, len(rows)))

    def combine_params(params: np.ndarray) -> np.ndarray:
        """Adds row 0 of `params`, the shared weights, to the other rows, each relation's offset."""
        return (params[0] + params[1:]).astype(np.float32)

    def softmax_loss(params: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities = special.softmax(_compute_logits(examples, combine_params(params)), 1)
        target_probability = probabilities[rows, target_index].astype(np.float64)
        floored_probability = target_probability + _PROBABILITY_FLOOR
        residuals = (probabilities[:, None] @ examples.features)[:, 0] - examples.features[rows, target_index]
        relation_gradients = relation_indicator @ (residuals * (target_probability / floored_probability)[:, None])
        return -np.log(floored_probability).sum(), np.vstack([relation_gradients.sum(0), relation_gradients])

    def measure_mrr(weights: np.ndarray) -> float:
        logits = _compute_logits(examples, weights)
        return compute_mrr((logits >= logits[rows, target_index, None]).sum(1))

    params = minimise_regularised_loss(
        softmax_loss,
        prior=np.vstack([prior, np.zeros((num_relations, len(prior)))]),
        ridge=np.r_[_SHARED_RIDGE, np.full(num_relations, _RELATION_RIDGE)][:, None],
        curvature=np.r_[len(rows), relation_indicator.sum(1)][:, None],
        max_iterations=100,
        tolerance=1e-6,
    )
    return max(fallback, combine_params(params), key=measure_mrr)


def _compute_logits(examples: RankingExamples, weights: np.ndarray) -> np.ndarray:
    logits = (examples.features @ weights[examples.relation, :, None])[..., 0]
    return np.where(examples.candidate_mask, logits, np.float32(MASKED_SCORE))
