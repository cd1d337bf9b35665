"""Builds a family's model, and the arrays that it reads, from the settings."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gmh_jax.config import Settings
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.relations.statistics import RelationStatistics, compute_relation_statistics
from gmh_jax.ensemble import make_ensemble
from gmh_jax.flow.groups import add_statistics, group_edges
from gmh_jax.flow.model import FlowModel
from gmh_jax.graph import build_graph
from gmh_jax.model import Model, Variables, World
from gmh_jax.scorers.model import ScorerModel
from gmh_jax.walker.model import WalkerModel
from gmh_jax.walker.reward import RewardFn


class CustomParts(NamedTuple):
    """A user's own parts of a walker. None selects the built-in part that the settings name."""

    policy: Any = None
    reward: RewardFn | None = None


NO_CUSTOM_PARTS = CustomParts()


def make_model(settings: Settings, custom_parts: CustomParts = NO_CUSTOM_PARTS) -> Model:
    """Returns the model that `settings` describes."""
    if settings.flow:
        return FlowModel(settings.flow)
    if settings.walker:
        return WalkerModel(settings.walker, custom_parts.policy, custom_parts.reward)
    return make_scorer(settings)


def make_scorer(settings: Settings) -> ScorerModel:
    """Returns the scorer that `settings` describes, which is the model itself or one that it uses."""
    assert settings.scorer is not None
    return ScorerModel(settings.scorer)


def make_world(
    settings: Settings,
    data: Dataset,
    statistics: RelationStatistics | None = None,
    trained_relation_count: int | None = None,
) -> World:
    """Returns the training graph of `data` in the form that the model reads, without an ensemble.

    Args:
      settings: the model's settings.
      data: the dataset.
      statistics: those that a pretrained flow model reads; by default they are computed from `data.graph`.
      trained_relation_count: the number of leading relations that flow has stored weights for; by default all.
    """
    bandwidth = settings.walker.bandwidth if settings.walker else None
    graph = build_graph(data, bandwidth, include_edges=bool(settings.walker), hide_mirrors=settings.hide_mirrors > 0)
    if not settings.flow:
        return World(graph)
    groups = group_edges(data.graph_edges, len(data.relations), trained_relation_count)
    if settings.flow.pretrained:
        statistics = statistics or compute_relation_statistics(data.graph_edges, len(data.relations))
        groups = add_statistics(groups, [statistics])
    return World(graph, groups=groups)


def attach_scorers(settings: Settings, world: World, scorers: Sequence[Variables]) -> World:
    """Returns `world` with an ensemble of the variables `scorers`, or unchanged if there are none."""
    if not scorers:
        return world
    return world._replace(ensemble=make_ensemble(make_scorer(settings).make_network(world.graph), scorers))
