"""Runs that start from the pretrained weights."""

import shutil

import chex
import numpy as np
import pytest

import gmh_jax as gmh
from gmh_jax.data.dataset import make_dataset
from gmh_jax.defaults.resolve import resolve_settings
from gmh_jax.runs.files import read_arrays, write_arrays
from tests.support.graphs import generate_club_facts

FACTS, MISSING_FACTS = generate_club_facts()
DATA = make_dataset(FACTS, {"valid": MISSING_FACTS[:6], "test": MISSING_FACTS[6:]})
OPTIONS = {"model": "flow", "hops": 3, "frontier": 16, "edges": 64, "epochs": 1, "validations": 1, "progress": False}
# A second copy of `trains_at`, under a name that sorts before the trained relations.
NEW_FACTS, NEW_MISSING_FACTS = (
    [(head, "arrives_at", tail) for head, relation, tail in facts if relation == "trains_at"]
    for facts in (FACTS, MISSING_FACTS)
)


@pytest.fixture(scope="session")
def tuned_run(build_once):
    return build_once("tuned_run", lambda out: gmh.train(DATA, out=out, scorer_dim=8, scorer_epochs=2, **OPTIONS))


def test_flow_starts_from_pretrained_weights_unless_they_are_too_wide():
    assert resolve_settings(DATA, {"model": "flow"}).flow.pretrained
    assert not resolve_settings(DATA, {"model": "flow", "dim": 16}).flow.pretrained
    assert not resolve_settings(DATA, {"model": "flow", "pretrained": False}).flow.pretrained
    with pytest.raises(gmh.InputError, match="32 or more"):
        resolve_settings(DATA, {"model": "flow", "dim": 16, "pretrained": True})


@pytest.mark.slow
def test_harmful_training_keeps_the_pretrained_weights():
    events = []
    reasoner = gmh.train(DATA, scorer="none", learning_rate=3.0, callbacks=[events.append], **OPTIONS)
    assert events[-1].metrics["valid_mrr"] < 0.9 * reasoner.result["valid"]["both"]["mrr"]
    assert not np.any(reasoner.ranker.variables["params"]["query"])
    assert reasoner.result["valid"]["tail"]["mrr"] == 1


@pytest.mark.slow
def test_graph_too_small_to_split_gets_its_missing_facts():
    facts = generate_club_facts(10, 4)[0]
    missing_facts = [fact for fact in facts if fact[1] == "trains_at"][:3]
    reasoner = gmh.train([fact for fact in facts if fact not in missing_facts], "flow", scorer="none", progress=False)
    results = reasoner.predict_many([(head, relation, None) for head, relation, _ in missing_facts], paths=0)
    assert not reasoner.data.held_out
    assert [result["answers"][0]["entity"] for result in results] == [tail for _, _, tail in missing_facts]


@pytest.mark.slow
def test_run_answers_new_relation_from_added_facts(tuned_run):
    reasoner = gmh.load(tuned_run).with_facts(NEW_FACTS)
    for relation in ("arrives_at", "trains_at"):
        results = reasoner.predict_many([(head, relation, None) for head, _, _ in MISSING_FACTS], top_k=1)
        for (_, _, tail), result in zip(MISSING_FACTS, results, strict=True):
            [answer] = result["answers"]
            assert (answer["entity"], bool(answer["paths"])) == (tail, True)
            assert 0 < answer["confidence"] <= answer["conditional_confidence"] < 1


@pytest.mark.slow
def test_run_evaluates_graph_with_new_relation(tuned_run):
    data = make_dataset(FACTS + NEW_FACTS, {"test": NEW_MISSING_FACTS})
    metrics = gmh.evaluate(tuned_run, data=data, calibration=True)
    assert (metrics["tail"]["mrr"], list(metrics["by_relation"])) == (1, ["arrives_at"])


@pytest.mark.slow
def test_run_reads_its_stored_statistics_also_with_added_facts(tuned_run, tmp_path):
    path = shutil.copytree(tuned_run, tmp_path / "run") / "statistics.safetensors"
    arrays = read_arrays(path)[0]
    arrays["fact_count"] = arrays["fact_count"] + 1
    write_arrays(path, arrays)
    predictor = gmh.load(tmp_path / "run").with_facts([("newcomer", "member_of", "club1")]).predictor
    chex.assert_trees_all_equal(predictor.ranker.world.groups.get_statistics()._asdict(), arrays)
