"""User functions that the training loop calls after each validation."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gmh_jax.errors import InputError
from gmh_jax.model import Variables
from gmh_jax.runtime.distributed import all_gather_scalar, is_leader


@dataclass(frozen=True)
class ValidationEvent:
    """The argument of a callback.

    Attributes:
      stage: "model", or "scorer", "fold0" and so on for the scorers that the model uses.
      step: the number of updates of this stage so far.
      metrics: the numbers of the stage's new line in metrics.jsonl, such as "epoch", "loss" and "valid_mrr".
      variables: a NumPy copy of the current weights.
      is_best: whether these are the stage's best weights so far.
    """

    stage: str
    step: int
    metrics: dict[str, float]
    variables: Variables
    is_best: bool


Callback = Callable[[ValidationEvent], object]
"""Returning True ends the event's stage with its best weights. Any other result is ignored."""


def check_callbacks(callbacks: Any) -> list[Callback]:
    """Returns `callbacks` as a list, or raises InputError unless it is an iterable of callables."""
    if isinstance(callbacks, Iterable) and all(map(callable, functions := list(callbacks))):
        return functions
    raise InputError(f"`callbacks` must be a list of functions that take a ValidationEvent, not {callbacks!r}.")


def run_callbacks(callbacks: Sequence[Callback], event: ValidationEvent) -> bool:
    """Calls every callback, in process 0 only. Returns to every process whether one of them asked to stop."""
    results = [callback(event) for callback in callbacks] if is_leader() else []
    # NumPy's True counts too, but not a truthy number, such as the result of `file.write`.
    should_stop = any(isinstance(result, bool | np.bool_) and result for result in results)
    return bool(all_gather_scalar(should_stop)[0])
