"""Trains GMH, MultiHop or MINERVA: the policy, and then any readout."""

import dataclasses
import math

import jax
import numpy as np

from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.evaluation.validation import compile_and_time_search
from gmh_jax.families import attach_scorers
from gmh_jax.model import Model, Variables, World, make_zero_variables
from gmh_jax.runtime.distributed import all_gather_scalar, get_leader_time
from gmh_jax.training.context import TrainingContext
from gmh_jax.training.examples import make_query_examples
from gmh_jax.training.member import Job
from gmh_jax.training.readout_fit import compile_and_time_readout, fit_readout
from gmh_jax.training.timing import limit_readout_queries


def train_walker(context: TrainingContext, model: Model, world: World, scorers: list[Variables]) -> None:
    """Trains with the fold copies `scorers[1:]`, if there are any, and validates with the full scorer in `world`."""
    run, settings = context.run, context.run.settings
    assert settings.walker is not None
    examples = make_query_examples(settings, run.data, context.known_folds)
    deadline, final_search_count = context.deadline, context.final_validation.search_count
    if settings.walker.readout:
        readout_examples = np.random.default_rng(settings.seed).permutation(examples)[: settings.walker.readout_queries]
        # One ensemble serves the training and the validation queries, so that their search compiles once.
        readout_examples[:, 3] += bool(settings.folds)
        readout_world = attach_scorers(settings, world, scorers)
        final_search_count += len(context.validation.triples)
        if math.isfinite(deadline):
            ranker = BatchRanker(model, make_zero_variables(model, world), readout_world)
            readout_examples, deadline = _plan_readout(ranker, world, readout_examples, final_search_count, deadline)
        final_search_count += len(readout_examples)
    job = Job(
        stage=run.model_stage,
        model=model,
        config=settings.training,
        examples=examples,
        train_world=attach_scorers(settings, world, scorers[1:]),
        search_world=world,
        validation=context.validation,
        seed=settings.seed,
        final_search_count=final_search_count,
    )
    [(variables, state)] = context.fit([job], deadline)
    if settings.walker.readout:
        ranker = BatchRanker(model, jax.device_put(variables), readout_world)
        variables["readout"] = fit_readout(ranker, readout_examples, context.validation, settings.seed)
    job.stage.finish(variables, state)


def _plan_readout(
    ranker: BatchRanker, search_world: World, examples: np.ndarray, search_count: int, deadline: float
) -> tuple[np.ndarray, float]:
    """Returns those of the readout's `examples` that fit before `deadline`, and the deadline of all but its updates.

    `search_count` other searches of `search_world` must also fit.
    """
    timings = (
        compile_and_time_search(dataclasses.replace(ranker, world=search_world), examples),
        compile_and_time_readout(ranker, examples),
    )
    search_seconds, update_seconds = (all_gather_scalar(seconds)[0] for seconds in timings)
    available_seconds = deadline - get_leader_time() - search_seconds * search_count
    examples = examples[: limit_readout_queries(available_seconds, search_seconds + update_seconds)]
    return examples, deadline - update_seconds * len(examples)
