import numpy as np
import pytest
from scipy import special

from gmh_jax.calibration.logistic import LogisticExamples, fit_logistic_model


@pytest.fixture(scope="module")
def examples():
    rng, example_count = np.random.default_rng(0), 40_000
    features = rng.normal(size=(example_count, 2))
    relation = rng.integers(2, size=example_count)
    outcome = rng.random(example_count) < special.expit(features @ [1.5, -0.5] + np.array([-2, 0.5])[relation])
    return LogisticExamples(features, relation, outcome, np.ones(example_count))


def test_fit_logistic_model_recovers_true_weights_and_shifts(examples):
    model = fit_logistic_model(examples, np.zeros(2), 3)
    assert [*model.weights, *model.shifts] == pytest.approx([1.5, -0.5, -2, 0.5, 0], abs=0.07)


def test_fit_logistic_model_keeps_monotonic_weights_positive(examples):
    assert fit_logistic_model(examples, np.zeros(2), 3, monotonic_feature_count=2).weights[1] == pytest.approx(0.001)
