"""`Reasoner.score`, `score_entities` and `rank`."""

import dataclasses
import stat

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import gmh_jax as gmh
from gmh_jax.answers.queries import encode_queries
from gmh_jax.data.triples import UNSEEN
from gmh_jax.evaluation.search import BatchRanker
from tests.answers.support import get_triple
from tests.support.graphs import decode_facts, generate_club_facts

KNOWN, MISSING = generate_club_facts()
CONFIDENCE_KEYS = ("confidence", "conditional_confidence")


@pytest.fixture(params=["flow", "gmh"])
def reasoner_and_queries(request):
    if request.param == "flow":
        return request.getfixturevalue("club_reasoner"), [(f"p{index}", "trains_at", None) for index in range(8, 16)]
    return request.getfixturevalue("reasoner"), [(f"{index:03}", "likes", None) for index in range(8)]


def test_score_matches_predict(reasoner_and_queries):
    reasoner, queries = reasoner_and_queries
    expected = {}
    for prediction in reasoner.predict_many(queries, top_k=100, paths=0):
        scores = [answer["score"] for answer in prediction["answers"]]
        for answer in prediction["answers"]:
            triple = (prediction["head"], prediction["relation"], answer["entity"])
            expected[triple] = answer | {"rank": 1 + scores.index(answer["score"])}
    assert len(expected) > len(queries)
    triples = [*expected, *expected][::-1]
    records = reasoner.score(triples)
    assert list(map(get_triple, records)) == triples
    for record in records:
        for key in ("score", "rank", "known", *CONFIDENCE_KEYS):
            assert record[key] == pytest.approx(expected[get_triple(record)][key], abs=1e-4)


def test_score_known_fact_matches_predict_include_known(reasoner_and_queries):
    reasoner, queries = reasoner_and_queries
    expected = {
        (prediction["head"], prediction["relation"], answer["entity"]): answer["score"]
        for prediction in reasoner.predict_many(queries, top_k=100, paths=0, include_known=True)
        for answer in prediction["answers"]
        if answer["known"]
    }
    assert expected
    for record in reasoner.score(list(expected)):
        assert (record["known"], record["confidence"], record["conditional_confidence"]) == (True, 1, 1)
        assert record["score"] == pytest.approx(expected[get_triple(record)], abs=1e-4)
        assert record["rank"] >= 1


def test_score_matches_explain(club_reasoner):
    reached, unreached = records = club_reasoner.score([("p5", "trains_at", "ground5"), ("p5", "trains_at", "ground6")])
    for record in records:
        explanation = club_reasoner.explain(*get_triple(record))
        assert record == pytest.approx({key: explanation[key] for key in record})
    assert (reached["rank"], reached["head_label"]) == (1, "Person 5")
    assert [unreached[key] for key in ("score", "rank", *CONFIDENCE_KEYS)] == [None] * 4


def test_score_applies_verdicts(reasoner):
    first, second = (("001", "spouse", answer["entity"]) for answer in reasoner.predict("001", "spouse")["answers"][:2])
    rejected, other = reasoner.score([first, second], verdicts=[(*first, "reject")])
    assert (rejected["known"], rejected["confidence"], rejected["conditional_confidence"]) == (False, 0, 0)
    assert other["rank"] == 1


def test_score_searches_each_query_once(club_reasoner, monkeypatch):
    searched_queries = []
    original_map = BatchRanker.map

    def record_map(self, callback, queries, **options):
        searched_queries.extend(map(tuple, queries.tolist()))
        return original_map(self, callback, queries, **options)

    predictor = club_reasoner.predictor
    monkeypatch.setattr(BatchRanker, "map", record_map)
    triples = [(head, relation, tail) for tail in predictor.data.entities for head, relation, _ in MISSING]
    assert len(club_reasoner.score(triples)) == len(triples)
    assert len(searched_queries) == len(set(searched_queries)) == len(MISSING)


