"""Loads a dataset from a file, a directory, a benchmark name, a data frame or a list of triples."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, Protocol

from gmh_jax.data.analysis.summary import DatasetSummary, summarise_dataset
from gmh_jax.data.benchmarks import fetch_benchmark, list_benchmark_names
from gmh_jax.data.dataset import Dataset, build_dataset
from gmh_jax.data.encoding import encode_tables
from gmh_jax.data.evaluation_data import exclude_trained_facts, extend_split, has_trained_facts
from gmh_jax.data.permissions import add_source_paths
from gmh_jax.data.property_encoding import add_attributes, add_nodes
from gmh_jax.data.readers.directory import SplitTables, read_directory
from gmh_jax.data.readers.edge_files import EdgeSource, drop_unnamed_header, parse_extra_data, read_edge_source
from gmh_jax.data.readers.labels import read_labels
from gmh_jax.data.readers.nodes import NodeTable, read_nodes
from gmh_jax.data.readers.options import FileOptions, Names, make_file_options, make_pair_options, parse_names
from gmh_jax.data.readers.parquet import is_parquet_directory
from gmh_jax.data.readers.table import Table, concatenate_tables
from gmh_jax.data.splitting import hold_out_splits, limit_relations
from gmh_jax.data.triples import Triple
from gmh_jax.errors import InputError, format_option, format_options

_LABELS_FILE_NAME = "labels.tsv"

_log = logging.getLogger(__name__)


class DataFrame(Protocol):
    """A pandas, Polars or Arrow table. `readers.frames.is_frame` is the runtime check."""

    @property
    def columns(self) -> object: ...


Source = Dataset | str | os.PathLike[str] | Iterable[Triple] | DataFrame


def load_dataset(
    source: Source,
    *,
    columns: Names | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    labels: Any = None,
    relations: Names | None = None,
    split_seed: int | None = None,
    entities: Any = None,
    entity_columns: Names | None = None,
    extra_data: Any = None,
    default_relation: str | None = None,
) -> Dataset:
    """Reads a knowledge graph, and holds out the splits that it lacks.

    From a source without splits, a tenth of the facts is held out for validation and a tenth for testing, at most
    10,000 each. From a directory with neither a validation split nor a separate graph, only the validation facts
    are. Nothing is held out of a graph that is too small.

    Args:
      source: the path of a file of facts or of a directory of splits, a benchmark name, a data frame, an iterable of
        (head, relation, tail) names, or a Dataset to label or limit. An existing directory takes precedence over a
        benchmark of the same name. A benchmark is downloaded on first use.
      columns: the head, relation and tail columns, by name or by 1-based position; by default they are inferred.
      delimiter: the character between the cells of a text file, or "tab"; by default it is inferred.
      encoding: the encoding of the text files; by default UTF-8.
      labels: a file, data frame or dictionary of names and their display labels; by default labels.tsv in the
        directory or beside the file.
      relations: limits training queries and evaluation to these relations. The graph keeps all relations.
      split_seed: the seed of the automatic split; by default 0.
      entities: a node table, as a file or data frame, with the id, name and type of each entity.
      entity_columns: its id, name and type columns, by name or position; by default they are inferred.
      extra_data: further edge files or data frames of the same graph: a list, in which "RELATION=FILE" is a file of
        two columns, or a dictionary of such tables by relation.
      default_relation: the relation of every row of `source`, which then has two columns.

    Returns:
      The dataset, which `gmh.train`, `gmh.evaluate` and `gmh.inspect` accept in place of a path.

    Raises:
      InputError: if `source` is missing or malformed, or an argument is invalid.
    """
    if split_seed is not None and (not isinstance(split_seed, int) or split_seed < 0):
        raise InputError(f"{format_option('split_seed')} must be a whole number of at least 0, not {split_seed!r}.")
    if entity_columns is not None and entities is None:
        raise InputError(f"{format_option('entity_columns')} describes {format_option('entities')}, which is not set.")
    if isinstance(source, Dataset):
        if any(value is not None for value in (columns, delimiter, split_seed, entities, extra_data, default_relation)):
            raise InputError(
                "columns, delimiter, split_seed, entities, extra_data and default_relation do not apply to a Dataset."
                " Pass them to load_dataset with the path."
            )
        data, default_labels = source, None
    else:
        options = (make_file_options if default_relation is None else make_pair_options)(columns, delimiter, encoding)
        extra_sources = parse_extra_data(extra_data)
        extra_tables = [read_edge_source(edges, FileOptions(encoding=encoding)) for edges in extra_sources]
        nodes = None if entities is None else read_nodes(entities, entity_columns, encoding)
        data, default_labels = _read_source(EdgeSource(source, default_relation), options, (), extra_tables, nodes)
        data = reduce(add_source_paths, [source, entities, *(edges.source for edges in extra_sources)], data)
        if data.origin.split_off:
            data = hold_out_splits(data, data.origin.split_off, split_seed or 0)
    if labels is not None or (default_labels and default_labels.is_file()):
        data = add_labels(data, default_labels if labels is None else labels, encoding)
    return data if relations is None else limit_relations(data, parse_names(relations))


def inspect(source: Source, **reading: Any) -> DatasetSummary:
    """Reads a knowledge graph and returns its statistics, without importing JAX.

    Args:
      source: a path, a benchmark name, a data frame, an iterable of triples or a Dataset.
      **reading: the keywords of `load_dataset`.

    Returns:
      The object that `gmh inspect --json` prints, with these keys:
        layout: a description of the source's format.
        entities, relations, facts: counts over all splits.
        training_entities, labels: the numbers of entities that occur in training, and of labelled names.
        types, attributes: the number of entities of each type, and the names of the facts' attributes.
        splits: the fact count of each split.
        split_here: the names of the splits that the automatic split created.
        duplicates, inverse_edges, literals, incomplete, rejected, negated, undecided: skipped rows by reason.
        leaks: held-out facts that were also training facts, are in both splits, or have their reverse in the graph.
        unseen: for each held-out split, the number of facts with a name that does not occur in training.
        degrees: the mean, median, 99th percentile and maximum degree in the graph, and the largest hubs.
        by_relation: the number of graph and training facts of each relation.
        distances: for each held-out split, a histogram of the hops between head and tail.
        inference: the same statistics for the inference graph of an inductive dataset; otherwise None.

    Raises:
      InputError: as in `load_dataset`.
    """
    return summarise_dataset(load_dataset(source, **reading))


def load_evaluation_data(source: Source, run_data: Dataset, options: FileOptions) -> Dataset:
    """Loads the data to evaluate a trained model on: for an inductive dataset, its inference graph.

    The held-out facts may use any relation of the run's dataset `run_data`, and include none that it trained on.
    """
    data = source if isinstance(source, Dataset) else _read_source(EdgeSource(source), options, run_data.relations)[0]
    data = data.inference or data
    if isinstance(source, Dataset) and not (data.origin.split_off and has_trained_facts(data, run_data)):
        return exclude_trained_facts(data, run_data)
    missing_splits = data.origin.split_off
    data = _set_split_off(data.unsplit, ())
    if run_data.origin.relations:
        data = limit_relations(data, run_data.origin.relations)
    if missing_splits:
        split_data = extend_split(data, run_data, missing_splits)
        # A directory needs no validation facts here, unless it is the one that training took them from.
        if "test" in missing_splits or split_data.digest == run_data.digest:
            data = split_data
    return exclude_trained_facts(data, run_data)


def add_labels(data: Dataset, source: Any, encoding: str | None = None) -> Dataset:
    """Returns `data` with the labels of a file, a data frame or a dictionary."""
    labelled_data = data.with_labels(read_labels(source, encoding))
    if labelled_data is data:
        name = source if isinstance(source, str | os.PathLike) else format_option("labels")
        _log.warning("%s labels none of the entities or relations. Put their names in its first column.", name)
    return add_source_paths(labelled_data, source)


def _set_split_off(data: Dataset, split_names: tuple[str, ...]) -> Dataset:
    return dataclasses.replace(data, origin=dataclasses.replace(data.origin, split_off=split_names))


def _read_source(
    edges: EdgeSource,
    options: FileOptions,
    model_relations: Sequence[str] = (),
    extra_tables: Sequence[Table] = (),
    nodes: NodeTable | None = None,
) -> tuple[Dataset, Path | None]:
    """Returns the data, with its missing splits in `origin.split_off`, and the default path of its labels."""
    path = _resolve_path(edges.source) if isinstance(edges.source, str | os.PathLike) else None
    if path and path.is_dir() and not is_parquet_directory(path):
        if edges.relation is not None:
            raise InputError(f"{format_option('default_relation')} applies to one file, but {path} is a directory.")
        splits = read_directory(path, dataclasses.replace(options, keeps_attributes=True))
        labels_directory: Path | None = path
        missing_splits: tuple[str, ...] = () if splits.tables.keys() & {"valid", "graph"} else ("valid",)
    else:
        table = read_edge_source(edges._replace(source=path or edges.source), options)
        splits, labels_directory = SplitTables({"train": table}, table.description), path and path.parent
        missing_splits = ("valid", "test")
    if extra_tables or edges.relation:
        name = "graph" if "graph" in splits.tables else "train"
        parts = [splits.tables[name], *extra_tables]
        table = concatenate_tables([drop_unnamed_header(part, parts, nodes) for part in parts])
        note = f", and {len(extra_tables):,} further edge file{'s' * (len(extra_tables) > 1)}" * bool(extra_tables)
        splits = splits._replace(tables={**splits.tables, name: table}, description=splits.description + note)
    if splits.inference_tables and (extra_tables or nodes):
        options_text = format_options(("entities", "extra_data"))
        raise InputError(f"{path} holds two graphs, so it is unclear which {options_text} describes. Name one graph.")
    data = _build_split_dataset(splits, model_relations, nodes)
    return _set_split_off(data, missing_splits), labels_directory and labels_directory / _LABELS_FILE_NAME


def _build_split_dataset(splits: SplitTables, model_relations: Sequence[str], nodes: NodeTable | None) -> Dataset:
    data = build_dataset(splits.tables, splits.description, model_relations, nodes and nodes.table.columns[0])
    data = add_attributes(data, [splits.tables[name] for name in ("train", "graph") if name in splits.tables])
    data = add_nodes(data, nodes) if nodes else data
    if splits.inference_tables is None:
        return data
    inference = build_dataset(splits.inference_tables, splits.description, model_relations or data.relations)
    all_facts = concatenate_tables([*splits.tables.values(), *splits.inference_tables.values()])
    total_counts = encode_tables({"train": all_facts}).counts
    counts = {
        **data.origin.counts,
        **{name: total_counts[name] for name in ("entities", "relations", "facts")},
        "inference_facts": len(inference.graph),
    }
    return dataclasses.replace(data, origin=dataclasses.replace(data.origin, counts=counts), inference=inference)


def _resolve_path(source: str | os.PathLike[str]) -> Path:
    """Returns the existing path that `source` names, downloading a benchmark if necessary."""
    path = Path(source).expanduser()
    if not path.is_dir() and str(source).lower() in list_benchmark_names():
        return fetch_benchmark(str(source).lower())
    if not path.exists():
        raise InputError(
            f"{format_option('data', source)}: no such file, directory or benchmark. The benchmarks are"
            f" {', '.join(list_benchmark_names())}."
        )
    return path
