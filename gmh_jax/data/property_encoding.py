"""Adds a node table's names and types, and the edge files' further columns, to an encoded dataset."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gmh_jax.data.dataset import Dataset
from gmh_jax.data.properties import EntityTypes, FactAttributes
from gmh_jax.data.readers.nodes import NodeTable
from gmh_jax.data.readers.table import Table, concatenate_tables, is_filled
from gmh_jax.data.triples import UNSEEN
from gmh_jax.data.vocabulary import Vocabulary, fold_label, normalise_name
from gmh_jax.errors import InputError, format_option


def add_nodes(data: Dataset, nodes: NodeTable) -> Dataset:
    """Returns `data`, whose entities include those of `nodes`, with their labels and types."""
    ids = _encode_names(nodes.table.columns[0], data.entity_vocabulary)
    if not np.isin(ids, data.graph[:, ::2]).any():
        raise InputError(
            f"{nodes.table.source}: none of its ids, such as {nodes.table.columns[0][0].as_py()!r}, occurs in a fact,"
            f" whose entities are like {data.entities[data.graph[0, 0]]!r}. Name its columns with"
            f" {format_option('entity_columns')}."
        )
    if nodes.names is not None:
        pairs = zip(ids.tolist(), nodes.names.to_pylist(), strict=True)
        labels = {data.entities[entity]: name for entity, name in reversed(list(pairs)) if name}
        data = dataclasses.replace(data, labels={**data.labels, **labels})
    if nodes.types is None or not len(rows := np.flatnonzero(is_filled(nodes.types))):
        return data
    names, row_types = _encode_types(nodes.types.take(rows))
    type_ids = np.full(len(data.entities), len(names), np.int32)
    type_ids[ids[rows]] = row_types
    if len(conflicts := rows[type_ids[ids[rows]] != row_types]):
        row = int(conflicts[0])
        raise InputError(
            f"{nodes.table.format_location(row)}: {data.entities[ids[row]]!r} has the type"
            f" {nodes.types[row].as_py()!r} here and {names[type_ids[ids[row]]]!r} in a later row. Keep one row."
        )
    return dataclasses.replace(data, types=EntityTypes(names, type_ids))


def add_attributes(data: Dataset, tables: Sequence[Table]) -> Dataset:
    """Returns `data` with the attributes of those rows of `tables` that name its entities and relations."""
    if not (tables := [table for table in tables if table.attributes]):
        return data
    table = concatenate_tables(tables)
    vocabularies = (data.entity_vocabulary, data.relation_vocabulary, data.entity_vocabulary)
    facts = np.column_stack([_encode_names(*pair) for pair in zip(table.columns, vocabularies, strict=True)])
    has_value = np.any([is_filled(column) for column in table.attributes.values()], axis=0)
    if not (is_kept := has_value & (facts != UNSEEN).all(1)).any():
        return data
    columns = [column.filter(is_kept).cast(pa.large_string()).combine_chunks() for column in table.attributes.values()]
    encoded = pa.concat_arrays(columns).dictionary_encode()
    _, offsets, text = encoded.dictionary.buffers()
    attributes = FactAttributes(
        names=tuple(table.attributes),
        facts=facts[is_kept],
        value_ids=np.asarray(encoded.indices).reshape(len(columns), -1).T,
        value_offsets=np.frombuffer(offsets, np.int64, len(encoded.dictionary) + 1),
        text=np.frombuffer(text, np.uint8),
    )
    return dataclasses.replace(data, attributes=attributes.replace_facts(attributes.facts))


def _encode_types(column: pa.ChunkedArray) -> tuple[tuple[str, ...], np.ndarray]:
    """Returns the sorted types, and each cell's index. Spellings that fold alike are one type, under the commonest."""
    counts = sorted(pc.value_counts(column).to_pylist(), key=lambda item: (item["counts"], item["values"]))
    spellings = [item["values"] for item in counts]
    names_by_key = {fold_label(spelling): normalise_name(spelling) for spelling in spellings}
    ids = {name: index for index, name in enumerate(sorted(names_by_key.values()))}
    spelling_ids = np.array([ids[names_by_key[fold_label(spelling)]] for spelling in spellings])
    return tuple(ids), spelling_ids[np.asarray(pc.index_in(column, pa.array(spellings)))]


def _encode_names(column: pa.ChunkedArray, vocabulary: Vocabulary) -> np.ndarray:
    """Returns int32 ids, with UNSEEN for a name that `vocabulary` lacks in every spelling."""
    ids = np.asarray(pc.index_in(column, pa.array(vocabulary.names, pa.string())).fill_null(UNSEEN)).copy()
    rows = np.flatnonzero(ids == UNSEEN)
    ids[rows] = [
        UNSEEN if index is None else index for index in map(vocabulary.lookup_name, column.take(rows).to_pylist())
    ]
    return ids
