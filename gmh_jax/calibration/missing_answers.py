"""The probability that a query has a validation answer, from the graph's statistics only."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gmh_jax.calibration.fact_statistics import FactStatistics, QueryStatistics
from gmh_jax.calibration.logistic import LogisticExamples, LogisticModel, fit_logistic_model
from gmh_jax.data.triples import compute_offsets

PRIOR_WEIGHTS = np.array([-2, 0, 1, 0.3, 0.3, 1, 0.5, 4, 0.3, 0, 0, 0])
"""For `compute_query_features`. They are used unchanged if there are no validation facts."""
_MAX_NEGATIVE_EXAMPLES = 100_000
_MAX_SCANNED_QUERIES = 4_000_000
"""Above this many queries, the fit reads a uniform sample of each relation's entities."""


class QuerySample(NamedTuple):
    """A weighted sample of the type-compatible queries."""

    entity: np.ndarray
    examples: LogisticExamples  # The outcome is whether the query has a validation answer.


def compute_query_features(statistics: QueryStatistics, link_strength: np.ndarray) -> np.ndarray:
    """Returns [queries, features]. Stored weights depend on the order of the features."""
    has_no_answer = statistics.answer_count == 0
    columns = (
        np.ones(len(has_no_answer)),
        has_no_answer,
        has_no_answer * np.log(statistics.max_affinity + 1e-4),
        has_no_answer * np.log(statistics.mean_affinity + 1e-4),
        has_no_answer * np.log(statistics.min_affinity + 1e-4),
        ~has_no_answer * np.log((statistics.exceeding_count + 0.05) / (statistics.peer_count + 1)),
        np.log1p(statistics.answer_count),
        link_strength,
        has_no_answer * -np.log(1.01 - statistics.max_affinity),
        np.log1p(statistics.degree),
        np.log1p(statistics.inverse_answer_count),
        link_strength > 0,
    )
    return np.stack(columns).T


def select_top_queries(
    statistics: FactStatistics, model: LogisticModel, relations: Iterable[tuple[int, np.ndarray]], max_queries: int
) -> np.ndarray:
    """Returns the `max_queries` type-compatible queries [queries, 2] most likely to have a missing answer.

    Each of `relations` comes with the mask [entities] of the entities whose queries may be selected.
    """
    query_blocks, probability_blocks = [np.zeros((0, 2), np.int32)], [np.zeros(0)]
    new_row_count = 0

    def select_top_rows() -> tuple[np.ndarray, np.ndarray]:
        queries, probabilities = np.concatenate(query_blocks), np.concatenate(probability_blocks)
        if len(queries) <= max_queries:
            return queries, probabilities
        rows = np.sort(np.argpartition(-probabilities, max_queries)[:max_queries])
        return queries[rows], probabilities[rows]

    for relation, is_allowed in relations:
        entities = statistics.find_compatible_entities(relation)
        entities = entities[is_allowed[entities]]
        query_blocks.append(np.column_stack([entities, np.full_like(entities, relation)]).astype(np.int32))
        probability_blocks.append(model(_compute_relation_features(statistics, entities, relation), relation))
        new_row_count += len(entities)
        if new_row_count > max_queries:  # Pruning keeps the memory independent of the number of relations.
            queries, probabilities = select_top_rows()
            query_blocks, probability_blocks = [queries], [probabilities]
            new_row_count = 0
    return select_top_rows()[0]


def sample_queries(statistics: FactStatistics, relations: Sequence[int], valid_queries: np.ndarray) -> QuerySample:
    """Returns all of `valid_queries` [queries, 2] that are type-compatible, and a sample of the other queries."""
    rng = np.random.default_rng(0)
    prior_model = LogisticModel.from_prior(PRIOR_WEIGHTS, statistics.num_relations)
    valid_queries = valid_queries[np.argsort(valid_queries[:, 1], kind="stable")]
    offsets = compute_offsets(valid_queries[:, 1], statistics.num_relations)
    blocks = []
    for relation in relations:
        entities = statistics.find_compatible_entities(relation)
        is_positive = np.isin(entities, valid_queries[offsets[relation] : offsets[relation + 1], 0])
        scan_rate = min(1, _MAX_SCANNED_QUERIES / len(relations) / max(len(entities), 1))
        is_scanned = is_positive | (rng.random(len(entities)) < scan_rate)
        entities, is_positive = entities[is_scanned], is_positive[is_scanned]
        features = _compute_relation_features(statistics, entities, relation)
        # Probable queries dominate the gradient, so they are sampled at a higher rate.
        priority = np.sqrt(prior_model(features, relation))
        sample_rate = np.minimum(1, priority / priority.sum() * _MAX_NEGATIVE_EXAMPLES / len(relations))
        rows = np.flatnonzero(is_positive | (rng.random(len(entities)) < sample_rate))
        weight = np.where(is_positive, 1, 1 / (sample_rate * scan_rate))
        blocks.append((entities[rows], features[rows], np.full(len(rows), relation), is_positive[rows], weight[rows]))
    entities, *columns = map(np.concatenate, zip(*blocks, strict=True))
    return QuerySample(entities, LogisticExamples(*columns))


def fit_missing_answers(sample: QuerySample, num_relations: int) -> LogisticModel:
    """Fits the probability that a query has a validation answer. `num_relations` includes inverses."""
    return fit_logistic_model(sample.examples, PRIOR_WEIGHTS, num_relations)


def _compute_relation_features(statistics: FactStatistics, entities: np.ndarray, relation: int) -> np.ndarray:
    link_strength = statistics.compute_max_link_strength(relation)[entities]
    return compute_query_features(statistics.describe_queries(entities, relation), link_strength)
