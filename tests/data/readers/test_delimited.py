import csv
import gzip

import numpy as np
import pytest

import gmh_jax as gmh
from gmh_jax.data.readers import delimited
from gmh_jax.data.readers.dispatch import read_table
from gmh_jax.data.readers.options import FileOptions
from tests.data.tables import AWKWARD_FACTS, FACTS, HEADER, format_csv, load_facts, write_and_load, write_rows

VARIANTS = {
    "unchanged": lambda rows, delimiter: format_csv(rows, delimiter),
    "byte-order mark and CRLF": lambda rows, delimiter: "\ufeff" + format_csv(rows, delimiter).replace("\n", "\r\n"),
    "all quoted": lambda rows, delimiter: format_csv(rows, delimiter, quoting=csv.QUOTE_ALL),
    "blank rows": lambda rows, delimiter: format_csv(
        [(), ("", "", ""), *rows[:2], ("", "", ""), (" ",), *rows[2:], ()], delimiter
    ),
    "title": lambda rows, delimiter: format_csv([("Our facts, 2024",), (), *rows], delimiter),
    "padded title": lambda rows, delimiter: format_csv([("Our facts", "", ""), *rows], delimiter),
    "spaces in cells": lambda rows, delimiter: format_csv(
        [[f" {cell}\xa0" for cell in row] for row in rows], delimiter
    ),
    "spaces around quotes": lambda rows, delimiter: "\n".join(
        f" {delimiter} ".join(format_csv([[cell]])[:-1] for cell in (*row, " ")).replace("a;b", '"a;b"') for row in rows
    ),
    "empty first and last columns": lambda rows, delimiter: format_csv([("", *row, "") for row in rows], delimiter),
    "concatenated": lambda rows, delimiter: 2 * ("\ufeff" + format_csv(rows, delimiter)),
}


@pytest.mark.parametrize("header", [[], [HEADER]])
@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("variant", VARIANTS)
def test_load_dataset_reads_csv_variants(tmp_path, header, delimiter, variant):
    assert write_and_load(tmp_path / "facts.csv", VARIANTS[variant](header + AWKWARD_FACTS, delimiter)) == set(
        AWKWARD_FACTS
    )


@pytest.mark.parametrize(
    ("header", "order"),
    [
        (("OBJECT", "Subject", "predicate"), (2, 0, 1)),
        (("Source", "Target", "Type"), (0, 2, 1)),
        (("", "source", "subject", "type", "Predicate", "object"), (None, None, 0, None, 1, 2)),
        (("from", "to", "source", "Relation type"), (0, 2, None, 1)),
        (("head_label", "head_id", "relation", "tail_id", "note"), (None, 0, 1, 2, None)),
    ],
)
def test_load_dataset_selects_columns_by_header(tmp_path, header, order):
    rows = [["two\nlines" if index is None else fact[index] for index in order] for fact in AWKWARD_FACTS]
    assert write_and_load(
        tmp_path / "facts.csv", "Exported by Jo, on Monday, at noon\n" + format_csv([header, *rows])
    ) == set(AWKWARD_FACTS)


def test_load_dataset_selects_columns_by_name_or_position(tmp_path):
    rows = [(tail, "1", head, relation) for head, relation, tail in AWKWARD_FACTS]
    assert write_and_load(
        tmp_path / "a", format_csv([("Whom", "n", "Who", "How"), *rows]), columns="who,How,Whom"
    ) == set(AWKWARD_FACTS)
    assert write_and_load(tmp_path / "b", format_csv(rows), columns=[3, 4, 1]) == set(AWKWARD_FACTS)


def test_load_dataset_detects_semicolons_despite_unquoted_commas(tmp_path):
    assert write_and_load(tmp_path / "a.csv", "Li, Jo;knows;Ng, Al\n") == {("Li, Jo", "knows", "Ng, Al")}
    assert write_and_load(tmp_path / "a.csv", "1,5;r;2,5\n", delimiter=";") == {("1,5", "r", "2,5")}


