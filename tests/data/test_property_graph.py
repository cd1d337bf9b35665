import pandas as pd
import pytest

import gmh_jax as gmh
from gmh_jax.data.changes import order_relations
from tests.support.graphs import write_drug_files

FACTS = [("a", "r", "b"), ("b", "r", "c")]


def write_file(directory, name, text):
    (directory / name).write_text(text, "utf-8")
    return directory / name


def list_facts(data):
    return sorted((data.entities[h], data.relations[r], data.entities[t]) for h, r, t in data.unsplit.known.tolist())


def get_attributes(data, head, relation, tail):
    return data.attributes.get_values((data.entity_ids[head], data.relation_ids[relation], data.entity_ids[tail]))


def get_types(data):
    return {name: data.types.get_name(index) for index, name in enumerate(data.entities)}


def test_edge_files_and_node_table_form_one_graph(tmp_path):
    write_drug_files(tmp_path)
    data = gmh.load_dataset(
        tmp_path / "edges.tsv", entities=tmp_path / "nodes.tsv", extra_data=f"treats={tmp_path}/treats.tsv"
    )
    summary = gmh.inspect(data)
    assert (summary["types"], summary["attributes"]) == ({"Compound": 91, "Disease": 30, "Gene": 30}, ["citation"])
    assert sum(relation == "treats" for _, relation, _ in list_facts(data)) == 84
    assert data.entity_vocabulary.get_id("drug 90") == data.entity_ids["Compound::90"]
    for dataset in (data, order_relations(data)):
        assert get_attributes(dataset, "Compound::31", "binds", "Gene::1") == {"citation": "PMID:1"}
        assert get_attributes(dataset, "Disease::1", "associates", "Gene::1") == {}
    assert {path.name for path in data.source_paths} == {"edges.tsv", "nodes.tsv", "treats.tsv"}


@pytest.mark.parametrize(
    "text",
    ["a,b\nb,c\n", "\ufeffsource;target\r\na;b\r\n\r\nb;c", "a\tb\nb\tc\n", "To,weight,From\nb,1,a\nc,2,b\n,,\n"],
)
def test_two_column_file_takes_the_given_relation(tmp_path, text):
    path = write_file(tmp_path, "x=y.csv", text)
    assert list_facts(gmh.load_dataset(path, default_relation="r")) == FACTS
    assert list_facts(gmh.load_dataset(FACTS[:1], extra_data=[f"r={path}"])) == FACTS


def test_extra_data_joins_graph_of_directory_without_its_test_facts(tmp_path):
    write_file(tmp_path, "train.txt", "a\tr\tb\n")
    write_file(tmp_path, "test.txt", "c\tr\ta\n")
    frame = pd.DataFrame([("b", "r", "c"), ("c", "r", "a")], columns=["head", "relation", "tail"])
    data = gmh.load_dataset(tmp_path, extra_data=frame)
    assert (list_facts(data), len(data.held_out["test"])) == (FACTS, 1)


def test_repeated_fact_keeps_every_value_of_an_attribute(tmp_path):
    first = write_file(tmp_path, "a.csv", "head,relation,tail,source db,year\na,r,b,X,1990\na,r,b,Ü,1990\nb,r,c,,\n")
    second = pd.DataFrame({"head": ["b"], "tail": ["c"], "note": [1.0], "references": [["x"]]})
    data = gmh.load_dataset(first, extra_data={"r": second})
    assert get_attributes(data, "a", "r", "b") == {"source db": "X; Ü", "year": "1990"}
    assert get_attributes(data, "b", "r", "c") == {"note": "1"}


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("id,name,type\na,Ada,P\nb,,P\nz,Zoe,Q\n", None),
        ("Kind;Notes;ID;Title\nP;x;a;Ada\nP;;b;\n;;;\nQ;y;z;Zoe\nQ;y;z;Zoe\n", None),
        ("id,name,type\na,Ada,P\nb,,p\nz,Zoe,Q\na,,P\n", None),
        ("key:ID,name,:LABEL\na,Ada,P\nb,,P\nz,Zoe,Q\n", None),
        ("x,y,z\nP,a,Ada\nP,b,\nQ,z,Zoe\n", "y,z,x"),
        ("a\tAda\tP\nb\t\tP\nz\tZoe\tQ\n", "1,2,3"),
    ],
)
def test_node_table_gives_names_types_and_entities_without_edges(tmp_path, text, columns):
    data = gmh.load_dataset(FACTS, entities=write_file(tmp_path, "nodes.csv", text), entity_columns=columns)
    assert get_types(data) == {"a": "P", "b": "P", "c": None, "z": "Q"}
    assert data.labels == {"a": "Ada", "z": "Zoe"}


def test_node_table_may_lack_names_or_types():
    assert gmh.load_dataset(FACTS, entities=pd.DataFrame({"id": ["a"], "name": ["Ada"]})).types is None
    typed = gmh.load_dataset(FACTS, entities=pd.DataFrame({"x": ["a"], "y": ["P"]}), entity_columns="x,,y")
    assert (get_types(typed)["a"], typed.labels) == ("P", {})


@pytest.mark.parametrize(
    "labels", [{"a": "Ada"}, pd.Series({"a": "Ada"}), pd.DataFrame({"id": ["a"], "label": ["Ada"]})]
)
def test_labels_may_be_dictionary_or_frame(labels):
    assert gmh.load_dataset(FACTS, labels=labels).labels == {"a": "Ada"}


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("entities", "id,type\na,P\na,Q\n", "line 2: 'a' has the type 'P' here and 'Q'"),
        ("entities", "id,type\nx,P\n", "none of its ids"),
        ("entities", "a,Ada,P\nb,Bob,P\n", "entity_columns"),
        ("entities", "id,colour\na,red\n", "no name or type column"),
        ("entities", "id,type\n,P\n", "line 2: the id cell is empty"),
        ("entities", "", "holds no entities"),
        ("extra_data", "a,b\nb,c\n", "RELATION=FILE"),
        ("pairs", "head,relation,tail\na,s,b\n", "has the relation column"),
        ("pairs", "a,s,b\nb,s,c\n", "expected head, tail in 2 columns"),
        ("pairs", "drug,disease\na,c\nc,b\n", "looks like a header"),
    ],
)
def test_invalid_table_is_rejected_with_its_cause(tmp_path, option, text, message):
    path = write_file(tmp_path, "table.csv", text)
    with pytest.raises(gmh.InputError, match=message):
        gmh.load_dataset(FACTS, **({"extra_data": {"r": path}} if option == "pairs" else {option: path}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extra_data": "r=absent.csv"}, "no such file"),
        ({"entity_columns": "a,b,c"}, "not set"),
        ({"labels": {"a": 1}}, "dictionary of strings"),
        ({"default_relation": "r"}, "a file or a data frame"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(gmh.InputError, match=message):
        gmh.load_dataset(FACTS, **options)
