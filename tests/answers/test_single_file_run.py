"""Runs trained on one file, whose facts are all known at prediction time although some were held out."""

import csv
import json
import shutil
from html.parser import HTMLParser

import pytest
from pyarrow import parquet

import gmh_jax as gmh
from gmh_jax.cli import render
from gmh_jax.cli.main import dispatch_command
from gmh_jax.output.diagram import render_svg
from tests.answers.support import SPECIAL_LABELS, TINY_SCORER_OPTIONS, get_triple
from tests.support.graphs import decode_facts, generate_club_facts
from tests.support.options import TINY_FLOW_OPTIONS, TINY_OPTIONS

KNOWN, MISSING = generate_club_facts()


def test_predict_many_traverses_held_out_facts_and_excludes_them(club_reasoner):
    held_out = decode_facts(club_reasoner.data, club_reasoner.data.get_split("test"))
    path_facts = set()
    queries = [(head, relation, None) for head, relation, _ in KNOWN]
    for prediction in club_reasoner.predict_many(queries):
        for answer in prediction["answers"]:
            assert (prediction["head"], prediction["relation"], answer["entity"]) not in KNOWN
            path_facts |= {tuple(fact) for path in answer["paths"] for fact in path}
    assert held_out & path_facts
    assert path_facts <= set(KNOWN)


def test_evaluate_uses_training_graph_and_recognises_source_file(club_reasoner, club_run):
    assert not decode_facts(club_reasoner.data, club_reasoner.trained.data.graph) & decode_facts(
        club_reasoner.data, club_reasoner.data.get_split("test")
    )
    metrics = club_reasoner.evaluate()
    # Both facts that imply a held-out fact are in the training graph with a probability of about 2/3.
    assert metrics["by_relation"]["owns"]["mrr"] < 0.2 < 0.4 < metrics["by_relation"]["trains_at"]["mrr"]
    assert sum(row["count"] for row in metrics["by_relation"].values()) == metrics["both"]["count"]
    assert club_reasoner.evaluate(data=club_run.parent / "facts.csv") == metrics


def test_predict_accepts_and_returns_labels(club_reasoner, club_run, capsys):
    prediction = club_reasoner.predict("person 5", "trains <at>", top_k=1)
    assert prediction == club_reasoner.predict("p5", "trains_at", top_k=1)
    assert (prediction["head"], prediction["head_label"], prediction["tail"], prediction["tail_label"]) == (
        "p5",
        "Person 5",
        None,
        None,
    )
    [answer] = prediction["answers"]
    assert (answer["paths"][0][0][0], answer["path_labels"][0][0][0]) == ("p5", "Person 5")
    assert dispatch_command(["predict", f"--run={club_run}", "--tail=ground5", "--relation=trains_at"]) == 0
    assert "1. Person 5 [p5]  (confidence" in capsys.readouterr().out
    with pytest.raises(gmh.InputError, match=r"'p3' .*Same \w+ \w+.*'p4'"):
        club_reasoner.predict("Same", "trains_at")


def test_load_and_train_add_labels_to_finished_run(club_run, tmp_path):
    run_copy = shutil.copytree(club_run, tmp_path / "run")
    labels = tmp_path / "more.tsv"
    labels.write_text("ground5\tThe Oval\n")
    assert gmh.load(run_copy, labels=labels).data.get_label("ground5") == "The Oval"
    assert gmh.load(run_copy).data.get_label("ground5") == "ground5"
    gmh.train(club_run.parent / "facts.csv", out=run_copy, labels=labels, scorer="none", **TINY_FLOW_OPTIONS)
    assert [gmh.load(run_copy).data.get_label(name) for name in ("ground5", "p5")] == ["The Oval", "Person 5"]


def test_predict_candidates_filter_answers_without_changing_them(club_reasoner, tmp_path):
    all_answers = club_reasoner.predict("p5", "trains_at", top_k=999, include_known=True)["answers"]
    selected = [answer["entity"] for answer in all_answers[1::2]]
    (tmp_path / "list.csv").write_text("Entity\r\n" + "\r\n".join(reversed(selected * 2)))
    for candidates in (selected, tmp_path / "list.csv"):
        assert (
            club_reasoner.predict("p5", "trains_at", top_k=999, candidates=candidates)["answers"] == all_answers[1::2]
        )
    assert len(selected) > 1


def test_explain_matches_predict(club_reasoner):
    for rank, answer in enumerate(club_reasoner.predict("p5", "trains_at", top_k=2)["answers"], start=1):
        explanation = club_reasoner.explain("p5", "trains_at", answer["entity"])
        assert (explanation["rank"], explanation["paths"], explanation["known"]) == (rank, answer["paths"], False)
        assert explanation["confidence"] == pytest.approx(answer["confidence"])
    missing = club_reasoner.explain("p5", "trains_at", "ground5")
    assert missing["conditional_confidence"] > 0.7
    assert missing["confidence"] > 0.5
    unreached = club_reasoner.explain("p5", "trains_at", "ground6")
    assert (unreached["paths"], unreached["score"], unreached["confidence"], unreached["conditional_confidence"]) == (
        [],
        None,
        None,
        None,
    )
    assert "(confidence unknown)" in render.format_explanation(unreached)
    assert "(confidence unknown)" in render_svg(unreached)


def test_explain_known_fact_uses_other_facts(club_reasoner):
    explanation = club_reasoner.explain("p30", "trains_at", "ground30", paths=1)
    assert (explanation["known"], explanation["rank"]) == (True, 1)
    assert explanation["paths"] == [[["p30", "member_of", "club30"], ["club30", "based_at", "ground30"]]]


