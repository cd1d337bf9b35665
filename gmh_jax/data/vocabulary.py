"""Resolves entity and relation names, and their labels, to ids."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from gmh_jax.errors import InputError, find_close_matches

_MAX_LISTED_NAMES = 8


def normalise_name(name: str) -> str:
    """Returns `name` in Unicode NFC, with no-break spaces replaced by spaces."""
    return name if name.isascii() else unicodedata.normalize("NFC", name).replace("\xa0", " ").replace("\u202f", " ")


def get_spelling_sort_key(name: str) -> tuple[bool, str]:
    """Returns a key that sorts the normal form of a name before its other spellings."""
    return name != normalise_name(name), name


def make_short_labels(names: Sequence[str]) -> dict[str, str]:
    """Maps each IRI or path, such as /people/person/nationality, to its shortest unique suffix of whole segments."""
    suffixes_by_name = {
        name: [name[separator.end() :] for separator in re.finditer(r"[/#](?=[^/#])", name)]
        for name in names
        if name.startswith("/") or "://" in name
    }
    counts = Counter([*names, *(suffix for suffixes in suffixes_by_name.values() for suffix in suffixes)])
    labels = {}
    for name, suffixes in suffixes_by_name.items():
        if unique_suffixes := [suffix for suffix in suffixes if counts[suffix] == 1]:
            labels[name] = unique_suffixes[-1]
    return labels


@dataclass(frozen=True)
class Vocabulary:
    """The names of the entities or of the relations.

    Attributes:
      kind: "entity" or "relation", for error messages.
      names: the name of each id.
      labels: display labels by name. Several names can have the same label.
      describe_fn: maps an id to a description that distinguishes it from others with the same label.
    """

    kind: str
    names: Sequence[str]
    labels: Mapping[str, str]
    describe_fn: Callable[[int], str] | None = None

    @cached_property
    def ids(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def lookup_name(self, name: str) -> int | None:
        """Returns the id of `name` or of a name with the same normal form, or None. Labels are not searched."""
        index = self.ids.get(name)
        return self._ids_by_normal_form.get(normalise_name(name.strip())) if index is None else index

    def resolve_id(self, text: str) -> int | None:
        """Returns the id of a name or label, or None. Raises InputError if several names have that label.

        A name takes precedence over a label, and a case-sensitive match of a label over a case-insensitive one.
        """
        if (index := self.lookup_name(text)) is not None:
            return index
        matches = self._ids_by_label.get(fold_label(text), [])
        label = normalise_name(text.strip())
        matches = [index for index in matches if normalise_name(self.labels[self.names[index]]) == label] or matches
        if len(matches) > 1:
            plural = "entities" if self.kind == "entity" else f"{self.kind}s"
            names = self._format_names(matches, self.describe_fn)
            raise InputError(f"{text!r} is the label of {len(matches)} {plural}. Use one's name: {names}.")
        return matches[0] if matches else None

    def get_id(self, text: object) -> int:
        """Returns the id of a name or label. Raises InputError if `text` is neither, or is ambiguous."""
        if not isinstance(text, str):
            raise InputError(f"Names are strings, but the {self.kind} is {text!r}.")
        if (index := self.resolve_id(text)) is None:
            raise InputError(f"The training graph has no {self.kind} {text!r}.{self.format_suggestion(text)}")
        return index

    def format_suggestion(self, text: str) -> str:
        """Returns " Did you mean ...?" with the names and labels that are close to `text`, or "" if none is."""
        candidates = [*self.names, *self._ids_by_label]
        ids: list[int] = []
        for index in find_close_matches(text, candidates):
            ids += [index] if index < len(self.names) else self._ids_by_label[candidates[index]]
        return f" Did you mean {self._format_names(list(dict.fromkeys(ids)))}?" if ids else ""

    @cached_property
    def _ids_by_normal_form(self) -> dict[str, int]:
        return {normalise_name(name): index for index, name in enumerate(self.names)}

    @cached_property
    def _ids_by_label(self) -> dict[str, list[int]]:
        ids_by_label: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            if name in self.labels:
                ids_by_label.setdefault(fold_label(self.labels[name]), []).append(index)
        return ids_by_label

    def _format_names(self, ids: list[int], describe_fn: Callable[[int], str] | None = None) -> str:
        """Formats `ids` as alternatives, each with its description from `describe_fn`, or else its label."""
        entries = []
        for index in ids[:_MAX_LISTED_NAMES]:
            name = self.names[index]
            if describe_fn:
                entries.append(f"{name!r} ({describe_fn(index)})")
            else:
                entries.append(f"{name!r} ({self.labels[name]!r})" if name in self.labels else repr(name))
        if len(ids) > _MAX_LISTED_NAMES:
            entries.append(f"{len(ids) - _MAX_LISTED_NAMES} more")
        return " or ".join(entries)


def fold_label(label: str) -> str:
    """Returns the key for case-insensitive matching of `label`."""
    return normalise_name(label.strip()).casefold()
