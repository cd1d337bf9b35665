"""Whole runs, through the Python API."""

import itertools

import chex
import numpy as np
import pytest

import gmh_jax as gmh
from gmh_jax.data.dataset import make_dataset
from gmh_jax.data.league import generate_league
from gmh_jax.runs.stage import read_metrics
from gmh_jax.training import context
from tests.support.graphs import generate_marriage_splits
from tests.support.options import TINY_OPTIONS
from tests.support.runs import read_contents, read_weights

pytestmark = pytest.mark.slow


def test_train_learns_planted_four_hop_rule_without_scorer():
    league = generate_league(seed=3)
    data = make_dataset(league.train, {"valid": league.valid, "test": league.test}, league.graph)
    options = {"dim": 32, "entity_dim": 0, "beam": 32, "batch_size": 64, "epochs": 12, "learning_rate": 0.01}
    reasoner = gmh.train(data, scorer="none", hops=4, validations=2, progress=False, **options)
    assert gmh.evaluate(reasoner)["both"]["mrr"] > 0.95
    queries = [(head, relation, None) for head, relation, _ in league.test if relation == "opponent"]
    chains = [[fact[1] for fact in line["answers"][0]["paths"][0]] for line in reasoner.predict_many(queries)]
    assert chains.count(["plays_for", "competes_in", "competes_in", "plays_for"]) > 0.95 * len(chains)


@pytest.mark.parametrize("name", ["distmult", "complex", "conve", "transe"])
def test_train_scorer_learns_planted_groups(name):
    facts = [(f"e{a}", "with", f"e{b}") for a, b in itertools.product(range(40), repeat=2) if a // 8 == b // 8]
    facts = [facts[index] for index in np.random.default_rng(0).permutation(len(facts))]
    data = make_dataset(facts[60:], {"valid": facts[:30], "test": facts[30:60]})
    reasoner = gmh.train(data, model=name, dim=16, validations=2, progress=False)
    assert gmh.evaluate(reasoner)["both"]["mrr"] > 0.9
    assert next(reasoner.predict_many([("e0", "with", None)] * 5, top_k=1))["answers"][0]["paths"] == []


def test_train_is_independent_of_test_facts(run, reasoner, tmp_path):
    splits = generate_marriage_splits()
    # These answer validation queries, so they would also show if they were used as a filter.
    test_facts = [(head, "spouse", f"{number:03}") for head, _, _ in splits["valid"] for number in range(20, 60)]
    data = make_dataset(splits["train"], {"valid": splits["valid"], "test": [*test_facts, ("new", "spouse", "000")]})
    changed = gmh.train(data, out=tmp_path, progress=False, **TINY_OPTIONS)
    chex.assert_trees_all_equal(read_weights(tmp_path), read_weights(run))
    assert [line["valid_mrr"] for line in read_metrics(tmp_path)] == [line["valid_mrr"] for line in read_metrics(run)]
    queries = [(head, "spouse", None) for head in data.entities]
    assert list(changed.predict_many(queries)) == list(reasoner.predict_many(queries))


def test_train_walker_uses_for_each_query_a_scorer_that_excludes_it(marriage, tmp_path, monkeypatch):
    jobs, fit = {}, context.fit

    def record_jobs(group, *arguments, **keywords):
        jobs.update({job.stage.name: job for job in group})
        return fit(group, *arguments, **keywords)

    monkeypatch.setattr(context, "fit", record_jobs)
    gmh.train(marriage, out=tmp_path, progress=False, **TINY_OPTIONS | {"epochs": 1})
    examples = jobs["model"].examples
    for fold in (0, 1):
        queries, job = examples[examples[:, 3] == fold, :3], jobs[f"fold{fold}"]
        assert len(queries) + len(job.examples) == len(examples)
        assert not set(map(tuple, queries)) & set(map(tuple, job.examples[:, :3]))
        index = job.train_world.graph.answers
        assert not index.contains(index.find_range(queries[:, 0], queries[:, 1]), queries[:, 2]).any()
        member_table = jobs["model"].train_world.ensemble.variables["params"]["entity"][fold]
        np.testing.assert_array_equal(member_table, read_weights(tmp_path)[f"fold{fold}.safetensors"]["params/entity"])


def test_train_returns_finished_run_unchanged_and_refuses_different_one(marriage, run, reasoner):
    contents = read_contents(run)
    assert gmh.train(marriage, out=run, **TINY_OPTIONS).result == reasoner.result
    with pytest.raises(gmh.InputError, match=r"walker\.hops is 2 there and 3 here"):
        gmh.train(marriage, out=run, **TINY_OPTIONS | {"hops": 3})
    splits = generate_marriage_splits()
    with pytest.raises(gmh.InputError, match="its data differ"):
        gmh.train(make_dataset(splits["train"], {"valid": splits["valid"]}), out=run, **TINY_OPTIONS)
    assert read_contents(run) == contents


def test_train_copies_scorer_from_another_run(marriage, run, tmp_path):
    options = {name: value for name, value in TINY_OPTIONS.items() if not name.startswith("scorer_")}
    gmh.train(marriage, out=tmp_path / "a", scorer=run, progress=False, **options)
    assert {line["stage"] for line in read_metrics(tmp_path / "a")} == {"model"}
    chex.assert_trees_all_equal(read_weights(tmp_path / "a"), read_weights(run))

    scorer = gmh.train(marriage, "complex", tmp_path / "scorer", dim=8, epochs=10, validations=2, progress=False)
    walker = gmh.train(marriage, out=tmp_path / "b", scorer=tmp_path / "scorer", progress=False, **options)
    assert {line["stage"] for line in read_metrics(tmp_path / "b")} == {"fold0", "fold1", "model"}
    assert walker.evaluate()["scorer"]["both"] == scorer.evaluate()["both"]

    with pytest.raises(gmh.InputError, match="other data"):
        gmh.train(make_dataset([("a", "r", "b")], {"valid": [("b", "r", "a")]}), scorer=run)


def test_train_paper_preset_uses_conve_and_tail_queries_only(marriage, fast_profile, caplog):
    options = {"hops": 1, "beam": 1, "rollouts": 1, "epochs": 2, "validations": 1}
    options |= {"scorer_dim": 12, "scorer_epochs": 3, "scorer_validations": 1}
    reasoner = gmh.train(marriage, preset="paper", progress=False, **options)
    assert reasoner.ranker.variables["params"]["lstm_state"].shape == (400, 1600)
    assert reasoner.result["valid"]["scorer"]["model"] == "conve"
    assert reasoner.result["train_queries"] == 2 * 128 * -(-len(reasoner.data.train) // 128)
    reasoner.predict_many([(None, "spouse", "012")])
    assert "tail queries only" in caplog.text
