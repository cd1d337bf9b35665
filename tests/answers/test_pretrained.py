import shutil

import numpy as np
import pytest

import gmh_jax as gmh
from gmh_jax.data.dataset import make_dataset
from gmh_jax.defaults.pretrained import MAX_RELATIONS
from gmh_jax.runs.pretrained import PACKAGED_PATH
from tests.support.graphs import generate_club_facts, generate_random_facts

FACTS, MISSING_FACTS = generate_club_facts()
MISSING_QUERIES = [(head, relation, None) for head, relation, _ in MISSING_FACTS]


@pytest.fixture(scope="module")
def pretrained():
    return gmh.load("pretrained", data=FACTS)


def list_top_answers(reasoner, **options):
    return [result["answers"][0] for result in reasoner.predict_many(MISSING_QUERIES, top_k=1, **options)]


def test_pretrained_model_finds_planted_rule_with_its_path(pretrained):
    for (head, _, tail), answer in zip(MISSING_FACTS, list_top_answers(pretrained), strict=True):
        club = tail.replace("ground", "club")
        assert answer["entity"] == tail
        paths = [list(map(tuple, path)) for path in answer["paths"]]
        assert [(head, "member_of", club), (club, "based_at", tail)] in paths
        assert answer["conditional_confidence"] > 0.7


def test_pretrained_model_completes_exactly_the_missing_facts(pretrained):
    proposals = pretrained.complete(top_k=len(MISSING_FACTS), relations=["trains_at"], progress=False)
    assert {(fact["head"], fact["relation"], fact["tail"]) for fact in proposals} == set(MISSING_FACTS)


def test_pretrained_model_accepts_facts_of_new_relation():
    reasoner = gmh.load("pretrained", data=[fact for fact in FACTS if fact[1] != "trains_at"])
    answers = list_top_answers(reasoner, facts=[fact for fact in FACTS if fact[1] == "trains_at"])
    assert [answer["entity"] for answer in answers] == [tail for _, _, tail in MISSING_FACTS]


def test_pretrained_model_answers_on_graph_too_small_to_split():
    facts = [(f"p{index}", "member_of", f"club{index}") for index in range(4)]
    facts += [(f"club{index}", "based_at", f"ground{index}") for index in range(4)]
    facts += [(f"p{index}", "trains_at", f"ground{index}") for index in range(3)]
    reasoner = gmh.load("pretrained", data=facts)
    assert not reasoner.data.held_out
    assert reasoner.predict("p3", "trains_at", paths=0)["answers"][0]["entity"] == "ground3"


def test_pretrained_scores_do_not_depend_on_relation_names_or_row_order():
    """The graph is large enough that its statistics are sampled, its profiles projected and its searches pruned."""
    facts = generate_random_facts(600, 20, 9000)
    new_names = {f"r{index}": f"s{other}" for index, other in enumerate(np.random.default_rng(0).permutation(20))}
    renamed_facts = [(head, new_names[relation], tail) for head, relation, tail in reversed(facts)]
    expected, actual = (
        gmh.load("pretrained", data=rows).score_entities([("e1", relation, None), (None, relation, "e2")])
        for rows, relation in ((facts, "r3"), (renamed_facts, new_names["r3"]))
    )
    assert 0 < np.isfinite(expected).mean() < 1
    np.testing.assert_array_equal(actual, expected)


def test_pretrained_evaluation_reads_no_held_out_fact():
    """Unlike the planted facts, random ones are predictable only if they leak."""
    random_facts = [(f"p{index}", "trains_at", f"ground{(7 * index + 3) % 40}") for index in range(12)]
    planted, random = (make_dataset(FACTS, {"test": facts}) for facts in (MISSING_FACTS, random_facts))
    assert gmh.evaluate("pretrained", data=planted)["tail"]["mrr"] == 1
    assert gmh.evaluate("pretrained", data=random, calibration=True)["tail"]["mrr"] < 0.3


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "no graph of its own"), ({"data": FACTS, "policy": "a:b"}, "no policy"), ({"colums": "1,2,3"}, "columns")],
)
def test_load_pretrained_rejects_invalid_options(options, message):
    with pytest.raises(gmh.InputError, match=message):
        gmh.load("pretrained", **options)


def test_load_pretrained_rejects_too_many_relations():
    data = make_dataset([("a", f"r{index}", "b") for index in range(MAX_RELATIONS + 1)], {})
    with pytest.raises(gmh.InputError, match="25,001 relations"):
        gmh.load("pretrained", data=data)


def test_pretrained_model_has_no_embeddings_to_export(pretrained, tmp_path):
    with pytest.raises(gmh.InputError, match="no embeddings"):
        pretrained.export(tmp_path / "embeddings")


def test_run_directory_named_pretrained_takes_precedence(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run, "pretrained")
    assert gmh.load("pretrained").settings.model == "gmh"
    with pytest.raises(gmh.InputError, match="run directory holds its graph"):
        gmh.load("pretrained", data=FACTS)


def test_packaged_weights_are_under_two_megabytes():
    assert PACKAGED_PATH.stat().st_size < 2_000_000
