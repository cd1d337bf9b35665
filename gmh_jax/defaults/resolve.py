"""Validates a user's options, and dispatches to the model family that completes them into Settings."""

from collections.abc import Callable, Mapping
from typing import Any

from gmh_jax.config import SCORERS, Settings, get_all_options, validate_option
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.statistics import GraphStatistics
from gmh_jax.defaults.flow import build_flow_settings
from gmh_jax.defaults.request import SettingsRequest
from gmh_jax.defaults.scorer import build_scorer_settings
from gmh_jax.defaults.walker import build_walker_settings
from gmh_jax.errors import InputError, format_suggestion

_SETTINGS_BUILDERS: dict[str, Callable[[GraphStatistics, SettingsRequest], Settings]] = {
    **dict.fromkeys(("gmh", "multihop", "minerva"), build_walker_settings),
    "flow": build_flow_settings,
    **dict.fromkeys(SCORERS, build_scorer_settings),
}


def validate_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the `options` that are not None, each converted to its type.

    Raises:
      InputError: a name is unknown, or a value has the wrong type or is out of range.
    """
    fields = get_all_options()
    for name in options:
        if name not in fields:
            raise InputError(f"Unknown option {name!r}.{format_suggestion(name, fields)}")
    return {name: validate_option(name, fields[name], value) for name, value in options.items() if value is not None}


def resolve_settings(
    data: Dataset, options: Mapping[str, Any], scorer: str | Settings | None = None, speedup: float = 1
) -> Settings:
    """Returns the complete settings of a run.

    Args:
      data: the graph, whose statistics give the defaults.
      options: the user's options. They override the preset, which overrides the defaults.
      scorer: a scorer's name, "none", the settings of a run to take the scorer from, or None for the default.
      speedup: the machine's throughput relative to two CPU cores. Under a time budget, the default sizes follow it.

    Raises:
      InputError: an option is invalid, or conflicts with another one.
    """
    request = SettingsRequest(validate_options(options), scorer, speedup)
    return _SETTINGS_BUILDERS[request.model](GraphStatistics(data), request)
