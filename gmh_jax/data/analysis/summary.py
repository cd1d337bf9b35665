"""The summary of a dataset that `gmh inspect` reports."""

from collections import Counter
from typing import NotRequired, TypedDict, cast

import numpy as np

from gmh_jax.data.analysis.distances import UNREACHABLE, compute_distances, format_distance
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import drop_unseen, is_row_in

SKIP_REASONS = ("duplicates", "inverse_edges", "literals", "incomplete", "rejected", "negated", "undecided")

_SAMPLING_FACT_THRESHOLD = 500_000
"""On a graph with more facts, distances are computed for a sample of each split."""
_DISTANCE_SAMPLE_SIZE = 500
_HUB_COUNT = 5


class LeakSummary(TypedDict):
    """Counts of held-out facts that other splits reveal."""

    removed_from_training: int
    in_valid_and_test: int
    reversed_in_graph: dict[str, int]  # By split.


class HubSummary(TypedDict):
    entity: str
    label: NotRequired[str]
    degree: int


class DegreeSummary(TypedDict):
    mean: float
    median: float
    p99: float
    max: int
    hubs: list[HubSummary]


class RelationSummary(TypedDict):
    relation: str
    label: NotRequired[str]
    facts: int


class DatasetSummary(TypedDict):
    """`entities`, `relations` and `facts` count all splits. Degrees and distances are those of the training graph."""

    layout: str
    entities: int
    relations: int
    facts: int
    splits: dict[str, int]
    split_here: list[str]  # The splits that the automatic split made.
    training_entities: int
    labels: int
    types: dict[str, int]
    attributes: list[str]
    duplicates: int  # From here to `undecided`: the rows skipped for each of SKIP_REASONS.
    inverse_edges: int
    literals: int
    incomplete: int
    rejected: int
    negated: int
    undecided: int
    leaks: LeakSummary
    unseen: dict[str, int]  # By split: the facts with a name that the graph lacks.
    degrees: DegreeSummary
    by_relation: list[RelationSummary]
    distances: dict[str, dict[str, int]]  # Fact counts by split, then by distance.
    inference: DatasetSummary | None


def summarise_dataset(data: Dataset) -> DatasetSummary:
    """Returns the sizes, leaks, degrees and distances of `data`, and of its inference graph if it has one."""
    counts = data.origin.counts
    split_names = sorted(data.held_out, key=lambda name: (name != "valid", name != "test", name))
    held_out = {name: data.held_out[name] for name in split_names}
    has_separate_graph = data.graph is not data.train and not np.array_equal(data.graph, data.train)
    splits = ({"graph": data.graph} if has_separate_graph else {}) | {"train": data.train} | held_out
    summary = {
        "layout": data.origin.layout,
        "entities": counts.get("entities", len(data.entities)),
        "relations": counts.get("relations", len(data.relations)),
        "facts": counts.get("facts", len(data.known) + sum(map(len, held_out.values()))),
        "splits": {name: len(facts) for name, facts in splits.items()},
        "split_here": [name for name in data.origin.split_off if name in held_out],
        "training_entities": len(data.entities),
        "labels": len(data.labels),
        "types": dict(zip(data.types.names, np.bincount(data.types.ids).tolist(), strict=False)) if data.types else {},
        "attributes": list(data.attributes.names) if data.attributes else [],
        **{reason: counts.get(reason, 0) for reason in SKIP_REASONS},
        "leaks": _summarise_leaks(data, held_out),
        "unseen": {name: len(facts) - len(drop_unseen(facts)) for name, facts in held_out.items()},
        "degrees": _summarise_degrees(data),
        "by_relation": _summarise_relations(data),
        "distances": _count_distances(data, held_out),
        "inference": data.inference and summarise_dataset(data.inference),
    }
    return cast(DatasetSummary, summary)


def format_dataset_summary(data: Dataset) -> str:
    """Returns up to three sentences on what was read, skipped and held out."""
    counts = data.origin.counts
    sentences = [
        f"Read {data.origin.layout}: {len(data.entities):,} entities, {len(data.relations):,} relations and"
        f" {len(data.known):,} facts to learn from."
    ]
    if skipped := [f"{counts[reason]:,} {reason.replace('_', ' ')}" for reason in SKIP_REASONS if counts.get(reason)]:
        sentences.append(f"Left out {', '.join(skipped)}.")
    if splits := [f"{len(data.held_out[name]):,} as {name}" for name in data.origin.split_off if name in data.held_out]:
        sentences.append(f"Held out {' and '.join(splits)}.")
    return " ".join(sentences)


def _summarise_leaks(data: Dataset, held_out: dict[str, np.ndarray]) -> LeakSummary:
    seen_facts = {name: drop_unseen(facts) for name, facts in held_out.items()}
    no_facts = data.train[:0]
    # One lookup serves all splits, since each call sorts the graph.
    has_reverse = data.is_in_graph(np.vstack([no_facts, *seen_facts.values()])[:, ::-1])
    return {
        "removed_from_training": data.origin.counts.get("leaked", 0),
        "in_valid_and_test": int(is_row_in(seen_facts.get("test", no_facts), seen_facts.get("valid", no_facts)).sum()),
        "reversed_in_graph": {name: int(mask.sum()) for name, mask in _group_by_split(has_reverse, seen_facts).items()},
    }


def _summarise_degrees(data: Dataset) -> DegreeSummary:
    degrees = np.bincount(data.graph[:, ::2].ravel(), minlength=len(data.entities))
    hubs = [
        {"entity": data.entities[index], **data.get_label_field(data.entities[index]), "degree": int(degrees[index])}
        for index in np.argsort(-degrees, kind="stable")[:_HUB_COUNT]
    ]
    return {
        "mean": float(degrees.mean()),
        "median": float(np.median(degrees)),
        "p99": float(np.quantile(degrees, 0.99)),
        "max": int(degrees.max()),
        "hubs": cast(list[HubSummary], hubs),
    }


def _summarise_relations(data: Dataset) -> list[RelationSummary]:
    names = data.relations
    fact_counts = np.bincount(data.known[:, 1], minlength=len(names))
    relations = [
        {"relation": names[index], **data.get_label_field(names[index]), "facts": int(fact_counts[index])}
        for index in np.argsort(-fact_counts, kind="stable")
    ]
    return cast(list[RelationSummary], relations)


def _count_distances(data: Dataset, held_out: dict[str, np.ndarray]) -> dict[str, dict[str, int]]:
    """Returns each split's fact counts by ascending distance, with the unreachable facts last."""
    if not held_out:
        return {}
    sample_size = _DISTANCE_SAMPLE_SIZE if len(data.graph) > _SAMPLING_FACT_THRESHOLD else None
    samples = {name: np.random.default_rng(0).permutation(facts)[:sample_size] for name, facts in held_out.items()}
    all_distances = compute_distances(data, np.vstack(list(samples.values())))
    histograms = {}
    for name, distances in _group_by_split(all_distances, samples).items():
        sorted_distances = sorted(distances.tolist(), key=lambda distance: (distance == UNREACHABLE, distance))
        histograms[name] = dict(Counter(map(format_distance, sorted_distances)))
    return histograms


def _group_by_split(values: np.ndarray, splits: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Splits `values`, which has one element for each fact of the concatenated `splits`."""
    end_offsets = np.cumsum([len(facts) for facts in splits.values()], dtype=int)
    return dict(zip(splits, np.split(values, end_offsets)[:-1], strict=True))
