"""The measurements of one finished run, and the record that holds them."""

from typing import Any, TypedDict

import jax
import numpy as np

from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import is_row_in
from gmh_jax.evaluation.metrics import SplitMetrics
from gmh_jax.evaluation.protocol import evaluate_split_with_ranks
from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.experiments.speed import UpdateTimer, measure_search_seconds
from gmh_jax.experiments.workload import Workload
from gmh_jax.model import Batch
from gmh_jax.walker.model import WalkerModel

_EXPLORATION_QUERY_COUNT = 128
_EXPLORATION_REPEAT_COUNT = 10
_TIMING_REPEAT_COUNT = 15


class RankMeasurement(SplitMetrics):
    """A split's metrics, with the per-fact results that the paired tests need."""

    tails: list[float]  # The reciprocal rank of each fact's tail.


class TimeMeasurement(TypedDict):
    """Milliseconds per query."""

    training: float
    search: float


class ExplorationMeasurement(TypedDict):
    """Statistics of the walks that training would sample."""

    walks: int  # The number sampled per query.
    distinct: float  # The mean number of distinct walks per query.
    hit: float  # The fraction that ends on the target.
    false_negative: float  # The fraction that ends on a held-out answer.


class RunRecord(TypedDict, total=False):
    """The contents of a run's experiment.json. The runner adds "metrics", which it does not store."""

    options: dict[str, Any]
    minutes: float
    valid: RankMeasurement
    test: RankMeasurement
    time: TimeMeasurement
    exploration: ExplorationMeasurement | None
    metrics: RankMeasurement  # "valid" or "test", whichever is the experiment's split.


def measure_ranks(ranker: BatchRanker, data: Dataset, split: str) -> RankMeasurement:
    """Evaluates `split`, and adds the reciprocal rank of each tail."""
    metrics, ranks = evaluate_split_with_ranks(ranker, data, split)
    tail_ranks, _ = ranks.rank.reshape(2, -1)
    return {**metrics, "tails": (1 / tail_ranks).tolist()}


def measure_time(workload: Workload) -> TimeMeasurement:
    """Times the update and the search, excluding compilation."""
    return {
        "training": 1000 * UpdateTimer(workload).measure_query_seconds(_TIMING_REPEAT_COUNT),
        "search": 1000 * measure_search_seconds(workload.ranker, workload.data, _TIMING_REPEAT_COUNT),
    }


def measure_exploration(ranker: BatchRanker, data: Dataset) -> ExplorationMeasurement | None:
    """Samples walks for training facts as training does. Returns None if the model is not a walker."""
    if not isinstance(ranker.model, WalkerModel):
        return None
    facts = np.random.default_rng(0).permutation(data.train)[:_EXPLORATION_QUERY_COUNT]
    batch = Batch(*np.pad(facts, ((0, 0), (0, 1))).T)
    sample_walks = jax.jit(ranker.model.sample_walks)
    keys = jax.random.split(jax.random.key(0), _EXPLORATION_REPEAT_COUNT)
    samples = [sample_walks(ranker.variables, ranker.world, batch, key)[1] for key in keys]
    relations = np.concatenate([trajectories.relation for trajectories in samples], 1)  # [queries, walks, hops]
    entities = np.concatenate([trajectories.entity for trajectories in samples], 1)
    walk_count, final_entities = entities.shape[1], entities[..., -1]
    distinct_counts = [len(np.unique(walks, axis=0)) for walks in np.concatenate([relations, entities], -1)]
    predicted_facts = np.column_stack([np.repeat(facts[:, :2], walk_count, axis=0), final_entities.ravel()])
    return {
        "walks": walk_count,
        "distinct": float(np.mean(distinct_counts)),
        "hit": float((final_entities == facts[:, 2:]).mean()),
        "false_negative": float(is_row_in(predicted_facts, np.vstack(list(data.held_out.values()))).mean()),
    }
