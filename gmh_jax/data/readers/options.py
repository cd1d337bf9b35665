"""The options that control how a file is read."""

import csv
import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gmh_jax.errors import InputError, format_option

Names = str | Sequence[str]
"""A sequence of names, or one string of comma-separated names."""


@dataclass(frozen=True)
class FileOptions:
    """Overrides of the readers' detection.

    Attributes:
      columns: the header name or 1-based position of each role's column.
      delimiter: the character between cells.
      encoding: the text encoding; by default UTF-8.
      has_count_line: whether the file follows OpenKE: a row count, then cells delimited by tabs or spaces.
      relation: the relation of every row, in a table of heads and tails.
      keeps_attributes: whether to read a table's other columns, as attributes of its facts.
    """

    columns: tuple[str, ...] | None = None
    delimiter: str | None = None
    encoding: str | None = None
    has_count_line: bool = False
    relation: str | None = None
    keeps_attributes: bool = False

    def __post_init__(self) -> None:
        delimiter = self.delimiter
        if delimiter is not None and (not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n'):
            raise InputError(f"{format_option('delimiter')} must be one character, or the word tab, not {delimiter!r}.")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError, TypeError, ValueError:
            raise InputError(
                f"{format_option('encoding', self.encoding)} is not a known text encoding. Try utf-8, utf-16, cp1252"
                " or latin-1."
            ) from None


def make_file_options(
    columns: Names | None = None, delimiter: str | None = None, encoding: str | None = None
) -> FileOptions:
    """Parses and validates the user's options for a file of facts."""
    column_names = parse_names(columns) if isinstance(columns, Iterable) else ()
    if columns is not None and not len(column_names) == len(set(column_names)) == 3:
        raise InputError(
            f"{format_option('columns')} takes three different columns, the head, relation and tail, not {columns!r}."
        )
    return FileOptions(column_names or None, "\t" if delimiter in ("tab", r"\t") else delimiter, encoding)


def make_pair_options(columns: Names | None, delimiter: str | None, encoding: str | None) -> FileOptions:
    """As `make_file_options`, for a table without a relation column."""
    column_names = parse_names(columns) if isinstance(columns, Iterable) else ()
    if columns is not None and not len(column_names) == len(set(column_names)) == 2:
        raise InputError(
            f"With {format_option('default_relation')}, {format_option('columns')} takes two different columns, the"
            f" head and tail, not {columns!r}."
        )
    return dataclasses.replace(make_file_options(None, delimiter, encoding), columns=column_names or None)


def parse_names(names: Names) -> tuple[str, ...]:
    """Returns the stripped names. A string is parsed as one CSV row, so a name with a comma needs double quotes."""
    if isinstance(names, str):
        names = next(csv.reader([" ".join(names.splitlines())], skipinitialspace=True))
    return tuple(str(name).strip() for name in names)


def format_columns_option(columns: Iterable[str | int]) -> str:
    """Formats the `columns` option with these header names or 1-based positions, such that `parse_names` parses it."""
    names = ('"' + name.replace('"', '""') + '"' if "," in name or '"' in name else name for name in map(str, columns))
    return format_option("columns", ",".join(names))
