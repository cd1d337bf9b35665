"""The search sizes of the packaged flow model. docs/pretrained.md gives the reasons."""

import math

from gmh_jax.config import PRETRAINED, FlowConfig, Settings, TrainingConfig
from gmh_jax.data.statistics import GraphStatistics
from gmh_jax.errors import InputError, format_option

MAX_RELATIONS = 25_000
"""A query relation and a chain of three, inverses included, must fit into one int64."""
_DENSE_TARGET_DEGREE = 32
_VOTE_EDGES_PER_DEGREE, _MIN_VOTE_EDGES, _MAX_VOTE_EDGES = 32, 512, 16_384


def build_pretrained_settings(statistics: GraphStatistics) -> Settings:
    """Returns the settings for the graph of `statistics`. They read no held-out fact."""
    check_relation_count(statistics)
    hops = 3 if statistics.mean_target_degree >= _DENSE_TARGET_DEGREE else 5
    flow = FlowConfig(
        hops, frontier=256, edges=1280, widen=1, pretrained=True, vote_edges=choose_vote_edges(statistics)
    )
    return Settings(TrainingConfig(), flow=flow, model="flow", preset=PRETRAINED)


def choose_vote_edges(statistics: GraphStatistics) -> int:
    """Returns a power of two that grows with the degrees, since a shared edge leads to that many entities."""
    edge_count = min(max(_VOTE_EDGES_PER_DEGREE * statistics.mean_target_degree, _MIN_VOTE_EDGES), _MAX_VOTE_EDGES)
    return 1 << round(math.log2(edge_count))


def check_relation_count(statistics: GraphStatistics) -> None:
    """Raises InputError if the graph has more than MAX_RELATIONS."""
    if statistics.num_relations > MAX_RELATIONS:
        raise InputError(
            f"The graph has {statistics.num_relations:,} relations, but the pretrained model takes at most"
            f" {MAX_RELATIONS:,}. Check that {format_option('columns')} names the relation's column."
        )
