"""A model on one graph: maps queries of ids to answers with scores, confidences and paths."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import jax
import numpy as np

from gmh_jax.answers.estimator import ConfidenceEstimator, ConfidenceModels
from gmh_jax.answers.padding import round_up_world
from gmh_jax.answers.paths import extract_paths
from gmh_jax.answers.records import Answer, Fact, FactPath
from gmh_jax.calibration.fact_confidence import list_candidates
from gmh_jax.config import PRETRAINED, Settings
from gmh_jax.data.dataset import Dataset
from gmh_jax.evaluation.ranks import group_by_query
from gmh_jax.evaluation.search import BatchRanker, ScoredBatch
from gmh_jax.evaluation.top_candidates import (
    TOP_CANDIDATE_COUNT,
    ScoredAnswers,
    TopCandidates,
    make_top_candidates,
    select_top_answers,
    select_top_candidates,
)
from gmh_jax.families import make_world
from gmh_jax.flow.fusion import make_default_weights
from gmh_jax.flow.groups import group_edges
from gmh_jax.flow.model import count_trained_relations
from gmh_jax.model import MASKED_SCORE, Paths

_UNSCORED_MIRROR_SCORE = np.float32(MASKED_SCORE / 4)
"""Lower than any real score, but above the threshold at which an entity counts as unscored."""


@dataclass(frozen=True)
class Predictor:
    """Orders answers by the model's scores, as `evaluate` ranks them, but without the rejected facts.

    A query is a row of (entity, relation or its inverse), and a triple is a query followed by an answer.
    """

    settings: Settings
    data: Dataset
    ranker: BatchRanker
    models: ConfidenceModels
    rejected_facts: np.ndarray  # [facts, 3]
    accepted_facts: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.int32))
    excluded_relations: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))  # From every path.
    has_rounded_shapes: bool = False

    @cached_property
    def estimator(self) -> ConfidenceEstimator:
        return ConfidenceEstimator(self.models, self.data, self.rejected_facts, self.excluded_relations)

    def replace_data(self, data: Dataset) -> Predictor:
        """Returns the same model on another graph, whose entities and relations start with those of this one.

        A trained run keeps the relation statistics that it was trained with, unless relations are added.
        """
        if data is self.data:
            return self
        models, statistics, world = self.models, None, self.ranker.world
        if len(data.relations) > len(self.data.relations):
            models = models.extend_relations(data)
        elif world.groups and self.settings.preset != PRETRAINED:
            statistics = world.groups.get_statistics()
        trained_count = count_trained_relations(self.ranker.variables) if world.groups else None
        world = make_world(self.settings, data, statistics, trained_count)._replace(ensemble=world.ensemble)
        replaced = dataclasses.replace(
            self, data=data, ranker=dataclasses.replace(self.ranker, world=world), models=models
        )
        replaced = replaced.round_up_shapes() if self.has_rounded_shapes else replaced
        return replaced.exclude_relations(self.excluded_relations)

    def round_up_shapes(self) -> Predictor:
        """Returns a predictor with the same answers, which rarely compiles again after `replace_data`."""
        ranker = dataclasses.replace(self.ranker, world=round_up_world(self.ranker.world))
        return dataclasses.replace(self, ranker=ranker, has_rounded_shapes=True)

    def exclude_relations(self, relations: np.ndarray) -> Predictor:
        """Returns the model with a search that follows no edge of `relations`. Their facts stay known.

        Flow's scorer has learned from those edges, so it then only orders the entities that the search does not reach.
        """
        if not len(relations):
            return self
        data, world, variables = self.data, self.ranker.world, self.ranker.variables
        relations = np.union1d(self.excluded_relations, relations)
        remaining = dataclasses.replace(data, graph=data.graph[~np.isin(data.graph[:, 1], relations)], train=data.known)
        if world.groups:
            groups = group_edges(remaining.graph_edges, len(data.relations), count_trained_relations(variables))
            world = world._replace(groups=groups.pad_like(world.groups))
            if world.ensemble is not None:
                variables = variables | {"fusion": jax.device_put(make_default_weights(len(variables["fusion"])))}
        else:
            world = make_world(self.settings, remaining)._replace(ensemble=world.ensemble)
        ranker = dataclasses.replace(self.ranker, variables=variables, world=world)
        return dataclasses.replace(self, ranker=ranker, excluded_relations=relations)

    def predict_answers(
        self,
        queries: np.ndarray,
        top_k: int,
        path_count: int,
        candidate_mask: np.ndarray | None = None,
        *,
        include_known: bool = False,
    ) -> Iterator[list[Answer]]:
        """Yields each query's answers in descending score. An untrained relation has only its known ones, unscored.

        Args:
          queries: [queries, 2].
          top_k: the maximum number of answers per query.
          path_count: the maximum number of paths per answer.
          candidate_mask: bool [entities], the entities that may be answers; by default all.
          include_known: whether known facts are answers too. A walker avoids them, so they get a separate search, which
            changes no other score.
        """
        estimator = self.estimator

        def predict_new(batch: ScoredBatch) -> list[list[Answer]]:
            rejected = estimator.rejected.find_answers(batch.queries)
            answer_count = max(top_k + max(map(len, rejected.values()), default=0), TOP_CANDIDATE_COUNT)
            scored = select_top_answers(batch, answer_count, candidate_mask)
            top = make_top_candidates(batch, scored) if candidate_mask is None else select_top_candidates(batch)
            scored = _remove_answers(scored, rejected).truncate(top_k)
            return self._make_answers(scored, top, self._find_paths(batch, scored, path_count), path_count)

        def predict_known(batch: ScoredBatch) -> list[list[Answer]]:
            scored = select_top_answers(batch, top_k, candidate_mask, select_known=True)
            return self._make_answers(scored, None, self._find_paths(batch, scored, path_count), path_count)

        is_trained = np.array([self.data.is_trained_relation(relation) for relation in queries[:, 1].tolist()], bool)
        if not is_trained.all():
            answers = self.predict_answers(
                queries[is_trained], top_k, path_count, candidate_mask, include_known=include_known
            )
            return (
                next(answers) if is_searched else self._list_known_answers(query, candidate_mask)[:top_k]
                for query, is_searched in zip(queries.tolist(), is_trained.tolist(), strict=True)
            )
        new_answers = chain.from_iterable(self.ranker.map(predict_new, queries))
        if not include_known:
            return new_answers
        known_answers = chain.from_iterable(self.ranker.map(predict_known, queries, hide_known=False))
        return (
            sorted(new + known, key=lambda answer: -(answer.score or 0.0))[:top_k]
            for new, known in zip(new_answers, known_answers, strict=True)
        )

    def score_triples(self, triples: np.ndarray, path_count: int, *, is_known: bool = False) -> list[Answer | None]:
        """Scores and ranks the answer of each triple. Each distinct query is searched once.

        Args:
          triples: [triples, 3].
          path_count: the maximum number of paths per triple.
          is_known: true if all of `triples` are known facts, and false if none is.

        Returns:
          An answer per triple, or None if the model gives it no score. A fact that a mirror rule implies always has an
          answer, whose `score` and `rank` may be None. `rank` is one more than the number of entities with a higher
          score that are neither known nor rejected answers.
        """
        if not len(triples):
            return []
        estimator = self.estimator
        queries, order, offsets = group_by_query(triples)

        def score_batch(batch: ScoredBatch) -> list[Answer | None]:
            batch_offsets = offsets[batch.start : batch.start + len(batch.queries) + 1]
            batch_triples = triples[order[batch_offsets[0] : batch_offsets[-1]]]
            counts = np.diff(batch_offsets)
            rows = np.repeat(np.arange(len(batch.queries)), counts)
            # The number of triples varies between batches, so they are indexed on the host, which needs no compilation.
            scores, unfused_scores = jax.device_get((batch.scores, batch.unfused_scores))
            index = rows[:, None], batch_triples[:, 2:]
            target_scores = scores[index]
            ranks = self._rank_scores(batch.queries, scores, np.split(target_scores[:, 0], np.cumsum(counts[:-1])))
            is_scored = target_scores[:, 0] > MASKED_SCORE / 2
            target_scores[estimator.mirrors.contains(batch_triples) & ~is_scored] = _UNSCORED_MIRROR_SCORE
            scored = ScoredAnswers(
                batch_triples[:, 2:], target_scores, None if unfused_scores is None else unfused_scores[index]
            )
            top = None if is_known else _take_rows(select_top_candidates(batch), rows)
            paths = self._find_triple_paths(batch, rows, scored, path_count)
            answer_lists = self._make_answers(scored, top, paths, path_count)
            return [
                (answers[0]._replace(rank=rank) if has_score else answers[0]._replace(score=None)) if answers else None
                for answers, rank, has_score in zip(answer_lists, ranks.tolist(), is_scored.tolist(), strict=True)
            ]

        answers = list(chain.from_iterable(self.ranker.map(score_batch, queries, hide_known=not is_known)))
        return [answers[index] for index in np.argsort(order).tolist()]

    def score_entities(self, queries: np.ndarray) -> np.ndarray:
        """Returns float32 [queries, entities] scores, with -inf where the model gives no score."""
        scores = np.empty((len(queries), len(self.data.entities)), np.float32)

        def store_scores(batch: ScoredBatch) -> None:
            batch_scores = np.asarray(batch.scores)[: len(batch.queries)]
            stop = batch.start + len(batch.queries)
            scores[batch.start : stop] = np.where(batch_scores > MASKED_SCORE / 2, batch_scores, -np.inf)

        list(self.ranker.map(store_scores, queries))
        return scores

    def _list_known_answers(self, query: list[int], candidate_mask: np.ndarray | None) -> list[Answer]:
        entities = self.data.known_edges.get_answers(*query)
        entities = entities if candidate_mask is None else entities[candidate_mask[entities]]
        return [Answer(entity, None, 1.0, 1.0, [], True, False) for entity in entities.tolist()]

    def _rank_scores(self, queries: np.ndarray, scores: np.ndarray, target_scores: list[np.ndarray]) -> np.ndarray:
        """Returns the concatenated ranks of each query's `target_scores` within its row of `scores`."""
        rejected = self.estimator.rejected.find_answers(queries)
        ranks = []
        for row, (query, targets) in enumerate(zip(queries.tolist(), target_scores, strict=True)):
            is_competitor = scores[row] > targets.min()
            is_competitor[self.data.known_edges.get_answers(*query)] = False
            if row in rejected:
                is_competitor[rejected[row]] = False
            competitor_scores = np.sort(scores[row].compress(is_competitor))
            ranks.append(1 + len(competitor_scores) - competitor_scores.searchsorted(targets, side="right"))
        return np.concatenate(ranks)

    def _find_paths(self, batch: ScoredBatch, scored: ScoredAnswers, path_count: int) -> list[list[list[FactPath]]]:
        """Returns the paths of each answer in `scored` that has a score, by query. Those answers must come first."""
        answer_counts = (scored.score > MASKED_SCORE / 2).sum(axis=1).tolist()
        if not path_count or not self.ranker.model.has_paths:
            return [[[] for _ in range(count)] for count in answer_counts]
        # Walks that differ only in self-loops and cycles give the same path, so more than `path_count` are traced.
        walks = self.ranker.trace_paths(batch, scored.entity, 2 * path_count - 1)
        return [
            extract_paths(Paths(*(array[row, :count] for array in walks)), start, len(self.data.relations), path_count)
            for row, (start, count) in enumerate(zip(batch.queries[:, 0].tolist(), answer_counts, strict=True))
        ]

    def _find_triple_paths(
        self, batch: ScoredBatch, rows: np.ndarray, scored: ScoredAnswers, path_count: int
    ) -> list[list[list[FactPath]]]:
        """As `_find_paths`, for one answer to each of the `rows` of `batch`, which are sorted and include every row."""
        if len(rows) == len(batch.queries) or not path_count or not self.ranker.model.has_paths:
            return self._find_paths(batch, scored, path_count)
        # Repeating a query's trace for each of its answers keeps the compiled shapes independent of their number.
        paths = []
        for start in range(0, len(rows), batch.size):
            chunk = slice(start, start + batch.size)
            trace = _take_device_rows(batch.trace, batch.pad_rows(rows[chunk, None])[:, 0])
            chunk_batch = batch._replace(queries=batch.queries[rows[chunk]], trace=trace)
            paths += self._find_paths(chunk_batch, _take_rows(scored, chunk), path_count)
        return paths

    def _make_answers(
        self, scored: ScoredAnswers, top: TopCandidates | None, paths: list[list[list[FactPath]]], path_count: int
    ) -> list[list[Answer]]:
        """Returns the answers in `scored` that have an entry in `paths`. If `top` is None, they are known answers."""
        confidences, mirror_indices = self._estimate_confidences(scored, top)
        if scored.unfused_score is None:
            is_embedding_only = np.full(scored.entity.shape, not self.ranker.model.has_paths)
        else:
            is_embedding_only = scored.unfused_score < MASKED_SCORE / 2

        def make_answer(
            entity: int, score: float, confidence: list, embedding_only: bool, mirror_index: int, paths: list[FactPath]
        ) -> Answer:
            if mirror_index >= 0:
                mirror_path = (Fact(*self.estimator.mirror_sources[mirror_index].tolist()),)
                paths = [mirror_path, *(path for path in paths if path != mirror_path)][:path_count]
            return Answer(
                entity=entity,
                score=score,
                confidence=confidence[0],
                conditional_confidence=confidence[1],
                paths=paths,
                is_known=top is None,
                is_embedding_only=embedding_only and mirror_index < 0,
            )

        tables = (scored.entity, scored.score, confidences, is_embedding_only, mirror_indices)
        rows = zip(*(table.tolist() for table in tables), paths, strict=True)
        return [[make_answer(*fields) for fields in zip(*row, strict=False)] for row in rows]

    def _estimate_confidences(self, scored: ScoredAnswers, top: TopCandidates | None) -> tuple[np.ndarray, np.ndarray]:
        """Returns both confidences [queries, answers, 2], and each answer's index in `estimator.mirrors`, or -1."""
        confidences = np.ones((*scored.entity.shape, 2))
        mirror_indices = np.full(scored.entity.shape, -1)
        if top is None:
            return confidences, mirror_indices
        candidates, indices = list_candidates(self.models.conditional, top, scored.entity, scored.score)
        mirror_indices[indices] = self.estimator.mirrors.find_indices(candidates.triples)
        if not self.estimator.is_calibrated:
            return np.full(confidences.shape, None), mirror_indices
        confidences[indices] = np.column_stack(self.estimator.estimate(candidates)[:2])
        return confidences, mirror_indices


def _take_rows[Tree](tree: Tree, rows: Any) -> Tree:
    return jax.tree.map(lambda array: array[rows], tree)


_take_device_rows = jax.jit(_take_rows)


def _remove_answers(scored: ScoredAnswers, rejected: dict[int, np.ndarray]) -> ScoredAnswers:
    """Returns `scored` with each row's `rejected` entities moved to its end, without a score."""
    if not rejected:
        return scored
    is_rejected = np.zeros(scored.entity.shape, bool)
    for row, entities in rejected.items():
        is_rejected[row] = np.isin(scored.entity[row], entities)
    order = np.argsort(is_rejected, axis=1, kind="stable")
    scored = scored._replace(score=np.where(is_rejected, np.float32(MASKED_SCORE), scored.score))
    return jax.tree.map(lambda table: np.take_along_axis(table, order, 1), scored)
