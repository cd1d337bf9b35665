import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from gmh_jax.output.diagram import render_dot, render_svg

HEAD = '<b>"A" & B</b>'
INTERMEDIATE = "ends in \\N &lt; \\"
TAIL = "bell\x07"
ESCAPED_TAIL = "bell\\x07"
LONG_RELATION = "q" * 70
FACT = {
    "head": HEAD,
    "relation": "r]];",
    "tail": TAIL,
    "confidence": 0.25,
    "known": False,
    "embedding_only": False,
    "paths": [[[HEAD, "p", INTERMEDIATE], [TAIL, LONG_RELATION, INTERMEDIATE]]],
}


def test_render_svg_escapes_names():
    svg = ElementTree.fromstring(render_svg(FACT))
    tags = {element.tag.partition("}")[2] for element in svg.iter()}
    assert tags == {"svg", "title", "rect", "path", "text", "tspan"}
    texts = {"".join(text.itertext()) for text in svg.findall("{*}text")}
    assert texts == {HEAD, INTERMEDIATE, ESCAPED_TAIL, "p", LONG_RELATION, "r]];(confidence 25%)"}


def test_render_svg_marks_fact_without_paths():
    assert "(no path)" in render_svg(FACT | {"paths": []})


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_render_dot_preserves_names_and_edge_directions():
    process = subprocess.run(["dot", "-Tjson"], input=render_dot(FACT), capture_output=True, text=True, check=True)
    graph = json.loads(process.stdout)

    def get_label(element):
        return next(operation["text"] for operation in element["_ldraw_"] if "text" in operation)

    names = list(map(get_label, graph["objects"]))
    assert {(names[edge["tail"]], get_label(edge), names[edge["head"]]) for edge in graph["edges"]} == {
        (HEAD, "p", INTERMEDIATE),
        (ESCAPED_TAIL, LONG_RELATION, INTERMEDIATE),
        (HEAD, "r]]; (confidence 25%)", ESCAPED_TAIL),
    }
