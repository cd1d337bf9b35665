"""Loads the trained model of a run."""

import logging
from typing import NamedTuple

from gmh_jax.errors import InputError, format_command, format_option
from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.families import attach_scorers, make_model, make_scorer, make_world
from gmh_jax.model import Variables, World, get_variable_shapes
from gmh_jax.runs.directory import Run

_log = logging.getLogger(__name__)


class TrainedModel(NamedTuple):
    ranker: BatchRanker
    scorer_variables: Variables | None  # Of the scorer that the model uses, if it uses one.


def load_trained_model(run: Run, world: World | None = None) -> TrainedModel:
    """Returns the best weights of `run`. `world` is `make_world(run.settings, run.data)`, if it is already built."""
    settings, stage = run.settings, run.model_stage
    if stage.read_state() is None:
        raise InputError(f"{run.path} has no trained model yet. Repeat its {format_command('train')} to finish it.")
    world, scorer_variables = world or make_world(settings, run.data, run.read_statistics()), None
    if settings.scorer_training:
        scorer_variables, _ = run.scorer_stage.load_weights(get_variable_shapes(make_scorer(settings), world))
        world = attach_scorers(settings, world, [scorer_variables])
    model = make_model(settings, run.custom_parts)
    template = get_variable_shapes(model, world)
    if run.custom_parts.policy is not None and not stage.has_weights_like(template):
        raise InputError(
            f"The parameters of {format_option('policy')} differ in their names or shapes from those in"
            f" {stage.weights_path}. Pass the policy that the run was trained with."
        )
    variables, state = stage.load_weights(template)
    if not state.is_finished:
        _log.warning("%s did not finish training. These are its best weights, from step %d.", run.path, state.step)
    return TrainedModel(BatchRanker(model, variables, world), scorer_variables)
