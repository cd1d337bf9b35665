"""The weights of the confidence models without their relations' shifts, which apply to any graph."""

from typing import NamedTuple

import numpy as np

from gmh_jax.calibration.fact_confidence import FactModel, make_prior_fact_model
from gmh_jax.calibration.logistic import LogisticModel
from gmh_jax.data.dataset import Dataset


class SharedConfidence(NamedTuple):
    """The field names are stored keys."""

    conditional: np.ndarray
    missing_answer: np.ndarray
    fact: np.ndarray
    recalibration: np.ndarray
    recalibration_shift: np.ndarray

    @classmethod
    def from_models(cls, conditional: LogisticModel, fact: FactModel) -> SharedConfidence:
        """Returns the part of two fitted models that belongs to no relation."""
        return cls(conditional.weights, fact.missing_answer.weights, fact.fact.weights, *fact.recalibration)

    def make_conditional_model(self, data: Dataset) -> LogisticModel:
        """Returns the model of the conditional confidence for the relations of `data`."""
        return LogisticModel.from_prior(self.conditional, 2 * len(data.relations))

    def make_fact_model(self, data: Dataset) -> FactModel:
        """Returns the model of the confidence, with the types and mirror rules of `data`."""
        return make_prior_fact_model(data)._replace(
            missing_answer=LogisticModel.from_prior(self.missing_answer, 2 * len(data.relations)),
            fact=LogisticModel.from_prior(self.fact, 2 * len(data.relations)),
            recalibration=LogisticModel(self.recalibration, self.recalibration_shift),
        )
