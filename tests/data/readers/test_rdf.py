import gzip
import http.server
import json
import threading

import pyoxigraph as rdf
import pytest

import gmh_jax as gmh
from tests.data.tables import FACTS, load_facts, write_and_load


def test_load_dataset_reads_rdf_iris_and_counts_literals(tmp_path):
    turtle = """\ufeff@prefix : <http://example.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
    :ada :knows :bob, _:x ; :age 36 ; rdfs:label "Ada"@en ; :owns [ :in :bob ] ."""
    ada, bob, knows, owns, within = (f"http://example.org/{name}" for name in ("ada", "bob", "knows", "owns", "in"))
    facts = {(ada, knows, bob), (ada, knows, "_:x"), (ada, owns, "_:g.1"), ("_:g.1", within, bob)}
    assert write_and_load(tmp_path / "g.ttl", turtle) == facts
    assert gmh.inspect(tmp_path / "g.ttl")["literals"] == 2
    assert gmh.load_dataset(tmp_path / "g.ttl").labels == {ada: "Ada"}
    lines = f'<{ada}> <{knows}> <{bob}> .\r\n\r\n# A comment\r\n<{ada}> <{knows}> "a <b> ." .\r\n'
    assert write_and_load(tmp_path / "g.nt.gz", gzip.compress(lines.encode())) == {(ada, knows, bob)}


@pytest.mark.parametrize("suffix", ["nt", "nq", "ttl", "trig", "n3", "rdf", "owl", "jsonld"])
def test_load_dataset_reads_every_rdf_syntax(tmp_path, suffix):
    syntax = rdf.RdfFormat.from_extension(suffix) or rdf.RdfFormat.RDF_XML
    facts = {tuple(f"http://example.org/{name}" for name in fact) for fact in FACTS}
    graph = rdf.NamedNode("urn:graph") if syntax.supports_datasets else None
    rdf.serialize([rdf.Quad(*map(rdf.NamedNode, fact), graph) for fact in facts], tmp_path / f"g.{suffix}", syntax)
    assert load_facts(tmp_path / f"g.{suffix}") == facts


def test_load_dataset_resolves_relative_iris_independently_of_path(tmp_path):
    (tmp_path / "g.ttl").write_text(
        '@prefix : <#> . :a :r <b>, </m/01> ; <http://www.w3.org/2000/01/rdf-schema#label> "A" .'
    )
    assert load_facts(tmp_path / "g.ttl") == {("#a", "#r", "b"), ("#a", "#r", "/m/01")}
    assert gmh.load_dataset(tmp_path / "g.ttl").labels == {"#a": "A"}


def test_load_dataset_skips_quoted_n3_formula(tmp_path):
    (tmp_path / "g.n3").write_text("<a> <says> { <b> <r> <c> } .")
    assert load_facts(tmp_path / "g.n3") == {("a", "says", "_:g.1")}


def test_load_dataset_fetches_no_remote_rdf_resource(tmp_path):
    requested_paths = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/context"
        (tmp_path / "g.jsonld").write_text(json.dumps({"@context": url, "@id": "a"}))
        (tmp_path / "g.rdf").write_text(f'<!DOCTYPE r [<!ENTITY x SYSTEM "{url}">]><r>&x;</r>')
        for name, message in (("g.jsonld", "remote @context"), ("g.rdf", "not RDF/XML")):
            with pytest.raises(gmh.InputError, match=message):
                gmh.load_dataset(tmp_path / name)
        server.shutdown()
    assert not requested_paths


@pytest.mark.parametrize(
    ("literals", "expected"),
    [('"Köln"@de, "Koeln", "Cologne"@en-GB', "Cologne"), ('"Köln"@de, "Koeln"', "Koeln"), ('"Köln"@de', "Köln")],
)
def test_load_dataset_prefers_english_then_untagged_rdf_label(tmp_path, literals, expected):
    (tmp_path / "g.ttl").write_text(f"<a> <r> <b> ; <http://www.w3.org/2000/01/rdf-schema#label> {literals} .", "utf-8")
    assert gmh.load_dataset(tmp_path / "g.ttl").labels == {"a": expected}


def test_load_dataset_names_empty_iri_in_n_triples(tmp_path):
    assert write_and_load(tmp_path / "g.nt", "<> <r> <b> .\n") == {("<>", "r", "b")}
