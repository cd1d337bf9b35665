"""Assesses facts that the user names: explains one, or scores many."""

import dataclasses

import numpy as np

from gmh_jax.answers.predictor import Predictor
from gmh_jax.answers.records import Answer, Assessment, Direction, Fact
from gmh_jax.data.triples import invert_triples, is_row_in


def explain_fact(predictor: Predictor, fact: Fact, path_count: int) -> Assessment:
    """Assesses `fact` with up to `path_count` paths. A known fact is first removed from the graph."""
    data = predictor.data
    triples = np.array([fact], np.int32)
    is_known = bool(is_row_in(triples, data.known)[0])
    is_rejected = not is_known and bool(predictor.estimator.rejected.contains(triples)[0])
    if is_known:
        graph, train = (facts[(facts != triples).any(axis=1)] for facts in (data.graph, data.train))
        if not len(graph):
            return _make_assessment(fact, "tail", None, is_known, is_rejected)
        predictor = predictor.replace_data(dataclasses.replace(data, graph=graph, train=train))
    # The direction depends on whether a path exists, so at least one is requested.
    direction, answer = _search_both_directions(predictor, triples, max(path_count, 1))
    if answer:
        answer = answer._replace(paths=answer.paths[:path_count])
    return _make_assessment(fact, direction, answer, is_known, is_rejected)


def score_facts(predictor: Predictor, facts: np.ndarray) -> list[Assessment]:
    """Assesses each of `facts` [facts, 3] by its tail query, without paths. Known facts stay in the graph."""
    is_known = is_row_in(facts, predictor.data.known)
    is_rejected = ~is_known & predictor.estimator.rejected.contains(facts)
    new_answers = iter(predictor.score_triples(facts[~is_known], path_count=0))
    known_answers = iter(predictor.score_triples(facts[is_known], path_count=0, is_known=True))
    return [
        _make_assessment(Fact(*fact), "tail", next(known_answers if known else new_answers), known, rejected)
        for fact, known, rejected in zip(facts.tolist(), is_known.tolist(), is_rejected.tolist(), strict=True)
    ]


def _search_both_directions(
    predictor: Predictor, triples: np.ndarray, path_count: int
) -> tuple[Direction, Answer | None]:
    """Returns the answer to the tail query of `triples` [1, 3], or to the head query if only that finds a path."""
    [tail_answer] = predictor.score_triples(triples, path_count)
    if not (tail_answer and tail_answer.paths) and predictor.settings.directions == "both":
        [head_answer] = predictor.score_triples(invert_triples(triples, len(predictor.data.relations)), path_count)
        if head_answer and head_answer.paths:
            return "head", head_answer.reverse_paths()
    return "tail", tail_answer


def _make_assessment(
    fact: Fact, direction: Direction, answer: Answer | None, is_known: bool, is_rejected: bool
) -> Assessment:
    """Sets both confidences to 1 for a known fact, and to 0 for a rejected one."""
    confidence = answer.confidence if answer else None
    conditional_confidence = answer.conditional_confidence if answer else None
    if is_known or is_rejected:
        confidence = conditional_confidence = float(is_known)
    return Assessment(fact, direction, answer, confidence, conditional_confidence, is_known, is_rejected)
