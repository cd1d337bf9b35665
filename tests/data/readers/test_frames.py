import datetime
import decimal
import gzip
import io
import subprocess
import sys
import types
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import gmh_jax as gmh
from tests.data.tables import AWKWARD_FACTS, FACTS, HEADER, load_facts
from tests.support.graphs import decode_facts


def test_load_dataset_gives_same_facts_for_frames_parquet_and_lists(tmp_path):
    frame = pd.DataFrame(AWKWARD_FACTS, columns=["Subject", "Predicate", "Object"]).assign(note=[1, "a", None, 2.0, []])
    shuffled = frame[["Object", "Predicate", "Subject"]].astype({"Predicate": "category"}).set_axis([5, 4, 9, 2, 1])
    shuffled.to_parquet(tmp_path / "facts.parquet")
    (tmp_path / "facts.parquet.gz").write_bytes(gzip.compress((tmp_path / "facts.parquet").read_bytes()))
    sources = [
        frame,
        pd.DataFrame(AWKWARD_FACTS),
        pa.table(shuffled),
        iter(AWKWARD_FACTS),
        np.array(AWKWARD_FACTS),
        *tmp_path.iterdir(),
    ]
    for data in map(gmh.load_dataset, sources):
        assert decode_facts(data, data.known) == set(AWKWARD_FACTS)
    assert gmh.load_dataset(pd.DataFrame({"a": [1], "b": ["r"], "c": [2]}), columns="c,b,a").entities == ("1", "2")


def test_load_dataset_error_names_invalid_frame_row_or_columns(tmp_path):
    with pytest.raises(gmh.InputError, match="row 2: the relation cell is empty"):
        gmh.load_dataset(pd.read_csv(io.StringIO("head,relation,tail\na,r,b\na,,c\n")))
    parquet.write_table(pa.table({"a": ["x"], "b": ["r"], "c": ["y"]}), tmp_path / "facts.parquet")
    with pytest.raises(gmh.InputError, match="among 'a', 'b', 'c'"):
        gmh.load_dataset(tmp_path / "facts.parquet")


def test_load_dataset_treats_float_ids_as_integer_ids(tmp_path):
    frame = pd.DataFrame({"head": [12345678901, 2, 3], "relation": "r", "tail": [2.5, 12345678901, None]})
    frame.to_parquet(tmp_path / "edges.parquet")
    expected = {("12345678901", "r", "2.5"), ("2", "r", "12345678901")}
    assert load_facts(frame) == load_facts(tmp_path / "edges.parquet") == expected
    assert load_facts(frame.assign(tail=["2.5", 12345678901.0, None])) == expected
    with pytest.raises(gmh.InputError, match="too large to keep all their digits"):
        gmh.load_dataset(frame.astype({"tail": "float32"}))


@pytest.mark.parametrize(
    ("value", "arrow_type", "expected"),
    [
        (decimal.Decimal("120.000"), pa.decimal128(38, 10), "120"),
        (decimal.Decimal("0.50"), pa.decimal128(38, 10), "0.5"),
        (np.float32(12), pa.float32(), "12"),
        (np.True_, pa.bool_(), "true"),
        ("Zoë".encode(), pa.binary(), "Zoë"),
        (datetime.datetime(2020, 1, 2), pa.timestamp("ns"), "2020-01-02"),
        (datetime.datetime(2020, 1, 2, 3, 4), pa.timestamp("ms"), "2020-01-02 03:04:00"),
        (uuid.UUID(int=1), pa.uuid(), "00000000-0000-0000-0000-000000000001"),
    ],
)
def test_load_dataset_gives_typed_value_same_name_in_every_source(tmp_path, value, arrow_type, expected):
    table = pa.table({"head": pa.array([value], arrow_type), "relation": ["r"], "tail": [expected]})
    parquet.write_table(table, tmp_path / "edges.parquet")
    mixed_frame = pd.DataFrame({"head": [value, expected, 0], "relation": "r", "tail": [expected, value, None]})
    for source in (table, tmp_path / "edges.parquet", mixed_frame):
        assert load_facts(source) == {(expected, "r", expected)}


def test_load_dataset_reads_record_batch_with_polars_string_types():
    heads, relations, tails = zip(*FACTS, strict=True)
    categorical_relations = pa.array(relations, pa.string_view()).dictionary_encode()
    batch = pa.record_batch([pa.array(heads, pa.string_view()), categorical_relations, pa.array(tails)], HEADER)
    assert load_facts(batch) == set(FACTS)


def test_load_dataset_reads_categorical_column_of_mixed_types():
    frame = pd.DataFrame({"head": pd.Categorical([1, "a", None]), "relation": "r", "tail": "b"})
    assert load_facts(frame) == {("1", "r", "b"), ("a", "r", "b")}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (types.SimpleNamespace(columns=HEADER), "Cannot read a SimpleNamespace"),
        ([("caf\udce9", "r", "b")], "not valid Unicode"),
        (pd.DataFrame([("caf\udce9", "r", "b")], dtype=object), "does not hold names"),
        (pa.table([pa.array([b"caf\xe9s"]).view(pa.string()), ["r"], ["b"]], HEADER), "does not hold names"),
    ],
)
def test_load_dataset_rejects_unreadable_in_memory_source(source, message):
    with pytest.raises(gmh.InputError, match=message):
        gmh.load_dataset(source)


@pytest.mark.slow
def test_is_frame_does_not_import_arrow():
    code = "import sys; from gmh_jax.data.readers.frames import is_frame; print(is_frame([]), 'pyarrow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "False"]
