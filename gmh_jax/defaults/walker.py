"""The settings of GMH, MultiHop and MINERVA. docs/gmh.md and docs/baselines.md give the reasons for the defaults."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from gmh_jax.config import Settings, TrainingConfig, WalkerConfig, is_custom
from gmh_jax.data.statistics import GraphStatistics
from gmh_jax.defaults.hiding import choose_mirror_hiding, choose_pair_hiding
from gmh_jax.defaults.presets import BASELINE_OPTIONS, PAPER_SCORER, get_walker_preset
from gmh_jax.defaults.request import SettingsRequest, build_config, find_unused_options, warn_unused_options
from gmh_jax.defaults.scaling import (
    DEFAULT_MINUTES,
    FALLBACK_HOPS,
    MAX_HOPS,
    choose_epochs,
    is_huge,
    is_large,
    scale_batch_size,
)
from gmh_jax.defaults.scorer import (
    DEFAULT_SCORER,
    build_auxiliary_scorer,
    choose_auxiliary_scorer_defaults,
    choose_preset_values,
)
from gmh_jax.defaults.walker_validation import BASELINE_ADVANTAGES, find_scorer_dependent_options, validate_walker
from gmh_jax.errors import InputError, format_option

_MAX_FOLDS, _MAX_HUGE_FOLDS = 5, 2
_FOLD_FRACTION = 0.2
_MIN_POLICY_FACTS, _POLICY_FACTS_PER_RELATION = 3000, 60
"""The folds together hold at least this many training facts, if there are as many."""
_MAX_READOUT_QUERIES, _READOUT_QUERIES_PER_MINUTE = 30_000, 2000
_MAX_READOUT_SCORES = 3_000_000_000
"""Bounds the readout's queries times the entities, since a search scores every entity."""
_MIN_READOUT_MINUTES, _MIN_HUGE_READOUT_MINUTES = 1, 15
"""The readout's compilation and searches would take too much of a shorter time budget."""
_ACTION_DROPOUT_OPTIONS = ("action_dropout_rate", "action_dropout_guidance")
_HIGH_DEGREE_THRESHOLD = 16
_ACTIONS_AFTER_DROPOUT = 6
"""The expected number of actions that action dropout leaves at an entity of median degree."""


def build_walker_settings(statistics: GraphStatistics, request: SettingsRequest) -> Settings:
    """Returns the validated settings of a run whose model is a walker."""
    warn_unused_options(request, find_unused_options(request, WalkerConfig))
    defaults = _choose_walker_defaults(statistics, request)
    if request.uses_paper_preset:
        defaults |= get_walker_preset(statistics, request.model)
    defaults |= _get_implied_values(request, defaults)
    values = defaults | request.options
    if "hops" not in values:  # The search for rules is the costliest statistic.
        values["hops"] = _choose_hops(statistics, defaults["hide_mirrors"] > 0, values["sampler"] == "guided")
    walker = build_config(WalkerConfig, values)
    validate_walker(walker, allows_scorer=request.scorer != "none")

    scorer_fields: dict[str, Any] = {}
    if _should_use_scorer(walker, request, defaults):
        if walker.folds > statistics.num_known_facts:
            raise InputError(
                f"{format_option('folds', walker.folds)} is more than the {statistics.num_known_facts} training facts."
                f" Use {format_option('folds', 0)}."
            )
        scorer = request.scorer or (PAPER_SCORER if request.uses_paper_preset else DEFAULT_SCORER)
        scorer_fields = build_auxiliary_scorer(scorer, request, partial(_choose_scorer_values, statistics, request))
    elif request.scorer not in (None, "none"):
        warn_unused_options(request, ["scorer"])
    return build_config(Settings, values, training=build_config(TrainingConfig, values), walker=walker, **scorer_fields)


def _choose_walker_defaults(statistics: GraphStatistics, request: SettingsRequest) -> dict[str, Any]:
    """Returns the default values of all options but `hops`."""
    model, capacity = request.model, request.capacity
    fold_values = _choose_folds(statistics, request)
    query_count = 2 * statistics.num_train_facts
    if model == "gmh" and request.scorer != "none" and fold_values["folds"]:
        query_count = 2 * statistics.count_fold_facts(fold_values["folds"] * fold_values["fold_fraction"])
    batch_size = 256 if query_count > 100_000 else 128
    has_high_degree = statistics.median_degree >= _HIGH_DEGREE_THRESHOLD
    # On a sparse graph, entity embeddings only memorise the training facts. On a large graph, their dense updates
    # would cost more than the rollouts.
    entity_dim = 64 if has_high_degree and not is_large(statistics) else 0
    dropout_rate = float(np.clip(1 - _ACTIONS_AFTER_DROPOUT / statistics.median_degree, 0.1, 0.9))
    values: dict[str, Any] = {
        "hide_mirrors": choose_mirror_hiding(statistics),
        **fold_values,
        "readout_queries": _choose_readout_queries(statistics, request),
        "action_dropout_rate": round(dropout_rate, 2),
        "batch_size": batch_size,
        "learning_rate": 0.01,
    }
    if capacity >= 8:
        values |= {"dim": 128, "state_dim": 128}
    if capacity >= 16:
        values |= {"rollouts": 40, "beam": 256}

    if model == "gmh":
        values |= {"sampler": "guided", "max_loops": 1, "discount": 0.7, "merge_paths": True}
        min_minutes = _MIN_HUGE_READOUT_MINUTES if is_huge(statistics) else _MIN_READOUT_MINUTES
        values["readout"] = not 0 < request.max_minutes < min_minutes
        values["hide_pairs"] = choose_pair_hiding(statistics, ignore_mirrors=values["hide_mirrors"] > 0)
        # With a scorer, the policy's entity embeddings only memorise the training facts on any graph.
        values["entity_dim"] = entity_dim if request.scorer == "none" else 0
        values["epochs"] = choose_epochs(query_count, batch_size, max_epochs=25, max_queries=600_000 * capacity)
    else:
        # No scorer guides these policies, so at a high degree they need an entropy bonus to explore.
        values |= BASELINE_OPTIONS[model] | {"entity_dim": 0, "entropy_weight": 0.05 if has_high_degree else 0.0}
        max_epochs = 60 if model == "multihop" else 20  # MINERVA converges early, then degrades.
        values["epochs"] = choose_epochs(query_count, batch_size, max_epochs, max_queries=1_000_000 * capacity)
    if model == "minerva" and not has_high_degree:
        # At the other walkers' rate and without an entropy bonus, the policy's entropy and accuracy collapse.
        values |= {"learning_rate": 0.003, "entropy_weight": 0.05}
    if model == "multihop" and has_high_degree:
        # The shaped reward trains entity embeddings. MINERVA's would only memorise the training facts.
        values |= {"entity_dim": entity_dim, "embedding_dropout": 0.2}
    return scale_batch_size(values, query_count, capacity)


