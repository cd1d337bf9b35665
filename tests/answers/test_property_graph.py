"""Types, attributes and filters, on the run of `write_drug_files`."""

import csv
import dataclasses

import numpy as np
import openpyxl
import pytest

import gmh_jax as gmh
from gmh_jax.answers.rules import _merge_equivalent_chains
from gmh_jax.cli.main import dispatch_command
from gmh_jax.data.dataset import make_dataset
from tests.answers.support import get_triple
from tests.support.graphs import generate_mirrored_facts

MISSING_FACTS = [(f"Compound::{index}", "treats", f"Disease::{index}") for index in range(6)]


def list_path_relations(answers):
    return {relation for answer in answers for path in answer["paths"] for _, relation, _ in path}


def test_answers_have_only_observed_types(drug_reasoner):
    answers = drug_reasoner.predict("drug 0", "treats", top_k=200, paths=0)["answers"]
    assert (answers[0]["entity"], {answer["type"] for answer in answers}) == ("Disease::0", {"Disease"})
    assert not drug_reasoner.predict("gene 0", "treats")["answers"]
    assert not drug_reasoner.predict("drug 0", "treats", types="gene")["answers"]
    untyped = drug_reasoner.predictor.replace_data(dataclasses.replace(drug_reasoner.predictor.data, types=None))
    answers = drug_reasoner.replace_predictor(untyped).predict("drug 0", "treats", top_k=200, paths=0)["answers"]
    assert "Gene::0" in [answer["entity"] for answer in answers]


def test_unknown_type_is_rejected_with_suggestion(drug_reasoner, club_reasoner):
    with pytest.raises(gmh.InputError, match="Did you mean 'Disease'"):
        drug_reasoner.predict("drug 0", "treats", types="Diseas")
    with pytest.raises(gmh.InputError, match="needs types"):
        club_reasoner.complete(head_types="Person")


def test_untrained_relation_lists_its_known_facts(drug_reasoner):
    queries = [("drug 0", "binds", None), ("drug 0", "treats", None), (None, "binds", "gene 0")]
    first, second, third = (result["answers"] for result in drug_reasoner.predict_many(queries))
    assert [(answer["entity"], answer["known"], answer["score"]) for answer in first] == [("Gene::0", True, None)]
    assert (second[0]["entity"], second[0]["known"], len(third)) == ("Disease::0", False, 3)


def test_path_relations_limit_the_evidence_and_change_the_score(drug_reasoner):
    [free] = drug_reasoner.predict("drug 0", "treats", top_k=1)["answers"]
    assert list_path_relations([free]) == {"binds", "associates", "resembles", "treats"}
    for options in ({"path_relations": "binds,associates"}, {"exclude_path_relations": ["resembles", "treats"]}):
        [answer] = drug_reasoner.predict("drug 0", "treats", top_k=1, **options)["answers"]
        assert list_path_relations([answer]) == {"binds", "associates"}
        assert answer["score"] != free["score"]
    limited = drug_reasoner.with_path_relations("binds,associates")
    assert list_path_relations([limited.explain("drug 10", "treats", "disease 10")]) == {"binds", "associates"}
    assert not limited.predict("drug 10", "treats")["answers"]  # Its treatment is still known.
    with pytest.raises(gmh.InputError, match="leave no fact"):
        drug_reasoner.with_path_relations("binds", "binds")


def test_path_relations_limit_a_walker(reasoner):
    queries = [(name, "spouse", None) for name in reasoner.data.entities[:20]]

    def find_relations(**options):
        return list_path_relations(a for result in reasoner.predict_many(queries, **options) for a in result["answers"])

    assert "likes" in find_relations()
    assert find_relations(exclude_path_relations="likes") <= find_relations() - {"likes"} != set()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"head": "drug 1"}, [1]),
        ({"tail": "disease 2"}, [2]),
        ({"candidates": ["drug 1", "disease 4"]}, [1, 4]),
        ({"head_types": "Compound", "tail_types": "Disease"}, range(6)),
        ({"tail_types": "Gene"}, []),
    ],
)
def test_complete_filters_facts(drug_reasoner, options, expected):
    facts = drug_reasoner.complete(progress=False, **options)
    assert sorted(map(get_triple, facts)) == [MISSING_FACTS[index] for index in expected]


def test_complete_writes_several_paths_with_attributes(drug_run, tmp_path):
    assert (
        dispatch_command(["complete", f"--run={drug_run}", f"--out={tmp_path}/a.csv", "--paths=3", "--head=drug 1"])
        == 0
    )
    [row] = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    paths = [row[name] for name in ("path", "path_2", "path_3")]
    assert len(set(paths)) == 3
    assert "drug 1 -binds [citation: PMID:1]-> gene 1 <-associates- disease 1" in paths


def test_workbook_holds_names_as_text_and_is_read_back_as_verdicts(club_reasoner, tmp_path):
    facts = club_reasoner.complete(tmp_path / "review.xlsx", relations="trains_at", top_k=12, progress=False)
    workbook = openpyxl.load_workbook(tmp_path / "review.xlsx")
    header, *rows = workbook.active.rows
    assert [tuple(cell.value for cell in row[:3]) for row in rows] == list(map(get_triple, facts))
    assert any("HYPERLINK" in str(cell.value) for row in rows for cell in row)
    assert {cell.data_type for row in rows for cell in row} == {"s", "n"}
    assert header[-1].value == "verdict"
    rows[0][-1].value = "reject"
    workbook.save(tmp_path / "review.xlsx")
    [score] = club_reasoner.score([get_triple(facts[0])], verdicts=tmp_path / "review.xlsx")
    assert score["confidence"] == 0


def test_results_convert_to_flat_frames(drug_reasoner):
    prediction = gmh.to_frame(drug_reasoner.predict(None, "treats", "disease 0"))
    assert prediction.loc[0, ["head", "head_label", "tail", "rank"]].tolist() == [
        "Compound::0",
        "drug 0",
        "Disease::0",
        1,
    ]
    assert prediction.loc[0, "path"].startswith("disease 0 ")
    result = drug_reasoner.query(["?x,treats,disease 0", "?x,binds,?g"], include_known=False)
    assert result["answers"][0]["evidence"][1]["attributes"] == {"citation": "PMID:0"}
    matches = gmh.to_frame(result)
    assert matches.loc[0, ["entity", "?g", "?g_label"]].tolist() == ["Compound::0", "Gene::0", "gene 0"]
    assert matches.loc[0, "evidence"] == "predicted drug 0 -treats-> disease 0 and drug 0 -binds-> gene 0"
    others = [drug_reasoner.complete(progress=False), drug_reasoner.rules(), drug_reasoner.explain(*MISSING_FACTS[0])]
    for frame in (prediction, matches, *map(gmh.to_frame, others)):
        assert len(frame)
        assert frame.map(lambda value: value is None or np.isscalar(value)).all(axis=None)


def test_rules_merge_chains_that_symmetry_makes_equal():
    data = make_dataset([*generate_mirrored_facts(), ("e1", "s", "e2"), ("e3", "t", "e4")], {})
    r, s, t, r_inverse, s_inverse, t_inverse = range(6)
    chains = {(r,): [1], (r_inverse,): [2, 3], (s, t): [4, 5], (t_inverse, s_inverse): [6], (t, s): [7]}
    assert _merge_equivalent_chains(data, r, chains) == {(r_inverse,): [2, 3, 1], (s, t): [4, 5, 6], (t, s): [7]}
    assert len(_merge_equivalent_chains(data, s, chains)) == 4
