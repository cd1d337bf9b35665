"""The Reasoner of the packaged flow model, which answers on any graph without training."""

import dataclasses
from functools import cached_property
from typing import Any, override

import jax

from gmh_jax.answers.estimator import ConfidenceModels
from gmh_jax.answers.evaluation_target import EvaluationTarget
from gmh_jax.answers.predictor import Predictor
from gmh_jax.answers.reasoner import Reasoner
from gmh_jax.calibration.logistic import LogisticModel
from gmh_jax.config import Settings
from gmh_jax.data.changes import order_relations
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.sources import load_dataset
from gmh_jax.data.statistics import GraphStatistics
from gmh_jax.defaults.pretrained import build_pretrained_settings
from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.families import make_model, make_world
from gmh_jax.flow.params import FlowParams
from gmh_jax.flow.transfer import select_hops
from gmh_jax.ops.profile import get_profile, use_profile
from gmh_jax.runs.pretrained import PretrainedModel


class PretrainedReasoner(Reasoner):
    """Computes a graph's statistics on first use, since measurements and predictions read different graphs."""

    def __init__(self, model: PretrainedModel, data: Dataset) -> None:
        if data.inference:
            data = dataclasses.replace(data.inference, source_paths=data.source_paths).with_labels(data.labels)
        self.data = order_relations(data)
        self.settings = build_pretrained_settings(GraphStatistics(self.data))
        self.result, self._history, self._scorer_variables = None, [], None
        self._model, self._profile = model, get_profile()

    @cached_property
    def ranker(self) -> BatchRanker:  # type: ignore[override]
        return self._make_ranker(self.settings, self.data)

    @cached_property
    @override
    def trained(self) -> Predictor:
        return self._attach_confidences(self.settings, self.data, self.ranker)

    @cached_property
    @override
    def predictor(self) -> Predictor:
        unsplit = self.data.unsplit
        return self.trained if unsplit is self.data else self._make_predictor(order_relations(unsplit))

    @override
    def _get_conditional_model(self, data: Dataset) -> LogisticModel:
        return self._model.confidence.make_conditional_model(data)

    @override
    def _select_evaluation_target(self, split: str, source: Any, reading: dict[str, Any]) -> EvaluationTarget:
        if source is None:
            return super()._select_evaluation_target(split, source, reading)
        with use_profile(self._profile):
            other = PretrainedReasoner(self._model, load_dataset(source, **reading))
        return EvaluationTarget(other.ranker, other.data)

    def _make_predictor(self, data: Dataset) -> Predictor:
        settings = build_pretrained_settings(GraphStatistics(data))
        return self._attach_confidences(settings, data, self._make_ranker(settings, data))

    def _make_ranker(self, settings: Settings, data: Dataset) -> BatchRanker:
        with use_profile(self._profile):
            return make_pretrained_ranker(self._model.params, settings, data)

    def _attach_confidences(self, settings: Settings, data: Dataset, ranker: BatchRanker) -> Predictor:
        models = ConfidenceModels(self._get_conditional_model(data), self._model.confidence.make_fact_model(data))
        return Predictor(settings, data, ranker, models, data.graph[:0])


def make_pretrained_ranker(params: FlowParams, settings: Settings, data: Dataset) -> BatchRanker:
    """Returns the pretrained `params` on the graph of `data`, with `settings` from `build_pretrained_settings`."""
    assert settings.flow is not None
    variables = jax.device_put({"params": select_hops(params, settings.flow.hops)})
    return BatchRanker(make_model(settings), variables, make_world(settings, data))
