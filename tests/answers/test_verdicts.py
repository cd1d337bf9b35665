import csv
import json

import pytest

import gmh_jax as gmh
from gmh_jax.answers.verdicts import apply_training_verdicts
from gmh_jax.cli.main import dispatch_command
from tests.answers.support import TINY_SCORER_OPTIONS, get_triple
from tests.support.graphs import decode_facts, generate_club_facts, generate_marriage_splits

KNOWN, MISSING = generate_club_facts()


def get_triples(facts):
    return list(map(get_triple, facts))


def get_entities(result):
    return [answer["entity"] for answer in result["answers"]]


def test_complete_output_is_read_back_as_verdicts(club_run, tmp_path, capsys):
    review_path = tmp_path / "new.csv"
    next_path = tmp_path / "next.csv"
    assert dispatch_command(["complete", f"--run={club_run}", f"--out={review_path}", "--top_k=6"]) == 0
    rows = list(csv.DictReader(review_path.read_text().splitlines()))
    assert [row["verdict"] for row in rows] == [""] * 6
    with review_path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        verdicts = ["accept", "reject", ""] * 2
        writer.writerows(row | {"verdict": verdict} for row, verdict in zip(rows, verdicts, strict=True))
    flags = [f"--run={club_run}", f"--verdicts={review_path}"]
    triples = get_triples(rows)
    assert dispatch_command(["complete", *flags, f"--out={next_path}", "--top_k=20"]) == 0
    assert set(get_triples(csv.DictReader(next_path.read_text().splitlines()))) & set(triples) == set(triples[2::3])
    for (head, relation, tail), expected in zip(triples, [(True, False, 1), (False, True, 0)], strict=False):
        capsys.readouterr()
        assert (
            dispatch_command(
                ["explain", *flags, f"--head={head}", f"--relation={relation}", f"--tail={tail}", "--json"]
            )
            == 0
        )
        result = json.loads(capsys.readouterr().out)
        assert (result["known"], result["rejected"], result["confidence"]) == expected


def test_with_verdicts_hides_rejected_fact_and_its_mirror(reasoner):
    before = reasoner.predict("001", "spouse", top_k=3)
    assert get_entities(before)[0] == "000"
    second_answer = get_entities(before)[1]
    reviewed = reasoner.with_verdicts([("001", "spouse", "000", "reject")])
    after = reviewed.predict("001", "spouse", top_k=2)
    assert after["answers"] == before["answers"][1:]
    assert reviewed.explain("001", "spouse", second_answer)["rank"] == 1
    assert "001" not in get_entities(reviewed.predict(relation="spouse", tail="000"))
    assert ("001", "spouse", "000") not in get_triples(reviewed.complete(relations="spouse", top_k=50, progress=False))
    mirrored = reasoner.predict("001", "spouse", top_k=99, verdicts=[(second_answer, "spouse", "001", "reject")])
    assert second_answer not in get_entities(mirrored)
    assert reasoner.predict("001", "spouse", top_k=3) == before


def test_with_verdicts_adds_accepted_fact_to_walker_graph(reasoner):
    reviewed = reasoner.with_verdicts([("020", "spouse", "041", "accept")])
    assert "041" not in get_entities(reviewed.predict("020", "spouse", top_k=99))
    paths = {answer["entity"]: answer["paths"] for answer in reviewed.predict("041", "spouse")["answers"]}
    assert paths["020"][0] == [["020", "spouse", "041"]]
    assert ("041", "spouse", "020") not in get_triples(reviewed.complete(relations="spouse", top_k=50, progress=False))
    with pytest.raises(gmh.InputError, match=r"`verdicts` accepts .* no entity 'missing'"):
        reasoner.with_verdicts([("020", "spouse", "missing", "accept")])


@pytest.mark.slow
def test_train_applies_verdicts_and_stores_rejected_facts(tmp_path):
    verdicts = [(*MISSING[0], "accept"), (*MISSING[1], "reject"), *((*fact, "reject") for fact in KNOWN[-20:])]
    gmh.train(KNOWN, out=tmp_path, verdicts=verdicts, progress=False, **TINY_SCORER_OPTIONS)
    reasoner = gmh.load(tmp_path)
    assert MISSING[0] in decode_facts(reasoner.data, reasoner.data.train)
    assert decode_facts(reasoner.data, reasoner.data.unsplit.known) == {*KNOWN[:-20], MISSING[0]}
    for head, relation, tail in (MISSING[1], KNOWN[-1]):
        assert tail not in get_entities(reasoner.predict(head, relation, top_k=999, include_known=True))
    assert reasoner.explain(*MISSING[1], verdicts=[(*MISSING[1], "accept")])["known"]


def test_apply_training_verdicts_moves_accepted_fact_and_mirror_to_train():
    splits = generate_marriage_splits(100)
    data = gmh.load_dataset(splits["train"])
    head, relation, tail = next(fact for fact in decode_facts(data, data.get_split("test")) if fact[1] == "spouse")
    reviewed = apply_training_verdicts(data, [(head, relation, tail, "accept")], None).data
    assert {(head, relation, tail), (tail, relation, head)} & set(splits["train"]) <= decode_facts(data, reviewed.train)
    assert not decode_facts(data, reviewed.train) & decode_facts(
        data, [*reviewed.get_split("valid"), *reviewed.get_split("test")]
    )
