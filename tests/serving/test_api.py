import asyncio
import csv
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import gmh_jax as gmh
from gmh_jax.answers.records import Fact
from gmh_jax.data.dataset import make_dataset
from gmh_jax.data.readers.verdicts import read_verdicts
from gmh_jax.evaluation.search import search_batch
from gmh_jax.serving.access import MAX_BODY_BYTES
from gmh_jax.serving.batching import Batcher
from gmh_jax.serving.verdict_file import VerdictFile
from tests.support.processes import start_python

QUERY = {"head": "drug 0", "relation": "treats"}
FACT = QUERY | {"tail": "disease 0"}
TOKEN = "sixteen-characters"


def connect(url):
    return httpx.Client(base_url=url, timeout=120, trust_env=False)


@pytest.fixture
def client(drug_reasoner, start_server):
    with connect(start_server(drug_reasoner)) as client:
        yield client


def test_api_gives_the_results_of_the_reasoner(client, drug_reasoner):
    where, triple = [["?x", "treats", "disease 0"], ["?x", "binds", "?g"]], list(FACT.values())
    for route, body, expected in [
        ("predict", QUERY | {"top_k": 3}, drug_reasoner.predict(**QUERY, top_k=3)),
        ("explain", FACT, drug_reasoner.explain(**FACT)),
        ("query", {"where": where}, drug_reasoner.query(where)),
        ("score", {"triples": [triple]}, drug_reasoner.score([triple])),
    ]:
        actual_rows = gmh.to_rows(client.post(f"/api/{route}", json=body).json())
        assert actual_rows == [pytest.approx(row, abs=1e-4) for row in gmh.to_rows(expected)] != []
    assert {f"/api/{route}" for route in ("predict", "explain", "query", "score")} < client.get("/openapi.json").json()[
        "paths"
    ].keys()


def test_concurrent_requests_get_their_own_answers(client):
    def find_top_answer(index):
        response = client.post("/api/predict", json={"head": f"drug {index}", "relation": "treats"})
        return response.json()["answers"][0]["label"] if response.is_success else response.status_code

    with ThreadPoolExecutor(16) as executor:
        answers = list(executor.map(find_top_answer, [0, 1, 2, "unknown", 4, 5] * 6))
    assert answers == ["disease 0", "disease 1", "disease 2", 422, "disease 4", "disease 5"] * 6


def test_batcher_groups_waiting_items_by_key_and_isolates_errors():
    batches = []

    def run_batch(divisor, items):
        batches.append(items)
        return [item / divisor for item in items]

    async def submit_all():
        batcher = Batcher(run_batch)
        return await asyncio.gather(
            *(batcher.submit(*pair) for pair in [(2, 2), (0, 3), (2, 4), (1, 5)]), return_exceptions=True
        )

    first, error, *others = asyncio.run(submit_all())
    assert (batches, first, type(error), others) == ([[2, 4], [3], [5]], 1, ZeroDivisionError, [2, 5])


def test_verdicts_change_later_answers_without_compiling_and_can_be_undone(client):
    def list_state():
        proposals = client.post("/api/complete", json={}).json()
        answers = client.post("/api/predict", json=QUERY | {"include_known": True}).json()["answers"]
        return any(fact["head_label"] == "drug 0" for fact in proposals), [answer["known"] for answer in answers]

    assert list_state() == (True, [False])
    compilation_count = search_batch._cache_size()
    for verdict, expected in [("reject", (False, [])), ("accept", (False, [True])), (None, (True, [False]))]:
        assert client.post("/api/verdicts", json=FACT | {"verdict": verdict}).is_success
        assert list_state() == expected
    assert search_batch._cache_size() == compilation_count


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("predict", QUERY | {"head": "drugg 0"}, "Did you mean"),
        ("predict", FACT, "exactly one"),
        ("predict", QUERY | {"top_k": 10**6}, "top_k"),
        ("predict", QUERY | {"candidates": "/etc/hostname"}, "candidates"),
        ("predict", QUERY | {"types": ["Plant"]}, "no entity has the type"),
        ("explain", FACT | {"out": "a.svg"}, "out"),
        ("query", {"where": [["?x", "treats", "?x"]]}, "cycle"),
        ("verdicts", FACT | {"verdict": "maybe"}, "verdict"),
        ("verdicts", FACT | {"verdict": "accept", "tail": "nothing"}, "no entity"),
    ],
)
def test_invalid_request_gets_a_message(client, verdict_path, route, body, message):
    response = client.post(f"/api/{route}", json=body)
    assert (response.status_code, message in response.json()["detail"], verdict_path.exists()) == (422, True, False)


