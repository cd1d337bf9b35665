"""Writes proposed facts and scored triples as TSV, CSV, Parquet or a workbook."""

import contextlib
import csv
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

lazy import pyarrow as pa
lazy from pyarrow import parquet

from gmh_jax.data.dataset import Dataset
from gmh_jax.data.spreadsheet import escape_formula
from gmh_jax.output.destination import Destination
from gmh_jax.output.formatting import TRIPLE_KEYS, Record
from gmh_jax.output.rows import format_path_cells, get_path_column
lazy from gmh_jax.output.workbook import open_workbook_writer

TABLE_SUFFIXES = (".tsv", ".csv", ".parquet", ".xlsx")

_SCORE_COLUMNS = ("score", "rank", "confidence", "conditional_confidence", "known")
_ARROW_TYPES = {
    "score": "float64",
    "rank": "int64",
    "confidence": "float64",
    "conditional_confidence": "float64",
    "known": "bool",
}
"""Every other column is a string."""
_ROWS_PER_WRITE = 4096
_REVIEW_DIGITS = 4
"""The significant digits of a confidence in a text file for review."""

_RowWriter = Callable[[Sequence[Record]], None]


def write_facts(destination: Destination, facts: Iterable[Record], data: Dataset, path_count: int = 1) -> None:
    """Writes the results of `Reasoner.complete`. The `verdict` column is empty, for a reviewer to fill in."""
    empty_cells = dict.fromkeys(map(get_path_column, range(max(path_count, 1))), "")
    columns = [*TRIPLE_KEYS, "confidence", *_get_label_columns(data), *empty_cells, "conditional_confidence", "verdict"]
    rows = ({**fact, **empty_cells, **format_path_cells(fact), "verdict": ""} for fact in facts)
    _write_table(destination, rows, columns, data, _REVIEW_DIGITS)


def write_scores(destination: Destination, scores: Iterable[Record], data: Dataset) -> None:
    """Writes the results of `Reasoner.score`, without rounding."""
    _write_table(destination, scores, [*TRIPLE_KEYS, *_get_label_columns(data), *_SCORE_COLUMNS], data, None)


def _get_label_columns(data: Dataset) -> list[str]:
    return [f"{name}_label" for name in TRIPLE_KEYS] if data.display_labels else []


def _write_table(
    destination: Destination, rows: Iterable[Record], columns: list[str], data: Dataset, digit_count: int | None
) -> None:
    """Writes atomically. In a text file, floats are rounded to `digit_count` significant digits, unless it is None."""
    with destination.open_staged() as path:
        if destination.suffix == ".parquet":
            writer = _open_parquet_writer(path, columns)
        elif destination.suffix == ".xlsx":
            writer = open_workbook_writer(path, columns)
        else:
            # Without a byte-order mark, Excel reads a CSV file in the system's legacy encoding.
            is_csv = destination.suffix == ".csv"
            is_ascii = all(map(str.isascii, (*data.entities, *data.relations, *data.labels.values())))
            encoding = "utf-8-sig" if is_csv and not is_ascii else "utf-8"
            writer = _open_text_writer(path, columns, "," if is_csv else "\t", encoding, digit_count)
        with writer as write_rows:
            for batch in itertools.batched(rows, _ROWS_PER_WRITE):  # noqa: B911 (`strict` needs Python 3.13)
                write_rows(batch)


@contextlib.contextmanager
def _open_text_writer(
    path: Path, columns: list[str], delimiter: str, encoding: str, digit_count: int | None
) -> Iterator[_RowWriter]:
    def format_cell(value: object) -> object:
        if isinstance(value, str):
            return escape_formula(value)
        return float(f"{value:.{digit_count}g}") if digit_count and isinstance(value, float) else value

    with path.open("w", encoding=encoding, newline="") as file:
        file.write(delimiter.join(columns) + "\n")
        # In CSV every string is quoted, since some spreadsheets also split cells at semicolons.
        quoting = csv.QUOTE_NONNUMERIC if delimiter == "," else csv.QUOTE_MINIMAL
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator="\n")  # type: ignore[arg-type]
        yield lambda rows: writer.writerows([format_cell(row[name]) for name in columns] for row in rows)


@contextlib.contextmanager
def _open_parquet_writer(path: Path, columns: list[str]) -> Iterator[_RowWriter]:
    schema = pa.schema([(name, pa.type_for_alias(_ARROW_TYPES.get(name, "string"))) for name in columns])
    with parquet.ParquetWriter(path, schema) as writer:
        yield lambda rows: writer.write_table(pa.Table.from_pylist(list(rows), schema))
