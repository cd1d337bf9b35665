"""The settings of an embedding scorer, trained alone or for another model."""

from collections.abc import Callable, Mapping
from typing import Any

from gmh_jax.config import SCORER_PREFIX, SCORERS, ScorerConfig, Settings, TrainingConfig, get_image_shape, get_options
from gmh_jax.data.statistics import GraphStatistics
from gmh_jax.defaults.presets import get_scorer_preset
from gmh_jax.defaults.request import (
    SettingsRequest,
    build_config,
    reject_custom_options,
    warn_unused_options,
)
from gmh_jax.defaults.scaling import choose_epochs, is_huge, is_large, is_sparse, scale_batch_size
from gmh_jax.errors import InputError, format_option

DEFAULT_SCORER = "complex"
SCORER_QUERIES_PER_MINUTE = 3e6
"""The approximate training throughput of a scorer on two CPU cores and a large graph."""

_SAMPLING_ENTITY_THRESHOLD = 4096
"""Above this, a scorer ranks its targets against a sample of the entities."""
_MAX_QUERIES = 2_500_000
"""The training queries of a run at a capacity of 1."""


def build_scorer_settings(statistics: GraphStatistics, request: SettingsRequest) -> Settings:
    """Returns the validated settings of a run whose model is a scorer. Its options may have the scorer prefix."""
    reject_custom_options(request)
    used_options = get_options(Settings) | get_options(TrainingConfig) | get_options(ScorerConfig)
    unused_options = [name for name in request.options if name.removeprefix(SCORER_PREFIX) not in used_options]
    warn_unused_options(request, [*unused_options, "scorer"] if request.scorer else unused_options)
    values = choose_preset_values(statistics, request, request.model) | request.scorer_options | request.options
    training = build_config(TrainingConfig, values)
    return build_config(
        Settings, request.options, training=training, scorer=_build_scorer_config(request.model, values)
    )


def build_auxiliary_scorer(
    scorer: str | Settings, request: SettingsRequest, choose_values: Callable[[str], dict[str, Any]]
) -> dict[str, Any]:
    """Returns the fields of Settings that describe the scorer of a walker or of flow.

    Args:
      scorer: a scorer's name, "none", or the settings of a run to take the scorer from.
      request: its `scorer_options` override the defaults.
      choose_values: maps a scorer's name to its default option values.
    """
    if isinstance(scorer, Settings):
        return {"scorer": scorer.scorer, "scorer_training": scorer.scorer_training or scorer.training}
    if scorer == "none":
        return {}
    values = choose_values(scorer) | request.scorer_options
    return {"scorer": _build_scorer_config(scorer, values), "scorer_training": build_config(TrainingConfig, values)}


def choose_preset_values(statistics: GraphStatistics, request: SettingsRequest, name: str) -> dict[str, Any]:
    """Returns the option values of the scorer `name` under the preset of `request`."""
    values = choose_scorer_defaults(statistics, name, request.capacity)
    return values | get_scorer_preset() if request.uses_paper_preset else values


def choose_auxiliary_scorer_defaults(
    statistics: GraphStatistics, name: str, capacity: float, minutes: float
) -> dict[str, Any]:
    """Returns the default option values of the scorer `name` for a model that trains for `minutes` on two CPU cores.

    On a large, dense graph ComplEx contributes as much as the paths, so there it is larger, and follows `minutes`.
    """
    values = choose_scorer_defaults(statistics, name, capacity)
    if name != "complex" or not values["negatives"] or is_sparse(statistics) or is_huge(statistics):
        return values
    epochs = minutes * 0.1 * SCORER_QUERIES_PER_MINUTE / (2 * statistics.num_known_facts)
    return values | {
        "dim": max(values["dim"], 256),
        "batch_size": max(values["batch_size"], 2048),
        "epochs": int(min(max(epochs, values["epochs"]), 40)),
        "learning_rate": 0.05,
        "relation_weight": 2.0,
    }


