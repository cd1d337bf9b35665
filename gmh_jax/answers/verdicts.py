"""Applies a reviewer's verdicts to a dataset: accepted facts become known, and rejected ones are removed."""

import dataclasses
import logging
from typing import Any, NamedTuple

import numpy as np

from gmh_jax.answers.predictor import Predictor
from gmh_jax.data.analysis.mirrors import NO_MIRROR, find_mirror_relations
from gmh_jax.data.changes import add_facts
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.permissions import add_source_paths
from gmh_jax.data.readers.verdicts import read_verdicts
from gmh_jax.data.triples import UNSEEN, Triple, drop_unseen, find_unique_rows, is_row_in
from gmh_jax.errors import InputError, format_option

_log = logging.getLogger(__name__)


class ReviewedData(NamedTuple):
    data: Dataset
    accepted: np.ndarray  # [facts, 3]
    rejected: np.ndarray  # [facts, 3]


def apply_verdicts(data: Dataset, source: Any, encoding: str | None, *, allow_new_entities: bool) -> ReviewedData:
    """Returns `data` with the accepted facts in its graph, and without the rejected facts. Ids are unchanged.

    Args:
      data: the dataset; its held-out splits are not modified.
      source: a file, data frame or list, as for `read_verdicts`. Names may be labels.
      encoding: the encoding of a text file.
      allow_new_entities: whether an accepted fact may name an entity that `data` lacks.
    """
    option = format_option("verdicts")
    verdicts = read_verdicts(source, encoding)
    for fact in verdicts.accepted:
        try:
            data.relation_vocabulary.get_id(fact[1])
            for name in fact[::2]:
                (data.entity_vocabulary.resolve_id if allow_new_entities else data.entity_vocabulary.get_id)(name)
        except InputError as error:
            raise InputError(f"{option} accepts {fact}. {error}") from None
    data = add_facts(data, verdicts.accepted) if verdicts.accepted else data
    accepted, rejected = (_encode_facts(data, facts) for facts in verdicts)
    # Training and later commands share one verdicts file, so an unknown name in a rejected fact is not an error.
    if len(unknown_rows := np.flatnonzero((rejected == UNSEEN).any(axis=1))):
        example = verdicts.rejected[unknown_rows[0]]
        _log.warning("%s rejects %d facts with names that the graph lacks: %s.", option, len(unknown_rows), example)
    accepted = find_unique_rows(accepted)
    rejected = find_unique_rows(drop_unseen(rejected))
    if len(conflicts := accepted[is_row_in(accepted, rejected)]):
        head, relation, tail = conflicts[0]
        names = (data.entities[head], data.relations[relation], data.entities[tail])
        raise InputError(f"{option} both accepts and rejects {names}, by name and by label. Keep one verdict.")
    if len(rejected) and is_row_in(rejected, data.known).any():
        graph, train = (facts[~is_row_in(facts, rejected)] for facts in (data.graph, data.train))
        if not len(graph) or not len(train):
            raise InputError(f"{option} rejects every fact of the graph. Check that it belongs to this data.")
        data = dataclasses.replace(data, graph=graph, train=train)
    return ReviewedData(data, accepted, rejected)


def apply_predictor_verdicts(predictor: Predictor, source: Any, encoding: str | None) -> Predictor:
    """Returns `predictor` on the reviewed graph. The verdicts in `source` override its earlier ones."""
    data, accepted, rejected = apply_verdicts(predictor.data, source, encoding, allow_new_entities=False)
    earlier_accepted = predictor.accepted_facts[~is_row_in(predictor.accepted_facts, rejected)]
    earlier_rejected = predictor.rejected_facts[~is_row_in(predictor.rejected_facts, accepted)]
    return dataclasses.replace(
        predictor.replace_data(add_source_paths(data, source)),
        accepted_facts=np.vstack([earlier_accepted, accepted]),
        rejected_facts=np.vstack([earlier_rejected, rejected]),
    )


def apply_training_verdicts(data: Dataset, source: Any, encoding: str | None) -> ReviewedData:
    """Applies verdicts before training: accepted facts are also training queries, and no reviewed fact is held out."""
    data, accepted, rejected = apply_verdicts(data, source, encoding, allow_new_entities=True)
    added = [accepted]
    held_out = {}
    mirror_relations = find_mirror_relations(
        find_unique_rows(np.vstack([data.unsplit.known, accepted])), len(data.relations)
    )
    for name, facts in data.held_out.items():
        facts = facts[~is_row_in(facts, np.vstack([accepted, rejected]))]
        if name in data.origin.split_off:
            # An accepted fact would leak its held-out mirror, so that becomes a training fact too.
            is_leaked = _has_mirror_in(facts, accepted, mirror_relations)
            added.append(facts[is_leaked])
            facts = facts[~is_leaked]
        if len(facts):
            held_out[name] = facts
    graph = find_unique_rows(np.vstack([data.graph, *added]))
    train = find_unique_rows(np.vstack([data.train, *added]))
    if data.origin.relations:
        train = train[np.isin(train[:, 1], [data.relation_ids[name] for name in data.origin.relations])]
    train = graph if np.array_equal(graph, train) else train
    return ReviewedData(dataclasses.replace(data, graph=graph, train=train, held_out=held_out), accepted, rejected)


def _has_mirror_in(facts: np.ndarray, others: np.ndarray, mirror_relations: np.ndarray) -> np.ndarray:
    """Returns whether each of `facts` implies one of `others`, or is implied by one."""

    def reverse_facts(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([rows[:, 2], mirror_relations[rows[:, 1]], rows[:, 0]])

    implied = reverse_facts(others[mirror_relations[others[:, 1]] != NO_MIRROR])
    return is_row_in(facts, implied) | is_row_in(reverse_facts(facts), others)


def _encode_facts(data: Dataset, facts: list[Triple]) -> np.ndarray:
    """Returns [facts, 3] ids, with UNSEEN for a name that `data` lacks."""
    vocabularies = (data.entity_vocabulary, data.relation_vocabulary, data.entity_vocabulary)
    ids = [vocabulary.resolve_id(name) for fact in facts for vocabulary, name in zip(vocabularies, fact, strict=True)]
    return np.array([UNSEEN if index is None else index for index in ids], np.int32).reshape(-1, 3)
