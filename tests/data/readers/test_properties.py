"""Property tests: generated facts survive independent writers, and corrupt files raise only InputError."""

import csv
import gzip
import json
import os
import unicodedata
import urllib.parse
from typing import NamedTuple

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

import gmh_jax as gmh
from tests.data.tables import AWKWARD_FACTS, HEADER, format_csv, load_facts, write_file

EXAMPLE_MULTIPLIER = int(os.environ.get("GMH_EXAMPLE_MULTIPLIER", "1"))
"""Raise it for a longer search after changing a reader."""
MAX_REJECTED_FRACTION = 0.2

SPECIAL_NAMES = [
    *("NA", "null", "None", "nan", "true", "007", "7", "1.50", "1e5", "-0", "2020-01-01", "#", "# a", "?"),
    *("=1+1", "'=A1", "+1", "-r", "@a", "#N/A", '"a"', '12"', '"Big', "'tis", "Li, Jo", "a;b", "a|b", "<a>", "[1]"),
]
CHARACTERS = st.sampled_from("ab0 ,;|\t\n\"'\\#=é東😀") | st.characters(categories=["L", "M", "N", "P", "S"])
# Readers strip names and merge equivalent Unicode spellings, so generated names are stripped and in NFC.
NAMES = st.sampled_from(SPECIAL_NAMES) | st.lists(CHARACTERS, min_size=1, max_size=6).map(
    lambda characters: unicodedata.normalize("NFC", "".join(characters)).strip() or "x"
)
HEADERS = [HEADER, ("Subject", "Predicate", "Object"), ("source", "type", "target"), (":START_ID", ":TYPE", ":END_ID")]


class Sample(NamedTuple):
    facts: list
    header: list | None
    rows: list

    @property
    def all_rows(self):
        return [self.header, *self.rows] if self.header else self.rows


@st.composite
def generate_facts(draw):
    entities = st.sampled_from(draw(st.lists(NAMES, min_size=2, max_size=6, unique=True)))
    relations = st.sampled_from(draw(st.lists(NAMES, min_size=1, max_size=3, unique=True)))
    return draw(st.lists(st.tuples(entities, relations, entities), min_size=1, max_size=12))


@st.composite
def generate_sample(draw, has_header):
    """Generates a table. One with a header has up to two extra columns, and any column order."""
    facts = draw(generate_facts())
    if not has_header:
        return Sample(facts, None, facts)
    extra_names = draw(st.lists(st.sampled_from(["note", "weight", "id"]), max_size=2, unique=True))
    header = [*draw(st.sampled_from(HEADERS)), *extra_names]
    extra_cells = st.sampled_from(["", *draw(st.lists(NAMES, max_size=2))])
    rows = [[*fact, *(draw(extra_cells) for _ in extra_names)] for fact in facts]
    order = draw(st.permutations(range(len(header))))
    header, *rows = ([row[index] for index in order] for row in (header, *rows))
    return Sample(facts, header, rows)


def write_text(directory, suffix, text, draw):
    content = text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig"])))
    if draw(st.booleans()):
        return write_file(directory / f"facts{suffix}.gz", gzip.compress(content))
    return write_file(directory / f"facts{suffix}", content)


def write_delimited(directory, sample, draw):
    delimiter = draw(st.sampled_from(",\t;|"))
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    if not sample.header and delimiter != "\t" and any("\t" in name for row in sample.rows for name in row):
        quoting = csv.QUOTE_ALL  # Without a header, unquoted tabs take precedence as the delimiter.
    text = format_csv(sample.all_rows, delimiter, draw(st.sampled_from(["\n", "\r\n", "\r"])), quoting=quoting)
    return write_text(directory, draw(st.sampled_from([".csv", ".txt"])), text, draw)


def write_json_lines(directory, sample, draw):
    records = [dict(zip(sample.header, row, strict=True)) if sample.header else row for row in sample.rows]
    ensure_ascii = draw(st.booleans())
    lines = [json.dumps(record, ensure_ascii=ensure_ascii) for record in records]
    return write_text(directory, ".jsonl", draw(st.sampled_from(["\n", "\r\n"])).join(lines), draw)


def write_parquet(directory, sample, draw):
    columns = [pa.array(column) for column in zip(*sample.rows, strict=True)]
    table = pa.table(columns, sample.header or ["f0", "f1", "f2"])
    parquet.write_table(table, directory / "facts.parquet", row_group_size=draw(st.sampled_from([2, 100])))
    return directory / "facts.parquet"


def write_workbook(directory, sample, draw):
    workbook = openpyxl.Workbook()
    for row_number, row in enumerate(sample.all_rows, start=draw(st.sampled_from([1, 3]))):
        for column_number, name in enumerate(row, start=1):
            # openpyxl would otherwise store "=1+1" as a formula.
            workbook.active.cell(row_number, column_number, name).data_type = "s"
    workbook.save(directory / "facts.xlsx")
    return directory / "facts.xlsx"


def make_frame(directory, sample, draw):
    return pd.DataFrame(sample.rows, columns=sample.header, dtype=draw(st.sampled_from(["str", "object", "category"])))


