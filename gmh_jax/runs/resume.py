"""Decides whether a `train` command continues the run that its output directory holds, and with which settings.

Only what the user chose is compared. Defaults change between versions and follow the machine, so the stored ones take
precedence.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gmh_jax.config import SCORER_PREFIX, SCORERS, Settings
from gmh_jax.data.dataset import Dataset
from gmh_jax.errors import InputError, format_option
from gmh_jax.runs.directory import Run
from gmh_jax.runs.schema import encode_settings

_ALWAYS_COMPARED = ("model", "preset", "seed", "scorer_digest")
_EXTENSIBLE = ("epochs", "scorer_epochs")
"""Options that may be raised. `max_minutes` may change either way, since it counts afresh for each command."""


def continue_run(stored: Run, requested: Run) -> tuple[Run, bool]:
    """Returns the run to train, and whether `requested` extends `stored` by more time or more epochs.

    Raises:
      InputError: if their data differ, or an option that either command named.
    """
    if not _is_same_data(stored.data, requested.data):
        raise _make_conflict_error(stored, "its data differ")
    old, new = stored.settings, requested.settings
    named_options = {*_ALWAYS_COMPARED, *stored.option_names, *requested.option_names}
    if new.model in SCORERS:
        named_options |= {option.removeprefix(SCORER_PREFIX) for option in named_options}
    old_values, new_values = dict(_list_values(old)), dict(_list_values(new))
    is_extended = (new.max_minutes or math.inf) > (old.max_minutes or math.inf)
    for key in (*new_values, *old_values):
        (label, option), old_value, new_value = key, old_values.get(key), new_values.get(key)
        if option in named_options and option != "max_minutes" and old_value != new_value:
            if option not in _EXTENSIBLE or old_value is None or new_value is None or new_value < old_value:
                raise _make_conflict_error(stored, f"{label} is {old_value} there and {new_value} here")
            is_extended = True
    settings = _extend_settings(old, new) if is_extended else old
    if is_extended or not stored.is_finished:
        settings = dataclasses.replace(settings, max_minutes=new.max_minutes)
    attributes = requested.data.attributes or stored.data.attributes
    data = dataclasses.replace(stored.data, source_paths=requested.data.source_paths, attributes=attributes)
    data = data.with_labels(requested.data.labels)
    option_names = requested.option_names if is_extended else stored.option_names
    return dataclasses.replace(requested, settings=settings, data=data, option_names=option_names), is_extended


def _extend_settings(old: Settings, new: Settings) -> Settings:
    """Returns `old` with the larger of the settings that follow the budget and determine no weight's shape."""
    sections = {}
    for section, names in (("training", ["epochs"]), ("scorer_training", ["epochs"]), ("flow", ["frontier", "edges"])):
        old_config, new_config = getattr(old, section), getattr(new, section)
        if old_config and new_config:
            maxima = {name: max(getattr(old_config, name), getattr(new_config, name)) for name in names}
            sections[section] = dataclasses.replace(old_config, **maxima)
    return dataclasses.replace(old, **sections)


def _list_values(settings: Settings) -> Iterator[tuple[tuple[str, str], Any]]:
    """Yields ((its path in run.json, the option that sets it), value) for each setting."""
    for section, values in encode_settings(settings).items():
        if not isinstance(values, dict):
            if section != "scorer":
                yield (section, section), values
            continue
        prefix = SCORER_PREFIX if section.startswith("scorer") and settings.model not in SCORERS else ""
        for name, value in values.items():
            yield (f"{section}.{name}", "scorer" if name == "name" else prefix + name), value


def _is_same_data(old: Dataset, new: Dataset) -> bool:
    """Compares the facts as they were read, since the automatic split may change between versions."""
    old_origin, new_origin, absent = old.origin, new.origin, np.empty(0)
    if (old_origin.split_off, old_origin.split_seed) != (new_origin.split_off, new_origin.split_seed):
        return False
    if not all(np.array_equal(*pair) for pair in zip(old.types or [absent], new.types or [absent], strict=False)):
        return False
    # Further splits play no part in training, so a file added to the data directory does not prevent resuming.
    supplied_splits = {"valid", "test"} - set(old_origin.split_off)
    return old.unsplit.digest == new.unsplit.digest and all(
        np.array_equal(old.held_out.get(name, absent), new.held_out.get(name, absent)) for name in supplied_splits
    )


def _make_conflict_error(stored: Run, difference: str) -> InputError:
    return InputError(
        f"{format_option('out', stored.path)} holds a different run ({difference})."
        " Choose another directory, or delete it."
    )
