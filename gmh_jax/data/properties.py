"""The properties of a graph beside its facts: the types of entities, and the attributes of facts."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gmh_jax.data.triples import compute_row_keys
from gmh_jax.data.vocabulary import fold_label
from gmh_jax.errors import InputError, format_list, format_option, format_suggestion

_MAX_LISTED_TYPES = 20


class EntityTypes(NamedTuple):
    """One type for each entity, or none."""

    names: tuple[str, ...]  # Sorted.
    ids: np.ndarray  # int32 [entities]: `len(names)` for an entity without a type. Entities added later have no entry.

    def get_ids(self, num_entities: int) -> np.ndarray:
        """Returns `ids` for `num_entities` entities."""
        return np.pad(self.ids, (0, num_entities - len(self.ids)), constant_values=len(self.names))

    def get_name(self, entity: int) -> str | None:
        index = self.ids[entity] if entity < len(self.ids) else len(self.names)
        return self.names[index] if index < len(self.names) else None

    def tabulate_answer_types(self, facts: np.ndarray, num_entities: int, num_relations: int) -> np.ndarray:
        """Returns bool [2 * relations, types + 1]: whether a type answers a relation in `facts`, or is the lack of one.

        If none of a relation's answers has a type, it allows every type.
        """
        ids, table = self.get_ids(num_entities), np.zeros((2 * num_relations, len(self.names) + 1), bool)
        table[facts[:, 1], ids[facts[:, 2]]] = table[facts[:, 1] + num_relations, ids[facts[:, 0]]] = True
        table[~table[:, :-1].any(1)] = table[:, -1] = True
        return table


def mark_entities_of_types(
    types: EntityTypes | None, names: Iterable[str], num_entities: int, option: str
) -> np.ndarray:
    """Returns the mask [entities] of the types `names`, in any case. An error for another type names `option`."""
    if types is None:
        raise InputError(f"{format_option(option)} needs types. Give a node table with {format_option('entities')}.")
    folded_names = np.array([*map(fold_label, types.names), None])
    is_selected = np.zeros(len(folded_names), bool)
    for name in names:
        if fold_label(name) not in folded_names:
            hint = format_suggestion(name, types.names)
            hint = hint or f" The types include {format_list(map(repr, types.names[:_MAX_LISTED_TYPES]), 'and')}."
            raise InputError(f"{format_option(option)}: no entity has the type {name!r}.{hint}")
        is_selected |= folded_names == fold_label(name)
    return is_selected[types.get_ids(num_entities)]


class FactAttributes(NamedTuple):
    """The further columns of the edge files. A fact that was listed several times has several rows."""

    names: tuple[str, ...]
    facts: np.ndarray  # int32 [rows, 3], sorted.
    value_ids: np.ndarray  # int32 [rows, names]
    value_offsets: np.ndarray  # int64 [values + 1]: into `text`.
    text: np.ndarray  # uint8: the distinct values in UTF-8.

    def get_values(self, fact: tuple[int, int, int]) -> dict[str, str]:
        """Returns the non-empty attributes of `fact`. Different values of one column are joined by semicolons."""
        start, stop = (bisect(self.facts, fact, key=tuple) for bisect in (bisect_left, bisect_right))
        values = {}
        for name, ids in zip(self.names, self.value_ids[start:stop].T.tolist(), strict=True):
            cells = {self.text[slice(*self.value_offsets[index : index + 2])].tobytes().decode() for index in ids}
            if cells := cells - {""}:
                values[name] = "; ".join(sorted(cells))
        return values

    def replace_facts(self, facts: np.ndarray) -> FactAttributes:
        """Returns the attributes with `facts` as the ids of their rows, sorted again."""
        order = np.argsort(compute_row_keys(facts)[0], kind="stable")
        return self._replace(facts=facts[order], value_ids=self.value_ids[order])
