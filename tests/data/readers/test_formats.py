import gzip
import json

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import gmh_jax as gmh
from tests.data.tables import FACTS, HEADER, load_facts, write_and_load, write_rows
from tests.support.graphs import decode_facts


def write_workbook(path, merged_range=None, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if merged_range:
        sheet.merge_cells(merged_range)
    workbook.save(path)
    return path


def test_load_dataset_reads_workbook_with_title_numbers_and_merged_cells(tmp_path):
    rows = [("Our facts",), (), ("Tail", "Head", "Relation"), (12345678901, "007", "r"), ("12345678901", None, "s")]
    path = write_workbook(tmp_path / "edges.xlsx", "B4:B5", notes=[("Read me",)], edges=rows)
    assert load_facts(path) == {("007", "r", "12345678901"), ("007", "s", "12345678901")}
    assert load_facts(write_workbook(tmp_path / "plain.xlsx", edges=FACTS)) == set(FACTS)


def test_load_dataset_workbook_error_names_sheet_and_row(tmp_path):
    with pytest.raises(gmh.InputError, match="sheets 'a', 'b'"):
        gmh.load_dataset(write_workbook(tmp_path / "two.xlsx", a=[HEADER, *FACTS], b=[HEADER, *FACTS]))
    with pytest.raises(gmh.InputError, match="sheet 'a', row 3: the relation cell is empty"):
        gmh.load_dataset(write_workbook(tmp_path / "gap.xlsx", a=[(), HEADER, ("x", None, "y")]))


@pytest.mark.parametrize(
    "make_record",
    [
        lambda h, r, t: {"tail": t, "relation": r, "head": h, "tags": [1]},
        lambda h, r, t: [h, r, t],
        lambda h, r, t: {"type": "relationship", "label": r, "start": {"id": h}, "end": {"id": t, "labels": []}},
    ],
)
def test_load_dataset_preserves_json_lines_names(tmp_path, make_record):
    facts = [("2020-01-01", "r", 12.0), ("007", "r", 2**70), (12, "s", "NA")]
    text = "\ufeff" + "\r\n\r\n".join(json.dumps(make_record(*fact)) for fact in facts)
    (tmp_path / "edges.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    expected = {("2020-01-01", "r", "12"), ("007", "r", str(2**70)), ("12", "s", "NA")}
    assert load_facts(tmp_path / "edges.jsonl.gz") == expected


@pytest.mark.parametrize("name", ["edges.parquet", "export"])
@pytest.mark.parametrize("partition_columns", [None, ["relation"]])
def test_load_dataset_reads_parquet_directory_as_one_table(tmp_path, name, partition_columns):
    facts = [(head, f"00{relation[1:]}", tail) for head, relation, tail in FACTS]
    for part in (facts[:50], facts[50:]):
        parquet.write_to_dataset(pa.table(pd.DataFrame(part, columns=HEADER)), tmp_path / name, partition_columns)
    (tmp_path / name / "_SUCCESS").touch()
    assert load_facts(tmp_path / name) == set(facts)


def test_load_dataset_reads_parquet_directory_as_split(tmp_path):
    parquet.write_to_dataset(pa.table(pd.DataFrame(FACTS[1:], columns=HEADER)), tmp_path / "train.parquet")
    write_rows(tmp_path / "valid.csv", FACTS[:1])
    data = gmh.load_dataset(tmp_path)
    assert (decode_facts(data, data.train), decode_facts(data, data.valid)) == (set(FACTS[1:]), {FACTS[0]})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.graphml", "<graphml/>", "cannot read .graphml files"),
        ("g.json", "[]", "cannot read .json files.*jsonl"),
        ("g.csv.zip", "PK", "Extract it"),
        ("g.txt", '{"head": "a", "relation": "r", "tail": "b"}', "holds JSON.*jsonl"),
        ("g.txt", "<a:a> <a:r> <a:b> .", "holds N-Triples"),
        ("g.jsonl", '["a", "r", "b"]\n["a", "r"', "line 2: not valid JSON"),
        ("g.jsonl", '{"head": "a", "relation": "r", "tail": ["b"]}', "'tail' does not hold names"),
        ("g.csv", "a,r,b\nb,r,c\na,,c", "line 3: the relation cell is empty"),
        ("g.txt", "a:r:b\nb:r:c", "`delimiter`"),
        ("g.txt", "New York in USA\nNew Delhi in India", "split at spaces.*`delimiter`"),
    ],
)
def test_load_dataset_error_names_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(gmh.InputError, match=message):
        gmh.load_dataset(tmp_path / name)


def test_load_dataset_reads_concatenated_json_lines_with_byte_order_marks(tmp_path):
    assert write_and_load(tmp_path / "edges.jsonl", "".join(f"\ufeff{json.dumps(fact)}\n" for fact in FACTS)) == set(
        FACTS
    )


def test_load_dataset_rejects_parquet_with_unreadable_column_page(tmp_path):
    path = tmp_path / "edges.parquet"
    parquet.write_table(pa.table(pd.DataFrame(FACTS, columns=HEADER)), path, use_dictionary=False)
    content = bytearray(path.read_bytes())
    # The page header's second byte is the page type, and Arrow skips a page whose type it does not know.
    content[parquet.read_metadata(path).row_group(0).column(1).data_page_offset + 1] = 0x20
    with pytest.raises(gmh.InputError, match=r"not a valid Parquet file.*different lengths"):
        write_and_load(path, content)
