"""Adapts data to a trained model: adds facts to its graph, or encodes another graph with its relation ids."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from gmh_jax.data.dataset import Dataset
from gmh_jax.data.permissions import add_source_paths
from gmh_jax.data.readers.facts import read_facts, require_facts
from gmh_jax.data.readers.options import FileOptions
from gmh_jax.data.readers.table import Table
from gmh_jax.data.triples import UNSEEN, compute_row_keys, find_unique_rows
from gmh_jax.data.vocabulary import Vocabulary, get_spelling_sort_key, normalise_name
from gmh_jax.errors import InputError, format_option

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

_log = logging.getLogger(__name__)


def add_facts(
    data: Dataset, facts: object, encoding: str | None = None, *, allow_new_relations: bool = False
) -> Dataset:
    """Returns `data` with `facts` in its graph. Existing names keep their ids, and new ones follow them.

    Args:
      data: the dataset of a trained model.
      facts: a path, a data frame or a list of triples, of names or labels.
      encoding: the text encoding, if `facts` is a path.
      allow_new_relations: whether `facts` may have relations that `data` lacks. Their facts become training facts too.

    Raises:
      InputError: if a relation is new but not allowed, or a label is ambiguous.
    """
    table = read_facts(facts, FileOptions(encoding=encoding))
    # A review that rejected every row is valid, but one that decided none is more likely the wrong file.
    if not isinstance(facts, list | tuple) and "rejected" not in table.skipped_counts:
        require_facts(table)
    rows = list(table.iter_rows())
    relation_ids = _resolve_names(table, (1,), data.relation_vocabulary)
    for row_index, (_, relation, _) in enumerate(rows):
        if relation_ids[relation] is None and not allow_new_relations:
            message = _format_unknown_relation(relation, data.relation_vocabulary)
            raise InputError(f"{table.format_location(row_index)}: {message}")

    entity_ids = _resolve_names(table, (0, 2), data.entity_vocabulary)
    entities, relations = _assign_new_ids(data.entities, entity_ids), _assign_new_ids(data.relations, relation_ids)
    ids = [(entity_ids[head], relation_ids[relation], entity_ids[tail]) for head, relation, tail in rows]
    new_facts = np.array(ids, np.int32).reshape(-1, 3)
    graph, train = find_unique_rows(np.vstack([data.graph, new_facts])), data.train
    if new_relations := relations[len(data.relations) :]:
        _log.info("New relations: %s.", ", ".join(map(repr, new_relations)))
        train = find_unique_rows(np.vstack([train, new_facts[new_facts[:, 1] >= len(data.relations)]]))
    extended = dataclasses.replace(data, entities=entities, relations=relations, graph=graph, train=train)
    return add_source_paths(extended, facts).with_labels(table.labels)


def remap_relations(data: Dataset, relations: Sequence[str]) -> Dataset:
    """Returns `data` with the ids of `relations`. Raises InputError if they lack one that it has."""
    vocabulary = Vocabulary("relation", relations, {})
    for name in data.relations:
        if name not in vocabulary.ids:
            raise InputError(f"{format_option('data')}: {_format_unknown_relation(name, vocabulary)}")
    # UNSEEN is -1, so the last element maps it to itself.
    new_ids = np.array([*(vocabulary.ids[name] for name in data.relations), UNSEEN], np.int32)

    def remap_rows(facts: np.ndarray) -> np.ndarray:
        return np.column_stack([facts[:, 0], new_ids[facts[:, 1]], facts[:, 2]])

    def remap_facts(facts: np.ndarray) -> np.ndarray:
        rows = remap_rows(facts)
        return rows[np.argsort(compute_row_keys(rows)[0], kind="stable")]

    graph = remap_facts(data.graph)
    return dataclasses.replace(
        data,
        relations=tuple(relations),
        graph=graph,
        train=graph if data.train is data.graph else remap_facts(data.train),
        held_out={name: remap_facts(facts) for name, facts in data.held_out.items()},
        attributes=data.attributes and data.attributes.replace_facts(remap_rows(data.attributes.facts)),
    )


def order_relations(data: Dataset) -> Dataset:
    """Returns `data` with its relations in an order that their facts in the graph determine, and not their names."""
    head, relation, tail = data.graph.T.astype(np.uint64)
    pair_hashes = (head << np.uint64(32) | tail) * _HASH_MULTIPLIER
    pair_hashes = (pair_hashes ^ pair_hashes >> np.uint64(29)) * _HASH_MULTIPLIER
    relation_hashes = np.zeros(len(data.relations), np.uint64)
    np.add.at(relation_hashes, relation, pair_hashes)
    return remap_relations(data, [data.relations[index] for index in np.argsort(relation_hashes, kind="stable")])


def _assign_new_ids(names: tuple[str, ...], ids: dict[str, int | None]) -> tuple[str, ...]:
    """Returns `names` followed by those whose entry in `ids` is None, and sets those entries."""
    new_names = [name for name, index in ids.items() if index is None]
    all_names = list(names)
    new_ids: dict[str, int] = {}
    for name in sorted(new_names, key=lambda name: (normalise_name(name), get_spelling_sort_key(name))):
        if (normalised_name := normalise_name(name)) not in new_ids:
            new_ids[normalised_name] = len(all_names)
            all_names.append(name)
        ids[name] = new_ids[normalised_name]
    return tuple(all_names)


def _resolve_names(table: Table, column_indices: tuple[int, ...], vocabulary: Vocabulary) -> dict[str, int | None]:
    """Returns the id, or None, of each distinct cell of the columns at `column_indices`."""
    ids: dict[str, int | None] = {}
    for column_index in column_indices:
        for row_index, text in enumerate(table.columns[column_index].to_pylist()):
            if text not in ids:
                try:
                    ids[text] = vocabulary.resolve_id(text)
                except InputError as error:
                    raise InputError(f"{table.format_location(row_index)}: {error}") from None
    return ids


def _format_unknown_relation(name: str, vocabulary: Vocabulary) -> str:
    return (
        f"the model was not trained on the relation {name!r}.{vocabulary.format_suggestion(name)} Remove its facts, or"
        " train a new model."
    )
