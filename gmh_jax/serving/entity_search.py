"""Finds entities by a part of their label or name, and the questions that suit one."""

from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gmh_jax.answers import results
from gmh_jax.answers.decoding import decode_entity
from gmh_jax.answers.predictor import Predictor
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import invert_relation
from gmh_jax.data.vocabulary import fold_label


class EntityMatch(results.NamedEntity):
    facts: int


class Question(TypedDict):
    relation: str
    label: str
    asks: str  # "tail" or "head".
    known: int  # The number of known answers.


class EntityIndex:
    """Searches in any case. Whole matches come first, then prefixes, and among equals those with the most facts."""

    def __init__(self, data: Dataset) -> None:
        self._data, self._degree = data, np.diff(data.known_edges.offsets)
        columns = [data.entities, [data.labels.get(name, "") for name in data.entities]][: 1 + bool(data.labels)]
        self._columns = [pa.array(list(map(fold_label, column))) for column in columns]

    def search(self, text: str, max_count: int) -> list[EntityMatch]:
        text, quality = fold_label(text), np.zeros(len(self._degree), np.int64)
        for column in self._columns:
            masks = (match(column, text) for match in (pc.match_substring, pc.starts_with, pc.equal))
            quality = np.maximum(quality, sum(np.asarray(mask, np.int64) for mask in masks))
        entities = np.flatnonzero(quality)
        entities = entities[np.argsort(-((quality << 32) + self._degree)[entities], kind="stable")[:max_count]]
        return [
            {**decode_entity(self._data, entity), "facts": int(self._degree[entity])} for entity in entities.tolist()
        ]


def list_questions(predictor: Predictor, entity: int) -> list[Question]:
    """Returns the queries of `entity` that suit its type or its other facts, the likeliest first."""
    data, num_relations = predictor.data, len(predictor.data.relations)
    relations = np.arange(2 * num_relations)
    statistics = predictor.estimator.statistics.describe_queries(np.full_like(relations, entity), relations)
    is_suitable = statistics.is_type_compatible
    if data.types and data.types.get_name(entity) is not None:
        is_answer_type = np.asarray(predictor.ranker.world.graph.is_answer_type)
        is_suitable = is_answer_type[invert_relation(relations, num_relations), data.types.ids[entity]]
    is_trained = np.array([data.is_trained_relation(relation) for relation in relations.tolist()])
    order = np.lexsort((-statistics.max_affinity, statistics.answer_count == 0, ~is_trained))
    return [
        {
            "relation": data.relations[relation % num_relations],
            "label": data.get_label(data.relations[relation % num_relations]),
            "asks": "head" if relation >= num_relations else "tail",
            "known": int(statistics.answer_count[relation]),
        }
        for relation in order[(is_suitable & (is_trained | (statistics.answer_count > 0)))[order]].tolist()
    ]
