"""Reads the dataset directories of MultiHopKG, OpenKE, LibKGE and PyKEEN into one table per split."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from gmh_jax.data.readers.column_names import LABELS
from gmh_jax.data.readers.dispatch import read_raw_table
from gmh_jax.data.readers.facts import read_facts
from gmh_jax.data.readers.options import FileOptions
from gmh_jax.data.readers.table import Table, is_filled
from gmh_jax.errors import InputError

Tables = dict[str, Table]
"""Tables by split name: "train", "graph", "valid", "test" and others."""

_SPLIT_NAMES = ("train", "valid", "test")
_VOCABULARY_KINDS = ("entity", "relation")
_RELATION_LAST_COLUMNS = ("1", "3", "2")
_ID_FIRST_COLUMNS = ("1", "2")
_NAME_FIRST_COLUMNS = ("2", "1")
_MULTIHOPKG_FILE_NAMES = {
    "train": ("train.triples", "train.dev.triples"),
    "graph": ("raw.kb", "train.large.triples", "train.dev.large.triples"),
    "valid": ("dev.triples",),
    "test": ("test.triples",),
}
"""Per split, in order of preference. The train.dev files include the validation facts, which encoding removes."""


class Layout(NamedTuple):
    description: str
    marker_files: tuple[str, ...]  # Any of these relative paths identifies the layout.
    read: Callable[[Path, str | None], Tables]  # Takes the directory and the text encoding.


def detect_layout(directory: Path) -> Layout | None:
    """Returns the first layout that has a marker file in `directory`."""
    matches = (layout for layout in _LAYOUTS if any((directory / name).exists() for name in layout.marker_files))
    return next(matches, None)


def read_openke(directory: Path, encoding: str | None) -> Tables:
    """Reads an OpenKE directory, in which each file starts with its row count."""
    options = FileOptions(_RELATION_LAST_COLUMNS, encoding=encoding, has_count_line=True)
    map_options = dataclasses.replace(options, columns=_NAME_FIRST_COLUMNS)
    id_maps = [_read_id_map(directory / f"{kind}2id.txt", map_options) for kind in _VOCABULARY_KINDS]
    return _read_id_splits({name: directory / f"{name}2id.txt" for name in _SPLIT_NAMES}, options, *id_maps)


def _read_multihopkg(directory: Path, encoding: str | None) -> Tables:
    """Reads a MultiHopKG directory, whose graph is the union of raw.kb and the training facts."""
    options = FileOptions(_RELATION_LAST_COLUMNS, "\t", encoding)
    tables = {}
    for split_name, file_names in _MULTIHOPKG_FILE_NAMES.items():
        if paths := [directory / name for name in file_names if (directory / name).exists()]:
            tables[split_name] = read_facts(paths[0], options)
    if "graph" in tables:
        tables["graph"] = _append_missing_rows(tables["graph"], tables["train"])
    return tables


def _read_libkge(directory: Path, encoding: str | None) -> Tables:
    map_options = FileOptions(_ID_FIRST_COLUMNS, encoding=encoding)
    id_maps = [_read_id_map(directory / f"{kind}_ids.del", map_options) for kind in _VOCABULARY_KINDS]
    paths = {name: directory / f"{name}.del" for name in _SPLIT_NAMES}
    return _read_id_splits(paths, FileOptions(delimiter="\t", encoding=encoding), *id_maps)


def _read_pykeen(directory: Path, encoding: str | None) -> Tables:
    """Reads a saved dataset, which has one subdirectory per split, or a saved triples factory, which is one split."""
    train_directory = directory / "training" if (directory / "training").is_dir() else directory
    map_options = FileOptions(_ID_FIRST_COLUMNS, encoding=encoding)
    id_maps = [_read_id_map(train_directory / f"{kind}_to_id.tsv.gz", map_options) for kind in _VOCABULARY_KINDS]
    subdirectories = {"train": train_directory, "valid": directory / "validation", "test": directory / "testing"}
    paths = {name: subdirectory / "numeric_triples.tsv.gz" for name, subdirectory in subdirectories.items()}
    return _read_id_splits(paths, FileOptions(delimiter="\t", encoding=encoding), *id_maps)


def _append_missing_rows(table: Table, other: Table) -> Table:
    """Appends the rows of `other` that `table` lacks."""
    keys = pc.binary_join_element_wise(*table.columns, "\t")
    other_keys = pc.binary_join_element_wise(*other.columns, "\t")
    is_missing = pc.invert(pc.is_in(other_keys, keys))
    columns = [
        pa.chunked_array(column.chunks + other_column.filter(is_missing).chunks, pa.string())
        for column, other_column in zip(table.columns, other.columns, strict=True)
    ]
    return dataclasses.replace(table, columns=columns, row_numbers=None)


def _read_id_map(path: Path, options: FileOptions) -> Table:
    """Returns the columns (id, name), without the rows whose name is empty."""
    raw = read_raw_table(path, LABELS, options)
    table = raw.select_columns(raw.match.mappings[0].indices)
    return table.filter_rows(is_filled(table.columns[1]))


def _read_id_splits(paths: dict[str, Path], options: FileOptions, entity_map: Table, relation_map: Table) -> Tables:
    """Reads those of `paths` that exist, and replaces their ids by names."""
    tables = {}
    for split_name, path in paths.items():
        if split_name == "train" or path.exists():
            table = read_facts(path, options)
            id_maps = (entity_map, relation_map, entity_map)
            columns = [_decode_column(table, index, id_map) for index, id_map in enumerate(id_maps)]
            tables[split_name] = dataclasses.replace(table, columns=columns)
    return tables


def _decode_column(table: Table, column_index: int, id_map: Table) -> pa.ChunkedArray:
    ids = table.columns[column_index]
    map_rows = pc.index_in(ids, id_map.columns[0])
    if map_rows.null_count:
        row = pc.index(map_rows.is_null(), True).as_py()
        raise InputError(
            f"{table.format_location(row)}: the id {ids[row].as_py()!r} is not in {id_map.source}."
            " Use the id files that were written with these facts."
        )
    return id_map.columns[1].take(map_rows)


_LAYOUTS = (
    Layout("a MultiHopKG directory (head, tail, relation)", _MULTIHOPKG_FILE_NAMES["train"], _read_multihopkg),
    Layout("an OpenKE directory (ids of head, tail, relation)", ("train2id.txt",), read_openke),
    Layout("a LibKGE directory (ids of head, relation, tail)", ("train.del",), _read_libkge),
    Layout(
        "a PyKEEN directory (ids of head, relation, tail)",
        ("training/numeric_triples.tsv.gz", "numeric_triples.tsv.gz"),
        _read_pykeen,
    ),
)
