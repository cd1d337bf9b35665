"""Selects the graph and the held-out facts that a run is evaluated on."""

import dataclasses
import logging
from typing import Any, NamedTuple

from gmh_jax.answers.keywords import check_inductive
from gmh_jax.config import Settings
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.readers.options import make_file_options
from gmh_jax.errors import InputError, format_option
from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.families import make_world
lazy from gmh_jax.data.analysis.summary import format_dataset_summary
lazy from gmh_jax.data.changes import remap_relations
lazy from gmh_jax.data.sources import load_evaluation_data

_log = logging.getLogger(__name__)


class EvaluationTarget(NamedTuple):
    ranker: BatchRanker  # The model on the graph of `data`.
    data: Dataset


def select_evaluation_target(
    settings: Settings, trained: EvaluationTarget, split: str, source: Any, reading: dict[str, Any]
) -> EvaluationTarget:
    """Returns the ranker and the data to evaluate. The ranker is `trained.ranker` if the graph is the training graph.

    Args:
      settings: the run's settings.
      trained: the run's ranker and data.
      split: the name of the split. If the run's data lacks it, its inference graph is used, if it has one.
      source: other data, or None.
      reading: the keywords of `make_file_options`, for `source`.
    """
    if source is None and split not in (*trained.data.held_out, "dev", "validation"):
        source = trained.data.inference
    if source is None:
        for name, value in reading.items():
            if value is not None:
                raise InputError(
                    f"{format_option(name)} applies only to the files of {format_option('data')}, which is not set."
                    " Omit it."
                )
        return trained

    data = load_evaluation_data(source, trained.data, make_file_options(**reading))
    is_training_graph = data.digest == trained.data.digest
    if not is_training_graph:
        check_inductive(settings, trained.ranker.model, f"{format_option('data')} with another graph")
        new_relations = [name for name in data.relations if name not in trained.data.relation_ids]
        data = remap_relations(data, [*trained.data.relations, *(new_relations * settings.accepts_new_relations)])
    _log.info("%s", format_dataset_summary(data))
    if is_training_graph:
        return EvaluationTarget(trained.ranker, data)
    if trained.ranker.world.ensemble is not None:
        _log.info("The embedding belongs to the training graph, so flow is evaluated without it.")
    world = make_world(settings, data, trained_relation_count=len(trained.data.relations))
    return EvaluationTarget(dataclasses.replace(trained.ranker, world=world), data)