@pytest.mark.parametrize("seed", range(4))
def test_read_table_round_trips_csv_across_blocks(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    alphabet = list("ab ,;|é'\"\n")
    rows = [tuple(f"x{''.join(rng.choice(alphabet, 4))}y" for _ in HEADER) for _ in range(300)]
    (tmp_path / "facts").write_text(format_csv([HEADER, *rows], "\t,;|"[seed]), "utf-8")
    monkeypatch.setattr(delimited, "_BLOCK_SIZE", 100)
    table = read_table(tmp_path / "facts", FileOptions())
    assert list(table.iter_rows()) == rows
    line_counts = [1 + "".join(row).count("\n") for row in rows]
    assert table.row_numbers.tolist() == np.cumsum([2, *line_counts[:-1]]).tolist()


@pytest.mark.parametrize("encoding", ["utf-16", "gb18030"])
def test_load_dataset_applies_encoding_inside_gzip(tmp_path, encoding):
    content = gzip.compress(format_csv(AWKWARD_FACTS).encode(encoding))
    assert write_and_load(tmp_path / "FACTS.CSV.gz", content, encoding=encoding) == set(AWKWARD_FACTS)


def test_load_dataset_merges_equivalent_unicode_spellings(tmp_path):
    facts = write_and_load(tmp_path / "a", "Zo\u00eb,in,New\xa0York\nZoe\u0308,near,New York\nA\u030a,in,Zoe\u0308\n")
    assert facts == {("Zo\u00eb", "in", "New York"), ("Zo\u00eb", "near", "New York"), ("A\u030a", "in", "Zo\u00eb")}


CHAIN_CSV = "".join(f"e{number},r,e{number + 1}\n" for number in range(20))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", r"a.csv holds no facts. Add"),
        ("a.csv", "\n,,\n", r"a.csv holds no facts"),
        ("a.csv", "head,relation,tail\n", r"a.csv holds no facts"),
        ("a.csv", CHAIN_CSV + "\na,b\n", r"a.csv, line 22: expected .* commas.* missing cells"),
        ("a.csv", "a,b\n" + CHAIN_CSV, r"a.csv, line 1: expected"),
        ("a.csv", CHAIN_CSV + "Li, Jo,r,b\n" + CHAIN_CSV, r"line 21.*double quotes"),
        ("a.csv", CHAIN_CSV + '"Li, Jo,r,b\n' + CHAIN_CSV, r"line 21"),
        ("a.csv", "head,relation,tail,note\na,r,b,\nc,r,d,\nLi, Jo,r,b,\n", r"line 4: .* in 4 columns"),
        ("a.csv", CHAIN_CSV.encode() + b"caf\xe9,r,b\n", r"line 21: not UTF-8.*encoding='cp1252'"),
        ("a.csv", CHAIN_CSV.encode("utf-16"), r"line 1: not UTF-8.*utf-16"),
        ("a.csv", CHAIN_CSV.encode("utf-16-le"), r"line 1: not UTF-8.*utf-16"),
        ("a.csv", "who,how,whom\n" + CHAIN_CSV, r"line 1: .*looks like a header.*columns="),
        ("a.csv", "".join(f"e{n},e{n + 1},r\n" for n in range(9)), r"column 3.*columns='1,3,2'"),
        ("a.csv", "".join(f"r,e{n},e{n + 1}\n" for n in range(9)), r"column 1.*columns='2,1,3'"),
        ("a.csv", "head,relation,value\na,r,b\n", r"line 1: .*looks like a header"),
        ("a.csv", "head,relation,tail,tail\na,r,b,c\n", r"two columns are called 'tail'"),
        ("a.csv", CHAIN_CSV.replace("\n", ",0.5\n"), r"line 1: cannot determine which columns.*columns="),
        ("a.csv", "1,5;r;2,5\n", r"commas or by semicolons.*`delimiter`"),
        ("a.csv.gz", gzip.compress(CHAIN_CSV.encode())[:-9], r"not a valid gzip"),
        ("a.parquet", CHAIN_CSV, r"not a valid Parquet"),
        ("a.nt", "<a:a> <a:r> <a:b> .\n<a:a> <a:r> .\n", r"a.nt, line 2: not N-Triples"),
        ("a.nt", b'<a:a> <a:r> <a:b> .\n<a:a> <a:r> "\xe9" .\n', r"a.nt, line 2: not UTF-8"),
        ("a.ttl", '<a:a> <a:r> "b" .\n', r"no facts, only 1 literal"),
        ("a.xlsx", "PK", r"Save it as CSV"),
    ],
)
def test_load_dataset_error_names_line_and_remedy(tmp_path, name, content, message):
    with pytest.raises(gmh.InputError, match=message):
        write_and_load(tmp_path / name, content)


