import pandas as pd
import pytest

import gmh_jax as gmh
from gmh_jax.errors import use_flag_syntax
from tests.data.tables import FACTS, format_csv, format_facts, load_facts, write_file, write_rows
from tests.support.graphs import decode_facts

EXPORTS = {
    "neo4j_admin": (":START_ID,:END_ID,:TYPE", "{h},{t},{r}"),
    "neo4j_admin_with_properties": ("a:START_ID(N),type,b:END_ID(N),:TYPE,source,target", "{h},{h},{t},{r},{t},{h}"),
    "apoc": ("_id,_labels,type,_start,_end,_type", ",,{h},{h},{t},{r}"),
    "gremlin": ("~id,~from,~to,~label,type:String", "{i},{h},{t},{r},{t}"),
    "tinkerpop": ("id,label,outV,inV", "{i},{r},{h},{t}"),
    "gephi": ("Source,Target,Type,Id,Label,Weight", "{h},{t},Directed,{i},{r},1"),
    "gephi_kind": ("Source,Target,Type,Kind,Label", "{h},{t},Undirected,{r},"),
    "kgx": ("subject,predicate,object,relation", "{h},{r},{t},RO:{h}"),
    "kgx_empty_relation": ("id,predicate,relation,subject,object", "{i},{r},,{h},{t}"),
    "kgx_empty_predicate": ("predicate,relation,subject,object", ",{r},{h},{t}"),
    "kgtk": ("id,node1,label,node2,type", "E{i},{h},{r},{t},{h}"),
    "hetionet": ("source,metaedge,target", "{h},{r},{t}"),
    "sparql": ("?o,?s,?p", "{t},{h},{r}"),
    "constant_endpoints": ("from,relation,to,source,target", "{h},{r},{t},survey,production"),
    "row_id_as_relation": ("source,target,relationship_id,type", "{h},{t},{i},{r}"),
    "equivalent_relations": ("source,target,relation,predicate", "{h},{t},{r},RO:{r}"),
    "matching_suffixes": ("source,source_id,relation,target_id", "survey{i},{h},{r},{t}"),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_load_dataset_selects_same_columns_in_file_frame_and_directory(tmp_path, export):
    header, *rows = format_facts(*EXPORTS[export])
    assert load_facts(write_rows(tmp_path / "edges.csv", [header, *rows])) == set(FACTS)
    assert load_facts(pd.DataFrame(rows, columns=header)) == set(FACTS)
    write_rows(tmp_path / "splits/train.csv", [header, *rows[1:]])
    write_rows(tmp_path / "splits/valid.csv", [header, rows[0]])
    data = gmh.load_dataset(tmp_path / "splits")
    assert (decode_facts(data, data.train), decode_facts(data, data.valid)) == (set(FACTS[1:]), {FACTS[0]})


@pytest.mark.parametrize(
    ("header", "template", "message"),
    [
        ("from,relation,to,source,target", "{h},{r},{t},{t},{h}", "source,relation,target' or columns='from,relation"),
        ("source,target,type,label", "{h},{t},{r},{h}", "two column mappings"),
        ("Source,Target,Type,Weight", "{h},{t},Directed,1", "no relation column, since 'Type' holds only 'Directed'"),
        ("source,target,weight", "{h},{t},0.{i}", "no relation column"),
        ("source,target,weight,year", "{h},{t},0.{i},1999", "no relation column"),
        ("source,target", "{h},{t}", "only two columns"),
        (None, "{h},{t},0.{i}", "weighted edge list"),
        (None, "user_{h},item_{t},0.{i}", "weighted edge list"),
        (None, "{h},{t},1700{i}", "weights or times"),
        (None, "drug_{h},disease_{t},{r}", "column 3.*columns='1,3,2'"),
        (None, "{r},drug_{h},disease_{t}", "column 1.*columns='2,1,3'"),
        ("who,how,whom", "{h},{r},{t}", "looks like a header"),
    ],
)
@pytest.mark.parametrize("is_directory", [False, True])
def test_load_dataset_rejects_ambiguous_or_missing_columns(tmp_path, header, template, message, is_directory):
    path = write_rows(tmp_path / "train.csv", format_facts(header, template))
    with pytest.raises(gmh.InputError, match=message):
        gmh.load_dataset(tmp_path if is_directory else path)


def test_load_dataset_rejects_integer_ids_with_relation_last(tmp_path):
    ids = [[name[1:] for name in fact] for fact in FACTS]
    assert len(load_facts(write_rows(tmp_path / "a.csv", ids))) == len(FACTS)
    with pytest.raises(gmh.InputError, match="columns='1,3,2'"):
        gmh.load_dataset(write_rows(tmp_path / "b.csv", [(h, t, r) for h, r, t in ids]))


@pytest.mark.parametrize("template", ["{h},{t},{r}", "{r},{h},{t}"])
def test_load_dataset_infers_unambiguous_column_order(tmp_path, template):
    rows = format_facts(None, template)
    assert load_facts(write_rows(tmp_path / "edges.csv", rows)) == load_facts(pd.DataFrame(rows)) == set(FACTS)
    write_rows(tmp_path / "splits/train.txt", rows[1:], "\t")
    write_rows(tmp_path / "splits/valid.txt", rows[:1], "\t")
    data = gmh.load_dataset(tmp_path / "splits")
    assert (decode_facts(data, data.train), decode_facts(data, data.valid)) == (set(FACTS[1:]), {FACTS[0]})


def test_load_dataset_rejects_first_row_shared_by_splits(tmp_path):
    for name, rows in (("train", FACTS[:4]), ("valid", FACTS[4:6])):
        write_rows(tmp_path / f"{name}.csv", [("who", "how", "whom"), *rows])
    with pytest.raises(gmh.InputError, match="looks like a header"):
        gmh.load_dataset(tmp_path)


def test_load_dataset_reads_abbreviated_header_as_fact_if_relation_recurs(tmp_path):
    facts = [("h", "r", "t"), ("t", "r", "x")]
    assert load_facts(write_rows(tmp_path / "edges.csv", facts)) == set(facts)


def test_load_dataset_keeps_neo4j_id_spaces_distinct(tmp_path):
    path = write_rows(tmp_path / "edges.csv", [(":START_ID(Actor)", ":END_ID(Movie)", ":TYPE"), (1, 1, "ACTED_IN")])
    assert load_facts(path) == {("Actor:1", "ACTED_IN", "Movie:1")}


def test_load_dataset_reads_labels_from_apoc_node_rows(tmp_path):
    rows = ["_id,_labels,name,_start,_end,_type", "0,:Person,Ada,,,", "1,:Person,Bob,,,", ",,,0,1,KNOWS"]
    path = write_rows(tmp_path / "export.csv", [row.split(",") for row in rows])
    assert gmh.load_dataset(path).labels == {"0": "Ada", "1": "Bob"}
    assert (load_facts(path), gmh.inspect(path)["incomplete"]) == ({("0", "KNOWS", "1")}, 0)


def test_load_dataset_accepts_columns_option_suggested_by_its_error(tmp_path):
    rows = [("Source, ID", "relation", "Target, ID", "from", "to"), *((h, r, t, t, h) for h, r, t in FACTS)]
    path = write_file(tmp_path / "edges.csv", format_csv(rows))
    with use_flag_syntax(), pytest.raises(gmh.InputError) as error:
        gmh.load_dataset(path)
    columns = str(error.value).partition("--columns=")[2].partition(" or ")[0]
    assert load_facts(path, columns=columns) == set(FACTS)


def test_load_dataset_ignores_list_column_beside_standard_header():
    frame = pd.DataFrame(FACTS, columns=["subject", "predicate", "object"])
    lists = [["pubmed", "omim"]] * len(FACTS)
    assert load_facts(frame.assign(source=lists, type=lists, subject_label=lists)) == set(FACTS)
    with pytest.raises(gmh.InputError, match="'subject' does not hold names"):
        gmh.load_dataset(frame.assign(source=frame["subject"], subject=lists))
