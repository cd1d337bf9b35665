"""Provides a run's confidence models, and fits those that an older or unfinished run does not store."""

import logging
from functools import cached_property

from gmh_jax.answers.estimator import ConfidenceModels
from gmh_jax.calibration.conditional_confidence import (
    CandidateCollector,
    collect_validation_candidates,
    fit_conditional_model,
)
from gmh_jax.calibration.fact_confidence import FactModel, fit_fact_model, make_prior_fact_model
from gmh_jax.calibration.logistic import LogisticModel
from gmh_jax.errors import format_command
from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.runs.directory import Run

_FIT_QUERY_COUNT = 1000
"""The number of queries with a validation answer to fit to, and also the number without one."""

_log = logging.getLogger(__name__)


class ConfidenceLoader:
    """Reads the stored models at once, since the run directory may be temporary. Fits the others on first use."""

    def __init__(self, run: Run, ranker: BatchRanker) -> None:
        self._data = run.data
        self._ranker = ranker
        self._stored_conditional_model = run.read_conditional_model()
        self._stored_fact_model = run.read_fact_model()

    @cached_property
    def conditional_model(self) -> LogisticModel | None:
        """None if the run has no validation facts."""
        if self._stored_conditional_model or not len(self._data.valid):
            return self._stored_conditional_model
        return fit_conditional_model(self._validation_sample)

    @cached_property
    def models(self) -> ConfidenceModels:
        return ConfidenceModels(self.conditional_model, self._stored_fact_model or self._fit_fact_model())

    @cached_property
    def _validation_sample(self) -> CandidateCollector:
        _log.info(
            "Fitting confidences that this run does not store. Repeat its %s to store them.", format_command("train")
        )
        return collect_validation_candidates(self._ranker, self._data, _FIT_QUERY_COUNT)

    def _fit_fact_model(self) -> FactModel:
        if self.conditional_model is None:
            return make_prior_fact_model(self._data)
        return fit_fact_model(self._ranker, self.conditional_model, self._validation_sample, _FIT_QUERY_COUNT)
