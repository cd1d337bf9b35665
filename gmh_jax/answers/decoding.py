"""Converts id-level records to JSON results with names and labels."""

from collections.abc import Iterable, Sequence

import numpy as np

from gmh_jax.answers import results
from gmh_jax.answers.records import Answer, Assessment, Direction, Example, FactPath, Rule
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import UNSEEN
from gmh_jax.output.formatting import NamedPath


def decode_triple(data: Dataset, head: int, relation: int, tail: int) -> results.NamedTriple:
    """Returns the names of a triple, and their labels if `data` has any. The id UNSEEN gives None."""
    head_name = None if head == UNSEEN else data.entities[head]
    relation_name = None if relation == UNSEEN else data.relations[relation]
    tail_name = None if tail == UNSEEN else data.entities[tail]
    triple = results.NamedTriple(head=head_name, relation=relation_name, tail=tail_name)
    if data.display_labels:
        triple["head_label"] = head_name and data.get_label(head_name)
        triple["relation_label"] = relation_name and data.get_label(relation_name)
        triple["tail_label"] = tail_name and data.get_label(tail_name)
    return triple


def decode_prediction(data: Dataset, query: Sequence[int], answers: Iterable[Answer]) -> results.Prediction:
    """Decodes the answers to `query`, which is (entity, relation or its inverse)."""
    entity, directed_relation = query
    is_inverse, relation = divmod(directed_relation, len(data.relations))
    head, tail = (UNSEEN, entity) if is_inverse else (entity, UNSEEN)
    return {
        **decode_triple(data, head, relation, tail),
        "answers": [_decode_answer(data, answer) for answer in answers],
    }


def decode_explanation(data: Dataset, assessment: Assessment) -> results.Explanation:
    answer = assessment.answer
    return {
        **decode_triple(data, *assessment.fact),
        "score": answer.score if answer else None,
        **_decode_evidence(data, assessment, answer),
        "rank": answer.rank if answer else None,
        "asked": assessment.direction,
        "known": assessment.is_known,
        "rejected": assessment.is_rejected,
    }


def decode_proposal(data: Dataset, assessment: Assessment) -> results.Proposal:
    return {
        **decode_triple(data, *assessment.fact),
        **_decode_evidence(data, assessment, assessment.answer),
        "asked": assessment.direction,
    }


def decode_score(data: Dataset, assessment: Assessment) -> results.TripleScore:
    answer = assessment.answer
    return {
        **decode_triple(data, *assessment.fact),
        "score": answer.score if answer else None,
        "rank": answer.rank if answer else None,
        "confidence": assessment.confidence,
        "conditional_confidence": assessment.conditional_confidence,
        "known": assessment.is_known,
    }


def decode_ranks(data: Dataset, facts: np.ndarray, ranks: np.ndarray) -> list[results.QueryRank]:
    """Decodes `ranks` [2 * facts], those of the tails and then of the heads. An infinite rank gives None."""
    directions: tuple[Direction, ...] = ("tail", "head")
    triples = [decode_triple(data, *fact) for fact in facts.tolist()]
    return [
        {**triple, "direction": direction, "rank": None if rank == np.inf else rank}
        for direction, direction_ranks in zip(directions, ranks.reshape(2, -1).tolist(), strict=True)
        for triple, rank in zip(triples, direction_ranks, strict=True)
    ]


def decode_example(data: Dataset, example: Example) -> results.NamedExample:
    answer = example.answer
    return {
        **decode_triple(data, *example.fact),
        "score": answer.score,
        **_decode_evidence(data, answer, answer),
        "known": answer.is_known,
        "held_out": example.is_held_out,
    }


def decode_rule(data: Dataset, rule: Rule) -> results.NamedRule:
    name = data.relations[rule.relation]
    label: results.RelationLabel = {"relation_label": data.get_label(name)} if data.display_labels else {}
    return {
        "relation": name,
        **label,
        "chain": [_decode_chain_link(data, relation) for relation in rule.chain],
        "answers": rule.answer_count,
        "share": rule.answer_fraction,
        "support": rule.support,
        "pairs": rule.pair_count,
        "precision": rule.support / rule.pair_count if rule.pair_count else None,
        "counted": rule.counted_fraction,
        "example": decode_path(data, rule.example),
    }


def decode_path(data: Dataset, path: FactPath) -> NamedPath:
    return [[data.entities[head], data.relations[relation], data.entities[tail]] for head, relation, tail in path]


def _decode_answer(data: Dataset, answer: Answer) -> results.NamedAnswer:
    return {
        **decode_entity(data, answer.entity),
        "score": answer.score,
        **_decode_evidence(data, answer, answer),
        "known": answer.is_known,
    }


def decode_entity(data: Dataset, entity: int) -> results.NamedEntity:
    record: results.NamedEntity = {"entity": data.entities[entity], **_decode_label(data, data.entities[entity])}
    if data.types:
        record["type"] = data.types.get_name(entity)
    return record


def _decode_label(data: Dataset, name: str) -> results.Label:
    return {"label": data.get_label(name)} if data.display_labels else {}


def decode_paths(data: Dataset, answer: Answer | None) -> results.PathEvidence:
    paths = [decode_path(data, path) for path in answer.paths] if answer else []
    evidence = results.PathEvidence(paths=paths, embedding_only=answer is not None and answer.is_embedding_only)
    if answer and data.display_labels:
        evidence["path_labels"] = [[list(map(data.get_label, fact)) for fact in path] for path in paths]
    if answer and data.attributes:
        evidence["path_attributes"] = [list(map(data.attributes.get_values, path)) for path in answer.paths]
    return evidence


def _decode_evidence(data: Dataset, confidences: Answer | Assessment, answer: Answer | None) -> results.Evidence:
    return {
        "confidence": confidences.confidence,
        "conditional_confidence": confidences.conditional_confidence,
        **decode_paths(data, answer),
    }


def _decode_chain_link(data: Dataset, directed_relation: int) -> results.ChainLink:
    is_inverse, relation = divmod(directed_relation, len(data.relations))
    name = data.relations[relation]
    return {"relation": name, **_decode_label(data, name), "inverse": bool(is_inverse)}
