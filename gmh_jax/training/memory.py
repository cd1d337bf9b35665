"""Refuses a run that cannot fit into memory, before anything is trained or written."""

import math
from contextlib import AbstractContextManager
from typing import NamedTuple

from gmh_jax.config import Settings
from gmh_jax.errors import InputError, format_options
from gmh_jax.families import make_model, make_scorer
from gmh_jax.model import Model, World, count_bytes, get_variable_shapes
from gmh_jax.ops.profile import get_profile
from gmh_jax.runs.directory import Run
from gmh_jax.runtime.memory import get_memory_limit, report_out_of_memory

_TRAINING_COPIES = 5
"""Training holds the weights, Adam's two moments, the gradient and a checkpoint's bytes."""
_ENSEMBLE_COPIES = 3
"""A scorer's weights exist once by themselves and twice in an ensemble."""
_MAX_STACKED_FRACTION = 0.5
"""The fraction of the device's memory that scorers may take when they train together."""


class _Allocation(NamedTuple):
    byte_count: float
    description: str
    options: tuple[str, ...]  # Those that determine its size.


def check_memory(run: Run, world: World) -> None:
    """Raises InputError unless the weights and one query fit. Batches are split to fit. `world` needs no ensemble."""
    settings, model = run.settings, make_model(run.settings, run.custom_parts)
    resident = [_Allocation(count_bytes(world), "the graph", ("data",))]
    if settings.scorer_training:
        scorer_bytes = count_bytes(get_variable_shapes(make_scorer(settings), world))
        _check_total(
            *resident, _Allocation((_TRAINING_COPIES + settings.folds) * scorer_bytes, "the scorer", ("scorer_dim",))
        )
        options = ("scorer_dim", "folds") if settings.folds else ("scorer_dim",)
        resident.append(_Allocation(_ENSEMBLE_COPIES * (1 + settings.folds) * scorer_bytes, "the scorers", options))
    weight_bytes = _TRAINING_COPIES * count_bytes(get_variable_shapes(model, world))
    resident.append(_Allocation(weight_bytes, "the weights", model.size_options.weights))
    _check_total(
        *resident, _Allocation(model.estimate_loss_bytes(world), "one training query", model.size_options.training)
    )
    _check_total(*resident, _Allocation(model.estimate_search_bytes(world), "one search", model.size_options.search))


def can_stack_scorers(settings: Settings, world: World) -> bool:
    """Whether the scorer and its fold copies train together: the profile selects that, and they fit into memory."""
    assert settings.scorer_training is not None
    scorer = make_scorer(settings)
    weight_bytes = _TRAINING_COPIES * count_bytes(get_variable_shapes(scorer, world))
    # A dispatch holds the states twice: separately and stacked.
    state_bytes = 2 * (weight_bytes + count_bytes(world.graph.answers))
    batch_bytes = settings.scorer_training.batch_size * scorer.estimate_loss_bytes(world)
    total_bytes = (1 + settings.folds) * (state_bytes + batch_bytes)
    return get_profile().stack_scorers and total_bytes <= _MAX_STACKED_FRACTION * (get_memory_limit() or 0)


def report_training_memory(model: Model, *, is_ensemble_member: bool) -> AbstractContextManager[None]:
    """Returns a context that names the options to lower if training `model` exhausts the memory."""
    options = ("batch_size", *model.size_options.training, *model.size_options.weights)
    if is_ensemble_member:
        options = ("scorer_batch_size", "scorer_dim", "folds")
    return report_out_of_memory("training", f"Train into a new directory with a lower {format_options(options)}.")


def _check_total(*allocations: _Allocation) -> None:
    total_bytes, limit = sum(allocation.byte_count for allocation in allocations), get_memory_limit() or math.inf
    if total_bytes > limit:
        largest = max(allocations)
        verb = "Use smaller" if largest.options == ("data",) else "Lower"
        raise InputError(
            f"This run needs about {total_bytes / 1e9:,.1f} GB, of which {largest.byte_count / 1e9:,.1f} GB for"
            f" {largest.description}, and the device has {limit / 1e9:,.1f} GB."
            f" {verb} {format_options(largest.options)}."
        )
