import pandas as pd
import pytest

import gmh_jax as gmh
from gmh_jax.cli.render import format_summary
from gmh_jax.data.changes import add_facts
from gmh_jax.data.dataset import make_dataset
from gmh_jax.data.readers.dispatch import read_table
from gmh_jax.data.readers.options import FileOptions
from tests.data.tables import FACTS, HEADER, load_facts, write_rows
from tests.support.graphs import decode_facts


@pytest.mark.parametrize(
    ("column", "fact_value", "marked_value", "reason"),
    [
        ("Verdict", "ACCEPT", "Reject", "rejected"),
        ("verdict", "accept", "", "undecided"),
        ("status", "curated", "rejected", "rejected"),
        ("rejected", "", "yes", "rejected"),
        ("negated", False, True, "negated"),
        ("negated:boolean", "", "true", "negated"),
        ("qualifier", "", "NOT|enables", "negated"),
        ("label", 1, -1, "negated"),
    ],
)
def test_load_dataset_skips_marked_rows_in_every_format(tmp_path, column, fact_value, marked_value, reason):
    rows = [(*fact, marked_value if index < 7 else fact_value) for index, fact in enumerate(FACTS)]
    frame = pd.DataFrame(rows, columns=[*HEADER, column])
    path = write_rows(tmp_path / "splits/train.csv", [frame.columns, *rows])
    frame.to_parquet(tmp_path / "edges.parquet")
    frame.to_excel(tmp_path / "edges.xlsx", index=False)
    frame.to_json(tmp_path / "edges.jsonl", orient="records", lines=True)
    for source in (path, path.parent, frame, *tmp_path.glob("edges.*")):
        assert load_facts(source) == load_facts(source, columns="1,2,3") == set(FACTS[7:])
        assert f"{reason} 7" in format_summary(gmh.inspect(source))
    extended = add_facts(make_dataset(FACTS[20:], {}), path)
    assert decode_facts(extended, extended.graph) == set(FACTS[7:])


@pytest.mark.parametrize("column", ["verdict", "negated"])
def test_load_dataset_rejects_unknown_marker_value(tmp_path, column):
    with pytest.raises(gmh.InputError, match=rf"line 2: the column '{column}' must be .* not 'maybe'"):
        gmh.load_dataset(write_rows(tmp_path / "edges.csv", [(*HEADER, column), ("a", "r", "b", "maybe")]))


def test_load_dataset_counts_and_logs_rows_with_empty_endpoint(tmp_path, caplog):
    path = write_rows(tmp_path / "edges.csv", [HEADER, ("a", "r0", ""), *FACTS, ("", "r0", "b")])
    assert load_facts(path) == set(FACTS)
    assert gmh.inspect(path)["incomplete"] == gmh.inspect(pd.read_csv(path))["incomplete"] == 2
    assert f"Skipped 2 rows with an empty head or tail, starting at {path}, line 2." in caplog.text
    assert "keep_default_na" in caplog.text


def test_read_table_rejects_empty_endpoint(tmp_path):
    with pytest.raises(gmh.InputError, match="line 2: the tail cell is empty"):
        read_table(write_rows(tmp_path / "queries.csv", [HEADER, ("a", "r", "")]), FileOptions())


def test_add_facts_accepts_review_without_accepted_rows(tmp_path):
    data = make_dataset(FACTS[1:], {})
    path = tmp_path / "review.csv"
    assert add_facts(data, write_rows(path, [(*HEADER, "verdict"), (*FACTS[0], "reject")])).digest == data.digest
    # A list that was reviewed by deleting rows has no verdict at all.
    write_rows(path, [(*HEADER, "verdict"), ("new", *FACTS[0][1:], "")])
    assert len(add_facts(data, path).graph) > len(data.graph)


@pytest.mark.parametrize(("positive_class", "missing_value"), [("1", ""), ("+1", "NA")])
def test_load_dataset_skips_negative_class_despite_missing_label(tmp_path, positive_class, missing_value):
    labels = ["-1", missing_value, *[positive_class] * (len(FACTS) - 2)]
    rows = [(*fact, label) for fact, label in zip(FACTS, labels, strict=True)]
    assert load_facts(write_rows(tmp_path / "edges.csv", [(*HEADER, "label"), *rows])) == set(FACTS[1:])
