"""Matches a header against a schema, and lists each assignment of columns to roles that the names allow."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from gmh_jax.data.readers import column_names
from gmh_jax.data.readers.column_names import Schema, get_reserved_name, normalise_column_name
from gmh_jax.errors import InputError

_MAX_LISTED_COLUMNS = 12


class ColumnMapping(NamedTuple):
    """One assignment of columns to roles."""

    indices: tuple[int, ...]
    names: tuple[str, ...] = ()  # The matched schema names, without their suffixes.
    suffix_ranks: tuple[int, ...] = ()  # Indices into NAME_SUFFIXES.


class HeaderMatch(NamedTuple):
    header: tuple[str, ...] | None
    mappings: tuple[ColumnMapping, ...]  # At least one.
    is_explicit: bool = False  # Whether the user's `columns` option gave the mapping.
    has_attributes: bool = False  # See `Schema`.

    @property
    def required_indices(self) -> list[int]:
        """The columns to load: those of every mapping, the markers, and the attributes of APOC's node rows."""
        mapped_indices = {index for mapping in self.mappings for index in mapping.indices}
        return sorted({*mapped_indices, *self.find_columns(column_names.MARKER_NAMES), *self.node_indices})

    @property
    def attribute_indices(self) -> list[int]:
        """The other named columns. One whose values are not scalars may be left out."""
        named_indices = (index for index, cell in enumerate(self.header or ()) if cell and self.has_attributes)
        return sorted(set(named_indices) - set(self.required_indices))

    @property
    def node_indices(self) -> tuple[int, ...]:
        """The id and label columns of the node rows of an APOC export, or () for any other header."""
        if self.header is None or not {"_id", "_start"} <= set(self.header):
            return ()
        label_indices = self.find_columns(("name",)) or self.find_columns(("title",))
        return (self.header.index("_id"), label_indices[0]) if label_indices else ()

    def find_columns(self, names: Sequence[str]) -> list[int]:
        return [index for index, cell in enumerate(self.header or ()) if normalise_column_name(cell) in names]

    def format_column(self, index: int) -> str:
        return repr(self.header[index]) if self.header and index < len(self.header) else str(index + 1)


def match_header(row: Sequence[str], schema: Schema, user_columns: Sequence[str] | None) -> HeaderMatch | None:
    """Matches `row` as a header. Returns None if it names neither all roles of `schema` nor all of `user_columns`."""
    match = _match_roles(tuple(row), schema, user_columns)
    return match and match._replace(has_attributes=schema.has_attributes)


def _match_roles(header: tuple[str, ...], schema: Schema, user_columns: Sequence[str] | None) -> HeaderMatch | None:
    positions = parse_positions(user_columns)
    if user_columns and positions is None:
        indices = _find_user_columns(header, user_columns)
        return None if indices is None else HeaderMatch(header, (ColumnMapping(indices),), is_explicit=True)
    mappings = _list_mappings(header, schema)
    if positions is None:
        return HeaderMatch(header, mappings) if mappings else None
    match = HeaderMatch(header, (ColumnMapping(positions),), is_explicit=True)
    marker_indices = match.find_columns((column_names.VERDICT_NAME, "negated"))
    return match if mappings or set(marker_indices) - set(positions) else None


def match_positions(width: int, schema: Schema, user_columns: Sequence[str] | None) -> HeaderMatch | None:
    """Assigns roles to `width` unnamed columns: by the user's positions, or in order if each role has one column."""
    if positions := parse_positions(user_columns):
        return HeaderMatch(None, (ColumnMapping(positions),), is_explicit=True) if max(positions) < width else None
    if user_columns or schema.requires_header or width != len(schema.roles):
        return None
    return HeaderMatch(None, (ColumnMapping(tuple(range(width))),))


def parse_positions(user_columns: Sequence[str] | None) -> tuple[int, ...] | None:
    """Returns 0-based indices if `user_columns` are all 1-based positions."""
    if user_columns and all(re.fullmatch(r"[1-9]\d{0,5}", name) for name in user_columns):
        return tuple(int(name) - 1 for name in user_columns)
    return None


def find_named_roles(row: Sequence[str], schema: Schema) -> list[str]:
    """Returns the roles for which `row` has a column name."""
    return [role for role, names in zip(schema.roles, schema.names, strict=True) if _find_candidates(row, names)]


def make_unknown_columns_error(
    location: str, row: Sequence[str], schema: Schema, user_columns: Sequence[str] | None
) -> InputError:
    listing = ", ".join(repr(cell[:40]) for cell in row[:_MAX_LISTED_COLUMNS])
    missing_roles = [role for role in schema.roles if role not in find_named_roles(row, schema)]
    if user_columns:
        problem = f"there are no columns {', '.join(map(repr, user_columns))}"
    elif len(missing_roles) == 1:
        problem = f"there is no {missing_roles[0]} column"
    else:
        problem = "cannot determine which columns to read"
    return InputError(f"{location}: {problem} among {listing}. {schema.format_remedy()}")


def _list_mappings(header: Sequence[str], schema: Schema) -> tuple[ColumnMapping, ...]:
    mappings = []
    for candidates in itertools.product(*(_find_candidates(header, names) for names in schema.names)):
        mapping = ColumnMapping(*zip(*candidates, strict=True))
        if len(set(mapping.indices)) == len(mapping.indices):
            mappings.append(mapping)
    if schema.is_triple and not mappings:
        keys = [normalise_column_name(cell) for cell in header]
        for names in column_names.ABBREVIATED_HEADERS:
            if set(names) <= set(keys):
                mappings.append(ColumnMapping(tuple(map(keys.index, names)), names, (0, 0, 0)))
    return tuple(mappings)


def _find_candidates(header: Sequence[str], names: Sequence[str]) -> list[tuple[int, str, int]]:
    """Returns (column index, name, suffix rank) for each match, in order of preference."""
    indices_by_key: dict[str, dict[str, int]] = {}
    for index, cell in enumerate(header):
        indices_by_key.setdefault(normalise_column_name(cell), {}).setdefault(cell, index)
    return [
        (index, name, suffix_rank)
        for name in names
        for suffix_rank, suffix in enumerate(column_names.NAME_SUFFIXES)
        for index in indices_by_key.get(name + suffix, {}).values()
    ]


def _find_user_columns(header: Sequence[str], user_columns: Sequence[str]) -> tuple[int, ...] | None:
    """Returns the indices of `user_columns` in `header`, preferring exact to case-insensitive matches."""
    for normalise in (str, str.casefold, get_reserved_name):
        cells = list(map(normalise, header))
        names = list(map(normalise, user_columns))
        if set(names) <= set(cells):
            return tuple(map(cells.index, names))
    return None