def _choose_scorer_values(statistics: GraphStatistics, request: SettingsRequest, name: str) -> dict[str, Any]:
    if request.uses_paper_preset and request.model != "gmh":  # GMH's paper gives no settings of its scorer.
        return choose_preset_values(statistics, request, name)
    return choose_auxiliary_scorer_defaults(statistics, name, request.capacity, _get_cpu_minutes(request))


def _get_cpu_minutes(request: SettingsRequest) -> float:
    """Returns the time of the run, in minutes of two CPU cores."""
    return request.max_minutes * request.speedup or DEFAULT_MINUTES


def _choose_folds(statistics: GraphStatistics, request: SettingsRequest) -> dict[str, Any]:
    """Returns the user's folds, or the fewest that hold enough facts to train the policy, since each costs a scorer."""
    options = request.options
    fold_fraction = options.get("fold_fraction", 1.0 if options.get("folds", 0) > 1 else _FOLD_FRACTION)
    if "folds" in options:
        return {"folds": options["folds"], "fold_fraction": fold_fraction}
    required_count = max(_MIN_POLICY_FACTS, _POLICY_FACTS_PER_RELATION * statistics.num_trained_relations)
    required_count = min(required_count, statistics.num_train_facts)
    max_folds = _MAX_HUGE_FOLDS if is_huge(statistics) else _MAX_FOLDS
    folds = next(
        (
            count
            for count in range(1, max_folds)
            if statistics.count_fold_facts(count * fold_fraction) >= required_count
        ),
        max_folds,
    )
    return {"folds": folds if statistics.num_known_facts >= _MAX_FOLDS else 0, "fold_fraction": fold_fraction}


def _choose_readout_queries(statistics: GraphStatistics, request: SettingsRequest) -> int:
    query_count = _READOUT_QUERIES_PER_MINUTE * _get_cpu_minutes(request)
    return math.ceil(min(query_count, _MAX_READOUT_QUERIES, _MAX_READOUT_SCORES / statistics.num_entities))


def _choose_hops(statistics: GraphStatistics, hide_mirrors: bool, is_guided: bool) -> int:
    """Returns the hops that cover the median validation distance, every common one, and the longest rule.

    Guided walks also learn from rare distances, so they get one more hop if that covers all.
    """
    distances = statistics.validation_distances
    hops = FALLBACK_HOPS
    if len(distances):
        common_distances = np.flatnonzero(np.bincount(distances) >= len(distances) / 12)
        hops = int(np.clip(max(np.median(distances), common_distances.max(initial=0)), 2, MAX_HOPS))
        if is_guided and distances.max() == hops + 1 <= MAX_HOPS:
            hops += 1
    return statistics.find_longest_rule(hops, MAX_HOPS, hide_mirrors)


def _get_implied_values(request: SettingsRequest, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the option values that the user's options imply under either preset."""
    values: dict[str, Any] = {}
    if request.options.get("aggregator") == "product":
        values["global_knowledge"] = "sigmoid"  # A negative logit would reverse the local preference.
    if request.scorer == "none":
        values |= {"global_knowledge": "none", "reward": "hit"}
        if request.model == "gmh":
            values["action_dropout"] = "random"
    options = request.options
    if is_custom(options.get("reward")):
        values["discount"] = 1.0
    needs_policy_sampler = (
        options.get("action_dropout", "none") != "none"
        or any(name in options for name in _ACTION_DROPOUT_OPTIONS)
        or options.get("advantage") in BASELINE_ADVANTAGES
        or options.get("objective") == "exact_last_hop"
        or options.get("reward", "hit") != "hit"
    )
    values["sampler"] = options.get("sampler", "policy" if needs_policy_sampler else defaults.get("sampler", "policy"))
    if values["sampler"] == "guided":
        values |= {"action_dropout": "none", "advantage": "normalised"}
    return values


def _should_use_scorer(walker: WalkerConfig, request: SettingsRequest, defaults: Mapping[str, Any]) -> bool:
    """Returns whether the run has a scorer.

    A custom policy or reward receives the scorer's logits but may ignore them. So it gets a scorer if the user names
    one, or if the model would have one without the custom object.
    """
    if request.scorer == "none":
        return False
    is_requested = request.scorer is not None and bool(request.custom_option_names)
    replaces_shaped_reward = is_custom(walker.reward) and defaults.get("reward") == "shaped"
    return is_requested or replaces_shaped_reward or bool(find_scorer_dependent_options(walker))