def choose_scorer_defaults(statistics: GraphStatistics, name: str, capacity: float = 1) -> dict[str, Any]:
    """Returns the default option values of the scorer `name`. See `scaling.compute_capacity` for `capacity`."""
    query_count = 2 * statistics.num_known_facts
    samples_negatives = statistics.num_entities > _SAMPLING_ENTITY_THRESHOLD
    is_dense = query_count > statistics.num_entities**2 / 10
    batch_size = 1024 if samples_negatives else 256
    values: dict[str, Any] = {
        "dim": 1024 if is_dense and statistics.num_entities <= 256 else 128 if samples_negatives else 256,
        "negatives": (4096 if capacity >= 16 else 1024) if samples_negatives else 0,
        "sparse_updates": is_large(statistics),
        "batch_size": batch_size,
        "epochs": choose_epochs(query_count, batch_size, max_epochs=40, max_queries=_MAX_QUERIES * capacity),
        "learning_rate": 0.1 if samples_negatives else 0.05,
        "validations": 4,
        "clip": 0.0,
    }
    match name:
        case "transe":
            values |= {"dim": 32 if is_dense else 128, "learning_rate": 0.01, "dropout": 0.2, "hide_head": True}
        case "distmult" | "complex":
            # A dense graph has enough facts to need little regularisation.
            values |= {"regularisation": 0.005, "dropout": 0.2} if is_dense else {"regularisation": 0.05}
            if samples_negatives:
                values["dim"] *= 4 if capacity >= 32 else 2 if capacity >= 4 else 1
            if name == "complex":
                values["relation_weight"] = 0.3 if is_dense else 0.1 if samples_negatives else 0.0
        case "conve" if samples_negatives:
            values |= _choose_sampled_conve_defaults(statistics, batch_size, capacity)
        case "conve":
            values |= _choose_unsampled_conve_defaults(query_count, batch_size, is_dense)
        case _:
            raise InputError(f"{format_option('scorer')} must be one of {', '.join(SCORERS)} or none, not {name!r}.")
    if is_huge(statistics):
        values["dim"] = 32
    return scale_batch_size(values, query_count, capacity)


def _choose_sampled_conve_defaults(statistics: GraphStatistics, batch_size: int, capacity: float) -> dict[str, Any]:
    if not is_sparse(statistics):
        return {"dim": 200, "dropout": 0.1, "learning_rate": 0.03, "batch_size": 512}
    # ConvE memorises a sparse graph within ten epochs, and only then starts to generalise.
    query_count = 2 * statistics.num_known_facts
    return {
        "dim": 100,
        "dropout": 0.15,
        "regularisation": 0.003,
        "hide_head": True,
        "learning_rate": 0.03,
        "epochs": choose_epochs(query_count, batch_size, max_epochs=120, max_queries=20_000_000 * capacity),
    }


def _choose_unsampled_conve_defaults(query_count: int, batch_size: int, is_dense: bool) -> dict[str, Any]:
    epochs = choose_epochs(query_count, batch_size, max_epochs=200, max_queries=_MAX_QUERIES)
    values = {"dim": 200, "loss": "sigmoid", "dropout": 0.3, "learning_rate": 0.01, "epochs": epochs}
    return values | {"dim": 100, "learning_rate": 0.02, "hide_head": True, "epochs": 2 * epochs} if is_dense else values


def _build_scorer_config(name: str, values: Mapping[str, Any]) -> ScorerConfig:
    """Returns the config of the scorer `name`. Raises InputError for `values` that its network cannot take."""
    config = build_config(ScorerConfig, values, name=name)
    dim_options = f"{format_option('dim')} (or {format_option('scorer_dim')})"
    if name == "complex" and config.dim % 2:
        raise InputError(f"ComplEx needs an even {dim_options}, not {config.dim}.")
    if name == "conve" and get_image_shape(config.dim)[0] < 3:
        raise InputError(
            f"ConvE reshapes an embedding to an image, so {dim_options} must be a product of two integers of at least"
            f" 3, not {config.dim}. Try 64 or 200."
        )
    if name in ("transe", "conve") and config.relation_weight:
        raise InputError(f"{format_option('relation_weight')} applies to distmult and complex. Omit it for {name}.")
    return config
