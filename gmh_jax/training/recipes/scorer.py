"""Trains embedding scorers: as a run's model, or as the ensemble that another model uses."""

import itertools

import numpy as np

from gmh_jax.calibration.platt_scaling import fit_platt_scaling
from gmh_jax.config import Settings, TrainingConfig
from gmh_jax.data.triples import add_inverse_triples, compute_row_keys
from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.families import make_scorer
from gmh_jax.graph import Graph, build_answer_index
from gmh_jax.model import Model, Variables, World, get_variable_shapes
from gmh_jax.runs.directory import Run
from gmh_jax.runs.stage import Stage
from gmh_jax.runtime.distributed import get_leader_time
from gmh_jax.training.batches import get_batch_size
from gmh_jax.training.context import TrainingContext
from gmh_jax.training.member import Job
from gmh_jax.training.memory import can_stack_scorers

_MAX_ENSEMBLE_FRACTION = 0.35
"""The scorer and its fold copies together take at most this fraction of a time budget."""
_FULL_SCORER_SHARE = 2
"""The time of the scorer of all facts, relative to a fold copy's. It includes the compilation, which they reuse."""


def train_scorer(context: TrainingContext, model: Model, world: World, scorers: list[Variables]) -> None:
    """Trains a run whose model is a scorer."""
    run = context.run
    _train_stages(
        context, {run.model_stage: None}, run.settings.training, context.deadline, context.final_validation.search_count
    )


def train_ensemble(context: TrainingContext) -> None:
    """Trains the unfinished ones of `run.ensemble_stages`: a scorer of all known facts, and one without each fold."""
    settings, stages = context.run.settings, context.run.ensemble_stages
    assert settings.scorer_training is not None
    held_out_folds = {
        stage: fold
        for stage, fold in zip(stages, (None, *range(settings.folds)), strict=True)
        if not stage.is_finished()
    }
    end_time = (1 - _MAX_ENSEMBLE_FRACTION) * get_leader_time() + _MAX_ENSEMBLE_FRACTION * context.deadline
    is_stacked = can_stack_scorers(settings, context.world)
    groups = [held_out_folds] if is_stacked else [{stage: fold} for stage, fold in held_out_folds.items()]
    shares = [_FULL_SCORER_SHARE if stages[0] in group else 1 for group in groups]
    for index, group in enumerate(groups):
        now, fraction = get_leader_time(), shares[index] / sum(shares[index:])
        _train_stages(context, group, settings.scorer_training, now + fraction * (end_time - now), 0)


def copy_ensemble(source_run: Run, run: Run, world: World) -> None:
    """Copies the scorer of `source_run` into `run`, and its fold copies if both runs assign the same folds."""
    sources = source_run.ensemble_stages[1:] if _has_same_folds(source_run.settings, run.settings) else []
    for source, stage in zip([source_run.scorer_stage, *sources], run.ensemble_stages, strict=False):
        if source.is_finished() and not stage.is_finished():
            stage.finish(*source.load_weights(get_variable_shapes(make_scorer(run.settings), world)))


def select_scorer_data(run: Run, graph: Graph, is_held_out: np.ndarray | None) -> tuple[np.ndarray, World]:
    """Returns a scorer's examples [examples, 4] and its world, without the known facts that `is_held_out` marks.

    The world omits them too, because the losses read its answers.
    """
    data, facts, answers = run.data, run.data.known, graph.answers
    if is_held_out is not None:
        facts = facts[~is_held_out]
        answers = build_answer_index(data.build_edge_index(facts), answers)
    triples = add_inverse_triples(facts, len(data.relations))
    if make_scorer(run.settings).config.loss == "sigmoid":
        triples = triples[np.unique(compute_row_keys(triples[:, :2])[0], return_index=True)[1]]
    return np.pad(triples, ((0, 0), (0, 1))), World(graph.replace(answers=answers))


def _has_same_folds(first: Settings, second: Settings) -> bool:
    def get_fold_options(settings: Settings) -> tuple[object, ...]:
        fold_fraction = settings.walker and settings.walker.fold_fraction
        return settings.folds, fold_fraction, settings.seed, settings.hide_mirrors > 0

    return get_fold_options(first) == get_fold_options(second)


def _train_stages(
    context: TrainingContext,
    held_out_folds: dict[Stage, int | None],
    config: TrainingConfig,
    deadline: float,
    final_search_count: int,
) -> None:
    """Trains each stage's scorer on the known facts outside its fold, all together, and calibrates them."""
    run, validation = context.run, context.validation
    model, world = make_scorer(run.settings), World(context.world.graph)
    final_search_count += 2 * len(validation.triples)
    jobs = []
    for stage, fold in held_out_folds.items():
        is_held_out = None if fold is None else context.known_folds == fold
        examples, train_world = select_scorer_data(run, world.graph, is_held_out)
        jobs.append(
            Job(stage, model, config, examples, train_world, world, validation, run.settings.seed, final_search_count)
        )
    # Batch sizes differ only where a job has less than one batch of examples.
    for _, group in itertools.groupby(jobs, lambda job: get_batch_size(config, job.examples)):
        group_jobs = list(group)
        for job, (variables, state) in zip(group_jobs, context.fit(group_jobs, deadline), strict=True):
            if model.config.loss == "softmax":
                variables["calibration"] = fit_platt_scaling(BatchRanker(model, variables, world), validation)
            job.stage.finish(variables, state)
