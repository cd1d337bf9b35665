"""Reads every RDF syntax that pyoxigraph parses. Names are IRIs without their angle brackets."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
lazy import pyoxigraph as rdf

from gmh_jax.data.readers.table import Table
from gmh_jax.data.readers.text import get_suffix, open_text
from gmh_jax.errors import InputError

_LABEL_IRI = "http://www.w3.org/2000/01/rdf-schema#label"
_BATCH_SIZE = 2**16
_GENERATED_NODE_ID = re.compile("[0-9a-f]{24,32}")
"""The id of an anonymous node, which the parser draws at random on each read."""
_BASE_IRI = "gmh-relative://base/document/"
"""Relative IRIs resolve against this base, which is removed again so that names do not depend on the file's path."""
_BASE_IRI_PATTERN = r"^gmh-relative://base(/document/)?"


def read_rdf(path: Path, encoding: str | None) -> Table:
    """Reads the union of all graphs. The parser has no document loader, so it fetches no remote context or entity."""
    suffix = get_suffix(path)
    syntax = rdf.RdfFormat.from_extension("rdf" if suffix == ".owl" else suffix.removeprefix("."))
    assert syntax is not None
    is_line_based = syntax in (rdf.RdfFormat.N_TRIPLES, rdf.RdfFormat.N_QUADS)
    collector = _Collector(None if is_line_based else path.name.partition(".")[0])
    with open_text(path, encoding) as file:
        try:
            quads: Iterable[Any] = rdf.parse(file, syntax, base_iri=_BASE_IRI, lenient=True)
            if syntax == rdf.RdfFormat.N3:
                # N3 puts quoted formulas, which are not asserted, in named graphs.
                quads = (quad for quad in quads if isinstance(quad.graph_name, rdf.DefaultGraph))
            for first_quad in quads:
                collector.add_batch(itertools.chain([first_quad], itertools.islice(quads, _BATCH_SIZE)))
        except SyntaxError as error:
            raise _make_syntax_error(path, syntax.name, error) from None
    columns = [pa.chunked_array(chunks, pa.string()) for chunks in collector.chunks]
    if not is_line_based:
        columns = [pc.replace_substring_regex(column, _BASE_IRI_PATTERN, "") for column in columns]
    # The empty relative IRI denotes the document itself.
    columns = [pc.if_else(pc.equal(column, ""), "<>", column) for column in columns]
    labels = {re.sub(_BASE_IRI_PATTERN, "", name): label for name, (_, label) in collector.ranked_labels.items()}
    return Table(columns, str(path), syntax.name, skipped_counts={"literals": collector.literal_count}, labels=labels)


class _Collector:
    """Accumulates facts and labels. Anonymous nodes are numbered under `anonymous_prefix`, if the syntax has any."""

    def __init__(self, anonymous_prefix: str | None) -> None:
        self.chunks: list[list[pa.Array]] = [[], [], []]
        self.ranked_labels: dict[str, tuple[int, str]] = {}
        self.literal_count = 0
        self._anonymous_prefix = anonymous_prefix
        self._anonymous_names: dict[str, str] = {}

    def add_batch(self, quads: Iterable[Any]) -> None:
        names: list[str] = []
        iri_type = rdf.NamedNode
        node_types = (rdf.NamedNode, rdf.BlankNode)
        for quad in quads:
            subject, relation, tail = quad.subject, quad.predicate.value, quad.object
            head = subject.value if type(subject) is iri_type else self._get_blank_node_name(subject)
            if type(tail) in node_types:
                names += head, relation, tail.value if type(tail) is iri_type else self._get_blank_node_name(tail)
                continue
            self.literal_count += 1
            if relation == _LABEL_IRI and type(tail) is rdf.Literal and tail.value.strip():
                ranked_label = (_rank_language(tail.language), tail.value)
                if head not in self.ranked_labels or ranked_label[0] < self.ranked_labels[head][0]:
                    self.ranked_labels[head] = ranked_label
        for index, chunks in enumerate(self.chunks):
            chunks.append(pa.array(names[index::3], pa.string()))

    def _get_blank_node_name(self, node: Any) -> str:
        if self._anonymous_prefix is None or not _GENERATED_NODE_ID.fullmatch(node.value):
            return str(node)
        next_name = f"_:{self._anonymous_prefix}.{len(self._anonymous_names) + 1}"
        return self._anonymous_names.setdefault(node.value, next_name)


def _rank_language(language: str | None) -> int:
    """Ranks English first, then regional English, then untagged literals, then other languages."""
    if language is None:
        return 2
    if language.lower() == "en":
        return 0
    return 1 if language.lower().startswith("en-") else 3


def _make_syntax_error(path: Path, syntax_name: str, error: SyntaxError) -> InputError:
    if "remote context" in error.msg:
        return InputError(
            f"{path} refers to a remote @context, which is never fetched. Copy the context into the file."
        )
    location = f"{path}, line {error.lineno}" if error.lineno else path
    return InputError(
        f"{location}: not {syntax_name} ({error.msg}). Correct it, or give the file the suffix of its RDF syntax."
    )
