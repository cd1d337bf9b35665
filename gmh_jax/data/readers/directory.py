"""Reads a directory of splits: the native layout, which MINERVA and PyKEEN share, inductive ones, and other tools'."""

import logging
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from gmh_jax.data.readers import column_order
from gmh_jax.data.readers.dispatch import is_output_header
from gmh_jax.data.readers.facts import read_facts, require_facts
from gmh_jax.data.readers.formats import FACT_SUFFIXES
from gmh_jax.data.readers.layouts import Tables, detect_layout
from gmh_jax.data.readers.options import FileOptions
from gmh_jax.data.readers.parquet import is_parquet_directory
from gmh_jax.data.readers.table import Table
from gmh_jax.data.readers.text import get_stem, get_suffix, list_directory
from gmh_jax.data.split_names import (
    INDUCTIVE_SPLIT_NAMES,
    INFERENCE_GRAPH_NAMES,
    SPLIT_ALIASES,
    get_canonical_split_name,
    is_negative_split,
)
from gmh_jax.errors import InputError, format_option

_log = logging.getLogger(__name__)


class SplitTables(NamedTuple):
    tables: Tables
    description: str
    inference_tables: Tables | None = None  # An inductive dataset's inference graph, as "train", and its splits.


def read_directory(directory: Path, options: FileOptions) -> SplitTables:
    """Reads every split in `directory`. Files of names take precedence over the id files generated from them."""
    paths = _find_split_paths(directory)
    layout = detect_layout(directory)
    if "train" in paths:
        tables = _read_splits(paths, options)
        kind = "a MINERVA directory" if (directory / "vocab").is_dir() else "a directory of splits (as PyKEEN's)"
        description = f"{kind}, {tables['train'].description}"
        if layout and tables["train"].is_order_assumed:
            _check_same_columns(tables["train"], layout.read(directory, options.encoding)["train"])
    elif layout:
        tables = layout.read(directory, options.encoding)
        description = layout.description
    else:
        examples = ", ".join(path.name for candidates in list(paths.values())[:3] for path in candidates)
        hint = f", such as one of {examples}" if examples else ""
        raise InputError(
            f"{directory / 'train.txt'} is missing, and the directory is not one of MultiHopKG, OpenKE, LibKGE, PyKEEN"
            f" or ULTRA. Add it, or specify one file of facts with {format_option('data')}{hint}."
        )
    for name in ("train", "valid", "graph"):
        if name in tables:
            require_facts(tables[name])
    for name in ("valid", "test", "graph"):
        if name in tables:
            _check_same_columns(tables[name], tables["train"])
    if inductive := _separate_inference_graph(tables):
        return inductive
    graph_note = f"; the graph is {Path(tables['graph'].source).name}" if "graph" in tables else ""
    return SplitTables(tables, description + graph_note)


def _find_split_paths(directory: Path) -> dict[str, list[Path]]:
    paths: dict[str, list[Path]] = {}
    for path in list_directory(directory):
        is_table = get_suffix(path) in FACT_SUFFIXES if path.is_file() else is_parquet_directory(path)
        # Excel's lock files start with ~$.
        if not is_table or path.name.startswith((".", "~$")):
            continue
        if is_negative_split(get_stem(path)):
            _log.info("%s holds false triples, judging by its name, so it is not read.", path)
        else:
            paths.setdefault(get_stem(path), []).append(path)
    for name, aliases in SPLIT_ALIASES.items():
        for alias in (*aliases, name.capitalize()):
            if name not in paths and alias in paths:
                paths[name] = paths.pop(alias)
    if "train" in paths and "graph" in paths:
        # A graph.csv beside train.txt is more likely an export than the graph to walk.
        suffixes = (".txt", get_suffix(_select_path(paths["train"])))
        paths["graph"] = [path for path in paths["graph"] if get_suffix(path) in suffixes]
    return {name: candidates for name, candidates in paths.items() if candidates}


