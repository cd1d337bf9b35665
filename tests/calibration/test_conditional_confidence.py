import numpy as np
import pytest
from scipy import special

from gmh_jax.calibration.conditional_confidence import (
    CandidateCollector,
    collect_validation_candidates,
    compute_conditional_confidence,
    fit_conditional_model,
    measure_calibration,
)
from gmh_jax.calibration.logistic import LogisticModel
from gmh_jax.data.dataset import Dataset
from gmh_jax.evaluation.protocol import evaluate_split
from tests.evaluation.table_model import make_table_ranker


def sample_facts_from_logits(mean_logit, num_entities=700):
    """Returns a dataset and a ranker whose scores are its facts' log-odds. Valid and test each hold half of them."""
    rng = np.random.default_rng(0)
    logits = (2.5 * rng.normal(size=(num_entities, 2, num_entities)) + mean_logit).astype(np.float32)
    facts = rng.permutation(np.argwhere(rng.random(logits.shape) < special.expit(logits))).astype(np.int32)
    graph = np.array([[0, 0, 1], [0, 1, 1]], np.int32)
    entities = tuple(map(str, range(num_entities)))
    data = Dataset(entities, ("r", "s"), graph, graph, {"valid": facts[::2], "test": facts[1::2]})
    return data, make_table_ranker(data, np.concatenate([logits, logits.transpose(2, 1, 0)], axis=1))


@pytest.mark.parametrize("mean_logit", [-10, -7], ids=["one_answer_per_query", "many_answers_per_query"])
def test_fit_conditional_model_is_calibrated_on_all_held_out_facts(mean_logit):
    data, ranker = sample_facts_from_logits(mean_logit)
    model = fit_conditional_model(collect_validation_candidates(ranker, data, 10_000))
    collector = CandidateCollector(data)
    evaluate_split(ranker, data, "test", collector)
    candidates = collector.concatenate_batches()
    confidences = compute_conditional_confidence(model, candidates, candidates.score)

    true_facts = {tuple(fact) for facts in data.held_out.values() for fact in facts.tolist()}
    true_triples = true_facts | {(tail, relation + 2, head) for head, relation, tail in true_facts}
    top_triples = np.column_stack([candidates.query, candidates.entity[:, 0]]).tolist()
    is_correct = np.array([tuple(triple) in true_triples for triple in top_triples])
    for rows in np.array_split(np.argsort(confidences[:, 0]), 2):
        assert confidences[rows, 0].mean() == pytest.approx(is_correct[rows].mean(), abs=0.06)
    assert (np.diff(confidences, axis=1) <= 0).all()
    assert measure_calibration(model, collector)["right"] == pytest.approx(is_correct.mean())
    constant_model = LogisticModel(0 * model.weights, 0 * model.shifts)
    assert measure_calibration(constant_model, collector)["error"] == pytest.approx(abs(is_correct.mean() - 0.5))