def test_score_triples_paths_match_predict_for_shared_queries(reasoner_and_queries):
    reasoner, queries = reasoner_and_queries
    predictor = reasoner.predictor
    query_ids = encode_queries(predictor.data, queries)
    expected = {
        (*query, answer.entity): answer.paths
        for query, answers in zip(query_ids.tolist(), predictor.predict_answers(query_ids, 10, 3), strict=True)
        for answer in answers
    }
    assert len(expected) > len(queries)
    # With duplicates, the triples of one batch of queries need several calls of `trace_paths`.
    triples = list(expected) * (1 + predictor.ranker.batch_size // len(expected))
    answers = predictor.score_triples(np.array(triples, np.int32), path_count=1)
    assert [answer.paths for answer in answers] == [expected[triple][:1] for triple in triples]


def test_score_reads_file_and_frame_by_label(club_reasoner, tmp_path):
    expected = club_reasoner.score([MISSING[5], KNOWN[0], MISSING[5]])
    rows = [("Person 5", "trains <at>", "ground5"), KNOWN[0], MISSING[5]]
    path = tmp_path / "triples.tsv"
    path.write_text("".join("\t".join(row) + "\n" for row in rows), "utf-16")
    frame = pa.table(dict(zip(("head", "relation", "tail"), zip(*rows, strict=True), strict=True)))
    assert club_reasoner.score(path, encoding="utf-16") == club_reasoner.score(frame) == expected
    assert club_reasoner.score([]) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("head,relation,tail\np0,owns,bike0\np0,owns,bkie1\n", r"triples.csv, line 3: .*no entity 'bkie1'"),
        ("p0,owns,bike0\np0,onws,bike0\n", r"triples.csv, line 2: .*no relation 'onws'"),
        ("head,relation,tail\n", "contains no triples"),
    ],
)
def test_score_rejects_invalid_file(club_reasoner, tmp_path, text, message):
    (tmp_path / "triples.csv").write_text(text)
    with pytest.raises(gmh.InputError, match=message):
        club_reasoner.score(tmp_path / "triples.csv", tmp_path / "scores.csv")
    assert not (tmp_path / "scores.csv").exists()


def test_score_output_requires_overwrite(club_reasoner, tmp_path):
    out = tmp_path / "scores.parquet"
    records = club_reasoner.score(MISSING, out)
    with pytest.raises(gmh.InputError, match="overwrite"):
        club_reasoner.score(MISSING[:1], out)
    assert parquet.read_table(out).to_pylist() == records
    club_reasoner.score(MISSING[:1], out, overwrite=True)
    assert parquet.read_table(out).num_rows == 1


def test_score_output_is_private_if_triples_are(club_reasoner, tmp_path):
    path = tmp_path / "triples.csv"
    path.write_text(",".join(MISSING[0]))
    path.chmod(0o600)
    club_reasoner.score(path, tmp_path / "scores.csv")
    assert stat.S_IMODE((tmp_path / "scores.csv").stat().st_mode) == 0o600


def test_score_entities_matches_predict(reasoner_and_queries):
    reasoner, queries = reasoner_and_queries
    data = reasoner.data
    queries = [*queries, (None, queries[0][1], data.entities[3])]
    scores = reasoner.score_entities(queries)
    assert (scores.shape, scores.dtype) == ((len(queries), len(data.entities)), np.float32)
    assert np.isneginf(scores).any()
    known = decode_facts(data, data.unsplit.known)
    for row, prediction in zip(scores, reasoner.predict_many(queries, top_k=100, paths=0), strict=True):
        head, relation, tail = get_triple(prediction)
        actual = {
            name: score
            for name, score in zip(data.entities, row.tolist(), strict=True)
            if score > -np.inf and (head or name, relation, tail or name) not in known
        }
        assert actual == {answer["entity"]: answer["score"] for answer in prediction["answers"]}
    assert reasoner.score_entities([]).shape == (0, len(data.entities))


def compute_mrr(records):
    return np.mean([0 if record["rank"] is None else 1 / record["rank"] for record in records])


def test_rank_reproduces_evaluate_mrr(club_reasoner):
    records = club_reasoner.rank("valid")
    metrics = club_reasoner.evaluate("valid")
    assert 0 < compute_mrr(records) == metrics["both"]["mrr"] < 1
    for direction in ("tail", "head"):
        selected = [record for record in records if record["direction"] == direction]
        assert compute_mrr(selected) == metrics[direction]["mrr"]
        assert set(map(get_triple, selected)) == decode_facts(club_reasoner.data, club_reasoner.data.valid)


def test_rank_is_none_for_unseen_name(reasoner):
    data = reasoner.data
    facts = data.get_split("test").copy()
    facts[0, 0] = UNSEEN
    data = dataclasses.replace(data, held_out={**data.held_out, "test": facts})
    records = reasoner.rank(data=data)
    assert [(record["head"], record["direction"]) for record in records if record["rank"] is None] == [
        (None, "tail"),
        (None, "head"),
    ]
    assert compute_mrr(records) == reasoner.evaluate(data=data)["both"]["mrr"]
