"""Writes embedding tables as a directory of Parquet files."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy import pyarrow as pa
lazy from pyarrow import parquet

from gmh_jax.data.dataset import Dataset
from gmh_jax.errors import InputError, format_option
from gmh_jax.output.destination import PathLike, check_destination

_ENTITY_FILE = "entities.parquet"
_RELATION_FILE = "relations.parquet"


class Embeddings(NamedTuple):
    """float32 arrays, each None if the model lacks it."""

    entity: np.ndarray | None  # [entities, size]
    relation: np.ndarray | None  # [2 * relations, size]: the relations, then their inverses.
    entity_bias: np.ndarray | None  # [entities]
    metadata: dict[str, str]  # For the schema of each file.


def write_embeddings(out: PathLike, embeddings: Embeddings, data: Dataset, *, overwrite: bool = False) -> list[str]:
    """Writes a file for each table of `embeddings` in the directory `out`, and returns the names of the files.

    No file is replaced until all are written. With `overwrite`, an earlier export's file is deleted if `embeddings`
    lacks that table, so that the directory never mixes two models. Other files in `out` are not touched.
    """
    directory = Path(out).expanduser()
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{format_option('out', out)} is not a directory. Choose another path.")
    destinations = {
        name: check_destination(directory / name, (".parquet",), overwrite, data.source_paths)
        for name in (_ENTITY_FILE, _RELATION_FILE)
    }
    tables = {}
    if embeddings.entity is not None:
        bias_column = {} if embeddings.entity_bias is None else {"bias": embeddings.entity_bias}
        tables[_ENTITY_FILE] = _make_table(data, data.entities, embeddings.entity, bias_column)
    if embeddings.relation is not None:
        inverse_column = {"inverse": np.repeat([False, True], len(data.relations))}
        tables[_RELATION_FILE] = _make_table(data, data.relations * 2, embeddings.relation, inverse_column)
    with contextlib.ExitStack() as stack:
        for name, table in tables.items():
            destination = destinations[name]
            assert destination is not None
            staging_path = stack.enter_context(destination.open_staged())
            parquet.write_table(table.replace_schema_metadata(embeddings.metadata), staging_path)
    if overwrite:
        for name in destinations.keys() - tables.keys():
            (directory / name).unlink(missing_ok=True)
    return list(tables)


def _make_table(data: Dataset, names: Sequence[str], vectors: np.ndarray, extra_columns: dict[str, Any]) -> pa.Table:
    columns = {"id": np.arange(len(names), dtype=np.int32), "name": pa.array(names, pa.string())}
    if data.display_labels:
        columns["label"] = pa.array(map(data.get_label, names), pa.string())
    embedding = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return pa.table(columns | extra_columns | {"embedding": embedding})