def test_complete_ranks_missing_facts_first_and_respects_types(club_reasoner):
    facts = club_reasoner.complete(progress=False)
    assert {get_triple(fact) for fact in facts[: len(MISSING)]} == set(MISSING)
    assert len({get_triple(fact) for fact in facts} - set(KNOWN)) == len(facts)
    assert [fact["confidence"] for fact in facts] == sorted((fact["confidence"] for fact in facts), reverse=True)
    signatures = {tuple(name.rstrip("0123456789") for name in fact) for fact in KNOWN}
    for fact in facts:
        assert tuple(name.rstrip("0123456789") for name in get_triple(fact)) in signatures
        assert fact["head"] in fact["paths"][0][0]
    assert {fact["relation"] for fact in club_reasoner.complete(relations=["trains <at>"], progress=False)} == {
        "trains_at"
    }
    confident_facts = club_reasoner.complete(min_confidence=facts[len(MISSING) - 1]["confidence"], progress=False)
    assert {get_triple(fact) for fact in confident_facts} == set(MISSING)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_complete_output_round_trips_and_requires_overwrite(club_reasoner, tmp_path, suffix):
    out = tmp_path / f"new{suffix}"
    club_reasoner.complete(out, top_k=len(MISSING), progress=False)
    if suffix == ".parquet":
        rows = parquet.read_table(out).to_pylist()
    else:
        rows = list(csv.DictReader(out.read_text().splitlines(), delimiter="," if suffix == ".csv" else "\t"))
    data = gmh.load_dataset(out)
    assert decode_facts(data, data.known) == set(map(get_triple, rows)) == set(MISSING)
    row = next(row for row in rows if row["head"] == "p0")
    escape_prefix = "" if suffix == ".parquet" else "'"
    assert row["head_label"] == escape_prefix + SPECIAL_LABELS["p0"]
    assert row["path"] == f"{escape_prefix}{SPECIAL_LABELS['p0']} -member_of-> club0 -based_at-> ground0"
    original_bytes = out.read_bytes()
    with pytest.raises(gmh.InputError, match="overwrite"):
        club_reasoner.complete(out)
    assert out.read_bytes() == original_bytes
    assert (
        len(club_reasoner.complete(out, top_k=1, overwrite=True, progress=False))
        == len(gmh.load_dataset(out).known)
        == 1
    )
    assert list(tmp_path.iterdir()) == [out]


def test_rules_finds_planted_rule_and_counts_it_in_training_graph(club_reasoner):
    [rule] = club_reasoner.rules(relations="trains_at", top_k=1)["rules"]
    assert [(link["relation"], link["inverse"]) for link in rule["chain"]] == [
        ("member_of", False),
        ("based_at", False),
    ]
    graph = decode_facts(club_reasoner.data, club_reasoner.data.graph)
    grounds = {head: tail for head, relation, tail in graph if relation == "based_at"}
    pairs = [
        (head, "trains_at", grounds[tail])
        for head, relation, tail in graph
        if relation == "member_of" and tail in grounds
    ]
    assert (rule["pairs"], rule["support"]) == (len(pairs), len(graph.intersection(pairs)))


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.links = []
        self.text = ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, text):
        self.text += text


def test_report_is_self_contained_and_escapes_labels(club_run, tmp_path):
    (tmp_path / "labels.tsv").write_text("".join(f"{name}\t<i>{name}\n" for fact in KNOWN for name in fact))
    gmh.load(club_run, labels=tmp_path / "labels.tsv").report(tmp_path / "report.html")
    page = ParsedPage(tmp_path / "report.html")
    assert not {"i", "script", "link", "img"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)
    assert page.tags.count("svg") >= 2 + 1 + 6
    for expected in ("X -<i>member_of-> A -<i>based_at-> Y", "By distance", "calibration error", "validation MRR"):
        assert expected in page.text


@pytest.mark.slow
def test_run_with_relations_predicts_only_those(tmp_path):
    gmh.train(KNOWN, out=tmp_path, relations=["trains_at"], progress=False, **TINY_SCORER_OPTIONS)
    reasoner = gmh.load(tmp_path)
    assert list(reasoner.evaluate(data=KNOWN)["by_relation"]) == ["trains_at"]
    assert {fact["relation"] for fact in reasoner.complete(progress=False)} == {"trains_at"}
    assert reasoner.explain(*MISSING[0])["embedding_only"]
    with pytest.raises(gmh.InputError, match=r"relations=\['trains_at'\]"):
        reasoner.score_entities([("p0", "owns", None)])
    assert [answer["known"] for answer in reasoner.predict("p0", "owns")["answers"]] == [True]
    with pytest.raises(gmh.InputError, match="model='flow'"):
        reasoner.rules()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [TINY_OPTIONS | {"folds": None}, TINY_FLOW_OPTIONS | {"epochs": 5, "scorer_epochs": 5}],
    ids=["gmh", "flow"],
)
def test_train_without_held_out_facts_reports_missing_metrics(options, fast_profile, tmp_path, caplog, capsys):
    facts = [("a", "in", "x"), ("b", "in", "x"), ("a", "with", "b"), ("c", "in", "x")]
    reasoner = gmh.train(facts, out=tmp_path / "run", progress=False, **options)
    assert reasoner.result["valid"] is None
    assert "too few facts" in caplog.text
    assert {
        answer["confidence"] for answer in next(reasoner.predict_many([("c", "with", None)] * 5, paths=1))["answers"]
    } == {None}
    with pytest.raises(gmh.InputError, match="too small"):
        reasoner.evaluate()
    assert dispatch_command(["complete", f"--run={tmp_path / 'run'}", f"--out={tmp_path / 'new.csv'}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["facts"] > 0
    reasoner.report(tmp_path / "report.html")
    assert "could not be measured" in ParsedPage(tmp_path / "report.html").text
