"""The same graph, written as each tool writes it."""

import gzip

import pytest

import gmh_jax as gmh
from tests.data.tables import HEADER, write_file
from tests.support.graphs import decode_facts, generate_random_facts

FACTS = [(head, f"_{relation}", tail) for head, relation, tail in generate_random_facts(12, 3, 90)]
SPLITS = {"train": FACTS[10:], "valid": FACTS[:5], "test": FACTS[5:10]}
# Ids are in descending order of name, so they differ from those of the Dataset.
ENTITIES = sorted({name for fact in FACTS for name in fact[::2]}, reverse=True)
RELATIONS = sorted({relation for _, relation, _ in FACTS}, reverse=True)
ID_MAPS = {"entity": list(enumerate(ENTITIES)), "relation": list(enumerate(RELATIONS))}


def format_rows(rows, delimiter="\t"):
    return "".join(delimiter.join(map(str, row)) + "\r\n" for row in rows)


def encode_facts(facts):
    return [(ENTITIES.index(head), RELATIONS.index(relation), ENTITIES.index(tail)) for head, relation, tail in facts]


def move_relation_last(facts):
    return [(head, tail, relation) for head, relation, tail in facts]


def make_minerva_files(inverse_template):
    graph = FACTS + [(tail, inverse_template.format(relation), head) for head, relation, tail in FACTS]
    splits = {"train": SPLITS["train"], "dev": SPLITS["valid"], "test": SPLITS["test"], "graph": graph}
    return {f"{name}.txt": format_rows(facts) for name, facts in splits.items()} | {"vocab/entity_vocab.json": "{}"}


def make_multihopkg_files(train_file_name, train_facts):
    splits = {
        train_file_name: train_facts,
        "dev.triples": SPLITS["valid"],
        "test.triples": SPLITS["test"],
        "raw.kb": FACTS[5:-5],
    }
    files = {name: format_rows(move_relation_last(facts)) for name, facts in splits.items()}
    return files | {"entity2id.txt": "DUMMY_ENTITY\t0\n"}


def make_openke_files():
    files = {}
    for name, facts in SPLITS.items():
        files[f"{name}2id.txt"] = format_rows([[len(facts)], *move_relation_last(encode_facts(facts))], " ")
    for kind, rows in ID_MAPS.items():
        files[f"{kind}2id.txt"] = format_rows([[len(rows)], *((name, index) for index, name in reversed(rows))])
    return files


def make_libkge_files():
    files = {f"{name}.del": format_rows(encode_facts(facts)) for name, facts in SPLITS.items()}
    return files | {f"{kind}_ids.del": format_rows(rows) for kind, rows in ID_MAPS.items()}


def make_pykeen_files():
    files = {f"training/{kind}_to_id.tsv.gz": format_rows([("id", "label"), *rows]) for kind, rows in ID_MAPS.items()}
    for subdirectory, facts in zip(("training", "validation", "testing"), SPLITS.values(), strict=True):
        files[f"{subdirectory}/numeric_triples.tsv.gz"] = format_rows([HEADER, *encode_facts(facts)])
    return files


def write_files(directory, files):
    for name, text in files.items():
        write_file(directory / name, gzip.compress(text.encode()) if name.endswith(".gz") else text)
    return directory


@pytest.mark.parametrize(
    ("tool", "files"),
    [
        ("MINERVA", make_minerva_files("_{}")),
        ("MINERVA", make_minerva_files("{}_inv")),
        ("MultiHopKG", make_multihopkg_files("train.triples", SPLITS["train"])),
        ("MultiHopKG", make_multihopkg_files("train.dev.triples", SPLITS["train"] + SPLITS["valid"])),
        ("OpenKE", make_openke_files()),
        ("LibKGE", make_libkge_files()),
        ("PyKEEN", make_pykeen_files()),
    ],
)
def test_load_dataset_detects_layout_and_gives_same_splits(tmp_path, tool, files):
    data = gmh.load_dataset(write_files(tmp_path, files))
    assert tool in data.origin.layout
    assert decode_facts(data, data.graph) == decode_facts(data, data.train) == set(SPLITS["train"])
    assert {name: decode_facts(data, facts) for name, facts in data.held_out.items()} == {
        name: set(SPLITS[name]) for name in ("valid", "test")
    }


def test_load_dataset_keeps_relation_that_only_has_inverse_name():
    assert gmh.load_dataset([("a", "r", "b"), ("b", "_r", "c"), ("a", "r_inv", "c")]).relations == ("_r", "r", "r_inv")


def test_load_dataset_rejects_id_without_name(tmp_path):
    with pytest.raises(gmh.InputError, match=r"test.del, line 2: the id '99' is not in .*entity_ids.del"):
        gmh.load_dataset(write_files(tmp_path, make_libkge_files() | {"test.del": "0\t0\t1\n0\t0\t99\n"}))


def test_load_dataset_rejects_column_order_that_contradicts_id_files(tmp_path):
    with pytest.raises(gmh.InputError, match=r"has relations where .*train2id.txt has entities.*`columns`"):
        gmh.load_dataset(
            write_files(tmp_path, make_openke_files() | {"train.txt": format_rows(move_relation_last(FACTS[:1]))})
        )


@pytest.mark.parametrize(
    ("directory", "tool", "fact"),
    [
        ("libkge", "LibKGE", ("/m/0342h", "/music/performance_role/regular_performances.", "/m/0l14qv")),
        ("minerva", "MINERVA", ("person100", "term6", "person80")),
        ("minerva_nell", "MINERVA", ("concept_person_roger_mudd", "concept:person", "concept_televisionnetwork_cbs")),
        ("minerva_wn18rr", "MINERVA", ("00260881", "_hypernym", "00260622")),
        (
            "multihopkg",
            "MultiHopKG",
            ("concept_sportsgame_championship", "concept:sportsg", "concept_sportsteam_red_wings"),
        ),
        (
            "multihopkg_nell",
            "MultiHopKG",
            ("concept_ceo_muhtar_kent", "concept:person", "concept_biotechcompany_coca_cola"),
        ),
        ("openke", "OpenKE", ("/m/027rn", "/location/country/form_of_government", "/m/06cx9")),
        ("pykeen", "PyKEEN", ("netherlands", "militaryalliance", "uk")),
        ("rotate", "directory of splits", ("/m/027rn", "/location/country/form_of_government", "/m/06cx9")),
    ],
)
def test_load_dataset_reads_excerpts_of_real_layouts(shared, directory, tool, fact):
    data = gmh.load_dataset(shared / "data/layouts" / directory)
    assert tool in gmh.inspect(data)["layout"]
    relations = [relation for head, relation, tail in decode_facts(data, data.graph) if (head, tail) == fact[::2]]
    assert any(relation.startswith(fact[1]) for relation in relations)
    assert not [name for name in data.relations if name.startswith("_term")]
    assert set(data.held_out) == {"valid", "test"}


def test_load_dataset_rejects_pykeen_directory_without_training_triples(tmp_path):
    files = make_pykeen_files()
    files["numeric_triples.tsv.gz"] = files.pop("training/numeric_triples.tsv.gz")
    with pytest.raises(gmh.InputError, match=r"Cannot read .*training.numeric_triples"):
        gmh.load_dataset(write_files(tmp_path, files))
