"""Finds the most probable missing facts of a graph: selects queries, answers them, and ranks all answers together."""

import itertools
import logging
from functools import partial
from typing import NamedTuple, TypedDict

import jax
import numpy as np
from tqdm import tqdm

from gmh_jax.answers.filters import FactFilter
from gmh_jax.answers.predictor import Predictor
from gmh_jax.answers.records import Assessment, Fact
from gmh_jax.calibration.conditional_confidence import compute_calibration_metrics
from gmh_jax.calibration.fact_confidence import list_candidates
from gmh_jax.calibration.missing_answers import select_top_queries
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import compute_row_keys, invert_relation, is_row_in
from gmh_jax.errors import format_option
from gmh_jax.evaluation.search import ScoredBatch
from gmh_jax.evaluation.top_candidates import (
    TOP_CANDIDATE_COUNT,
    TopCandidates,
    concatenate_top_candidates,
    make_top_candidates,
    select_top_answers,
)
from gmh_jax.model import MASKED_SCORE

_DEPTH_FACTOR = 8
"""A query whose last answers are still in the ranking is searched again for this many times more answers."""
_LAST_ANSWER_FRACTION = 0.25
"""The fraction of a query's listed answers that count as its last answers."""
_CANDIDATES_PER_MERGE = 2**14

_log = logging.getLogger(__name__)


class Ranking(NamedTuple):
    """Distinct facts in descending confidence."""

    triples: np.ndarray  # [facts, 3]: entity, relation or its inverse, and answer, as they were queried.
    confidence: np.ndarray  # [facts]


class PrecisionMetrics(TypedDict):
    """The metrics of the top `count` facts of a ranking."""

    count: int
    confidence: float  # The mean.
    held_out: float  # The precision, if the facts of the validation split and of the measured split are true.
    calibration_error: float  # With the same true facts.
    without_valid: float  # The precision on the measured split, without the facts that the confidences were fitted to.


def rank_missing_facts(
    predictor: Predictor,
    relations: np.ndarray,
    *,
    top_k: int,
    max_queries: int,
    min_confidence: float = 0.0,
    fact_filter: FactFilter = FactFilter(),  # noqa: B008 (it is immutable)
    progress: bool = False,
) -> Ranking:
    """Returns the most probable missing facts that are type-compatible at both ends.

    Args:
      predictor: the model and the graph to complete.
      relations: the ids of the relations to complete, without inverses.
      top_k: the maximum number of facts.
      max_queries: the maximum number of queries. Those most likely to have a missing answer are selected.
      min_confidence: the minimum confidence of a fact.
      fact_filter: the entities that a fact may have at its ends.
      progress: whether to show a progress bar.
    """
    estimator, data = predictor.estimator, predictor.data
    masks = fact_filter.select_query_entities(len(data.entities), predictor.settings.directions == "both")
    directed_relations = [
        (relation + is_inverse * len(data.relations), mask)
        for is_inverse, mask in enumerate(masks)
        if mask.any()
        for relation in relations
    ]
    missing_answer_model = estimator.models.fact.missing_answer
    queries = select_top_queries(estimator.statistics, missing_answer_model, directed_relations, max_queries)
    if len(queries) == max_queries:
        option = format_option("max_queries")
        _log.info("Searching the %s queries most likely to have a missing answer (%s).", f"{max_queries:,}", option)
    builder = _RankingBuilder(predictor, top_k, min_confidence, fact_filter)
    is_selected = np.isin(estimator.mirrors.facts[:, 1], relations)
    builder.merge(Ranking(estimator.mirrors.facts[is_selected], estimator.mirror_confidence[is_selected]))
    depth = TOP_CANDIDATE_COUNT
    with tqdm(desc="queries", total=0, mininterval=1, disable=not progress) as progress_bar:
        while len(queries):
            progress_bar.total += len(queries)
            queries = builder.search_queries(queries, depth, progress_bar)
            depth *= _DEPTH_FACTOR
    return builder.ranking


