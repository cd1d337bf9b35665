"""Encodes the options that limit which entities are answers, and which relations are evidence."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from gmh_jax.answers.queries import CandidateSource, encode_candidates
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.properties import mark_entities_of_types
from gmh_jax.data.readers.options import Names, parse_names
from gmh_jax.errors import InputError, format_options


class FactFilter(NamedTuple):
    """The facts that a completion may propose. Each field is a mask [entities], or None to allow every entity."""

    heads: np.ndarray | None = None
    tails: np.ndarray | None = None
    either_end: np.ndarray | None = None

    def mark_facts(self, facts: np.ndarray) -> np.ndarray:
        """Returns the mask of the allowed `facts` [facts, 3]."""
        is_allowed = np.ones(len(facts), bool)
        for mask, columns in zip(self, ([0], [2], [0, 2]), strict=True):
            if mask is not None:
                is_allowed &= mask[facts[:, columns]].any(1)
        return is_allowed

    def select_query_entities(self, num_entities: int, has_head_queries: bool) -> tuple[np.ndarray, np.ndarray]:
        """Returns the masks of the entities whose tail queries, and whose head queries, find the allowed facts.

        Where one end is limited more than the other, only its queries are searched.
        """
        heads, tails, either_end = (np.ones(num_entities, bool) if mask is None else mask for mask in self)
        if not has_head_queries:
            return heads, np.zeros_like(tails)
        if self.either_end is not None:
            return heads & either_end, tails & either_end
        return heads & (heads.sum() <= tails.sum()), tails & (tails.sum() <= heads.sum())


def encode_entity_filter(
    data: Dataset, candidates: CandidateSource | None, types: Names | None, types_option: str, encoding: str | None
) -> np.ndarray | None:
    """Returns the mask [entities] of the `candidates` that have one of `types`, or None if both are None."""
    masks = []
    if candidates is not None:
        masks.append(np.isin(np.arange(len(data.entities)), encode_candidates(data, candidates, encoding)))
    if types is not None:
        masks.append(mark_entities_of_types(data.types, parse_names(types), len(data.entities), types_option))
    return reduce(np.logical_and, masks) if masks else None


def encode_excluded_relations(data: Dataset, included: Names | None, excluded: Names | None) -> np.ndarray:
    """Returns the ids of the relations that paths may not use."""
    is_excluded = np.full(len(data.relations), included is not None)
    for names, value in ((included, False), (excluded, True)):
        is_excluded[[data.relation_vocabulary.get_id(name) for name in parse_names(names or ())]] = value
    if is_excluded[data.graph[:, 1]].all():
        options = format_options(("path_relations", "exclude_path_relations"), "and")
        raise InputError(f"{options} leave no fact for a path. Allow another relation.")
    return np.flatnonzero(is_excluded)
