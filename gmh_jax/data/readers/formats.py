"""The file suffixes of the supported formats, and the errors for unsupported ones."""

import re
from pathlib import Path

from gmh_jax.data.readers.text import get_suffix
from gmh_jax.errors import InputError

TEXT_SUFFIXES = (".txt", ".tsv", ".csv", ".sif")
PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
RDF_SUFFIXES = (".nt", ".nq", ".ttl", ".trig", ".n3", ".rdf", ".owl", ".jsonld")
FACT_SUFFIXES = (*TEXT_SUFFIXES, *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES, *JSON_LINES_SUFFIXES, *RDF_SUFFIXES)

_EXPORT_REMEDY = "Save it as CSV, TSV, a workbook, JSON Lines, Parquet or RDF."
_JSON_REMEDY = f"Rename it to .jsonl if it has one record per line, or to .jsonld if it is JSON-LD. {_EXPORT_REMEDY}"
_XML_REMEDY = f"Rename it to .rdf if it is RDF/XML. {_EXPORT_REMEDY}"
_ARCHIVE_SUFFIXES = ".zip .tar .tgz .7z .rar .bz2 .xz .zst .lz4"
_OTHER_SUFFIXES = (
    ".graphml .gexf .gml .gephi .dot .obo .ofn .owx .hdt .cypher .sql .db .sqlite .duckdb .feather .arrow .orc .avro"
    " .h5 .hdf5 .npy .npz .pt .pkl .pickle .rds .mat .numbers .doc .docx .pdf .htm .html .yaml .yml"
)
_REMEDY_BY_UNSUPPORTED_SUFFIX = {
    ".json": _JSON_REMEDY,
    ".xml": _XML_REMEDY,
    **dict.fromkeys(_ARCHIVE_SUFFIXES.split(), "Extract it first; only gzip (.gz) is decompressed."),
    **dict.fromkeys(_OTHER_SUFFIXES.split(), _EXPORT_REMEDY),
}
_STRUCTURED_TEXT = (
    (r'\s*(\[\s*)?\{\s*"[^"]*"\s*:|\s*\[\s*(\[\s*)?"[^"]*"\s*,|\s*[\[{]\s*$', "JSON", _JSON_REMEDY),
    (r"\s*<\?xml\s", "XML", _XML_REMEDY),
    (r"\s*(@prefix|@base|PREFIX)\s[^<]*<", "Turtle", "Rename it to .ttl."),
    (r"(<[^\s>]+> +){3,4}\.\s*$", "N-Triples or N-Quads", "Rename it to .nt or .nq."),
)


def check_suffix(path: Path) -> None:
    """Rejects the suffixes of known unsupported formats. Any other unknown suffix is read as delimited text."""
    if remedy := _REMEDY_BY_UNSUPPORTED_SUFFIX.get(get_suffix(path)):
        raise InputError(f"{path}: cannot read {get_suffix(path)} files, as the format is not supported. {remedy}")


def check_delimited_content(path: Path, first_line: str) -> None:
    """Rejects structured text, whose punctuation would otherwise be split into names."""
    for pattern, format_name, remedy in _STRUCTURED_TEXT:
        if re.match(pattern, first_line[:1000]):
            raise InputError(f"{path} holds {format_name}, but its suffix selects the delimited text format. {remedy}")
