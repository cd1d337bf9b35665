"""The column names of common export formats, and the schema of each kind of input file."""

import re
from collections.abc import Callable
from typing import NamedTuple

from gmh_jax.data.readers.options import format_columns_option

NAME_SUFFIXES = ("", "id", "index", "iri", "uri", "entity", "node", "nodeid", "name", "label")
"""Any of these may follow a column name. Of columns that differ only in the suffix, the earlier one is preferred."""

ENDPOINT_PAIRS = (
    ("head", "tail"),
    ("subject", "object"),
    ("subj", "obj"),
    ("source", "target"),
    ("source", "destination"),
    ("from", "to"),
    ("src", "dst"),
    ("entity1", "entity2"),
    ("node1", "node2"),
    ("start", "end"),
    ("outv", "inv"),
    ("participanta", "participantb"),
)
RELATION_NAMES = (
    *("relation", "predicate", "relationship", "relationtype", "relationshiptype", "edgetype", "edgelabel", "rel"),
    *("reltype", "pred", "metaedge", "interaction", "interactiontype"),
)
GENERIC_RELATION_NAMES = ("type", "label", "kind", "property", "edge")
"""These also name other attributes, so they rank below `RELATION_NAMES`."""

STANDARD_HEADERS = (
    ("head", "relation", "tail"),
    ("subject", "predicate", "object"),  # RDF, KGX
    ("subject", "edgelabel", "object"),  # KGX 0.x
    ("node1", "label", "node2"),  # KGTK
    (":start_id", ":type", ":end_id"),  # neo4j-admin
    ("_start", "_type", "_end"),  # Neo4j APOC
    ("~from", "~label", "~to"),  # Gremlin
)
"""Formats that reserve these names, so that any other column is an attribute."""
ABBREVIATED_HEADERS = (("h", "r", "t"), ("s", "p", "o"), ("s", "r", "o"))

VERDICT_NAME = "verdict"
NEGATION_NAMES = ("negated", "isnegated", "negation", "rejected", "isrejected")
STATUS_NAMES = ("status", "decision", "review", "reviewstatus")
QUALIFIER_NAME = "qualifier"
CLASS_NAME = "label"
MARKER_NAMES = (VERDICT_NAME, *NEGATION_NAMES, *STATUS_NAMES, QUALIFIER_NAME, CLASS_NAME)
"""Columns that can mark a row as not being a fact."""

_NEO4J_FIELD = re.compile(r"[^:]*(:(?:START_ID|END_ID|TYPE|ID|LABEL))(?:\((?P<id_space>.*)\))?(?:\{.*\})?")
_PROPERTY_TYPE = re.compile(r":(string|boolean|bool)$", re.IGNORECASE)


class Schema(NamedTuple):
    """The roles that the columns of one kind of file must fill."""

    roles: tuple[str, ...]
    names: tuple[tuple[str, ...], ...]  # Per role, the accepted column names, in order of preference.
    required_count: int  # A row may end after this many roles.
    format_remedy: Callable[[], str]  # Returns the end of the error message for unrecognised columns.
    has_attributes: bool = False  # Whether the other columns under a header are read too.
    requires_header: bool = False  # Unless the user gives positions.

    @property
    def is_triple(self) -> bool:
        return "relation" in self.roles


_HEAD_NAMES, _TAIL_NAMES = (tuple(dict.fromkeys(names)) for names in zip(*ENDPOINT_PAIRS, strict=True))

FACTS = Schema(
    ("head", "relation", "tail"),
    (_HEAD_NAMES, RELATION_NAMES + GENERIC_RELATION_NAMES, _TAIL_NAMES),
    3,
    lambda: (
        "Specify the head, relation and tail columns, in that order, by name with"
        f" {format_columns_option(['NAME'] * 3)} or by position, as in {format_columns_option([1, 2, 3])}, or give"
        " the file the header head, relation, tail."
    ),
)
PAIRS = Schema(
    ("head", "tail"),
    (_HEAD_NAMES, _TAIL_NAMES),
    2,
    lambda: "With a given relation, a table has two columns. If it has more, give those the header head, tail.",
)
VERDICTS = FACTS._replace(format_remedy=lambda: "Give the file the header head, relation, tail, verdict.")
LABELS = Schema(
    ("name", "label"),
    (("id", "entity", "name", "iri", "uri"), ("label", "name", "title")),
    1,
    lambda: "Name the columns id and label.",
)
CANDIDATES = Schema(("name",), (("candidate", "candidates"),), 1, lambda: "Write one name per line.")


def get_reserved_name(cell: str) -> str:
    """Returns the header cell in lower case with its sigil: ":start_id" for "person:START_ID(Person)"."""
    field = _NEO4J_FIELD.fullmatch(cell)
    return (field[1] if field else _PROPERTY_TYPE.sub("", cell)).casefold()


def get_id_space(cell: str) -> str | None:
    """Returns the Neo4j ID space of a header cell: "Person" for ":START_ID(Person)"."""
    field = _NEO4J_FIELD.fullmatch(cell)
    return field["id_space"] if field else None


def normalise_column_name(cell: str) -> str:
    """Returns the letters and digits of the header cell, in lower case."""
    return re.sub(r"[\W_]", "", get_reserved_name(cell))
