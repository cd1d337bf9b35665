"""Confidences and completion with a table of scores as a stub model."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import gmh_jax as gmh
from gmh_jax.answers.assessment import explain_fact, score_facts
from gmh_jax.answers.completion import assess_ranking, convert_to_facts, rank_missing_facts
from gmh_jax.answers.decoding import decode_path, decode_proposal
from gmh_jax.answers.estimator import ConfidenceModels
from gmh_jax.answers.predictor import Predictor
from gmh_jax.answers.records import Fact
from gmh_jax.calibration.conditional_confidence import collect_validation_candidates, fit_conditional_model
from gmh_jax.calibration.fact_confidence import fit_fact_model
from gmh_jax.calibration.mirror_rules import fit_mirror_rules
from gmh_jax.data.dataset import Dataset, make_dataset
from gmh_jax.data.triples import add_inverse_triples, is_row_in
from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.graph import build_graph
from gmh_jax.model import MASKED_SCORE, SearchResult, SizeOptions, World
from tests.answers.support import get_triple

SETTINGS = SimpleNamespace(directions="both")


@dataclass(frozen=True)
class TableModel:
    has_paths = False
    size_options = SizeOptions(("dim",), ("dim",), ("dim",))

    def search(self, variables, world, head, relation, hide_known):
        return SearchResult(variables["table"][head, relation], None)

    def estimate_search_bytes(self, world):
        return 2**20


def make_predictor(data, logits, query_count=500):
    """Fits the confidences of `logits` [heads, relations, tails] on the training graph, and predicts on all facts."""
    table = np.concatenate([logits, logits.transpose(2, 1, 0)], axis=1).astype(np.float32)

    def make_ranker(graph_data):
        return BatchRanker(TableModel(), {"table": table}, World(build_graph(graph_data)))

    ranker = make_ranker(data)
    collector = collect_validation_candidates(ranker, data, 10_000)
    conditional = fit_conditional_model(collector)
    models = ConfidenceModels(conditional, fit_fact_model(ranker, conditional, collector, query_count))
    return Predictor(SETTINGS, data.unsplit, make_ranker(data.unsplit), models, data.graph[:0])


def encode_fact(data, head, relation, tail):
    return Fact(data.entity_ids[head], data.relation_ids[relation], data.entity_ids[tail])


def make_logits(data, facts):
    logits = np.random.default_rng(0).normal(-8, 0.3, (len(data.entities), len(data.relations), len(data.entities)))
    for fact in facts:
        logits[encode_fact(data, *fact)] = 0
    return logits


def predict_fact(predictor, fact, direction):
    """Returns the answer that `predict` gives for `fact` when queried for its tail (0) or its head (1)."""
    data = predictor.data
    triple = add_inverse_triples(np.array([encode_fact(data, *fact)]), len(data.relations))[direction]
    candidate_mask = np.arange(len(predictor.data.entities)) == triple[2]
    [answer] = next(predictor.predict_answers(triple[None, :2], 1, 3, candidate_mask))
    return answer


def complete_relation(predictor, relation, top_k):
    ranking = rank_missing_facts(
        predictor, np.array([predictor.data.relation_ids[relation]]), top_k=top_k, max_queries=9999
    )
    return [decode_proposal(predictor.data, assessment) for assessment in assess_ranking(predictor, ranking)]


REGIONS = [(f"region{port % 8}", "contains", f"port{port}") for port in range(200)]
SECOND_REGIONS = [(f"region{(port + 1) % 8}", "contains", f"port{port}") for port in range(5, 20)]


@pytest.fixture(scope="module")
def port_predictor():
    """Ports 0 to 4 lack their region. Those facts, second regions and a ship's region all have the top score."""
    routes = [(f"port{port}", "route", f"port{(port * 7 + step) % 200}") for port in range(200) for step in (1, 2)]
    owners = [(f"ship{ship}", "owned_by", f"company{ship % 5}") for ship in range(30)]
    data = gmh.load_dataset(REGIONS[5:] + routes + owners)
    likely_facts = [*REGIONS, *SECOND_REGIONS, *routes, *owners, ("region0", "contains", "ship0")]
    return make_predictor(data, make_logits(data, likely_facts))


@pytest.mark.parametrize("direction", [0, 1], ids=["tail", "head"])
def test_predict_confidence_respects_cardinality_and_type_from_both_ends(port_predictor, direction):
    assert min(predict_fact(port_predictor, fact, direction).confidence for fact in REGIONS[:5]) > 0.5
    for fact in [*SECOND_REGIONS, ("region0", "contains", "ship0")]:
        answer = predict_fact(port_predictor, fact, direction)
        assert answer.confidence < 0.05
        assert answer.conditional_confidence > 0.4


def test_complete_predict_and_explain_give_same_confidences(port_predictor):
    facts = complete_relation(port_predictor, "contains", 25)
    assert set(map(get_triple, facts[:5])) == set(REGIONS[:5])
    assert facts[5]["confidence"] < 0.05
    for fact in facts:
        answer = predict_fact(port_predictor, get_triple(fact), int(fact["asked"] == "head"))
        tail_answer = predict_fact(port_predictor, get_triple(fact), 0)
        explanation = explain_fact(port_predictor, encode_fact(port_predictor.data, *get_triple(fact)), 1)
        for key in ("confidence", "conditional_confidence"):
            assert fact[key] == pytest.approx(getattr(answer, key))
            assert getattr(explanation, key) == pytest.approx(getattr(tail_answer, key))


