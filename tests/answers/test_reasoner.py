import pytest

import gmh_jax as gmh
from tests.answers.support import get_triple
from tests.support.graphs import generate_marriage_splits

SPLITS = generate_marriage_splits()


def test_predict_finds_held_out_facts_in_both_directions(reasoner):
    for head, relation, tail in SPLITS["test"]:
        for query, expected in (({"head": head}, tail), ({"tail": tail}, head)):
            best = reasoner.predict(relation=relation, **query)["answers"][0]
            assert best["entity"] == expected
            assert best["paths"][0] == [[tail, "spouse", head]]


def test_predict_many_returns_unknown_facts_with_distinct_graph_paths(reasoner):
    queries = [query for name in reasoner.data.entities for query in ((name, "likes", None), (None, "likes", name))]
    predictions = list(reasoner.predict_many(queries, top_k=100))
    path_count = 0
    assert list(map(get_triple, predictions)) == queries
    for prediction in predictions:
        scores = [answer["score"] for answer in prediction["answers"]]
        assert scores == sorted(scores, reverse=True)
        for answer in prediction["answers"]:
            fact = (prediction["head"] or answer["entity"], "likes", prediction["tail"] or answer["entity"])
            assert fact not in SPLITS["train"]
            assert 1 <= len(answer["paths"]) == len({str(path) for path in answer["paths"]}) <= 3
            for path in answer["paths"]:
                entity = prediction["head"] or prediction["tail"]
                for head, relation, tail in path:
                    assert (head, relation, tail) in SPLITS["train"]
                    assert entity in (head, tail)
                    entity = tail if entity == head else head
                assert entity == answer["entity"]
                path_count += 1
    assert path_count > 1000


def test_predict_matches_predict_many(reasoner):
    queries = [(name, "likes", None) for name in reasoner.data.entities[:9]]
    for query, prediction in zip(queries, reasoner.predict_many(queries, top_k=100), strict=True):
        answers = reasoner.predict(*query, top_k=100)["answers"]
        expected = {answer["entity"]: answer["score"] for answer in prediction["answers"]}
        assert {answer["entity"]: answer["score"] for answer in answers} == pytest.approx(expected, abs=1e-4)


def test_predict_include_known_keeps_new_answers(reasoner):
    new_answers = reasoner.predict("000", "spouse", top_k=100)["answers"]
    all_answers = reasoner.predict("000", "spouse", top_k=100, include_known=True)["answers"]
    assert [answer for answer in all_answers if not answer["known"]] == new_answers
    assert [answer["entity"] for answer in all_answers if answer["known"]] == ["001"]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"head": "000", "relation": "spuose"}, "no relation 'spuose'. Did you mean 'spouse'"),
        ({"head": "missing", "relation": "spouse"}, "no entity 'missing'"),
        ({"head": 0, "relation": "spouse"}, "Names are strings"),
        ({"head": "000", "tail": "001", "relation": "spouse"}, "exactly one"),
        ({"head": "000"}, "needs a relation"),
        ({"head": "000", "relation": "spouse", "top_k": 0}, "top_k"),
    ],
)
def test_predict_rejects_invalid_query(reasoner, query, message):
    with pytest.raises(gmh.InputError, match=message):
        reasoner.predict(**query)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda reasoner, run: reasoner.evaluate(splt="valid"), "no keyword 'splt'. Did you mean 'split'"),
        (lambda reasoner, run: gmh.evaluate(reasoner, splt="valid"), "no keyword 'splt'"),
        (lambda reasoner, run: reasoner.evaluate(delimiter=","), "applies only to the files of `data`"),
        (lambda reasoner, run: reasoner.rank(splt="valid"), "rank has no keyword 'splt'"),
        (lambda reasoner, run: reasoner.score([], encoding="utf-16"), "applies only to a file"),
        (lambda reasoner, run: reasoner.predict("000", "spouse", topk=1), "Did you mean 'top_k'"),
        (lambda reasoner, run: reasoner.predict("000", "spouse", encoding="utf-16"), "applies only to a file"),
        (lambda reasoner, run: reasoner.complete(encoding="utf-16"), "applies only to a file"),
        (lambda reasoner, run: gmh.load(run, encoding="utf-16"), "applies only to a file passed as labels"),
    ],
)
def test_reasoner_rejects_unknown_or_inapplicable_keyword(reasoner, run, call, message):
    with pytest.raises(gmh.InputError, match=message):
        call(reasoner, run)
