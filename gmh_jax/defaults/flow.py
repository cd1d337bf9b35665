"""The settings of flow. docs/flow.md gives the reasons for the defaults."""

import dataclasses
import math
from functools import partial
from typing import Any

import numpy as np

from gmh_jax.config import PRETRAINED_DIM, VOTE_HOPS, FlowConfig, Settings, TrainingConfig
from gmh_jax.data.statistics import GraphStatistics
from gmh_jax.defaults.hiding import choose_mirror_hiding, choose_pair_hiding
from gmh_jax.defaults.pretrained import check_relation_count, choose_vote_edges
from gmh_jax.defaults.request import (
    SettingsRequest,
    build_config,
    find_unused_options,
    reject_custom_options,
    warn_unused_options,
)
from gmh_jax.defaults.scaling import (
    FALLBACK_HOPS,
    MAX_HOPS,
    choose_epochs,
    is_huge,
    is_large,
    is_sparse,
    scale_batch_size,
)
from gmh_jax.defaults.scorer import (
    DEFAULT_SCORER,
    SCORER_QUERIES_PER_MINUTE,
    build_auxiliary_scorer,
    choose_auxiliary_scorer_defaults,
    choose_scorer_defaults,
)
from gmh_jax.errors import InputError, format_option

_NOMINAL_MINUTES = 5
"""Without a time budget, the sizes are those of this budget."""
_OVERHEAD_MINUTES = 0.75
"""The approximate time of compilation and validation."""
_SLOTS_PER_MINUTE = 100e6
"""The approximate training throughput of two CPU cores. An edge takes one slot, and a frontier entity two."""
_MAX_UNPRUNED_SLOTS = 20_000
"""A graph is not pruned if a query over all of it takes at most this many slots."""
_MAX_EPOCHS = 4
"""More epochs only overfit."""
_MANY_FACTS, _MIN_SCORER_EPOCHS = 500_000, 10
_MAX_DEFAULT_PRETRAINED_RELATIONS = 10_000
"""Above this, the statistics of the folds take most of a gigabyte."""


def build_flow_settings(statistics: GraphStatistics, request: SettingsRequest) -> Settings:
    """Returns the validated settings of a run whose model is flow."""
    reject_custom_options(request)
    if request.uses_paper_preset:
        raise InputError(f"{format_option('preset', 'paper')} selects published settings, and flow has none. Omit it.")
    if request.scorer is None and not _should_train_scorer(statistics, request):
        request = dataclasses.replace(request, scorer="none")
    warn_unused_options(request, find_unused_options(request, FlowConfig))
    values = _choose_flow_defaults(statistics, request) | request.options
    scorer_fields = build_auxiliary_scorer(
        request.scorer or DEFAULT_SCORER, request, partial(_choose_fused_scorer_defaults, statistics, request)
    )
    training = build_config(TrainingConfig, values)
    return build_config(Settings, values, training=training, flow=build_config(FlowConfig, values), **scorer_fields)


