"""The known and the predicted facts of a `Predictor`, as the solver reads them."""

import jax
import numpy as np

from gmh_jax.answers.patterns.solver import Links
from gmh_jax.answers.predictor import Predictor
from gmh_jax.calibration.fact_confidence import list_candidates
from gmh_jax.calibration.missing_answers import compute_query_features
from gmh_jax.data.triples import add_inverse_triples
from gmh_jax.evaluation.search import ScoredBatch
from gmh_jax.evaluation.top_candidates import TopCandidates, concatenate_top_candidates, select_top_candidates
from gmh_jax.model import MASKED_SCORE

_PREDICTED_FACTS = 8192
"""The searches of one condition share this many answers equally."""
_MIN_ANSWER_COUNT = 64
_RANKED_SOURCES_PER_SEARCH = 64


class PredictorLinks:
    """Implements `solver.LinkSource` with at most `max_searches` searches for each condition."""

    def __init__(self, predictor: Predictor, max_searches: int) -> None:
        self._predictor, self._max_searches = predictor, max_searches
        self.num_entities, self.num_relations = len(predictor.data.entities), len(predictor.data.relations)

    def list_known(self, relation: int) -> Links:
        facts = self._predictor.data.known
        head, _, tail = facts[facts[:, 1] == relation % self.num_relations].T
        return Links(*((head, tail) if relation < self.num_relations else (tail, head)), np.ones(len(head)))

    def predict(self, relation: int, priority: np.ndarray) -> Links:
        """Returns the mirrors that rules imply, and the best answers of the searches that are not rejected."""
        estimator = self._predictor.estimator
        mirrors = add_inverse_triples(estimator.mirrors.facts, self.num_relations)
        is_selected = mirrors[:, 1] == relation
        triples, confidence = mirrors[is_selected], np.tile(estimator.mirror_confidence, 2)[is_selected]
        is_trained = self._predictor.data.is_trained_relation(relation)
        if is_trained and len(sources := self._select_sources(relation, priority)):
            searched_triples, searched_confidence = self._search(sources, relation)
            triples, confidence = np.vstack([triples, searched_triples]), np.append(confidence, searched_confidence)
        return Links(triples[:, 0], triples[:, 2], confidence)

    def _select_sources(self, relation: int, priority: np.ndarray) -> np.ndarray:
        """Returns the entities with the highest product of `priority` and the probability of a missing answer."""
        estimator = self._predictor.estimator
        sources = np.flatnonzero(priority > 0)
        if len(sources) <= self._max_searches:
            return sources
        sources = sources[_select_largest(priority[sources], _RANKED_SOURCES_PER_SEARCH * self._max_searches)]
        statistics = estimator.statistics.describe_queries(sources, relation)
        features = compute_query_features(statistics, np.zeros(len(sources)))
        probability = np.minimum(estimator.models.fact.missing_answer(features, relation), statistics.max_probability)
        return sources[_select_largest(priority[sources] * probability, self._max_searches)]

    def _search(self, sources: np.ndarray, relation: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the best unknown triples of each source, and their confidences."""
        predictor, answer_count = self._predictor, max(_PREDICTED_FACTS // len(sources), _MIN_ANSWER_COUNT)

        def select_answers(batch: ScoredBatch) -> tuple[TopCandidates, np.ndarray, np.ndarray]:
            # The count varies, so the answers are selected on the host, which needs no compilation.
            scores = np.array(jax.device_get(batch.scores)[: len(batch.queries)])
            for row, query in zip(scores, batch.queries.tolist(), strict=True):
                row[predictor.data.known_edges.get_answers(*query)] = MASKED_SCORE
            entities = _select_largest(scores, answer_count)
            return select_top_candidates(batch), entities, np.take_along_axis(scores, entities, 1)

        queries = np.column_stack([sources, np.full_like(sources, relation)])
        tops, entities, scores = zip(*predictor.ranker.map(select_answers, queries), strict=True)
        top = concatenate_top_candidates(tops)
        candidates, _ = list_candidates(predictor.models.conditional, top, np.vstack(entities), np.vstack(scores))
        is_allowed = ~predictor.estimator.rejected.contains(candidates.triples)
        return candidates.triples[is_allowed], predictor.estimator.estimate(candidates).confidence[is_allowed]


def _select_largest(values: np.ndarray, count: int) -> np.ndarray:
    """Returns the indices of up to `count` largest values along the last axis, in no particular order."""
    return np.argpartition(-values, min(count, values.shape[-1]) - 1)[..., :count]
