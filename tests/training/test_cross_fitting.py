import chex
import numpy as np

from gmh_jax.data.dataset import make_dataset
from gmh_jax.data.relations.statistics import compute_relation_statistics
from gmh_jax.data.triples import compute_row_keys
from gmh_jax.training import cross_fitting
from gmh_jax.training.cross_fitting import assign_statistics_folds, compute_fold_statistics
from gmh_jax.training.examples import NO_FOLD
from tests.support.graphs import generate_club_facts, generate_mirrored_facts


def test_fold_statistics_are_those_of_the_graph_without_the_fold():
    facts = generate_club_facts()[0]
    data = make_dataset(facts[::2], {}, graph=facts[40:])
    folds = assign_statistics_folds(data, seed=0)
    statistics = compute_fold_statistics(data, folds)
    assert len(statistics) == len(set(folds)) == 8
    for fold, actual in enumerate(statistics):
        queries = set(map(tuple, data.known[folds == fold].tolist()))
        remaining = np.array([fact for fact in data.graph.tolist() if tuple(fact) not in queries], np.int32)
        expected = compute_relation_statistics(data.build_edge_index(remaining), len(data.relations))
        chex.assert_trees_all_equal(actual, expected)


def test_fact_shares_fold_with_its_mirror():
    data = make_dataset(generate_mirrored_facts(), {})
    keys, reversed_keys = compute_row_keys(data.known, data.known[:, ::-1])
    folds = assign_statistics_folds(data, seed=0)
    np.testing.assert_array_equal(folds[keys.searchsorted(reversed_keys)], folds)


def test_large_graph_has_fewer_folds_unless_its_queries_are_few(monkeypatch):
    monkeypatch.setattr(cross_fitting, "_MAX_TOTAL_FACTS", 1)
    facts = generate_club_facts()[0]
    assert set(assign_statistics_folds(make_dataset(facts, {}), seed=0)) == {NO_FOLD, 0, 1}
    assert NO_FOLD not in assign_statistics_folds(make_dataset(facts[::5], {}, graph=facts), seed=0)


def test_graph_of_one_fact_has_empty_statistics():
    data = make_dataset([("a", "r", "b")], {})
    [statistics] = compute_fold_statistics(data, assign_statistics_folds(data, seed=0))
    assert not statistics.fact_count.any()
