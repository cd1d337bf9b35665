"""Measures whether flow's answers depend on their paths, by deleting those facts and as many facts of other paths."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypedDict

import numpy as np
from scipy.sparse import csgraph

from gmh_jax.answers.predictor import Predictor
from gmh_jax.answers.reasoner import Reasoner
from gmh_jax.answers.records import Fact
from gmh_jax.data.adjacency import build_link_matrix
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import drop_unseen, find_unique_rows
from gmh_jax.errors import InputError, format_option
from gmh_jax.flow.groups import build_groups
from gmh_jax.flow.model import FlowModel

_SAMPLED_PATH_COUNT = 200


class FaithfulnessMetrics(TypedDict):
    answers: int  # The number of trials. The other values are means over them.
    facts_deleted: float
    intact: float  # The answer's probability on the whole graph.
    without_shown: float  # Its probability without the facts of its paths.
    without_others: float  # Its probability without as many facts of other paths.
    shown_matter_more: float  # Whether `without_shown` is lower than `without_others`.


class _Trial(NamedTuple):
    deleted_count: int
    intact: float
    without_shown: float
    without_others: float


def measure_faithfulness(reasoner: Reasoner, split: str, count: int, paths: int = 3) -> FaithfulnessMetrics:
    """Measures how the probability of top answers changes when facts are deleted from the training graph.

    Args:
      reasoner: a flow run.
      split: the held-out facts whose tail queries are searched.
      count: the maximum number of answers. An answer is skipped unless its other paths have enough facts.
      paths: the number of paths shown per answer.
    """
    # The deletions rebuild flow's edge groups, so a capability of the `Model` protocol is not enough.
    model = reasoner.ranker.model
    if not isinstance(model, FlowModel):
        raise InputError(
            f"Faithfulness is measured for {format_option('model', 'flow')}, but the run has"
            f" {format_option('model', reasoner.settings.model)}."
        )
    trials = list(itertools.islice(_run_trials(reasoner.trained, split, paths, model.config.hops), count))
    if not trials:
        raise InputError(
            f"No top answer in {format_option('split', split)} has enough other paths. Lower {format_option('paths')}."
        )
    deleted_counts, intact, without_shown, without_others = np.array(trials).T
    return {
        "answers": len(trials),
        "facts_deleted": float(deleted_counts.mean()),
        "intact": float(intact.mean()),
        "without_shown": float(without_shown.mean()),
        "without_others": float(without_others.mean()),
        "shown_matter_more": float((without_shown < without_others).mean()),
    }


def _run_trials(predictor: Predictor, split: str, path_count: int, max_hops: int) -> Iterator[_Trial]:
    data = predictor.data
    rng = np.random.default_rng(0)
    sampler = _PathSampler(data, max_hops, rng)
    row_by_fact = {Fact(*fact): row for row, fact in enumerate(data.graph.tolist())}
    for head, relation in rng.permutation(find_unique_rows(drop_unseen(data.get_split(split))[:, :2])).tolist():
        for answer in next(predictor.predict_answers(np.array([[head, relation]]), 1, path_count)):
            assert answer.score is not None
            fact = Fact(head, relation, answer.entity)
            shown_rows = {row_by_fact[path_fact] for path in answer.paths for path_fact in path}
            other_rows = [row for row in sampler.sample_rows(head, fact.tail) if row not in shown_rows]
            is_mirror = predictor.estimator.mirrors.contains(np.array([fact]))[0]
            if 0 < len(shown_rows) <= len(other_rows) and not is_mirror:
                yield _Trial(
                    deleted_count=len(shown_rows),
                    intact=np.exp(answer.score),
                    without_shown=_compute_probability(predictor, fact, shown_rows),
                    without_others=_compute_probability(predictor, fact, other_rows[: len(shown_rows)]),
                )


def _compute_probability(predictor: Predictor, fact: Fact, deleted_rows: Iterable[int]) -> float:
    """Returns the probability of `fact` without the `deleted_rows` of the graph.

    The embedding and the known answers are unchanged, so the competing candidates are too.
    """
    data = predictor.data
    world = predictor.ranker.world
    groups = build_groups(np.delete(data.graph, list(deleted_rows), 0), len(data.entities), len(data.relations))
    ranker = dataclasses.replace(predictor.ranker, world=world._replace(groups=groups.pad_like(world.get_groups())))
    [batch] = ranker.search(np.array([[fact.head, fact.relation]]))
    return float(np.exp(np.asarray(batch.scores)[0, fact.tail]))


class _PathSampler:
    """Samples paths from the graph, independently of the model. A path is a list of rows of `data.graph`."""

    def __init__(self, data: Dataset, max_hops: int, rng: np.random.Generator) -> None:
        self._max_hops = max_hops
        self._rng = rng
        self._link_matrix = build_link_matrix(data.graph, len(data.entities))
        self._edges: list[list[tuple[int, int]]] = [[] for _ in data.entities]  # (row, neighbour), by entity.
        for row, (head, _, tail) in enumerate(data.graph.tolist()):
            self._edges[head].append((row, tail))
            self._edges[tail].append((row, head))

    def sample_rows(self, start: int, end: int) -> list[int]:
        """Returns the distinct rows of sampled paths. Short paths come first, since they probably matter most."""
        distances = csgraph.dijkstra(self._link_matrix, indices=end, unweighted=True, limit=self._max_hops)
        paths = [
            self._sample_path(start, end, distances, max_length=1 + attempt % self._max_hops)
            for attempt in range(_SAMPLED_PATH_COUNT)
        ]
        return list(dict.fromkeys(row for path in sorted(paths, key=len) for row in path))

    def _sample_path(self, start: int, end: int, distances: np.ndarray, max_length: int) -> list[int]:
        """Returns a random simple path, or [] if the walk cannot continue. `distances` are to `end`."""
        rows: list[int] = []
        visited = [start]
        while visited[-1] != end:
            allowed_edges = [
                (row, neighbour)
                for row, neighbour in self._edges[visited[-1]]
                if distances[neighbour] < max_length - len(rows) and neighbour not in visited
            ]
            if not allowed_edges:
                return []
            row, neighbour = allowed_edges[self._rng.integers(len(allowed_edges))]
            rows.append(row)
            visited.append(neighbour)
        return rows
