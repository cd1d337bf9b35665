"""Validates the keyword arguments of the Python API."""

import inspect
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gmh_jax.config import Settings
from gmh_jax.errors import InputError, format_option, format_suggestion
from gmh_jax.model import Model

_MAX_PATHS = 100


def check_keywords(function_name: str, keywords: Iterable[str], *receivers: Callable[..., Any]) -> None:
    """Raises InputError unless each of `keywords` is an optional parameter of one of `receivers`."""
    parameters = (parameter for receiver in receivers for parameter in inspect.signature(receiver).parameters.values())
    names = [parameter.name for parameter in parameters if parameter.default is not parameter.empty]
    for keyword in keywords:
        if keyword not in names:
            hint = format_suggestion(keyword, names) or f" It takes: {', '.join(names)}."
            raise InputError(f"{function_name} has no keyword {keyword!r}.{hint}")


def check_encoding(encoding: str | None, **sources: Any) -> None:
    """Raises InputError if `encoding` is set and none of `sources` is the path of a file."""
    if encoding is not None and not any(isinstance(source, str | os.PathLike) for source in sources.values()):
        raise InputError(f"encoding={encoding!r} applies only to a file passed as {' or '.join(sources)}. Omit it.")


def check_counts(**counts: object) -> None:
    """Raises InputError unless `paths` is an integer from 0 to `_MAX_PATHS`, and every other count is positive."""
    for name, value in counts.items():
        min_value = 0 if name == "paths" else 1
        if not isinstance(value, int | np.integer) or value < min_value:
            raise InputError(f"{format_option(name)} must be an integer of at least {min_value}, not {value!r}.")
        if name == "paths" and value > _MAX_PATHS:
            raise InputError(f"{format_option(name)} can be at most {_MAX_PATHS}, not {value}.")


def check_probability(name: str, value: object) -> None:
    if not isinstance(value, int | float) or not 0 <= value <= 1:
        raise InputError(f"{format_option(name)} must be a number from 0 to 1, not {value!r}.")


def check_inductive(settings: Settings, model: Model, usage: str) -> None:
    """Raises InputError unless `model` takes new entities and facts. `usage` names the option that requires it."""
    if not model.is_inductive:
        raise InputError(
            f"{usage} requires a model that takes new entities and facts without retraining, but the run has"
            f" {format_option('model', settings.model)}. Train with {format_option('model', 'flow')}, or train again on"
            " the new data."
        )
