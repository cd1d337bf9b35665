import csv

import numpy as np
import pytest
from pyarrow import parquet

import gmh_jax as gmh
from gmh_jax.output.destination import Destination
from gmh_jax.output.export import write_facts, write_scores

NAMES = ["=1+1", "+44", "-ism", "@a", "'=b", "'c", 'd";=e', "f\tg", "Zoë"]
DATA = gmh.load_dataset([(name, "r", name) for name in NAMES])
CONFIDENCES = {"confidence": None, "conditional_confidence": None}
FACTS = [{"head": name, "relation": "r", "tail": name, "paths": []} | CONFIDENCES for name in NAMES]


@pytest.mark.parametrize(("suffix", "delimiter"), [(".csv", ","), (".tsv", "\t")])
def test_write_facts_escapes_formulas_and_round_trips_names(tmp_path, suffix, delimiter):
    out = tmp_path / f"new{suffix}"
    write_facts(Destination(out), FACTS, DATA)
    cells = [cell for row in csv.reader(out.read_text("utf-8-sig").splitlines(), delimiter=delimiter) for cell in row]
    assert "'=1+1" in cells
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]
    assert gmh.load_dataset(out).digest == DATA.digest


def test_write_facts_keeps_old_file_on_failure(tmp_path):
    def generate_then_raise():
        yield from FACTS
        raise KeyboardInterrupt

    (tmp_path / "new.csv").write_text("reviewed")
    with pytest.raises(KeyboardInterrupt):
        write_facts(Destination(tmp_path / "new.csv"), generate_then_raise(), DATA)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["reviewed"]


SCORE = float(np.float32(-12.3456789))
SCORE_RECORDS = [
    {"head": "=1+1", "relation": "r", "tail": "Zoë", "score": SCORE, "rank": 1234567, "known": False}
    | {"confidence": 0.123456789, "conditional_confidence": 0.5},
    {"head": "@a", "relation": "r", "tail": "@a", "score": None, "rank": None, "known": True} | CONFIDENCES,
]


@pytest.mark.parametrize(("suffix", "delimiter"), [(".csv", ","), (".tsv", "\t")])
def test_write_scores_escapes_names_and_keeps_all_digits(tmp_path, suffix, delimiter):
    out = tmp_path / f"scores{suffix}"
    write_scores(Destination(out), SCORE_RECORDS, DATA)
    assert list(csv.reader(out.read_text("utf-8-sig").splitlines(), delimiter=delimiter)) == [
        ["head", "relation", "tail", "score", "rank", "confidence", "conditional_confidence", "known"],
        ["'=1+1", "r", "Zoë", repr(SCORE), "1234567", "0.123456789", "0.5", "False"],
        ["'@a", "r", "'@a", "", "", "", "", "True"],
    ]


def test_write_scores_output_reads_back_with_unescaped_names(tmp_path):
    write_scores(Destination(tmp_path / "scores.csv"), SCORE_RECORDS, DATA)
    assert set(gmh.load_dataset(tmp_path / "scores.csv").entities) == {"=1+1", "Zoë", "@a"}


def test_write_scores_round_trips_parquet(tmp_path):
    write_scores(Destination(tmp_path / "scores.parquet"), SCORE_RECORDS, DATA)
    assert parquet.read_table(tmp_path / "scores.parquet").to_pylist() == SCORE_RECORDS
