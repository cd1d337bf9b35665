"""Diagrams of an explained fact, as SVG or Graphviz DOT.

The SVG has the head at the top and the tail at the bottom. Its first column is the explained fact, and each further
column is one path.
"""

import re
import unicodedata
from xml.etree.ElementTree import Element, SubElement, tostring

from gmh_jax.output.formatting import (
    TRIPLE_KEYS,
    Record,
    Step,
    escape_control_characters,
    format_missing_path,
    format_status,
    get_answer_steps,
    get_display_label,
    get_path_labels,
)

# In pixels.
_COLUMN_WIDTH = 236
_MARGIN = 10
_LINE_HEIGHT = 16

_CHARACTERS_PER_COLUMN = 28

_TEXT_COLOUR = "#1f2933"
_FACT_COLOUR = "#b4460a"
_BACKGROUND_COLOUR = "#ffffff"
_ENDPOINT_COLOUR = "#e6eef7"


def render_svg(fact: Record) -> str:
    """Returns an SVG document of `fact`, a result of `Reasoner.explain`."""
    fact_step = Step(f"{get_display_label(fact, 'relation')}\n({format_status(fact)})", False, "")
    columns = [[fact_step], *get_answer_steps(fact["head"], fact)]
    width = _COLUMN_WIDTH * max(len(columns), 2)
    svg = Element("svg", {"font-family": "system-ui, sans-serif", "font-size": "13", "text-anchor": "middle"})
    SubElement(svg, "title").text = " ".join(get_display_label(fact, key) for key in TRIPLE_KEYS)
    background = _add_element(svg, "rect", width=width, fill=_BACKGROUND_COLOUR)

    top = _draw_node(svg, get_display_label(fact, "head"), 0, width, _MARGIN, is_endpoint=True)
    bottom = top + max(map(_compute_min_column_height, columns))
    for index, steps in enumerate(columns):
        _draw_column(svg, steps, index * _COLUMN_WIDTH, top, bottom, is_explained_fact=index == 0)
    if not fact["paths"]:
        _draw_text(svg, _wrap_text(format_missing_path(fact)), 1.5 * _COLUMN_WIDTH, (top + bottom) / 2, _TEXT_COLOUR)
    height = _draw_node(svg, get_display_label(fact, "tail"), 0, width, bottom, is_endpoint=True) + _MARGIN

    background.set("height", f"{height:g}")
    svg.attrib |= {
        "xmlns": "http://www.w3.org/2000/svg",
        "role": "img",
        "width": str(width),
        "height": f"{height:g}",
        "viewBox": f"0 0 {width} {height:g}",
    }
    return tostring(svg, "unicode") + "\n"


def render_dot(fact: Record) -> str:
    """Returns a Graphviz graph of `fact`, a result of `Reasoner.explain`. Paths share their nodes and edges."""
    node_labels = {fact[key]: get_display_label(fact, key) for key in ("head", "tail")}
    edge_labels: dict[tuple[str, str, str], str] = {}
    for path, labels in zip(fact["paths"], get_path_labels(fact), strict=True):
        for (head, relation, tail), (head_label, relation_label, tail_label) in zip(path, labels, strict=True):
            node_labels[head] = escape_control_characters(head_label)
            node_labels[tail] = escape_control_characters(tail_label)
            edge_labels[head, relation, tail] = escape_control_characters(relation_label)
    node_ids = {name: f"n{index}" for index, name in enumerate(node_labels)}

    def format_edge(head: str, tail: str, label: str, attributes: str = "") -> str:
        return f"{node_ids[head]} -> {node_ids[tail]} [label={_quote_dot_label(label)}{attributes}]"

    fact_label = f"{get_display_label(fact, 'relation')} ({format_status(fact)})"
    statements = [
        "node [shape=box, style=rounded]",
        *(f"{node_ids[name]} [label={_quote_dot_label(label)}]" for name, label in node_labels.items()),
        *(format_edge(head, tail, label) for (head, _, tail), label in edge_labels.items()),
        format_edge(fact["head"], fact["tail"], fact_label, f', style=dashed, color="{_FACT_COLOUR}"'),
    ]
    return "digraph {\n" + "".join(f"  {statement};\n" for statement in statements) + "}\n"


DIAGRAM_RENDERERS = {".svg": render_svg, ".dot": render_dot, ".gv": render_dot}


def _quote_dot_label(label: str) -> str:
    """Also escapes backslashes and ampersands, since Graphviz interprets escape sequences and HTML entities."""
    return '"' + label.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'


