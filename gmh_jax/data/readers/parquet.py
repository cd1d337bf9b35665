"""Reads a Parquet file, or a directory of part files with optional Hive partitions."""

import re
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
lazy import pyarrow.dataset as arrow_dataset
lazy import pyarrow.parquet as arrow_parquet

from gmh_jax.data.readers.column_names import Schema
from gmh_jax.data.readers.formats import PARQUET_SUFFIXES
from gmh_jax.data.readers.named_columns import load_named_columns
from gmh_jax.data.readers.options import FileOptions
from gmh_jax.data.readers.table import RawTable
from gmh_jax.data.readers.text import get_suffix, list_directory, open_file
from gmh_jax.data.readers.values import convert_array
from gmh_jax.errors import InputError

_PART_NAME = re.compile(r"(part|data|chunk)?[-_.]?\d+([-_.].*)?|[0-9a-f-]{32,}.*")
"""How Spark, Dask, DuckDB, Polars and Arrow name their part files."""


def is_parquet_directory(path: Path) -> bool:
    """Returns whether `path` is a directory that holds one table, as opposed to a directory of splits."""
    if not path.is_dir():
        return False
    if get_suffix(path) in PARQUET_SUFFIXES:
        return True
    try:
        entries = [entry for entry in list_directory(path) if not entry.name.startswith((".", "_"))]
    except InputError:
        return False  # An unreadable subdirectory, such as lost+found, is not a split.
    return bool(entries) and all(
        "=" in entry.name if entry.is_dir() else entry.suffix in PARQUET_SUFFIXES and _PART_NAME.fullmatch(entry.stem)
        for entry in entries
    )


def read_parquet(path: Path, schema: Schema, options: FileOptions) -> RawTable:
    def load_columns(fields: pa.Schema, read: Callable[..., pa.Table], description: str) -> RawTable:
        names = [name for name in fields.names if not name.startswith("__index_level_")]

        def load_column(index: int) -> pa.ChunkedArray:
            return convert_array(read(columns=[names[index]]).column(0), str(path), names[index])

        raw = load_named_columns(names, load_column, str(path), description, schema, options)
        if len(set(map(len, raw.columns.values()))) > 1:
            raise pa.ArrowInvalid("its columns have different lengths")
        return raw

    try:
        if path.is_dir():
            dataset = _open_dataset(path)
            return load_columns(dataset.schema, dataset.to_table, f"Parquet in {len(dataset.files):,} part files")
        with open_file(path, "rb") as file:
            reader = arrow_parquet.ParquetFile(file)
            return load_columns(reader.schema_arrow, reader.read, "Parquet")
    except pa.ArrowTypeError as error:
        raise InputError(f"{path}: its part files have different column types ({error}). Export it again.") from None
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{path} is not a valid Parquet file ({error}). Export it again.") from None


def _open_dataset(directory: Path) -> arrow_dataset.FileSystemDataset:
    """Opens the part files with their unified schema, and with string partition keys.

    By default Arrow takes the schema from the first part alone, and parses a partition value such as 007 as a number.
    """
    fragments = list(arrow_dataset.dataset(directory, format="parquet").get_fragments())
    if not fragments:
        raise InputError(f"{directory} holds no Parquet part files. Export it again.")
    directory_names = (name for part in fragments for name in Path(part.path).parent.relative_to(directory).parts)
    keys = dict.fromkeys(name.partition("=")[0] for name in directory_names if "=" in name)
    partition_schema = pa.schema([(key, pa.string()) for key in keys])
    file_schema = pa.unify_schemas([part.physical_schema for part in fragments], promote_options="permissive")
    fields = pa.schema([*(field for field in file_schema if field.name not in keys), *partition_schema])
    partitioning = arrow_dataset.partitioning(partition_schema, flavor="hive")
    return arrow_dataset.dataset(directory, fields, format="parquet", partitioning=partitioning)
