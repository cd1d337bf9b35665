"""Opens input files, and converts I/O and decoding failures to InputError."""

import contextlib
import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from gmh_jax.errors import InputError, format_option


def get_suffix(path: Path) -> str:
    """Returns ".csv" for both facts.csv and FACTS.CSV.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def get_stem(path: Path) -> str:
    """Returns "facts" for both facts.csv and facts.csv.gz."""
    return Path(path.stem if path.suffix.lower() == ".gz" else path.name).stem


def list_directory(directory: Path) -> list[Path]:
    """Returns the sorted entries of `directory`."""
    try:
        return sorted(directory.iterdir())
    except OSError as error:
        raise _make_os_error(directory, error) from None


@contextlib.contextmanager
def open_file(path: Path, mode: str, **options: Any) -> Iterator[IO[Any]]:
    """Opens `path`, and decompresses it if its suffix is .gz."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, mode, **options) as file:
            yield file  # type: ignore[misc]
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a valid gzip file ({error}). Compress or download it again.") from None
    except OSError as error:
        raise _make_os_error(path, error) from None


@contextlib.contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    """Opens a text file with universal newlines. The default encoding is UTF-8 with an optional byte-order mark."""
    codec = encoding or "utf-8-sig"
    try:
        with open_file(path, "rt", encoding=codec) as file:
            yield file
    except UnicodeError:
        raise make_decoding_error(path, _find_undecodable_line(path, codec), encoding) from None


def iterate_json_lines(path: Path, encoding: str | None) -> Iterator[tuple[int, Any]]:
    """Yields the number and the value of each line that is not blank."""
    with open_text(path, encoding) as file:
        for line_number, line in enumerate(file, start=1):
            # Concatenated files keep their byte-order marks.
            if line := line.removeprefix("\ufeff").strip():
                try:
                    value = json.loads(line)
                except (ValueError, RecursionError) as error:
                    raise InputError(
                        f"{path}, line {line_number}: not valid JSON ({error}). JSON Lines has one complete record per"
                        " line."
                    ) from None
                yield line_number, value


def make_decoding_error(path: Path, line_number: int, encoding: str | None) -> InputError:
    return InputError(
        f"{path}, line {line_number}: not {encoding or 'UTF-8'} text. Save the file as UTF-8 text, or specify its"
        f" encoding, such as {format_option('encoding', 'cp1252')} or {format_option('encoding', 'utf-16')}. A file in"
        " a binary format needs that format's suffix, such as .parquet, .xlsx or .gz."
    )


def _make_os_error(path: Path, cause: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {cause.strerror or cause}.")


def _find_undecodable_line(path: Path, codec: str) -> int:
    with contextlib.suppress(UnicodeError), open_file(path, "rt", encoding=codec, errors="replace") as file:
        return next((number for number, line in enumerate(file, start=1) if "\ufffd" in line), 1)
    return 1
