"""The JSON records that an evaluation returns, and the metrics of an array of ranks."""

from typing import NotRequired, TypedDict

import numpy as np

RankMetrics = TypedDict(
    "RankMetrics",
    {"mrr": float, "hits@1": float, "hits@3": float, "hits@10": float, "mean_rank": float, "count": int},
)
EmptyRankMetrics = TypedDict(
    "EmptyRankMetrics",
    {"mrr": None, "hits@1": None, "hits@3": None, "hits@10": None, "mean_rank": None, "count": int},
)


class DirectionMetrics(TypedDict):
    """The metrics of the tail queries, of the head queries, and of both together."""

    tail: RankMetrics
    head: RankMetrics
    both: RankMetrics


class ScorerMetrics(DirectionMetrics):
    """The metrics of the embedding scorer that a path-based model uses."""

    model: str


class CalibrationBin(TypedDict):
    """Answers whose confidences lie in one interval."""

    confidence: float  # The mean confidence.
    right: float  # The fraction that is correct.
    count: int


class CalibrationMetrics(CalibrationBin):
    """The totals over `bins`, and the expected calibration error."""

    error: float
    bins: list[CalibrationBin]


class SplitMetrics(DirectionMetrics):
    """The evaluation of one held-out split."""

    split: str
    reached: float  # The fraction of the targets that the model scored, without its scorer.
    unseen: int  # The number of facts with a name that is not in the vocabulary.
    by_distance: dict[str, RankMetrics]
    tail_by_distance: dict[str, RankMetrics]
    by_mirror: dict[str, RankMetrics | EmptyRankMetrics]
    by_relation: dict[str, RankMetrics]
    baseline: DirectionMetrics  # Of ranking by each relation's answer frequency.
    alone: NotRequired[DirectionMetrics]  # Of the unfused scores, if the model fuses its scores with a scorer's.
    scorer: NotRequired[ScorerMetrics]
    calibration: NotRequired[CalibrationMetrics | None]


def compute_mrr(ranks: np.ndarray) -> float:
    """Returns the mean reciprocal rank. An infinite rank contributes 0."""
    return float(np.mean(1 / ranks))


def compute_rank_metrics(ranks: np.ndarray, num_entities: int) -> RankMetrics:
    """Computes the metrics of a non-empty array of ranks.

    Args:
      ranks: any shape. A fact with an unseen name has an infinite rank, so it is never a hit and adds 0 to the MRR.
      num_entities: the last rank, which replaces an infinite one in `mean_rank` to keep that finite.
    """
    return {
        "mrr": compute_mrr(ranks),
        "hits@1": float(np.mean(ranks <= 1)),
        "hits@3": float(np.mean(ranks <= 3)),
        "hits@10": float(np.mean(ranks <= 10)),
        "mean_rank": float(np.mean(np.minimum(ranks, num_entities))),
        "count": ranks.size,
    }


def compute_optional_metrics(ranks: np.ndarray, num_entities: int) -> RankMetrics | EmptyRankMetrics:
    """Returns `compute_rank_metrics`, or None for every metric if `ranks` is empty."""
    if ranks.size:
        return compute_rank_metrics(ranks, num_entities)
    return {"mrr": None, "hits@1": None, "hits@3": None, "hits@10": None, "mean_rank": None, "count": 0}


def compute_direction_metrics(ranks: np.ndarray, num_entities: int) -> DirectionMetrics:
    """Computes the metrics of `ranks` [2 * facts]: those of the tails, then those of the heads."""
    tail_ranks, head_ranks = ranks.reshape(2, -1)
    return {
        "tail": compute_rank_metrics(tail_ranks, num_entities),
        "head": compute_rank_metrics(head_ranks, num_entities),
        "both": compute_rank_metrics(ranks, num_entities),
    }