def _draw_column(
    svg: Element, steps: list[Step], left: float, top: float, bottom: float, is_explained_fact: bool
) -> None:
    """Draws the edges and intermediate nodes of one path, stretched from `top` to `bottom`."""
    x = left + _COLUMN_WIDTH / 2
    colour = _FACT_COLOUR if is_explained_fact else _TEXT_COLOUR
    padding = (bottom - top - _compute_min_column_height(steps)) / len(steps)
    edge_top = top
    for index, step in enumerate(steps):
        lines = _wrap_text(step.relation, keep_newlines=is_explained_fact)
        edge_bottom = edge_top + _compute_edge_height(lines) + padding
        middle = (edge_top + edge_bottom) / 2
        half_gap = _LINE_HEIGHT * len(lines) / 2 + 2
        segments = f"M{x:g} {edge_top:g}V{middle - half_gap:g}M{x:g} {middle + half_gap:g}V{edge_bottom:g}"
        edge = _add_element(svg, "path", d=segments, stroke=colour)
        if is_explained_fact:
            edge.set("stroke-dasharray", "4 3")
        arrowhead = f"M{x:g} {edge_top:g}l-5 9h10z" if step.is_inverse else f"M{x:g} {edge_bottom:g}l-5 -9h10z"
        _add_element(svg, "path", d=arrowhead, fill=colour)
        _draw_text(svg, lines, x, middle, colour)
        if index < len(steps) - 1:
            edge_top = _draw_node(svg, step.entity, left, _COLUMN_WIDTH, edge_bottom)


def _draw_node(svg: Element, label: str, left: float, width: float, top: float, is_endpoint: bool = False) -> float:
    """Draws an entity's box, and returns the y coordinate of its bottom."""
    lines = _wrap_text(label, int(_CHARACTERS_PER_COLUMN * width / _COLUMN_WIDTH))
    height = _compute_node_height(lines)
    bounds = {"x": left + _MARGIN, "y": top, "width": width - 2 * _MARGIN, "height": height}
    fill = _ENDPOINT_COLOUR if is_endpoint else _BACKGROUND_COLOUR
    _add_element(svg, "rect", **bounds, rx=6, fill=fill, stroke=_TEXT_COLOUR)
    text = _draw_text(svg, lines, left + width / 2, top + height / 2, _TEXT_COLOUR)
    text.set("font-weight", "600" if is_endpoint else "400")
    return top + height


def _draw_text(svg: Element, lines: list[str], x: float, y: float, colour: str) -> Element:
    """Draws `lines` centred on (`x`, `y`)."""
    text = _add_element(svg, "text", fill=colour)
    for index, line in enumerate(lines):
        baseline = y + _LINE_HEIGHT * (index - (len(lines) - 1) / 2) + 4
        _add_element(text, "tspan", x=x, y=baseline).text = line
    return text


def _add_element(parent: Element, tag: str, **attributes: str | float) -> Element:
    strings = {name: value if isinstance(value, str) else f"{value:g}" for name, value in attributes.items()}
    return SubElement(parent, tag, strings)


def _compute_min_column_height(steps: list[Step]) -> float:
    edges_height = sum(_compute_edge_height(_wrap_text(step.relation, keep_newlines=True)) for step in steps)
    return edges_height + sum(_compute_node_height(_wrap_text(step.entity)) for step in steps[:-1])


def _compute_edge_height(lines: list[str]) -> float:
    return _LINE_HEIGHT * len(lines) + 40


def _compute_node_height(lines: list[str]) -> float:
    return _LINE_HEIGHT * len(lines) + 14


def _wrap_text(text: str, max_width: int = _CHARACTERS_PER_COLUMN, keep_newlines: bool = False) -> list[str]:
    """Returns the escaped lines of `text`, broken after spaces and IRI punctuation where possible."""
    lines = []
    for paragraph in text.split("\n") if keep_newlines else [text]:
        lines.append("")
        for word in re.findall(r"[^ /_.#]*[ /_.#]*", escape_control_characters(paragraph)):
            tokens = [word] if _measure_text_width(word) <= max_width else list(word)
            for token in tokens:
                if lines[-1] and _measure_text_width(lines[-1] + token) > max_width:
                    lines.append("")
                lines[-1] += token
    return lines


def _measure_text_width(text: str) -> int:
    """Returns the number of characters in `text`, counting wide East Asian ones twice."""
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
