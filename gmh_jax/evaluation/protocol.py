"""The evaluation protocol: both directions, filtered against all splits, and every held-out fact counted."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from gmh_jax.data.analysis.distances import UNREACHABLE, compute_distances, format_distance
from gmh_jax.data.analysis.mirror_groups import count_mirrors
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import UNSEEN, add_inverse_triples, drop_unseen, is_row_in
from gmh_jax.evaluation.baseline import rank_by_popularity
from gmh_jax.evaluation.metrics import (
    ScorerMetrics,
    SplitMetrics,
    compute_direction_metrics,
    compute_optional_metrics,
    compute_rank_metrics,
)
from gmh_jax.evaluation.ranks import BatchCallback, Ranks, rank_triples
from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.graph import build_answer_index
from gmh_jax.model import Variables, World
from gmh_jax.scorers.model import ScorerModel


def evaluate_split(
    ranker: BatchRanker, data: Dataset, split: str, on_batch: BatchCallback | None = None
) -> SplitMetrics:
    """Computes the filtered metrics of a held-out split.

    Args:
      ranker: the model, on the graph of `data`.
      data: its known, validation and test facts are filtered from the ranking.
      split: the name of a held-out split of `data`.
      on_batch: called with each scored batch, in order.
    """
    return evaluate_split_with_ranks(ranker, data, split, on_batch)[0]


def evaluate_split_with_ranks(
    ranker: BatchRanker, data: Dataset, split: str, on_batch: BatchCallback | None = None
) -> tuple[SplitMetrics, Ranks]:
    """Returns the results of `evaluate_split` and `rank_split` from one search."""
    facts = data.get_split(split)
    # The host classifies the facts while the device ranks them.
    with ThreadPoolExecutor(1) as executor:
        distances = executor.submit(compute_distances, data, facts)
        is_mirrored = executor.submit(_mark_mirrored, data, facts)
        baseline_ranks = executor.submit(_rank_baseline, data, facts)
        ranks = rank_split(ranker, data, split, on_batch)
        results = (future.result() for future in (distances, is_mirrored, baseline_ranks))
        return _summarise_split(ranks, data, split, *results), ranks


def evaluate_scorer(
    ranker: BatchRanker, scorer: ScorerModel, variables: Variables, data: Dataset, split: str
) -> ScorerMetrics:
    """Computes the metrics of `scorer` with `variables`, on the graph and the execution profile of `ranker`."""
    scorer_ranker = BatchRanker(scorer, variables, World(ranker.world.graph), ranker.profile)
    ranks = rank_split(scorer_ranker, data, split)
    return {"model": scorer.config.name, **compute_direction_metrics(ranks.rank, len(data.entities))}


def rank_split(ranker: BatchRanker, data: Dataset, split: str, on_batch: BatchCallback | None = None) -> Ranks:
    """Returns the filtered ranks [2 * facts] of the split's tails, then of its heads."""
    facts = data.get_split(split)
    held_out = build_answer_index(data.build_edge_index(facts, *_list_filtered_splits(data)))
    return rank_triples(ranker, add_inverse_triples(facts, len(data.relations)), held_out, on_batch)


def _list_filtered_splits(data: Dataset) -> list[np.ndarray]:
    return [data.held_out[name] for name in ("valid", "test") if name in data.held_out]


def _rank_baseline(data: Dataset, facts: np.ndarray) -> np.ndarray:
    held_out = np.vstack([facts, *_list_filtered_splits(data)])
    # Only the facts that share an end with a query can be filtered.
    known = data.known[np.isin(data.known[:, ::2], facts[:, ::2]).any(1)]
    return rank_by_popularity(data, facts, data.build_edge_index(known, held_out))


def _summarise_split(
    ranks: Ranks, data: Dataset, split: str, distances: np.ndarray, is_mirrored: np.ndarray, baseline_ranks: np.ndarray
) -> SplitMetrics:
    facts, num_entities = data.get_split(split), len(data.entities)
    compute_metrics = partial(compute_rank_metrics, num_entities=num_entities)
    fact_ranks = ranks.rank.reshape(2, -1)  # [tail or head, facts]
    distance_groups = {
        format_distance(distance): fact_ranks[:, distances == distance]
        for distance in sorted(set(distances.tolist()), key=lambda distance: (distance == UNREACHABLE, distance))
    }
    metrics: SplitMetrics = {
        "split": split,
        **compute_direction_metrics(ranks.rank, num_entities),
        "reached": float((ranks.unfused or ranks).is_reached.mean()),
        "unseen": len(facts) - len(drop_unseen(facts)),
        "by_distance": {name: compute_metrics(group) for name, group in distance_groups.items()},
        "tail_by_distance": {name: compute_metrics(group[0]) for name, group in distance_groups.items()},
        "by_mirror": {
            "mirrored": compute_optional_metrics(fact_ranks[:, is_mirrored], num_entities),
            "not_mirrored": compute_optional_metrics(fact_ranks[:, ~is_mirrored], num_entities),
        },
        "by_relation": {
            data.relations[relation]: compute_metrics(fact_ranks[:, facts[:, 1] == relation])
            for relation in np.setdiff1d(facts[:, 1], UNSEEN)
        },
        "baseline": compute_direction_metrics(baseline_ranks, num_entities),
    }
    if ranks.unfused:
        metrics["alone"] = compute_direction_metrics(ranks.unfused.rank, num_entities)
    return metrics


def _mark_mirrored(data: Dataset, facts: np.ndarray) -> np.ndarray:
    """Returns a mask of the `facts` whose reverse is in the graph, under their relation or one that mirrors it."""
    is_mirrored = is_row_in(facts[:, ::-1], data.graph)
    is_seen = (facts != UNSEEN).all(axis=1)
    is_mirrored[is_seen] |= count_mirrors(facts[is_seen], data.graph, data.mirror_classes) > 0
    return is_mirrored
