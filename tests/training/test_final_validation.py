import pytest

import gmh_jax as gmh
from gmh_jax.calibration.fact_confidence import count_sampled_queries
from gmh_jax.data.dataset import make_dataset
from gmh_jax.data.triples import is_row_in
from gmh_jax.training import final_validation, pipeline
from gmh_jax.training.final_validation import MIN_SEARCHES, plan_final_validation


def make_star_dataset(tail_count):
    tails = [f"tail{index}" for index in range(tail_count)]
    train = [("head", "r", "other"), *(("other", "r", tail) for tail in tails)]
    return make_dataset(train, {"valid": [("head", "r", tail) for tail in tails]})


def test_plan_counts_each_validation_query_once():
    data = make_star_dataset(10)
    plan = plan_final_validation(data, max_searches=1)
    assert plan.sample is None
    assert plan.search_count == 1 + 10 + count_sampled_queries(data)


@pytest.mark.parametrize("max_searches", [1, 9000.5, 20_000])
def test_plan_samples_validation_facts_within_search_limit(max_searches):
    data, limit = make_star_dataset(30_000), max(max_searches, MIN_SEARCHES)
    plan = plan_final_validation(data, max_searches)
    assert limit / 2 < plan.search_count <= limit
    assert is_row_in(plan.sample, data.valid).all()
    assert plan_final_validation(data).sample is None


@pytest.mark.slow
def test_train_with_slow_search_ranks_sample_and_fits_confidences(marriage, monkeypatch):
    for module in (final_validation, pipeline):
        monkeypatch.setattr(module, "MIN_SEARCHES", 20)
    monkeypatch.setattr(pipeline, "compile_and_time_search", lambda *_: 1e6)
    reasoner = gmh.train(marriage, model="complex", dim=4, epochs=2, max_minutes=10, progress=False)
    assert reasoner.result["valid"]["split"] == "valid (sample)"
    assert reasoner.result["valid"]["tail"]["count"] == 5 < len(reasoner.data.valid)
    assert reasoner.trained.estimator.is_calibrated
