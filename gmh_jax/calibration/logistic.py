"""Logistic regression from features to a probability, with an intercept for each relation."""

from typing import NamedTuple

import numpy as np

from gmh_jax.calibration.lbfgs import minimise_regularised_loss

_WEIGHT_RIDGE = 1.0
"""The L2 penalty on the weights' distance from their prior."""
_SHIFT_RIDGE = 4.0
"""The L2 penalty on the relations' shifts."""
_MIN_MONOTONIC_WEIGHT = 1e-3
_MAX_ABS_LOGIT = 60


class LogisticModel(NamedTuple):
    """`sigmoid(features @ weights + shifts[relation])`. The field names are stored keys."""

    weights: np.ndarray  # [features]
    shifts: np.ndarray  # [relations], including inverses.

    @classmethod
    def from_prior(cls, weights: np.ndarray, num_relations: int) -> LogisticModel:
        """Returns the model with these `weights` and zero shifts."""
        return cls(weights, np.zeros(num_relations))

    def extend_relations(self, num_relations: int) -> LogisticModel:
        """Returns the model with zero shifts for the relations that follow its own in each direction."""
        padding = (num_relations - len(self.shifts)) // 2
        return self._replace(shifts=np.pad(self.shifts.reshape(2, -1), ((0, 0), (0, padding))).ravel())

    def __call__(self, features: np.ndarray, relation: np.ndarray | int) -> np.ndarray:
        """Returns the probabilities [...] of `features` [..., features]."""
        return 1 / (1 + np.exp(-np.clip(self.compute_logits(features, relation), -_MAX_ABS_LOGIT, _MAX_ABS_LOGIT)))

    def compute_logits(self, features: np.ndarray, relation: np.ndarray | int) -> np.ndarray:
        """Returns the logits [...] of `features` [..., features]."""
        # Unlike `@`, einsum starts no BLAS threads, which are several times slower on a busy CPU.
        return np.einsum("...f,f->...", features, self.weights) + self.shifts[relation]


class LogisticExamples(NamedTuple):
    """Weighted training examples. Each field after `features` is [examples]."""

    features: np.ndarray  # [examples, features]
    relation: np.ndarray
    outcome: np.ndarray  # Its mean is the probability. A true fact that also represents an unobserved one counts 2.
    weight: np.ndarray


def fit_logistic_model(
    examples: LogisticExamples, prior_weights: np.ndarray, num_relations: int, monotonic_feature_count: int = 0
) -> LogisticModel:
    """Fits a LogisticModel under the Poisson loss, which allows outcomes above 1.

    Args:
      examples: the training data.
      prior_weights: [features], towards which the weights are regularised.
      num_relations: the number of shifts.
      monotonic_feature_count: the weights of this many leading features are constrained to be positive.
    """
    features, relation, outcome, weight = examples
    feature_count = len(prior_weights)

    def unpack_model(params: np.ndarray) -> LogisticModel:
        return LogisticModel(params[:feature_count], params[feature_count:])

    def poisson_loss(params: np.ndarray) -> tuple[float, np.ndarray]:
        probability = unpack_model(params)(features, relation)
        logit_gradient = weight * (probability - outcome) * (1 - probability)
        weight_gradient = np.einsum("e,ef->f", logit_gradient, features)
        shift_gradient = np.bincount(relation, logit_gradient, num_relations)
        return (weight * (probability - outcome * np.log(probability))).sum(), np.r_[weight_gradient, shift_gradient]

    prior = np.r_[prior_weights, np.zeros(num_relations)]
    logit_curvature = weight * outcome / 4
    params = minimise_regularised_loss(
        poisson_loss,
        prior,
        ridge=np.r_[np.full(feature_count, _WEIGHT_RIDGE), np.full(num_relations, _SHIFT_RIDGE)],
        curvature=np.r_[logit_curvature @ features**2, np.bincount(relation, logit_curvature, num_relations)],
        lower_bound=np.where(np.arange(len(prior)) < monotonic_feature_count, _MIN_MONOTONIC_WEIGHT, -np.inf),
    )
    return unpack_model(params)
