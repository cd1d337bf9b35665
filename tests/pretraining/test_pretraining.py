from itertools import islice

import jax
import numpy as np
import pytest

from gmh_jax.answers.pretrained import PretrainedReasoner
from gmh_jax.data.dataset import make_dataset
from gmh_jax.data.triples import is_row_in
from gmh_jax.pretraining.corpus import build_corpus, iterate_graphs
from gmh_jax.pretraining.generated import generate_rule_graph
from gmh_jax.pretraining.pipeline import Recipe, pretrain_model
from gmh_jax.runs.pretrained import read_pretrained_model, write_pretrained_model
from tests.support.graphs import generate_club_facts


def generate_source():
    return generate_rule_graph(np.random.default_rng(1))


def test_queries_are_neither_edges_nor_read_by_statistics():
    graphs = list(islice(iterate_graphs(np.random.default_rng(0), [generate_source(), None]), 2))
    corpus = build_corpus(iter(graphs), 2)
    other_corpus = build_corpus((graph._replace(queries=graph.queries[:1]) for graph in graphs), 2)
    jax.tree.map(np.testing.assert_array_equal, corpus.world.groups, other_corpus.world.groups)
    assert not any(is_row_in(graph.queries, graph.facts).any() for graph in graphs)

    head, _, target, fold = corpus.examples.T
    assert ((head >= graphs[0].num_entities) == fold).all() and ((target >= graphs[0].num_entities) == fold).all()
    assert corpus.world.groups.statistics.frequent_answers[1].min() >= graphs[0].num_entities


@pytest.mark.slow
def test_short_pretraining_transfers_to_unseen_graph(tmp_path):
    recipe = Recipe(4, 150, 16, 0.02, frontier=16, edges=48, calibration_graphs=1, calibration_queries=30)
    write_pretrained_model(tmp_path / "model.safetensors", pretrain_model([generate_source()], recipe))
    model, (facts, missing_facts) = read_pretrained_model(tmp_path / "model.safetensors"), generate_club_facts()
    assert Recipe(**model.recipe) == recipe
    assert PretrainedReasoner(model, make_dataset(facts, {"test": missing_facts})).evaluate()["tail"]["mrr"] > 0.9
