"""The tables of names that readers return, before and after their columns are selected."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gmh_jax.data.readers.column_names import Schema
from gmh_jax.data.readers.columns import ColumnMapping, HeaderMatch
from gmh_jax.errors import InputError


@dataclass(frozen=True)
class Table:
    """The selected columns of a source, with what error messages need to locate a row."""

    columns: Sequence[pa.ChunkedArray]  # One string column per role.
    source: str  # The file, as error messages name it.
    description: str  # The format and the selected columns.
    row_numbers: np.ndarray | None = None  # Each row's 1-based position in the source; by default 1, 2, ...
    row_unit: str = "row"  # What `row_numbers` count: "row" or "line".
    header: tuple[str, ...] | None = None
    column_indices: tuple[int, ...] = ()  # The source column of each role.
    is_order_assumed: bool = False  # True if neither a header nor an option assigned the roles.
    skipped_counts: Mapping[str, int] = field(default_factory=dict)  # Source rows that are not facts, by reason.
    labels: Mapping[str, str] = field(default_factory=dict)
    attributes: Mapping[str, pa.ChunkedArray] = field(default_factory=dict)  # Further columns, by name.

    def __len__(self) -> int:
        return len(self.columns[0])

    def format_location(self, row: int) -> str:
        """Formats the source location of the 0-based `row` for an error message."""
        return f"{self.source}, {self.row_unit} {row + 1 if self.row_numbers is None else self.row_numbers[row]}"

    def iter_rows(self) -> Iterator[Any]:
        return zip(*(column.to_pylist() for column in self.columns), strict=True)

    def filter_rows(self, mask: np.ndarray) -> Self:
        if mask.all():
            return self
        row_numbers = np.flatnonzero(mask) + 1 if self.row_numbers is None else self.row_numbers[mask]
        columns = [column.filter(mask) for column in self.columns]
        attributes = {name: column.filter(mask) for name, column in self.attributes.items()}
        return dataclasses.replace(self, columns=columns, row_numbers=row_numbers, attributes=attributes)


class RawTable(NamedTuple):
    """The string columns that `match` refers to. Every tabular format is read into this type."""

    columns: Mapping[int, pa.ChunkedArray]  # By index in the source.
    match: HeaderMatch
    source: str
    description: str  # The format.
    row_numbers: np.ndarray | None = None
    row_unit: str = "row"
    may_escape_formulas: bool = False  # Whether a spreadsheet's formula escapes can occur in this format.

    def select_columns(self, indices: tuple[int, ...]) -> Table:
        header = self.match.header
        return Table(
            [self.columns[index] for index in indices],
            self.source,
            f"{self.description}, columns {', '.join(map(self.match.format_column, indices))}",
            self.row_numbers,
            self.row_unit,
            header,
            indices,
            is_order_assumed=header is None and not self.match.is_explicit,
        )


def is_filled(column: pa.ChunkedArray) -> np.ndarray:
    """Returns the mask of the non-empty cells."""
    return np.asarray(pc.not_equal(column, ""), bool)


def count_distinct(column: pa.ChunkedArray) -> int:
    """Counts the distinct non-empty cells."""
    return int(is_filled(column.unique()).sum())


def make_string_column(cells: Iterable[str]) -> pa.ChunkedArray:
    return pa.chunked_array([pa.array(cells, pa.string())])


def repeat_string(cell: str, count: int) -> pa.ChunkedArray:
    return pa.chunked_array([pa.repeat(pa.scalar(cell, pa.string()), count)])


def make_triple_table(facts: Iterable[Any]) -> Table:
    """Validates (head, relation, tail) tuples of non-empty strings, and returns them as a table."""
    rows = facts.tolist() if isinstance(facts, np.ndarray) else list(facts)
    for number, fact in enumerate(rows, start=1):
        if not isinstance(fact, tuple | list) or len(fact) != 3 or not all(isinstance(n, str) and n for n in fact):
            raise InputError(f"Fact {number}: a fact is three names, head, relation and tail, not {fact!r}.")
    try:
        columns = [make_string_column([fact[index] for fact in rows]) for index in range(3)]
    except UnicodeEncodeError as error:
        raise InputError(f"The name {error.object!r} is not valid Unicode. Decode it with its true encoding.") from None
    return Table(columns, "The list of facts", "a list of triples")


def concatenate_tables(tables: Sequence[Table]) -> Table:
    """Returns the rows of all `tables`. An attribute is empty in the rows of a table that lacks it."""

    def concatenate_columns(columns: Iterable[pa.ChunkedArray]) -> pa.ChunkedArray:
        return pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string())

    def get_attribute(table: Table, name: str) -> pa.ChunkedArray:
        return table.attributes[name] if name in table.attributes else repeat_string("", len(table))

    names = dict.fromkeys(name for table in tables for name in table.attributes)
    return Table(
        columns=list(map(concatenate_columns, zip(*(table.columns for table in tables), strict=True))),
        source=tables[0].source,
        description=tables[0].description,
        skipped_counts=sum((Counter(table.skipped_counts) for table in tables), Counter[str]()),
        labels={name: label for table in reversed(tables) for name, label in table.labels.items()},
        attributes={name: concatenate_columns(get_attribute(table, name) for table in tables) for name in names},
    )


def make_empty_table(source: str, schema: Schema) -> RawTable:
    indices = tuple(range(len(schema.roles)))
    match = HeaderMatch(None, (ColumnMapping(indices),))
    return RawTable({index: make_string_column([]) for index in indices}, match, source, "an empty file")
