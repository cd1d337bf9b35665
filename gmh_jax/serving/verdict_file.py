"""Edits a CSV file of verdicts in place. Other rows and columns stay, and several processes may share it."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

import filelock

from gmh_jax.answers.records import Fact
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.readers.column_names import VERDICT_NAME, VERDICTS
from gmh_jax.data.readers.text import open_text
from gmh_jax.data.spreadsheet import FORMULA_ESCAPE_PATTERN, escape_formula
from gmh_jax.errors import InputError
from gmh_jax.output.destination import PathLike, check_destination

_COLUMNS = (*VERDICTS.roles, VERDICT_NAME)
_DELIMITERS = ",\t;|"
_LOCK_TIMEOUT_SECONDS = 30


class _Sheet(NamedTuple):
    rows: list[list[str]]  # Including the header.
    delimiter: str
    indices: list[int]  # Of _COLUMNS.


class VerdictFile:
    """A file that need not exist yet. Each change is on disk, whole, before `set_verdict` returns."""

    def __init__(self, path: PathLike, data: Dataset, encoding: str | None = None) -> None:
        """Raises InputError unless the file can be written, and any content has the four columns."""
        resolved_path = Path(path).expanduser().resolve()
        destination = check_destination(resolved_path, (".csv", ".tsv", ".txt"), True, data.source_paths, "verdicts")
        assert destination is not None
        self.path, self.encoding, self._destination, self._data = resolved_path, encoding, destination, data
        self._read_sheet()

    def get_version(self) -> tuple[int, ...] | None:
        """Returns a value that changes with the content, or None if there is none."""
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return (status.st_ino, status.st_mtime_ns, status.st_size) if status.st_size else None

    def set_verdict(self, fact: Fact, verdict: str) -> None:
        """Sets the verdict of every row of `fact`, or of a new row. An empty `verdict` is undecided."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.path.with_name(f".{self.path.name}.lock"), timeout=_LOCK_TIMEOUT_SECONDS):
            rows, delimiter, indices = self._read_sheet()
            matching_rows = [row for row in rows[1:] if row and self._is_fact(row, indices, fact)]
            if not matching_rows:
                names = (
                    self._data.entities[fact.head],
                    self._data.relations[fact.relation],
                    self._data.entities[fact.tail],
                )
                cells = dict(zip(indices, map(escape_formula, names), strict=False))
                matching_rows = [[cells.get(index, "") for index in range(len(rows[0]))]]
                rows += matching_rows
            for row in matching_rows:
                row += [""] * (len(rows[0]) - len(row))
                row[indices[-1]] = verdict
            text = io.StringIO()
            # Every cell is quoted, since some spreadsheets also split cells at semicolons.
            writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL, lineterminator="\n")
            writer.writerows(rows)
            # Without a byte-order mark, Excel reads a CSV file in the system's legacy encoding.
            encoding = self.encoding or ("utf-8" if text.getvalue().isascii() else "utf-8-sig")
            try:
                content = text.getvalue().encode(encoding)
            except UnicodeEncodeError:
                raise InputError(f"The fact's names cannot be written in {encoding}. Save the file as UTF-8.") from None
            with self._destination.open_staged() as staging_path:
                staging_path.write_bytes(content)

    def _read_sheet(self) -> _Sheet:
        if self.get_version() is None:
            return _Sheet([list(_COLUMNS)], "," if self._destination.suffix == ".csv" else "\t", [0, 1, 2, 3])
        with open_text(self.path, self.encoding) as file:
            text = file.read()
        for delimiter in _DELIMITERS:
            header = [
                cell.strip().casefold() for cell in next(csv.reader([text.partition("\n")[0]], delimiter=delimiter), [])
            ]
            if set(_COLUMNS) <= set(header):
                try:
                    rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, strict=True))
                except csv.Error as error:
                    raise InputError(f"{self.path} is not valid CSV ({error}). Save it again as CSV.") from None
                return _Sheet(rows, delimiter, list(map(header.index, _COLUMNS)))
        raise InputError(f"To be edited, {self.path} must start with a header that has {', '.join(_COLUMNS)}.")

    def _is_fact(self, row: list[str], indices: list[int], fact: Fact) -> bool:
        vocabularies = self._data.entity_vocabulary, self._data.relation_vocabulary, self._data.entity_vocabulary
        return all(
            index < len(row) and vocabulary.resolve_id(re.sub(*FORMULA_ESCAPE_PATTERN, row[index])) == fact_id
            for vocabulary, index, fact_id in zip(vocabularies, indices, fact, strict=False)
        )