def _choose_flow_defaults(statistics: GraphStatistics, request: SettingsRequest) -> dict[str, Any]:
    query_count = 2 * statistics.num_train_facts
    has_many_queries = query_count > 50_000
    batch_size = 32 if has_many_queries else 16
    cpu_minutes = request.max_minutes * request.speedup
    hide_mirrors = choose_mirror_hiding(statistics)
    hops = _choose_hops(statistics, hide_mirrors > 0)
    frontier, edges = _choose_budgets(statistics, hops, request.max_minutes or _NOMINAL_MINUTES, request.speedup)
    # Without pruning, there is no routing to learn.
    is_pruned = edges != 2 * statistics.num_graph_facts
    max_epochs = _MAX_EPOCHS if is_pruned else _MAX_EPOCHS // 2
    max_queries = math.inf if request.max_minutes else 200_000
    values = {
        "hops": hops,
        "dim": 32 if not has_many_queries or cpu_minutes < 10 else 48 if cpu_minutes < 100 else 64,
        "frontier": frontier,
        "edges": edges,
        "widen": 4 if has_many_queries or frontier > 128 else 8,
        "hide_mirrors": hide_mirrors,
        "batch_size": batch_size,
        "epochs": choose_epochs(query_count, batch_size, max_epochs, max_queries),
        "learning_rate": 0.008 if has_many_queries else 0.006,
        "weight_decay": 0.03 if has_many_queries else 0.1,
        "clip": 2.0,
        "validations": 2 if 0 < cpu_minutes < 5 else 4,
    }
    if _should_start_pretrained(statistics, request):
        values |= {"pretrained": True, "vote_edges": choose_vote_edges(statistics), "learning_rate": 0.004}
        if is_pruned:
            values |= {"hops": max(hops, VOTE_HOPS), "widen": max(4, 256 // frontier)}
    if "hide_pairs" not in request.options:
        values["hide_pairs"] = choose_pair_hiding(statistics, ignore_mirrors=hide_mirrors > 0)
    return scale_batch_size(values, query_count, request.speedup)


def _should_start_pretrained(statistics: GraphStatistics, request: SettingsRequest) -> bool:
    """Returns the value of `pretrained`. Raises InputError if the user set it, and its weights do not fit."""
    is_too_narrow = request.options.get("dim", PRETRAINED_DIM) < PRETRAINED_DIM
    if "pretrained" not in request.options:
        return not is_too_narrow and statistics.num_relations <= _MAX_DEFAULT_PRETRAINED_RELATIONS
    if request.options["pretrained"]:
        check_relation_count(statistics)
        if is_too_narrow:
            raise InputError(
                f"{format_option('pretrained')} needs a {format_option('dim')} of {PRETRAINED_DIM} or more."
            )
    return bool(request.options["pretrained"])


def _choose_hops(statistics: GraphStatistics, hide_mirrors: bool) -> int:
    """Returns the hops that reach 90% of the validation facts, plus one if hops are cheap, or a longer rule's length.

    On a large graph, an extra hop prunes most of the rare walks from which a long rule would be learned.
    """
    distances = statistics.validation_distances
    hops = FALLBACK_HOPS
    if len(distances):
        extra_hops = int(statistics.mean_target_degree < 32 and not is_large(statistics))
        hops = int(np.clip(np.quantile(distances, 0.9, method="higher") + extra_hops, 2, MAX_HOPS))
    return statistics.find_longest_rule(hops, MAX_HOPS, hide_mirrors)


def _choose_budgets(statistics: GraphStatistics, hops: int, minutes: float, speedup: float) -> tuple[int, int]:
    """Returns `frontier` and `edges`. They grow with `minutes`, and further if _MAX_EPOCHS would leave time unused."""
    num_edges = 2 * statistics.num_graph_facts
    if (hops - 1) * (2 * statistics.num_entities + num_edges) <= _MAX_UNPRUNED_SLOTS:
        return statistics.num_entities, num_edges
    fan_out = float(np.clip(1.4 * math.sqrt(statistics.mean_target_degree), 3, 8))
    slot_count = (minutes - _OVERHEAD_MINUTES) * speedup * _SLOTS_PER_MINUTE
    time_filling_frontier = slot_count / (_MAX_EPOCHS * 2 * statistics.num_train_facts * hops * (2 + fan_out))
    base_frontier = 64 * (minutes * speedup / 2) ** 0.4
    frontier = 16 * round(np.clip(max(base_frontier, time_filling_frontier), 32, 256 * speedup**0.2) / 16)
    return frontier, 16 * round(frontier * fan_out / 16)


def _should_train_scorer(statistics: GraphStatistics, request: SettingsRequest) -> bool:
    """Returns whether flow has a scorer when the user names none.

    On a huge graph a scorer would be too narrow to help, and its fusion would take most of a search's time. On a
    sparse graph it adds little, so it must fit into a tenth of the time budget. With many facts, that tenth must
    give it enough epochs to add anything.
    """
    if request.scorer_options:
        return True
    if is_huge(statistics):
        return False
    scorer_queries = (request.max_minutes * request.speedup or _NOMINAL_MINUTES) / 10 * SCORER_QUERIES_PER_MINUTE
    if statistics.num_known_facts > max(_MANY_FACTS, scorer_queries / (2 * _MIN_SCORER_EPOCHS)):
        return False
    if not request.max_minutes or not is_sparse(statistics):
        return True
    query_count = 2 * statistics.num_known_facts * choose_scorer_defaults(statistics, DEFAULT_SCORER)["epochs"]
    scorer_minutes = max(query_count / SCORER_QUERIES_PER_MINUTE, 0.25)
    return scorer_minutes <= request.max_minutes * request.speedup / 10


def _choose_fused_scorer_defaults(statistics: GraphStatistics, request: SettingsRequest, name: str) -> dict[str, Any]:
    minutes = request.max_minutes * request.speedup or _NOMINAL_MINUTES
    return choose_auxiliary_scorer_defaults(statistics, name, request.capacity, minutes) | {"validations": 2}
