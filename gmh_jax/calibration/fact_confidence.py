"""The probability that a fact is true: its conditional confidence, combined with the statistics of both entities."""

from typing import NamedTuple

import numpy as np

from gmh_jax.calibration import missing_answers
from gmh_jax.calibration.conditional_confidence import (
    FITTED_ANSWER_COUNT,
    MISSING_FACTS_PER_VALID_FACT,
    CandidateCollector,
    compute_conditional_confidence,
    list_queries,
)
from gmh_jax.calibration.fact_statistics import FactStatistics, RelationSchema
from gmh_jax.calibration.logistic import LogisticExamples, LogisticModel, fit_logistic_model
from gmh_jax.calibration.mirror_rules import MirrorRules, fit_mirror_rules
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import add_inverse_triples, drop_unseen, invert_relation, is_row_in
from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.evaluation.top_candidates import TopCandidates, concatenate_top_candidates, select_top_candidates
from gmh_jax.model import MASKED_SCORE

_PRIOR_WEIGHTS = np.array([1, 0.5, 0.7, 0.5, 0.3, 0.3, 1.2, 0, 0, 0, 0])
"""For `_compute_features`. They approximate the conditional confidence times the probability of a missing answer."""
_MONOTONIC_FEATURE_COUNT = 6
_LOGIT_KNOTS = np.array([-np.inf, -4, -2.5, -1, 0.5, np.inf])
_SEGMENT_COUNT = len(_LOGIT_KNOTS) - 1
_IDENTITY_WEIGHTS = np.append(np.ones(_SEGMENT_COUNT), 0)
"""For `_split_logits`: a slope of 1 for each segment between two knots, and an intercept of 0."""
_MIN_SAMPLED_QUERIES = 500
_MAX_SAMPLED_QUERIES = 3000


class FactModel(NamedTuple):
    """The fitted parameters of the fact probability. The field names, nested ones included, are stored keys."""

    schema: RelationSchema
    missing_answer: LogisticModel
    fact: LogisticModel
    recalibration: LogisticModel  # A monotonic, piecewise linear map of the logits of `fact`.
    mirror_rules: MirrorRules


class Candidates(NamedTuple):
    """Unknown answers that a search scored."""

    triples: np.ndarray  # [candidates, 3]: entity, relation or its inverse, and answer.
    conditional_confidence: np.ndarray  # [candidates]
    unfused_score: np.ndarray  # [candidates]: `TopCandidates.top_unfused_score` of the candidate's query.


class FactEstimate(NamedTuple):
    """The output of `estimate_facts`. Each field is [candidates]."""

    probability: np.ndarray
    is_type_compatible: np.ndarray  # Whether both entities are compatible with the relation.


def estimate_facts(model: FactModel, statistics: FactStatistics, candidates: Candidates) -> FactEstimate:
    """Returns each candidate's probability, at most its conditional confidence, on the graph of `statistics`."""
    features, max_probability, is_type_compatible = _compute_features(model.missing_answer, statistics, candidates)
    logits = model.fact.compute_logits(features, candidates.triples[:, 1])
    probability = np.minimum(model.recalibration(_split_logits(logits), 0), candidates.conditional_confidence)
    return FactEstimate(np.minimum(probability, max_probability), is_type_compatible)


def list_candidates(
    conditional_model: LogisticModel | None, top_candidates: TopCandidates, entities: np.ndarray, scores: np.ndarray
) -> tuple[Candidates, tuple[np.ndarray, ...]]:
    """Flattens the answers that have a score into Candidates.

    Args:
      conditional_model: see `compute_conditional_confidence`.
      top_candidates: the top answers of each query.
      entities, scores: [queries, answers], any unknown answers.

    Returns:
      The candidates, and their row and column indices in `entities`.
    """
    rows, columns = np.nonzero(scores > MASKED_SCORE / 2)
    candidates = Candidates(
        triples=np.column_stack([top_candidates.query[rows], entities[rows, columns]]),
        conditional_confidence=compute_conditional_confidence(conditional_model, top_candidates, scores)[rows, columns],
        unfused_score=top_candidates.top_unfused_score[rows],
    )
    return candidates, (rows, columns)


def count_sampled_queries(data: Dataset) -> int:
    """Returns the `query_count` for `fit_fact_model`."""
    return int(np.clip(len(data.valid), _MIN_SAMPLED_QUERIES, _MAX_SAMPLED_QUERIES)) if len(data.valid) else 0


def make_prior_fact_model(data: Dataset) -> FactModel:
    """Returns the model of a run without validation facts. Its probabilities order facts but are not calibrated."""
    return FactModel(
        schema=FactStatistics(data).schema,
        missing_answer=LogisticModel.from_prior(missing_answers.PRIOR_WEIGHTS, 2 * len(data.relations)),
        fact=LogisticModel.from_prior(_PRIOR_WEIGHTS, 2 * len(data.relations)),
        recalibration=LogisticModel.from_prior(_IDENTITY_WEIGHTS, 1),
        mirror_rules=fit_mirror_rules(data),
    )


