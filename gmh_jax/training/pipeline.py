"""A whole run, stage by stage: the scorer and its fold copies, the model, and the confidence models."""

import dataclasses
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.evaluation.validation import compile_and_time_search
from gmh_jax.families import attach_scorers, make_model, make_scorer
from gmh_jax.flow.model import FlowModel
from gmh_jax.model import Model, Variables, World, get_variable_shapes, make_zero_variables
from gmh_jax.runs.directory import Run
from gmh_jax.runtime.distributed import all_gather_scalar
from gmh_jax.scorers.model import ScorerModel
from gmh_jax.training.callbacks import Callback
from gmh_jax.training.context import TrainingContext
from gmh_jax.training.final_validation import (
    MAX_BUDGET_FRACTION,
    MIN_SEARCHES,
    evaluate_and_calibrate,
    plan_final_validation,
)
from gmh_jax.training.recipes.flow import train_flow
from gmh_jax.training.recipes.scorer import copy_ensemble, train_ensemble, train_scorer
from gmh_jax.training.recipes.walker import train_walker
from gmh_jax.walker.model import WalkerModel

_log = logging.getLogger(__name__)

Recipe = Callable[[TrainingContext, Model, World, list[Variables]], None]
"""(context, model, the world that it searches, the variables of `run.ensemble_stages`). It finishes the model stage."""

_RECIPES: dict[type, Recipe] = {ScorerModel: train_scorer, WalkerModel: train_walker, FlowModel: train_flow}

_SHUTDOWN_SECONDS, _SHUTDOWN_FRACTION = 2.0, 0.015
"""These seconds and this fraction of a time budget are reserved for writing the last files and exiting."""


class TrainingResult(TypedDict):
    """The content of result.json."""

    model: str
    train_queries: int
    train_seconds: float
    epochs: float | None
    stopped_by_budget: bool | None
    valid: dict[str, Any] | None


def train_run(
    run: Run,
    world: World,
    start_time: float,
    *,
    scorer_run: Run | None = None,
    callbacks: Sequence[Callback] = (),
    show_progress: bool = True,
) -> None:
    """Trains the unfinished stages of `run`, and writes its confidence models and its result.

    Args:
      run: its directory must exist and be locked.
      world: from `make_world`.
      start_time: the `time.monotonic()` from which the time budget counts.
      scorer_run: a run to copy the scorer from.
      callbacks: called after each validation of each stage.
      show_progress: whether to draw progress bars on stderr.
    """
    is_finished, budget_seconds = run.is_finished, 60 * run.settings.max_minutes
    if is_finished:
        _log.info("%s is already trained.", run.path)
        # Runs of formats 1 to 4 were finished without a fact model.
        if not len(run.data.valid) or run.read_fact_model() is not None:
            return
    deadline = math.inf
    if budget_seconds:
        deadline = all_gather_scalar(start_time)[0] + budget_seconds * (1 - _SHUTDOWN_FRACTION) - _SHUTDOWN_SECONDS
    context = TrainingContext(run, world, deadline, plan_final_validation(run.data), callbacks, show_progress)
    _log_data_limitations(run, world)

    model = make_model(run.settings, run.custom_parts)
    scorers = _prepare_ensemble(context, model, scorer_run)
    world = attach_scorers(run.settings, world, scorers[:1])
    context = _limit_final_validation(context, model, world)
    if not run.model_stage.is_finished():
        _RECIPES[type(model)](context, model, world, scorers)
    variables, state = run.model_stage.load_weights(get_variable_shapes(model, world))
    result = TrainingResult(
        model=run.settings.model,
        train_queries=state.train_queries,
        train_seconds=state.train_seconds,
        epochs=state.epochs,
        stopped_by_budget=state.is_stopped_by_budget,
        valid=evaluate_and_calibrate(run, BatchRanker(model, variables, world), scorers, context.final_validation)
        if len(run.data.valid)
        else None,
    )
    if not is_finished:
        run.write_result(result)


def _log_data_limitations(run: Run, world: World) -> None:
    data = run.data
    if world.graph.dropped_edge_count:
        _log.info("The bandwidth drops %d of %d edges.", world.graph.dropped_edge_count, 2 * len(data.graph))
    if not len(data.valid):
        cause = "There are no validation facts, and too few facts to hold any out."
        if "valid" in data.held_out:
            cause = "Every validation fact has a name that the training facts lack."
        _log.warning("%s Training continues without early stopping, confidences or a measure of its accuracy.", cause)
    elif "test" in data.held_out and not run.model_stage.is_finished():
        _log.info("valid_mrr does not filter test facts, so it can be lower than the final metrics.")


def _prepare_ensemble(context: TrainingContext, model: Model, scorer_run: Run | None) -> list[Variables]:
    """Returns the variables of each of `run.ensemble_stages`, after copying or training the unfinished ones."""
    run, world = context.run, context.world
    if not run.ensemble_stages:
        return []
    if scorer_run:
        copy_ensemble(scorer_run, run, world)
    scorer_shapes = get_variable_shapes(make_scorer(run.settings), world)
    if not all(stage.is_finished() for stage in run.ensemble_stages):
        # A search that cannot run should fail before the scorers are trained for it.
        zero_world = attach_scorers(run.settings, world, [make_zero_variables(make_scorer(run.settings), world)])
        compile_and_time_search(BatchRanker(model, make_zero_variables(model, world), zero_world), run.data.train)
        del zero_world
        train_ensemble(context)
    return [stage.load_weights(scorer_shapes)[0] for stage in run.ensemble_stages]


def _limit_final_validation(context: TrainingContext, model: Model, world: World) -> TrainingContext:
    """Returns `context` with a sample of the validation facts, if all would take too much of a time budget."""
    run = context.run
    if math.isinf(context.deadline) or context.final_validation.search_count <= MIN_SEARCHES:
        return context
    seconds = compile_and_time_search(BatchRanker(model, make_zero_variables(model, world), world), run.data.train)
    max_searches = max(
        MAX_BUDGET_FRACTION * 60 * run.settings.max_minutes / all_gather_scalar(seconds)[0], MIN_SEARCHES
    )
    plan = plan_final_validation(run.data, max_searches)
    return dataclasses.replace(context, final_validation=plan, max_searches=max_searches)