def _read_splits(paths: dict[str, list[Path]], options: FileOptions) -> Tables:
    """Reads the splits. One with the same header as the training file, or also without one, reuses its columns."""
    train = read_facts(_select_path(paths["train"]), options)
    order = column_order.infer_column_order(train)
    tables = {"train": column_order.reorder_columns(train, order)}
    is_inductive = not paths.keys().isdisjoint(INDUCTIVE_SPLIT_NAMES)
    for name, candidates in paths.items():
        if name in ("train", "labels") or name.endswith("2id"):
            continue
        is_required = name in SPLIT_ALIASES or name.startswith(("valid_", "test_"))
        is_required |= is_inductive and name in (*INDUCTIVE_SPLIT_NAMES, *INFERENCE_GRAPH_NAMES)
        try:
            table = read_facts(_select_path(candidates), options, train)
        except InputError:
            # Directories also hold licences and notes.
            if is_required:
                raise
            continue
        if name in ("valid", "test"):
            _check_shared_first_row(train, table)
        table = column_order.reorder_columns(table, order)
        shares_relations = (_shares_values(table.columns[1], other.columns[1]) for other in tables.values())
        if is_required or (not is_output_header(table.header) and any(shares_relations)):
            tables[name] = table
    return tables


def _separate_inference_graph(tables: Tables) -> SplitTables | None:
    """Assigns each split to the graph that holds more of its entities. Returns None if there is only one graph."""
    graph_name = next((name for name in INFERENCE_GRAPH_NAMES if name in tables), None)
    if graph_name is None or "graph" in tables:
        return None
    training = {"train": tables["train"]}
    inference = {"train": require_facts(tables[graph_name])}
    for name, table in tables.items():
        if name not in ("train", graph_name):
            training_count = _count_covered_facts(table, training["train"])
            inference_count = _count_covered_facts(table, inference["train"])
            has_inference_name = name in INDUCTIVE_SPLIT_NAMES and not name.startswith("transductive")
            is_inference = has_inference_name if inference_count == training_count else inference_count > training_count
            splits = inference if is_inference else training
            canonical_name = get_canonical_split_name(name)
            splits[name if canonical_name in splits else canonical_name] = table
    if inference.keys().isdisjoint(("valid", "test")):
        return None
    description = f"an inductive directory, {tables['train'].description}"
    return SplitTables(
        training, f"{description}; the inference graph is {Path(inference['train'].source).name}", inference
    )


def _count_covered_facts(table: Table, graph: Table) -> int:
    """Counts the facts of `table` whose head and tail both occur in `graph`."""
    entities = pa.chunked_array(graph.columns[0].chunks + graph.columns[2].chunks).unique()
    return pc.sum(pc.and_(*(pc.is_in(column, entities) for column in table.columns[::2])), min_count=0).as_py()


def _select_path(candidates: list[Path]) -> Path:
    """Returns the file of a split, preferring a .txt file among several `candidates`."""
    preferred = [path for path in candidates if path.suffix == ".txt"] or candidates
    if len(preferred) > 1:
        raise InputError(f"{candidates[0]} and {candidates[1].name} are both the same split. Move or rename one.")
    return preferred[0]


def _check_shared_first_row(train: Table, table: Table) -> None:
    """Rejects a row that begins both splits and whose names occur nowhere else: it is probably a header."""
    if not train.is_order_assumed or min(len(train), len(table)) < 2:
        return
    first_rows = [[column[0] for column in split.columns] for split in (train, table)]
    if first_rows[0] == first_rows[1] and column_order.is_first_row_isolated(train):
        raise column_order.make_unknown_header_error(train)


def _check_same_columns(table: Table, reference: Table) -> None:
    """Rejects a `table` that has the relations of `reference` only in its head or tail column."""
    in_head, in_relation, in_tail = (_shares_values(column, reference.columns[1]) for column in table.columns)
    if not in_relation and (in_head or in_tail):
        raise InputError(
            f"{table.source} has relations where {reference.source} has entities."
            " Check that both files have the same columns, and specify any order other than head, relation, tail with"
            f" {format_option('columns')}."
        )


def _shares_values(column: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.is_in(column, other.unique())).as_py())