def fit_fact_model(
    ranker: BatchRanker, conditional_model: LogisticModel, collector: CandidateCollector, query_count: int
) -> FactModel:
    """Fits to the top answers of queries with and without a validation answer, weighted to represent all queries.

    Args:
      ranker: the model on the training graph.
      conditional_model: gives the conditional confidences.
      collector: a uniform sample of the validation queries. Only known and validation facts of its data are read.
      query_count: the number of queries without a validation answer to search.
    """
    data, statistics = collector.data, FactStatistics(collector.data)
    valid_queries = list_queries(data, data.valid)
    trained_relations = np.unique(data.train[:, 1])
    directed_relations = [*trained_relations, *(trained_relations + len(data.relations))]
    query_sample = missing_answers.sample_queries(statistics, directed_relations, valid_queries)
    missing_answer = missing_answers.fit_missing_answers(query_sample, statistics.num_relations)

    negative_queries, negative_weights = _sample_negative_queries(query_sample, missing_answer, query_count)
    valid_top = collector.concatenate_batches()
    top = concatenate_top_candidates([valid_top, *ranker.map(select_top_candidates, negative_queries)])
    valid_weights = np.full(len(valid_top.query), len(valid_queries) / len(valid_top.query))
    query_weights = np.append(valid_weights, negative_weights)

    candidates, (rows, _) = list_candidates(
        conditional_model, top, top.entity[:, :FITTED_ANSWER_COUNT], top.score[:, :FITTED_ANSWER_COUNT]
    )
    features, _, is_type_compatible = _compute_features(missing_answer, statistics, candidates)
    triples = candidates.triples[is_type_compatible]
    is_valid_fact = is_row_in(triples, add_inverse_triples(drop_unseen(data.valid), len(data.relations)))
    examples = LogisticExamples(
        features=features[is_type_compatible],
        relation=triples[:, 1],
        outcome=MISSING_FACTS_PER_VALID_FACT * is_valid_fact,
        weight=query_weights[rows[is_type_compatible]] / MISSING_FACTS_PER_VALID_FACT,
    )
    fact = fit_logistic_model(examples, _PRIOR_WEIGHTS, statistics.num_relations, _MONOTONIC_FEATURE_COUNT)
    recalibration = _fit_recalibration(fact, examples)
    return FactModel(statistics.schema, missing_answer, fact, recalibration, fit_mirror_rules(data))


def _fit_recalibration(fact: LogisticModel, examples: LogisticExamples) -> LogisticModel:
    """Corrects `fact`, which underestimates probable candidates because improbable ones dominate its fit."""
    logits = fact.compute_logits(examples.features, examples.relation)
    logit_examples = examples._replace(features=_split_logits(logits), relation=np.zeros_like(examples.relation))
    return fit_logistic_model(logit_examples, _IDENTITY_WEIGHTS, 1, _SEGMENT_COUNT)


def _split_logits(logits: np.ndarray) -> np.ndarray:
    """Returns [logits, segments + 1]: the part of each logit between each two knots, and then a constant."""
    lower, upper = _LOGIT_KNOTS[:-1], _LOGIT_KNOTS[1:]
    return np.column_stack([np.clip(logits[:, None], lower, upper) - np.clip(0, lower, upper), np.ones(len(logits))])


def _sample_negative_queries(
    sample: missing_answers.QuerySample, missing_answer: LogisticModel, query_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns queries without a validation answer and unbiased weights, by priority sampling (Duffield et al., 2007).

    The sample has a fixed size, so all processes of a run make the same number of searches.
    """
    features, relation, has_valid_answer, weight = sample.examples
    negative_rows = np.flatnonzero(~has_valid_answer)
    importance = weight[negative_rows] * missing_answer(features[negative_rows], relation[negative_rows])
    priority = importance / (1 - np.random.default_rng(0).random(len(negative_rows)))
    order = np.argsort(-priority, kind="stable")
    threshold = priority[order[query_count]] if len(order) > query_count else 0
    selected = np.sort(order[:query_count])
    inclusion_probability = importance[selected] / np.maximum(importance[selected], threshold)
    rows = negative_rows[selected]
    return np.column_stack([sample.entity[rows], relation[rows]]).astype(np.int32), weight[rows] / inclusion_probability


def _compute_features(
    missing_answer: LogisticModel, statistics: FactStatistics, candidates: Candidates
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns [candidates, features] in the stored weights' order, the probability bound, and type compatibility."""
    entity, relation, answer = candidates.triples.T
    inverse_relation = invert_relation(relation, statistics.num_relations // 2)
    links = statistics.describe_links(entity, relation, answer)
    forward = statistics.describe_queries(entity, relation)
    backward = statistics.describe_queries(answer, inverse_relation)
    probabilities = (
        candidates.conditional_confidence,
        missing_answer(missing_answers.compute_query_features(forward, links.strength), relation),
        missing_answer(missing_answers.compute_query_features(backward, links.strength), inverse_relation),
    )
    columns = (
        *(column for probability in probabilities for column in (np.log(probability), -np.log(1.01 - probability))),
        np.ones(len(entity)),
        np.exp(np.clip(candidates.unfused_score, -10, 0)),
        *links,
    )
    return (
        np.stack(columns).T,
        np.minimum(forward.max_probability, backward.max_probability),
        forward.is_type_compatible & backward.is_type_compatible,
    )