def assert_names_option(error):
    """The error for an ambiguous table names the option that resolves it."""
    assert "columns=" in str(error) or "`delimiter`" in str(error)


def make_settings(example_count):
    return settings(
        max_examples=example_count * EXAMPLE_MULTIPLIER,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize(
    ("make_source", "example_count"),
    [(write_delimited, 100), (write_json_lines, 30), (write_parquet, 30), (write_workbook, 30), (make_frame, 30)],
)
def test_load_dataset_round_trips_generated_table(tmp_path, make_source, example_count, has_header):
    rejections = []

    @make_settings(example_count)
    @given(generate_sample(has_header), st.data())
    def check_round_trip(sample, data):
        source = make_source(tmp_path, sample, data.draw)
        try:
            actual = load_facts(source)
        except gmh.InputError as error:
            assert not has_header
            assert_names_option(error)
            rejections.append(error)
        else:
            assert actual == set(sample.facts)

    check_round_trip()
    assert len(rejections) <= MAX_REJECTED_FRACTION * example_count * EXAMPLE_MULTIPLIER


def test_load_dataset_never_misreads_permuted_columns_without_header(tmp_path):
    """A connected graph in which entities outnumber relations is read in the right order, or rejected."""
    example_count = 40
    rejections = []

    @make_settings(example_count)
    @given(
        st.lists(NAMES, min_size=14, max_size=20, unique=True),
        st.sampled_from([(0, 1, 2), (0, 2, 1), (1, 0, 2)]),
        st.data(),
    )
    def check_order(names, order, data):
        relations, entities = names[:2], names[2:]
        facts = [
            (entity, relation, entities[index - offset])
            for offset, relation in enumerate(relations, start=1)
            for index, entity in enumerate(entities)
        ]
        rows = [[fact[index] for index in order] for fact in facts]
        try:
            actual = load_facts(write_delimited(tmp_path, Sample(facts, None, rows), data.draw))
        except gmh.InputError as error:
            assert_names_option(error)
            rejections.append(error)
        else:
            assert actual == set(facts)

    check_order()
    assert len(rejections) <= MAX_REJECTED_FRACTION * example_count * EXAMPLE_MULTIPLIER


def format_iri(name):
    return "http://example.org/" + urllib.parse.quote(name).replace("%C3%A9", "é")


def format_n_triples(facts, line_end="\n"):
    return "".join(" ".join(f"<{format_iri(name)}>" for name in fact) + f" .{line_end}" for fact in facts)


def test_load_dataset_round_trips_generated_n_triples(tmp_path):
    @make_settings(30)
    @given(generate_facts(), st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(["é", r"\u00E9"]), st.data())
    def check_round_trip(facts, line_end, accent_spelling, data):
        text = format_n_triples(facts, line_end).replace("é", accent_spelling)
        expected = {tuple(map(format_iri, fact)) for fact in facts}
        assert load_facts(write_text(tmp_path, ".nt", text, data.draw)) == expected

    check_round_trip()


def make_valid_content(directory, suffix):
    frame = pd.DataFrame(AWKWARD_FACTS, columns=HEADER)
    if suffix == ".xlsx":
        frame.to_excel(directory / "valid.xlsx")
        return (directory / "valid.xlsx").read_bytes()
    if suffix == ".parquet":
        return frame.to_parquet(compression=None)
    if suffix == ".jsonl":
        return frame.to_json(orient="records", lines=True).encode()
    if suffix in (".nt", ".ttl"):
        return format_n_triples(AWKWARD_FACTS).encode()
    content = frame.to_csv(sep=" " if suffix == ".sif" else ",", header=suffix != ".sif", index=False).encode()
    return gzip.compress(content, mtime=0) if suffix.endswith(".gz") else content


PUNCTUATION_BYTES = st.lists(
    st.sampled_from([*'ab1 ,;|\t\n\r"#<>.[]{}:\ufeff\xa0\x1c', "head,relation,tail"]), max_size=20
).map(lambda tokens: "".join(tokens).encode())
ARBITRARY_BYTES = st.binary(max_size=40) | PUNCTUATION_BYTES


@pytest.mark.parametrize("suffix", [".csv", ".sif", ".csv.gz", ".jsonl", ".parquet", ".xlsx", ".nt", ".ttl"])
def test_load_dataset_raises_only_input_error_for_arbitrary_bytes(tmp_path, suffix):
    valid_content = make_valid_content(tmp_path, suffix)

    @st.composite
    def generate_corrupt_content(draw):
        offset = draw(st.integers(0, len(valid_content)))
        patch = draw(ARBITRARY_BYTES)
        return valid_content[:offset] + patch + valid_content[offset + len(patch) :]

    @make_settings(40)
    @given(ARBITRARY_BYTES | generate_corrupt_content())
    def check_content(content):
        try:
            data = gmh.load_dataset(write_file(tmp_path / f"facts{suffix}", content))
        except gmh.InputError:
            return
        assert len(data.train)
        assert all(data.entities + data.relations)

    check_content()
