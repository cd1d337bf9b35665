"""Answers a pattern with names: the best entities, each with its bindings and the evidence for each condition."""

import numpy as np

from gmh_jax.answers import decoding, results
from gmh_jax.answers.patterns.links import PredictorLinks
from gmh_jax.answers.patterns.solver import MatchedCondition, list_matches, solve_pattern
from gmh_jax.answers.patterns.tree import Node
from gmh_jax.answers.predictor import Predictor
from gmh_jax.answers.records import Answer
from gmh_jax.data.triples import UNSEEN, invert_relation


def match_pattern(
    predictor: Predictor, root: Node, *, top_k: int, path_count: int, max_searches: int, include_known: bool
) -> list[results.PatternAnswer]:
    """Returns up to `top_k` answers in descending confidence. Known answers precede others of the same confidence."""
    solution = solve_pattern(root, PredictorLinks(predictor, max_searches))
    entities = np.flatnonzero((solution.probability > 0) & (include_known | ~solution.is_known))
    entities = entities[np.lexsort((~solution.is_known[entities], -solution.probability[entities]))[:top_k]].tolist()
    assignments = [
        sorted(list_matches(solution, entity), key=lambda match: match.branch.condition_index) for entity in entities
    ]
    evidence = _find_evidence(predictor, [match for matches in assignments for match in matches], path_count)
    data, is_calibrated = predictor.data, predictor.estimator.is_calibrated
    answers = []
    for entity, matches in zip(entities, assignments, strict=True):
        bindings = {
            match.branch.child.variable: data.entities[match.child_entity]
            for match in matches
            if match.branch.child.variable and match.child_entity is not None
        }
        answer: results.PatternAnswer = {
            **decoding.decode_entity(data, entity),
            "confidence": _report_probability(float(solution.probability[entity]), is_calibrated),
            "known": bool(solution.is_known[entity]),
            "bindings": bindings,
            "evidence": [_decode_match(predictor, match, evidence.get(match)) for match in matches],
        }
        if data.display_labels:
            answer["binding_labels"] = {variable: data.get_label(name) for variable, name in bindings.items()}
        answers.append(answer)
    return answers


def _find_evidence(
    predictor: Predictor, matches: list[MatchedCondition], path_count: int
) -> dict[MatchedCondition, Answer | None]:
    """Returns the answer behind each predicted fact of `matches`, with its paths from the fact's head."""
    if not path_count:
        return {}
    predicted = [match for match in dict.fromkeys(matches) if not match.is_known and not match.branch.is_negated]
    num_relations = len(predictor.data.relations)
    triples = [
        (match.child_entity, invert_relation(match.branch.relation, num_relations), match.parent_entity)
        if match.branch.child.is_anchored
        else (match.parent_entity, match.branch.relation, match.child_entity)
        for match in predicted
    ]
    answers = predictor.score_triples(np.array(triples, np.int32).reshape(-1, 3), path_count)
    return {
        match: answer.reverse_paths() if answer and relation >= num_relations else answer
        for match, (_, relation, _), answer in zip(predicted, triples, answers, strict=True)
    }


def _decode_match(predictor: Predictor, match: MatchedCondition, answer: Answer | None) -> results.ConditionEvidence:
    data = predictor.data
    is_inverse, relation = divmod(match.branch.relation, len(data.relations))
    ends = match.parent_entity, UNSEEN if match.child_entity is None else match.child_entity
    fact = ends[is_inverse], relation, ends[1 - is_inverse]
    evidence: results.ConditionEvidence = {
        **decoding.decode_triple(data, *fact),
        "negated": match.branch.is_negated,
        "known": match.is_known,
        "confidence": _report_probability(match.probability, predictor.estimator.is_calibrated),
        **decoding.decode_paths(data, answer),
    }
    if match.is_known and data.attributes:
        evidence["attributes"] = data.attributes.get_values(fact)
    return evidence


def _report_probability(probability: float, is_calibrated: bool) -> float | None:
    """Without a calibration, only certainty is a probability."""
    return probability if is_calibrated or probability == 1 else None
