"""The conditional confidence: the probability that an answer is true, given that its query has a missing answer.

It is fitted to validation facts only. True facts that are held out elsewhere are labelled false there, so the fit
assumes that the validation split holds half of the missing facts. docs/answers.md has the reasoning.
"""

from dataclasses import dataclass, field

import numpy as np

from gmh_jax.calibration.logistic import LogisticExamples, LogisticModel, fit_logistic_model
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.edge_index import AnswerLookup
from gmh_jax.data.triples import add_inverse_triples, drop_unseen, find_unique_rows
from gmh_jax.evaluation.metrics import CalibrationBin, CalibrationMetrics
from gmh_jax.evaluation.search import BatchRanker, ScoredBatch
from gmh_jax.evaluation.top_candidates import (
    TOP_CANDIDATE_COUNT,
    TopCandidates,
    concatenate_top_candidates,
    select_top_candidates,
)
from gmh_jax.model import MASKED_SCORE

FITTED_ANSWER_COUNT = 10
"""The number of each query's top answers that become training examples."""
MISSING_FACTS_PER_VALID_FACT = 2

_PRIOR_WEIGHTS = np.array([1, 1, 0, 0, -1, -1, 0, 0, 0, 0, 0], float)
"""The weights of `_compute_features` that give slightly less than the log-odds of a softmax over the candidates."""
_MONOTONIC_FEATURE_COUNT = 4
_LOWER_RANK_WEIGHT = 0.3
"""The example weight of every answer after the first, since users act on the first."""
_MAX_COLLECTED_QUERIES = 10_000
_BIN_COUNT = 10


def compute_conditional_confidence(
    model: LogisticModel | None, candidates: TopCandidates, scores: np.ndarray
) -> np.ndarray:
    """Computes the conditional confidences of unknown answers. Within a query they increase with the score.

    Args:
      model: from `fit_conditional_model`. If None, the prior is used, which orders answers but is not calibrated.
      candidates: the top answers of each query.
      scores: [queries, answers], the scores of any unknown answers.

    Returns:
      [queries, answers], 0 where the score is masked.
    """
    relation = candidates.query[:, 1:]
    model = model or LogisticModel.from_prior(_PRIOR_WEIGHTS, relation.max() + 1)
    return np.where(scores > MASKED_SCORE / 2, model(_compute_features(candidates, scores), relation), 0)


@dataclass
class CandidateCollector:
    """A BatchCallback that keeps the top candidates of every `batch_stride`-th batch, to avoid a second search."""

    data: Dataset
    batch_stride: int = 1
    batches: list[TopCandidates] = field(default_factory=list)
    seen_batch_count: int = 0

    def __call__(self, batch: ScoredBatch) -> None:
        if self.seen_batch_count % self.batch_stride == 0:
            self.batches.append(select_top_candidates(batch))
        self.seen_batch_count += 1

    def concatenate_batches(self) -> TopCandidates:
        """Returns the candidates of all collected queries."""
        return concatenate_top_candidates(self.batches)