class _RankingBuilder:
    """Keeps the best `top_k` proposals, so its memory does not grow with the number of queries."""

    def __init__(self, predictor: Predictor, top_k: int, min_confidence: float, fact_filter: FactFilter) -> None:
        self._predictor = predictor
        self._fact_filter = fact_filter
        self._top_k = top_k
        self._min_confidence = min_confidence
        self._accepted_facts = self._canonicalise(predictor.accepted_facts)
        self.ranking = Ranking(np.zeros((0, 3), np.int32), np.zeros(0))

    @property
    def threshold(self) -> float:
        """The minimum confidence at which a proposal can enter the ranking."""
        return self.ranking.confidence[-1] if len(self.ranking.confidence) == self._top_k else self._min_confidence

    def merge(self, proposals: Ranking) -> None:
        """Adds `proposals`. Keeps the most probable one per canonical fact, and none for an accepted fact."""
        triples, confidence = map(np.concatenate, zip(self.ranking, proposals, strict=True))
        canonical_facts = self._canonicalise(triples)
        is_allowed = self._fact_filter.mark_facts(convert_to_facts(triples, len(self._predictor.data.relations)))
        is_allowed &= ~is_row_in(canonical_facts, self._accepted_facts)
        rows = np.flatnonzero(is_allowed & (confidence >= self.threshold))
        rows = rows[np.argsort(-confidence[rows], kind="stable")]
        _, first_occurrences = np.unique(compute_row_keys(canonical_facts[rows])[0], return_index=True)
        rows = rows[np.sort(first_occurrences)[: self._top_k]]
        self.ranking = Ranking(triples[rows], confidence[rows])

    def search_queries(self, queries: np.ndarray, depth: int, progress_bar: tqdm) -> np.ndarray:
        """Merges each query's `depth` best answers. Returns the queries whose further answers may enter the ranking."""
        ranker = self._predictor.ranker
        statistics = self._predictor.estimator.statistics
        batches = ranker.map(partial(_select_answers, depth=depth), queries)
        batches_per_merge = max(_CANDIDATES_PER_MERGE // (depth * ranker.batch_size), 1)
        results = []
        for group in itertools.batched(batches, batches_per_merge):  # noqa: B911 (`strict` needs Python 3.13)
            top = concatenate_top_candidates(group)
            results.append(self._merge_answers(top))
            progress_bar.update(len(top.query))
        last_confidence, answer_counts = map(np.concatenate, zip(*results, strict=True))
        rows = np.flatnonzero((last_confidence >= self.threshold) & (depth < statistics.num_entities))
        inverse_relations = invert_relation(queries[rows, 1], statistics.num_relations // 2)
        relations, indices = np.unique(inverse_relations, return_inverse=True)
        compatible_counts = np.array(
            [len(statistics.find_compatible_entities(relation)) for relation in relations], int
        )
        return queries[rows[answer_counts[rows] < compatible_counts[indices]]]

    def _merge_answers(self, top: TopCandidates) -> tuple[np.ndarray, np.ndarray]:
        """Merges the answers in `top` into the ranking.

        Returns:
          Two arrays [queries]: the highest confidence among each query's last answers, or -1 if it has no further
          answers; and a lower bound of the number of its type-compatible answers that are known or listed.
        """
        estimator = self._predictor.estimator
        candidates, (rows, columns) = list_candidates(estimator.models.conditional, top, top.entity, top.score)
        # The conditional confidence is an upper bound, and far cheaper to compute.
        is_kept = candidates.conditional_confidence >= self.threshold
        candidates, rows, columns = jax.tree.map(lambda array: array[is_kept], (candidates, rows, columns))
        confidence, _, is_type_compatible = estimator.estimate(candidates)
        is_proposed = is_type_compatible & ~estimator.rejected.contains(candidates.triples)
        self.merge(Ranking(candidates.triples[is_proposed], confidence[is_proposed]))

        is_last = columns >= (1 - _LAST_ANSWER_FRACTION) * top.score.shape[1]
        last_confidence = np.zeros(len(top.query))
        np.maximum.at(last_confidence, rows[is_last], confidence[is_last])
        answer_counts = top.known_count + np.bincount(rows[is_type_compatible], minlength=len(top.query))
        return np.where(top.score[:, -1] > MASKED_SCORE / 2, last_confidence, -1), answer_counts

    def _canonicalise(self, triples: np.ndarray) -> np.ndarray:
        """Returns the same row for the two directions of a fact, and for two facts that are each other's mirror."""
        rules = self._predictor.models.fact.mirror_rules
        facts = convert_to_facts(triples, len(rules.relation))
        mirrors = rules.reverse_facts(facts)
        is_mutual = (mirrors[:, 1] >= 0) & (rules.relation[mirrors[:, 1]] == facts[:, 1])
        return np.where((is_mutual & (mirrors[:, 0] < facts[:, 0]))[:, None], mirrors, facts)


def _select_answers(batch: ScoredBatch, depth: int) -> TopCandidates:
    return make_top_candidates(batch, select_top_answers(batch, depth))


def assess_ranking(predictor: Predictor, ranking: Ranking, path_count: int = 1) -> list[Assessment]:
    """Returns each fact of `ranking` with its confidences and its `path_count` best paths from the head.

    The queries of the ranked facts are searched again, once each. The first search cannot supply the paths, since the
    ranking is final only after its last batch, and keeping every trace until then would take unbounded memory.
    """
    num_relations = len(predictor.data.relations)
    facts = convert_to_facts(ranking.triples, num_relations).tolist()
    is_tail_query = (ranking.triples[:, 1] < num_relations).tolist()
    answers = predictor.score_triples(ranking.triples, path_count)
    is_calibrated = predictor.estimator.is_calibrated
    assessments = []
    for fact, is_tail, confidence, answer in zip(
        facts, is_tail_query, ranking.confidence.tolist(), answers, strict=True
    ):
        # `answer` can be None: rounding differs between batch sizes, and can prune a fact's only walk in this search.
        conditional_confidence = max((answer.conditional_confidence or 0) if answer else 0, confidence)
        assessments.append(
            Assessment(
                fact=Fact(*fact),
                direction="tail" if is_tail else "head",
                answer=answer.reverse_paths() if answer and not is_tail else answer,
                confidence=confidence if is_calibrated else None,
                conditional_confidence=conditional_confidence if is_calibrated else None,
            )
        )
    return assessments


def measure_precision(
    data: Dataset, ranking: Ranking, split: str, depths: tuple[int, ...]
) -> dict[str, PrecisionMetrics]:
    """Compares the top facts of `ranking`, for each count in `depths`, with the held-out facts."""
    facts = convert_to_facts(ranking.triples, len(data.relations))
    is_in_valid = is_row_in(facts, data.valid)
    is_in_split = is_row_in(facts, data.get_split(split))
    is_held_out = is_in_valid | is_in_split
    return {
        str(depth): {
            "count": len(facts[:depth]),
            "confidence": float(ranking.confidence[:depth].mean()),
            "held_out": float(is_held_out[:depth].mean()),
            "calibration_error": compute_calibration_metrics(ranking.confidence[:depth], is_held_out[:depth])["error"],
            "without_valid": float(is_in_split[~is_in_valid][:depth].mean()),
        }
        for depth in depths
    }


def convert_to_facts(triples: np.ndarray, num_relations: int) -> np.ndarray:
    """Converts rows of (entity, relation or its inverse, answer) to (head, relation, tail)."""
    reversed_triples = np.column_stack([triples[:, 2], triples[:, 1] - num_relations, triples[:, 0]])
    return np.where(triples[:, 1:2] < num_relations, triples, reversed_triples)
