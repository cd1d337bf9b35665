import csv

import pandas as pd
import pytest

from gmh_jax.data.dataset import make_dataset
from gmh_jax.data.readers.verdicts import Verdicts, read_verdicts
from gmh_jax.output.destination import check_destination
from gmh_jax.output.export import TABLE_SUFFIXES, write_facts
from tests.data.tables import write_rows

HEADER = ("head", "relation", "tail", "verdict")
ROWS = [("007", "r", "b", "Accept"), ("b", "r", "c", " REJECT "), ("c", "r", "d", None), ("007", "r", "b", "accept")]


def test_read_verdicts_gives_same_result_for_every_source(tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    frame.to_csv(tmp_path / "v.csv", sep=";")
    frame.to_parquet(tmp_path / "v.parquet")
    frame.to_excel(tmp_path / "v.xlsx")
    frame.to_json(tmp_path / "v.jsonl", orient="records", lines=True)
    for source in (ROWS, frame, *tmp_path.iterdir()):
        assert read_verdicts(source) == Verdicts([("007", "r", "b")], [("b", "r", "c")])


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_read_verdicts_round_trips_completion_output(tmp_path, suffix):
    triples = [("=1+1", "-r", "@Zoë"), ("'=a", "-r", 'Li, "Jo"'), ("'tis", "-r", "+1")]
    path = tmp_path / f"review{suffix}"
    proposals = (
        dict(zip(HEADER, triple, strict=False)) | {"confidence": 0.5, "conditional_confidence": 0.7, "paths": []}
        for triple in triples
    )
    write_facts(check_destination(path, TABLE_SUFFIXES, False), proposals, make_dataset(triples, {}))
    verdicts = ["accept", "reject", ""]
    if suffix == ".parquet":
        pd.read_parquet(path).assign(verdict=verdicts).to_parquet(path)
    elif suffix == ".xlsx":
        pd.read_excel(path, engine="calamine").assign(verdict=verdicts).to_excel(path, index=False)
    else:
        delimiter = "," if suffix == ".csv" else "\t"
        rows = list(csv.reader(path.read_text("utf-8-sig").splitlines(), delimiter=delimiter))
        with path.open("w", encoding="utf-16", newline="") as file:
            reviewed = ([*row[:3], verdict] for row, verdict in zip(rows, ["verdict", *verdicts], strict=True))
            csv.writer(file, delimiter=delimiter).writerows(reviewed)
    assert read_verdicts(path, "utf-16") == Verdicts(triples[:1], triples[1:2])


@pytest.mark.parametrize("rows", [[], [HEADER]])
def test_read_verdicts_accepts_empty_source(tmp_path, rows):
    assert read_verdicts(write_rows(tmp_path / "v.csv", rows)) == read_verdicts([]) == Verdicts([], [])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([HEADER, ("a", "r", "b", "yes")], "line 2: .*must be accept, reject or empty, not 'yes'"),
        ([HEADER, ("é", "r", "b", "accept"), ("e\u0301", "r", "b", "reject")], "line 3: .*accepted at .*line 2"),
        ([HEADER, ("a", "r", "", "reject")], "line 2: the tail cell is empty"),
        ([HEADER[:3], ("a", "r", "b")], "no verdict column"),
        ([("a", "r", "b", "accept"), ("a", "r", "c", "reject")], "header head, relation, tail, verdict"),
    ],
)
def test_read_verdicts_rejects_invalid_file(tmp_path, rows, message):
    with pytest.raises(ValueError, match=message):
        read_verdicts(write_rows(tmp_path / "v.csv", rows))


def test_read_verdicts_rejects_tuple_without_verdict():
    with pytest.raises(ValueError, match="Verdict 1: expected four strings"):
        read_verdicts([("a", "r", "b")])