def make_validation_collector(data: Dataset) -> CandidateCollector:
    """Returns a collector that keeps about _MAX_COLLECTED_QUERIES or fewer of the validation split's queries."""
    return CandidateCollector(data, batch_stride=1 + len(list_queries(data, data.valid)) // _MAX_COLLECTED_QUERIES)


def collect_validation_candidates(ranker: BatchRanker, data: Dataset, max_queries: int) -> CandidateCollector:
    """Searches a uniform sample of at most `max_queries` validation queries, and collects their top candidates."""
    queries = np.random.default_rng(0).permutation(list_queries(data, data.valid))[:max_queries]
    return CandidateCollector(data, batches=list(ranker.map(select_top_candidates, queries)))


def list_queries(data: Dataset, facts: np.ndarray) -> np.ndarray:
    """Returns the distinct tail and head queries [queries, 2] of `facts`. Only their answers may be unseen names."""
    return find_unique_rows(drop_unseen(add_inverse_triples(facts, len(data.relations))[:, :2]))


def fit_conditional_model(collector: CandidateCollector) -> LogisticModel:
    """Fits the conditional confidence to the top candidates of the validation queries in `collector`."""
    data, candidates = collector.data, collector.concatenate_batches()
    scores = candidates.score[:, :FITTED_ANSWER_COUNT]
    get_valid_answers = data.build_edge_index(data.valid).get_answers
    # One validation answer is why a query is included. Its other ones are a sample of its other missing answers.
    has_multiple_answers = np.array([len(get_valid_answers(*query)) > 1 for query in candidates.query.tolist()])
    multiplicity = np.where(has_multiple_answers, MISSING_FACTS_PER_VALID_FACT, 1)
    relation, outcome, weight = np.broadcast_arrays(
        candidates.query[:, 1:],
        _mark_answers(candidates, get_valid_answers) * multiplicity[:, None],
        np.where(np.arange(scores.shape[1]) == 0, 1, _LOWER_RANK_WEIGHT),
    )
    is_scored = scores > MASKED_SCORE / 2
    features = _compute_features(candidates, scores)
    examples = LogisticExamples(features[is_scored], relation[is_scored], outcome[is_scored], weight[is_scored])
    return fit_logistic_model(examples, _PRIOR_WEIGHTS, 2 * len(data.relations), _MONOTONIC_FEATURE_COUNT)


def measure_calibration(model: LogisticModel, collector: CandidateCollector) -> CalibrationMetrics | None:
    """Measures the calibration of each query's top answer, which is correct if it is a fact of any held-out split.

    Returns None if no query has an answer.
    """
    if not collector.batches:
        return None
    data, candidates = collector.data, collector.concatenate_batches()
    has_answer = candidates.score[:, 0] > MASKED_SCORE / 2
    if not has_answer.any():
        return None
    confidences = compute_conditional_confidence(model, candidates, candidates.score[:, :1])
    is_correct = _mark_answers(candidates, data.build_edge_index(*data.held_out.values()).get_answers)
    return compute_calibration_metrics(confidences[has_answer, 0], is_correct[has_answer, 0])


def compute_calibration_metrics(confidences: np.ndarray, is_correct: np.ndarray) -> CalibrationMetrics:
    """Compares `confidences` with `is_correct`, both [answers], in equal-width bins. Empty bins are omitted."""
    bin_indices = np.minimum(confidences * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
    masks = (bin_indices == index for index in np.unique(bin_indices))
    bins = [_summarise_bin(confidences[mask], is_correct[mask]) for mask in masks]
    error = sum(abs(row["confidence"] - row["right"]) * row["count"] for row in bins) / len(confidences)
    return {"error": error, **_summarise_bin(confidences, is_correct), "bins": bins}


def _summarise_bin(confidences: np.ndarray, is_correct: np.ndarray) -> CalibrationBin:
    return {"confidence": float(confidences.mean()), "right": float(is_correct.mean()), "count": len(confidences)}


def _mark_answers(candidates: TopCandidates, get_answers: AnswerLookup) -> np.ndarray:
    """Returns a mask [queries, FITTED_ANSWER_COUNT] of the candidates that `get_answers` lists for their query."""
    rows = zip(candidates.query.tolist(), candidates.entity[:, :FITTED_ANSWER_COUNT], strict=True)
    return np.stack([(entities[:, None] == get_answers(*query)).any(axis=1) for query, entities in rows])


def _compute_features(candidates: TopCandidates, scores: np.ndarray) -> np.ndarray:
    """Returns [queries, answers, features]. Stored weights depend on the order of the features."""
    top_score = candidates.score[:, :1].astype(float)
    normaliser = np.exp(candidates.score[:, :TOP_CANDIDATE_COUNT] - top_score).sum(axis=1, keepdims=True)
    log_ratio = np.clip(scores - top_score, -50, 0)
    ratio = np.exp(log_ratio)
    log_known_count = np.log1p(candidates.known_count[:, None])
    unfused_score = np.clip(candidates.top_unfused_score[:, None], -10, 0)
    monotonic_features = (log_ratio, -np.log(1.002 - ratio / normaliser), ratio, ratio * log_known_count)
    query_features = (
        np.log(normaliser),
        1.0,
        np.arcsinh(np.clip(top_score, -50, 50)),
        log_known_count,
        log_known_count > 0,
        unfused_score,
        np.exp(unfused_score),
    )
    return np.stack(np.broadcast_arrays(*monotonic_features, *query_features), -1)
