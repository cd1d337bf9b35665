"""What a user asked for, as each model family reads it, and the conversion of option values to configs."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gmh_jax.config import CUSTOMISABLE_OPTIONS, SCORER_PREFIX, Settings, TrainingConfig, get_options, is_custom
from gmh_jax.defaults.scaling import compute_capacity, limit_speedup
from gmh_jax.errors import InputError, format_option, format_options

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SettingsRequest:
    """The inputs of `resolve_settings` other than the graph.

    Attributes:
      options: the user's validated options, none of which is None.
      scorer: a scorer's name, "none", the settings of a run to take the scorer from, or None for the default.
      machine_speedup: the throughput of the machine relative to two CPU cores.
    """

    options: dict[str, Any]
    scorer: str | Settings | None
    machine_speedup: float

    @property
    def model(self) -> str:
        return self.options.get("model", Settings.model)

    @property
    def max_minutes(self) -> float:
        return self.options.get("max_minutes", Settings.max_minutes)

    @property
    def uses_paper_preset(self) -> bool:
        return self.options.get("preset") == "paper"

    @property
    def speedup(self) -> float:
        """The part of `machine_speedup` that default sizes follow."""
        return limit_speedup(self.machine_speedup, self.max_minutes)

    @property
    def capacity(self) -> float:
        """How many times the work of the default sizes fits into the time budget."""
        return compute_capacity(self.speedup, self.max_minutes)

    @property
    def scorer_options(self) -> dict[str, Any]:
        """The options that start with SCORER_PREFIX, without it."""
        return {
            name.removeprefix(SCORER_PREFIX): value
            for name, value in self.options.items()
            if name.startswith(SCORER_PREFIX)
        }

    @property
    def custom_option_names(self) -> list[str]:
        """The options whose value names a user's own object."""
        return [name for name in CUSTOMISABLE_OPTIONS if is_custom(self.options.get(name))]


def build_config[Config](config_type: type[Config], values: Mapping[str, Any], **fields: Any) -> Config:
    """Returns a `config_type` with those of `values` that are its options, and with the other `fields`."""
    return config_type(**{name: values[name] for name in get_options(config_type) if name in values}, **fields)


def find_unused_options(request: SettingsRequest, config_type: type) -> list[str]:
    """Returns the options that neither a run with a `config_type` nor the training of its scorer reads."""
    used_options = get_options(Settings) | get_options(TrainingConfig) | get_options(config_type)
    can_train_scorer = request.scorer != "none" and not isinstance(request.scorer, Settings)
    return [
        name
        for name in request.options
        if name not in used_options and not (can_train_scorer and name.startswith(SCORER_PREFIX))
    ]


def warn_unused_options(request: SettingsRequest, names: Sequence[str]) -> None:
    """Logs that the options `names` have no effect, if there are any."""
    if names:
        model_option = format_option("model", request.model)
        _log.warning("Not used by %s with these settings: %s.", model_option, format_options(names, "and"))


def reject_custom_options(request: SettingsRequest) -> None:
    """Raises InputError for a custom policy or reward. Families other than the walkers call this."""
    if request.custom_option_names:
        name = request.custom_option_names[0]
        raise InputError(
            f"{format_option(name, request.options[name])} requires a walker (gmh, multihop or minerva), not"
            f" {format_option('model', request.model)}. Change {format_option('model')} or omit {format_option(name)}."
        )