def test_foreign_host_origin_and_large_body_are_refused(client, verdict_path):
    for headers, status in [
        ({"host": "other.example"}, 400),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
    ]:
        assert client.post("/api/verdicts", json=FACT | {"verdict": "accept"}, headers=headers).status_code == status
    assert not verdict_path.exists()
    chunks = iter([b" " * MAX_BODY_BYTES, b"{}"])
    assert client.post("/api/score", content=chunks, headers={"content-type": "application/json"}).status_code == 413


def test_token_is_required_if_set_and_for_other_addresses(drug_reasoner, start_server, monkeypatch):
    with connect(start_server(drug_reasoner, token=TOKEN)) as client:
        headers = [{}, {"authorization": "Bearer other"}, {"authorization": f"Bearer {TOKEN}"}]
        assert [client.get("/api/graph", headers=header).status_code for header in headers] == [401, 401, 200]
    monkeypatch.delenv("GMH_TOKEN", raising=False)
    with pytest.raises(gmh.InputError, match="needs a token"):
        gmh.serve(drug_reasoner, host="0.0.0.0")


def test_entity_search_ranks_whole_match_first_and_lists_suitable_questions(client):
    matches = client.get("/api/entities", params={"text": " DRUG 1"}).json()
    assert (matches[0]["entity"], len(matches)) == ("Compound::1", 11)
    questions = client.get("/api/questions", params={"entity": "disease 0"}).json()
    assert [(item["relation"], item["asks"], item["known"]) for item in questions] == [
        ("treats", "head", 2),
        ("associates", "tail", 1),
    ]


def test_verdict_file_keeps_other_cells_and_every_concurrent_verdict(verdict_path):
    data = make_dataset([("=a", "r", f"é{index}") for index in range(40)], {}).with_labels({"r": "Related"})
    verdict_path.write_text('note;Head;Relation;Tail;Verdict\r\n"x;y";\'=a;related;é0\r\n', "utf-8-sig")
    with ThreadPoolExecutor(8) as executor:
        list(
            executor.map(
                lambda tail: VerdictFile(verdict_path, data).set_verdict(Fact(0, 0, tail), "accept"), range(1, 41)
            )
        )
    rows = list(csv.reader(verdict_path.read_text("utf-8-sig").splitlines(), delimiter=";"))
    assert (rows[1], {row[1] for row in rows[1:]}) == (["x;y", "'=a", "related", "é0", "accept"], {"'=a"})
    assert sorted((head, tail) for head, _, tail in read_verdicts(verdict_path).accepted) == [
        ("=a", name) for name in data.entities[1:]
    ]


def test_verdict_file_without_its_header_is_refused_unchanged(verdict_path):
    verdict_path.write_text("a,r,b\n")
    with pytest.raises(gmh.InputError, match="must start with a header"):
        VerdictFile(verdict_path, make_dataset([("a", "r", "b")], {}))
    assert verdict_path.read_text() == "a,r,b\n"


@pytest.mark.slow
def test_verdict_survives_killed_server(drug_run, drug_reasoner, verdict_path):
    arguments = ["serve", f"--run={drug_run}", "--port=0", f"--verdicts={verdict_path}"]
    with start_python("-m", "gmh_jax", *arguments, stderr=subprocess.PIPE) as process:
        try:
            url = next(match[0] for line in process.stderr if (match := re.search(r"http://127\S+", line)))
            with connect(url) as client:
                assert client.post("/api/verdicts", json=FACT | {"verdict": "reject"}).is_success
        finally:
            process.kill()
    assert drug_reasoner.explain(**FACT, verdicts=verdict_path)["rejected"]
