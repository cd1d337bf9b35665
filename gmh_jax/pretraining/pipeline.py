"""Produces a pretrained model from the training facts of some graphs."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import jax
import numpy as np

from gmh_jax.answers.pretrained import make_pretrained_ranker
from gmh_jax.calibration.conditional_confidence import collect_validation_candidates, fit_conditional_model
from gmh_jax.calibration.fact_confidence import fit_fact_model
from gmh_jax.calibration.shared_confidence import SharedConfidence
from gmh_jax.config import FlowConfig, TrainingConfig
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.statistics import GraphStatistics
from gmh_jax.data.triples import find_unique_rows
from gmh_jax.defaults.pretrained import build_pretrained_settings
from gmh_jax.flow.params import FlowParams
from gmh_jax.flow.transfer import init_pretrained_params
from gmh_jax.pretraining.corpus import SplitGraph, build_corpus, iterate_graphs, make_unnamed_dataset
from gmh_jax.pretraining.loop import pretrain_params
from gmh_jax.runs.pretrained import PretrainedModel

SOURCE_NAMES = ("fb15k-237", "wn18rr", "codex_m")
"""The graphs that the published foundation models are pretrained on."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    """The options of a pretraining. The defaults are those of the packaged model."""

    graphs: int = 400
    steps: int = 30_000
    batch_size: int = 32
    learning_rate: float = 0.01
    frontier: int = 64
    edges: int = 320
    vote_edges: int = 512
    calibration_graphs: int = 24
    calibration_queries: int = 3000
    seed: int = 0


def pretrain_model(sources: Sequence[np.ndarray], recipe: Recipe) -> PretrainedModel:
    """Trains on subgraphs of each array of facts in `sources` and on generated graphs, and calibrates on others."""
    corpus = build_corpus(iterate_graphs(np.random.default_rng(recipe.seed), [*sources, None]), recipe.graphs)
    _log.info("Pretraining on %d queries of %d graphs.", len(corpus.examples), recipe.graphs)
    params = pretrain_params(
        jax.jit(init_pretrained_params)(jax.random.key(recipe.seed)),
        corpus,
        FlowConfig(frontier=recipe.frontier, edges=recipe.edges, pretrained=True, vote_edges=recipe.vote_edges),
        TrainingConfig(batch_size=recipe.batch_size, learning_rate=recipe.learning_rate, weight_decay=0.01, clip=2.0),
        recipe.steps,
        recipe.seed,
    )
    return PretrainedModel(params, fit_shared_confidence(params, sources, recipe), dataclasses.asdict(recipe))


def fit_shared_confidence(params: FlowParams, sources: Sequence[np.ndarray], recipe: Recipe) -> SharedConfidence:
    """Fits the confidences as a run does, on one graph that joins new subgraphs of `sources` and generated graphs."""
    graphs = iterate_graphs(np.random.default_rng(recipe.seed + 1), [*sources, None])
    data = _join_graphs(islice(graphs, recipe.calibration_graphs))
    ranker = make_pretrained_ranker(params, build_pretrained_settings(GraphStatistics(data)), data)
    collector = collect_validation_candidates(ranker, data, recipe.calibration_queries)
    conditional = fit_conditional_model(collector)
    fact = fit_fact_model(ranker, conditional, collector, recipe.calibration_queries)
    return SharedConfidence.from_models(conditional, fact)


def _join_graphs(graphs: Iterable[SplitGraph]) -> Dataset:
    """Returns the union of `graphs`, which share no entity or relation. Half of their queries are validation facts."""
    facts, valid, entity_count, relation_count = [], [], 0, 0
    for graph in graphs:
        rows = np.vstack([graph.facts, graph.queries[::2]])
        relations, rows[:, 1] = np.unique(rows[:, 1], return_inverse=True)
        rows += np.array([entity_count, relation_count, entity_count], np.int32)
        facts.append(rows[: len(graph.facts)])
        valid.append(rows[len(graph.facts) :])
        entity_count, relation_count = entity_count + graph.num_entities, relation_count + len(relations)
    data = make_unnamed_dataset(np.vstack(facts), np.vstack(facts), entity_count, relation_count)
    return dataclasses.replace(data, held_out={"valid": find_unique_rows(np.vstack(valid))})
