from pathlib import Path

import pytest

import gmh_jax as gmh
from gmh_jax.data.triples import UNSEEN
from tests.data.tables import write_file
from tests.support.graphs import decode_facts, generate_random_facts

TRAIN = '007\tknows\tNA\nNA\tknows\tZoë "Z" Li\n東京\tnear\t007\n'
VALID = "007\tknows\t東京\n"


def write_splits(directory, **contents):
    """Writes TRAIN and VALID, unless `contents` replaces them. A content of None omits the file."""
    for name, content in ({"train": TRAIN, "valid": VALID} | contents).items():
        if content is not None:
            write_file(directory / f"{name}.txt", content)
    return directory


def test_load_dataset_preserves_names(tmp_path):
    data = gmh.load_dataset(write_splits(tmp_path))
    assert decode_facts(data, data.train) == {tuple(line.split("\t")) for line in TRAIN.splitlines()}


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + TRAIN,
        TRAIN.replace("\n", "\r\n"),
        TRAIN.replace("\n", "\r"),
        TRAIN.rstrip(),
        "\n" + TRAIN.replace("\n", "\n\t\t\n"),
        TRAIN.replace("\t", " \t "),
        TRAIN.replace("\n", "\t\n"),
        TRAIN + TRAIN,
        "".join(reversed(TRAIN.splitlines(keepends=True))),
        "Head\tRelation\tTail\n" + TRAIN,
        TRAIN.replace('Zoë "Z" Li', '"Zoë ""Z"" Li"'),
        'object\tsubject\tpredicate\nNA\t007\tknows\nZoë "Z" Li\tNA\tknows\n007\t東京\tnear\n',
    ],
)
def test_load_dataset_gives_same_digest_for_file_variants(tmp_path, content):
    expected = gmh.load_dataset(write_splits(tmp_path / "clean"))
    assert gmh.load_dataset(write_splits(tmp_path / "variant", train=content)).digest == expected.digest


def test_load_dataset_keeps_tab_rows_between_unpaired_quotes(tmp_path):
    data = gmh.load_dataset(write_splits(tmp_path, train='"a\tr\tb\nc\tr\td"\n', valid="b\tr\tc\n"))
    assert decode_facts(data, data.train) == {('"a', "r", "b"), ("c", "r", 'd"')}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train": None}, "train.txt is missing"),
        ({"valid": ""}, "valid.txt holds no facts"),
        ({"train": "\n"}, "train.txt holds no facts"),
        ({"train": TRAIN + "a\tb\n"}, "train.txt, line 4"),
        ({"train": TRAIN + "a\t\tb\n"}, "train.txt, line 4"),
        ({"test": "a b c d\n"}, "test.txt, line 1.*spaces"),
        ({"test_small": "a\tb\tc\td\n"}, "test_small.txt, line 1"),
        ({"train": TRAIN.encode() + b"caf\xe9\tr\tb\n"}, "train.txt, line 4: not UTF-8"),
        ({"valid": "007\tNA\tknows\n"}, "same columns"),
        ({"valid": TRAIN}, "No training facts are left"),
    ],
)
def test_load_dataset_error_names_invalid_split_file(tmp_path, files, message):
    with pytest.raises(gmh.InputError, match=message):
        gmh.load_dataset(write_splits(tmp_path, **files))


def test_load_dataset_removes_held_out_facts_from_graph_and_vocabulary(tmp_path):
    graph = TRAIN + VALID + "NA\tnear\t007\n"
    data = gmh.load_dataset(
        write_splits(tmp_path, graph=graph, train="NA\tlikes\t007\n", test="NA\tnear\t007\nnew\tnear\tNA\n")
    )
    assert len(data.graph) == 3
    assert decode_facts(data, data.train) == {("NA", "likes", "007")}
    assert len(data.known) == 4
    assert "new" not in data.entities
    assert (data.get_split("test")[:, 0] == UNSEEN).sum() == 1


def test_load_dataset_accepts_split_aliases_and_mixed_formats(tmp_path):
    (tmp_path / "train.csv").write_text("a,r,b\nb,r,c\n")
    (tmp_path / "dev.nt").write_text("<a> <r> <c> .\n")
    (tmp_path / "labels.tsv").write_text("a\tAda\n")
    data = gmh.load_dataset(tmp_path)
    assert (decode_facts(data, data.get_split("valid")), data.labels) == ({("a", "r", "c")}, {"a": "Ada"})
    assert data.get_split("dev") is data.get_split("valid")


def test_load_dataset_holds_out_missing_validation_split(tmp_path):
    facts = generate_random_facts(20, 2, 150)
    data = gmh.load_dataset(write_splits(tmp_path, train="".join("\t".join(fact) + "\n" for fact in facts), valid=None))
    assert len(data.get_split("valid")) == len(facts) // 10 == len(facts) - len(data.train)
    assert decode_facts(data, data.unsplit.known) == set(facts)


def test_load_dataset_reads_extra_splits_and_ignores_other_files(tmp_path):
    data = gmh.load_dataset(write_splits(tmp_path, all_facts=TRAIN + VALID, LICENSE="Some terms.\n"))
    assert (len(data.train), set(data.held_out)) == (3, {"valid", "all_facts"})
    assert decode_facts(data, data.get_split("all_facts")) == {("007", "knows", "東京")}


@pytest.mark.parametrize(
    ("name", "relation_count", "graph_size", "train_size"),
    [
        ("umls", 46, 5216, 5216),
        ("wn18rr", 11, 86835, 86835),
        ("nell-995", 200, 149678, 8747),
        ("grid_8_10", 220, 1860, 18386),
    ],
)
def test_load_dataset_matches_published_benchmark_counts(shared, name, relation_count, graph_size, train_size):
    data = gmh.load_dataset(shared / "data" / name)
    assert (len(data.relations), len(data.graph), len(data.train)) == (relation_count, graph_size, train_size)


def test_load_dataset_handles_unreadable_directory(tmp_path, monkeypatch):
    unreadable_directory = write_splits(tmp_path) / "lost+found"
    unreadable_directory.mkdir()
    original_iterdir = Path.iterdir

    def iterdir(path):
        # File modes do not restrict root, as which CI may run.
        if path == unreadable_directory:
            raise PermissionError(13, "Permission denied")
        return original_iterdir(path)

    monkeypatch.setattr(Path, "iterdir", iterdir)
    assert len(gmh.load_dataset(tmp_path).train) == 3
    with pytest.raises(gmh.InputError, match=r"Cannot read .*found: Permission denied"):
        gmh.load_dataset(unreadable_directory)