def test_score_facts_ranks_among_unknown_tails_across_batches(port_predictor):
    table = port_predictor.ranker.variables["table"]
    known = set(map(tuple, port_predictor.data.known.tolist()))
    random_facts = np.random.default_rng(0).integers(table.shape[0], size=(3000, 3)) % [
        table.shape[0],
        3,
        table.shape[2],
    ]
    facts = np.vstack([random_facts, port_predictor.data.known[::5], random_facts[:10]]).astype(np.int32)
    assert len(np.unique(facts[:, :2], axis=0)) > 2 * port_predictor.ranker.batch_size
    for (head, relation, tail), assessment in zip(facts.tolist(), score_facts(port_predictor, facts), strict=True):
        scores = table[head, relation]
        higher_tails = np.flatnonzero(scores > scores[tail]).tolist()
        assert assessment.fact == (head, relation, tail)
        assert assessment.is_known == ((head, relation, tail) in known)
        assert assessment.answer.score == scores[tail]
        assert assessment.answer.rank == 1 + sum((head, relation, other) not in known for other in higher_tails)


def test_complete_returns_every_type_compatible_fact():
    facts = [(f"a{head}", "r", f"b{tail}") for head in range(60) for tail in range(70) if (head + 3 * tail) % 11 < 1]
    data = gmh.load_dataset(facts)
    logits = make_logits(data, [])
    # Answers of the wrong type outscore all others.
    logits[:60, :, :60] = logits[60:, :, 60:] = 0
    predictor = make_predictor(data, logits)
    expected = {(f"a{head}", "r", f"b{tail}") for head in range(60) for tail in range(70)} - set(facts)
    assert sorted(map(get_triple, complete_relation(predictor, "r", 9999))) == sorted(expected)
    assert len(complete_relation(predictor, "r", 3000)) == 3000


def test_complete_confidence_matches_planted_probabilities():
    rng = np.random.default_rng(0)
    num_entities = 500
    logits = 3 * rng.normal(size=(num_entities, 1, num_entities)) - 7
    facts = rng.permutation(np.argwhere(rng.random(logits.shape) < 1 / (1 + np.exp(-logits)))).astype(np.int32)
    graph, valid, test = (part[np.lexsort(part.T[::-1])] for part in np.array_split(facts, 3))
    data = Dataset(tuple(map(str, range(num_entities))), ("r",), graph, graph, {"valid": valid, "test": test})
    ranking = rank_missing_facts(make_predictor(data, logits, 100), np.array([0]), top_k=3000, max_queries=1000)
    is_true = is_row_in(convert_to_facts(ranking.triples, 1), facts)
    for rows in np.array_split(np.arange(3000), 2):
        assert ranking.confidence[rows].mean() == pytest.approx(is_true[rows].mean(), abs=0.06)


def make_mirrored_facts(mirror_relation):
    """Returns pairs of mirrored facts, as a list of facts and a list of their mirrors."""
    pairs = [(f"e{index}", f"e{(index + step) % 60}") for index in range(60) for step in (1, 7, 16)]
    return [(a, "r", b) for a, b in pairs], [(b, mirror_relation, a) for a, b in pairs]


@pytest.mark.parametrize("mirror_relation", ["r", "s"], ids=["symmetric", "inverse"])
def test_complete_proposes_unscored_mirror(mirror_relation):
    facts, mirrors = make_mirrored_facts(mirror_relation)
    splits = {"valid": facts[:10] + mirrors[:10]}
    data = make_dataset(facts[10:] + mirrors[10:-3], splits)
    logits = make_logits(data, [])
    for mirror in mirrors[-2:]:
        logits[encode_fact(data, *mirror)] = MASKED_SCORE
    predictor = make_predictor(data, logits)
    proposals = complete_relation(predictor, mirror_relation, 500)
    assert {get_triple(fact): fact["paths"] for fact in proposals[:3]} == {
        mirror: [[list(fact)]] for fact, mirror in zip(facts[-3:], mirrors[-3:], strict=True)
    }
    assert proposals[2]["confidence"] > 0.8 > proposals[3]["confidence"]
    for proposal in proposals[:3]:
        fact = encode_fact(data, *get_triple(proposal))
        answers = [explain_fact(predictor, fact, 3).answer]
        predictions = next(predictor.predict_answers(np.array([fact[:2]]), len(data.entities), 3))
        # `predict` keeps the model's scores, so that `evaluate`'s metrics can be recomputed from it.
        expected_scores = logits[fact[:2]][[answer.entity for answer in predictions]]
        assert [answer.score for answer in predictions] == pytest.approx(expected_scores)
        if get_triple(proposal) == mirrors[-3]:
            answers.append(predictions[answers[0].rank - 1])
        else:
            assert (answers[0].score, answers[0].rank) == (None, None)
        for answer in answers:
            assert answer.confidence == proposal["confidence"]
            assert [decode_path(data, path) for path in answer.paths] == proposal["paths"]
            assert not answer.is_embedding_only
    if mirror_relation == "r":
        assert len({frozenset(get_triple(fact)) for fact in proposals}) == len(proposals) == 500


def test_fit_mirror_rules_disables_rule_if_validation_facts_complete_mirrors():
    facts, mirrors = make_mirrored_facts("r")
    assert fit_mirror_rules(make_dataset(facts + mirrors[10:], {"valid": mirrors[:5]})).probability.tolist() == [0]