@pytest.mark.parametrize("header", [[], [HEADER]])
@pytest.mark.parametrize("delimiter", [" ", "   "])
def test_load_dataset_reads_space_separated_text(tmp_path, header, delimiter):
    facts = [*FACTS, ("Washington,_D.C.", "r0", "e1")]
    assert load_facts(write_rows(tmp_path / "edges.txt", header + facts, delimiter)) == set(facts)


def test_load_dataset_does_not_split_two_column_names_at_spaces(tmp_path):
    with pytest.raises(gmh.InputError, match="only two columns"):
        gmh.load_dataset(write_rows(tmp_path / "edges.csv", [(f"Dr {h}", f"Dr {t}") for h, _, t in FACTS]))


@pytest.mark.parametrize("delimiter", "\t ")
def test_load_dataset_reads_sif_rows_with_any_tail_count(tmp_path, delimiter):
    path = write_rows(tmp_path / "edges.sif", [("a", "pp", "b", "c", "d"), ("e",), ("b", "pd", "c")], delimiter)
    assert load_facts(path) == {("a", "pp", "b"), ("a", "pp", "c"), ("a", "pp", "d"), ("b", "pd", "c")}
    assert gmh.inspect(path)["incomplete"] == 1


@pytest.mark.parametrize("delimiter", "\t,")
def test_load_dataset_allows_trailing_cells_with_explicit_positions(tmp_path, delimiter):
    path = write_rows(tmp_path / "edges.txt", [*FACTS[:-9], *((*f, "since", 1990) for f in FACTS[-9:])], delimiter)
    assert load_facts(path, columns="1,2,3") == set(FACTS)
    with pytest.raises(gmh.InputError, match=r"found 5 .*columns='1,2,3'"):
        gmh.load_dataset(path)


def test_load_dataset_rejects_unquoted_comma_with_explicit_positions(tmp_path):
    with pytest.raises(gmh.InputError, match="double quotes"):
        gmh.load_dataset(write_rows(tmp_path / "edges.csv", [*FACTS, ("Li, Jo", "r0", "e1")]), columns="1,2,3")


@pytest.mark.parametrize("gap", [0, 1, 40])
@pytest.mark.parametrize(
    "pair", [(('"Big', "r0", "e1"), ('12"', "r1", "e2")), (("e1", "r0", '"A'), ("e2", "r1", 'B"'))]
)
def test_load_dataset_keeps_rows_between_unpaired_quotes(tmp_path, gap, pair):
    facts = [*FACTS[:5], pair[0], *FACTS[5 : 5 + gap], pair[1], *FACTS[5 + gap :]]
    assert load_facts(write_rows(tmp_path / "edges.csv", [HEADER, *facts])) == set(facts)


@pytest.mark.parametrize("delimiter", "\t,")
def test_load_dataset_reads_quoted_cell_with_tab_and_line_break(tmp_path, delimiter):
    rows = [(*HEADER, "note"), *((*fact, "Sources:\n\tsurvey") for fact in FACTS)]
    assert write_and_load(tmp_path / "edges.txt", format_csv(rows, delimiter)) == set(FACTS)


@pytest.mark.parametrize("delimiter", "\t,")
def test_load_dataset_keeps_first_fact_whose_head_is_number_sign(tmp_path, delimiter):
    facts = [("#", "r0", "e1"), *FACTS]
    assert load_facts(write_rows(tmp_path / "edges.txt", facts, delimiter)) == set(facts)


def test_load_dataset_skips_leading_comment_in_space_separated_text(tmp_path):
    assert load_facts(write_rows(tmp_path / "edges.txt", [("#", "our", "facts"), *FACTS], " ")) == set(FACTS)


@pytest.mark.parametrize("option", [{"columns": 3}, {"delimiter": 9}, {"encoding": 8}, {"encoding": "undefined"}])
def test_load_dataset_rejects_invalid_file_option(tmp_path, option):
    with pytest.raises(gmh.InputError, match=next(iter(option))):
        gmh.load_dataset(write_rows(tmp_path / "edges.csv", FACTS), **option)


@pytest.mark.parametrize("name", ["a\tb", "a;b"])
def test_load_dataset_ignores_delimiter_that_occurs_only_inside_quotes(tmp_path, name):
    assert write_and_load(tmp_path / "edges.csv", f'"{name}",r,"{name}"\n') == {(name, "r", name)}
