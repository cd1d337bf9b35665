"""The validation after training, which also fits the confidences. A time budget may limit it to a sample."""

import dataclasses
import logging
from typing import Any, NamedTuple

import numpy as np

from gmh_jax.calibration.conditional_confidence import (
    collect_validation_candidates,
    fit_conditional_model,
    make_validation_collector,
)
from gmh_jax.calibration.fact_confidence import count_sampled_queries, fit_fact_model
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import add_inverse_triples
from gmh_jax.evaluation.protocol import evaluate_scorer, evaluate_split
from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.evaluation.validation import count_searches
from gmh_jax.families import make_scorer
from gmh_jax.model import Variables
from gmh_jax.runs.directory import Run

MAX_BUDGET_FRACTION = 0.1
"""The fraction of a time budget that it may take, unless it searches no more than MIN_SEARCHES queries."""
MIN_SEARCHES = 2000
_SAMPLE_SPLIT = "valid (sample)"

_log = logging.getLogger(__name__)


class FinalValidation(NamedTuple):
    sample: np.ndarray | None  # The facts that are ranked, or None for all of them.
    calibration_query_count: int  # Searched without a validation answer, and for a sample also with one.
    search_count: int


def plan_final_validation(data: Dataset, max_searches: float = np.inf) -> FinalValidation:
    """Returns the plan for all validation facts if it takes at most `max_searches`, and otherwise for a sample."""
    query_count, max_searches = count_sampled_queries(data), max(max_searches, MIN_SEARCHES)
    search_count = count_searches(add_inverse_triples(data.valid, len(data.relations))) + query_count
    if search_count <= max_searches:
        return FinalValidation(None, query_count, search_count)
    query_count = min(query_count, int(max_searches) // 4)
    sample = np.random.default_rng(0).permutation(data.valid)[: int(max_searches) // 2 - query_count]
    search_count = count_searches(add_inverse_triples(sample, len(data.relations))) + 2 * query_count
    return FinalValidation(sample, query_count, search_count)


def evaluate_and_calibrate(
    run: Run, ranker: BatchRanker, scorers: list[Variables], plan: FinalValidation
) -> dict[str, Any]:
    """Returns the validation metrics, and writes the confidence models."""
    data, split = run.data, "valid"
    if plan.sample is None:
        collector = on_batch = make_validation_collector(data)
    else:
        _log.info("To fit the time budget, %s of the validation facts are ranked.", f"{len(plan.sample):,}")
        # The calibration needs a uniform sample of the queries, which a sample of the facts is not.
        collector, on_batch = collect_validation_candidates(ranker, data, plan.calibration_query_count), None
        data, split = dataclasses.replace(data, held_out={**data.held_out, _SAMPLE_SPLIT: plan.sample}), _SAMPLE_SPLIT
    metrics: dict[str, Any] = {**evaluate_split(ranker, data, split, on_batch)}
    conditional_model = (run.is_finished and run.read_conditional_model()) or fit_conditional_model(collector)
    run.write_conditional_model(conditional_model)
    run.write_fact_model(fit_fact_model(ranker, conditional_model, collector, plan.calibration_query_count))
    if scorers:
        metrics["scorer"] = evaluate_scorer(ranker, make_scorer(run.settings), scorers[0], data, split)
    return metrics
