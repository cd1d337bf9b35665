import numpy as np
import pytest

from gmh_jax.calibration.fusion_fit import fit_fusion_weights
from gmh_jax.calibration.linear_ranking import RankingExamples
from gmh_jax.flow.fusion import DEFAULT_WEIGHTS, FusionFeatures

NUM_FEATURES = len(FusionFeatures._fields)
FLOW_COLUMN = FusionFeatures._fields.index("flow")
SCORER_COLUMN = FusionFeatures._fields.index("scorer")
UNREACHED_COLUMNS = [index for index, name in enumerate(FusionFeatures._fields) if name.endswith("unreached")]


def sample_examples(true_weights, num_queries):
    """Samples each query's target among 8 reached candidates, from the softmax under `true_weights`."""
    rng = np.random.default_rng(0)
    relation = rng.integers(2, size=num_queries)
    features = rng.normal(size=(num_queries, 8, NUM_FEATURES))
    features[..., UNREACHED_COLUMNS] = 0
    logits = np.einsum("qek,qk->qe", features, true_weights[relation]) + rng.gumbel(size=(num_queries, 8))
    return RankingExamples(relation, features.astype(np.float32), np.ones((num_queries, 8), bool), logits.argmax(1))


def test_fit_fusion_weights_recovers_true_weights_and_averages_them_for_unseen_relation():
    true_weights = np.zeros((2, NUM_FEATURES))
    true_weights[0, FLOW_COLUMN] = true_weights[1, SCORER_COLUMN] = 1
    weights = fit_fusion_weights(sample_examples(true_weights, 6000), 3)
    np.testing.assert_allclose(weights[:2], true_weights, atol=0.12)
    assert weights[2, [FLOW_COLUMN, SCORER_COLUMN]] == pytest.approx(0.5, abs=0.1)


def test_fit_fusion_weights_returns_defaults_for_uninformative_scorer():
    true_weights = np.zeros((2, NUM_FEATURES))
    true_weights[:, FLOW_COLUMN] = 1e9
    np.testing.assert_array_equal(fit_fusion_weights(sample_examples(true_weights, 300), 2), [DEFAULT_WEIGHTS] * 2)
