"""Trains flow without its scorer, and then fits the weights that fuse the two."""

from gmh_jax.calibration.fusion_fit import MAX_FUSION_FACTS, fit_fusion
from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.evaluation.validation import MAX_VALIDATION_FACTS, ValidationSample
from gmh_jax.flow.groups import add_statistics
from gmh_jax.flow.transfer import transfer_params
from gmh_jax.model import Model, Variables, World
from gmh_jax.runs.pretrained import load_packaged_model
from gmh_jax.training.context import TrainingContext
from gmh_jax.training.cross_fitting import assign_statistics_folds, compute_fold_statistics
from gmh_jax.training.example_selection import select_training_facts
from gmh_jax.training.examples import make_query_examples
from gmh_jax.training.member import Job

_SEARCHES_PER_VALIDATION_FACT = 6
"""Each fact is searched in both directions, before training, after it, and at least once in between."""


def train_flow(context: TrainingContext, model: Model, world: World, scorers: list[Variables]) -> None:
    """Fits the fusion only if there are `scorers`."""
    run, settings, data = context.run, context.run.settings, context.run.data
    assert settings.flow is not None
    validation_fact_count = int(min(context.max_searches / _SEARCHES_PER_VALIDATION_FACT, MAX_VALIDATION_FACTS))
    fusion_fact_count = int(min(context.max_searches / 2, MAX_FUSION_FACTS))
    fusion_sample = ValidationSample(data, settings.directions, fusion_fact_count) if scorers else None
    final_search_count = context.final_validation.search_count + (fusion_sample.search_count if fusion_sample else 0)
    if statistics := world.get_groups().get_statistics():
        run.write_statistics(statistics)
        folds, initialise = assign_statistics_folds(data, settings.seed), _load_pretrained_weights
        train_world = world._replace(groups=add_statistics(world.get_groups(), compute_fold_statistics(data, folds)))
    else:
        folds, train_world, initialise = context.known_folds, world, None
    is_selected = select_training_facts(data, settings.flow, settings.seed)
    job = Job(
        stage=run.model_stage,
        model=model,
        config=settings.training,
        examples=make_query_examples(settings, data, folds, is_selected),
        train_world=train_world,
        search_world=world,
        validation=ValidationSample(data, settings.directions, validation_fact_count),
        seed=settings.seed,
        final_search_count=final_search_count,
        initialise=initialise,
    )
    [(variables, state)] = context.fit([job], context.deadline)
    if fusion_sample:
        variables["fusion"] = fit_fusion(BatchRanker(model, variables, world), fusion_sample)
    job.stage.finish(variables, state)


def _load_pretrained_weights(variables: Variables) -> Variables:
    return variables | {"params": transfer_params(load_packaged_model().params, variables["params"])}
