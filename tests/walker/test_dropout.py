import itertools

import jax
import numpy as np
import pytest
from scipy import stats

from gmh_jax.model import MASKED_SCORE
from gmh_jax.walker import dropout

PROBABILITIES = np.array([0.5, 0.0, 0.3, 0.2, 0.0])
LOG_PROBS = np.where(PROBABILITIES > 0, np.log(PROBABILITIES + 1e-30), MASKED_SCORE).astype(np.float32)


@jax.jit
def sample_actions(keep_probabilities):
    keys = jax.random.split(jax.random.key(0), 100_000)
    return jax.vmap(lambda key: dropout.sample_action(key, LOG_PROBS, keep_probabilities))(keys)


@pytest.mark.parametrize("keep", [None, [0.1, 1, 0.9, 0.4, 1], [0, 1, 0, 0, 1]])
def test_sample_action_follows_policy_restricted_to_kept_actions(keep):
    keep_probabilities = np.ones(5) if keep is None else np.array(keep, np.float32)
    expected = np.zeros(5)
    for mask in map(np.array, itertools.product((0, 1), repeat=5)):
        weights = PROBABILITIES * mask if (PROBABILITIES * mask).any() else PROBABILITIES
        expected += np.where(mask, keep_probabilities, 1 - keep_probabilities).prod() * weights / weights.sum()
    counts = np.bincount(sample_actions(None if keep is None else keep_probabilities), minlength=5)
    assert counts[1] == counts[4] == 0
    np.testing.assert_allclose(counts / counts.sum(), expected, atol=0.006)


@pytest.mark.parametrize(
    ("keep_fn", "expected", "tolerance"),
    [
        (dropout.make_differentiated_dropout(), [0.5, 0.75], 1e-6),
        (dropout.make_differentiated_dropout(0.2), [0.9, 0.95], 1e-6),
        (dropout.make_literal_dropout(), [0.62246, 0.67918], 1e-5),
        (dropout.make_random_dropout(0.9), [0.1, 0.1], 1e-6),
    ],
)
def test_make_dropout_keep_probabilities(keep_fn, expected, tolerance):
    np.testing.assert_allclose(keep_fn(np.array([0.0, np.log(3)], np.float32)), expected, atol=tolerance)


def test_sample_uniforms_is_uniform_and_independent():
    keys = jax.random.split(jax.random.key(0), 50_000)
    samples = np.asarray(jax.jit(jax.vmap(lambda key: dropout._sample_uniforms(key, 64)))(keys))
    assert 0 <= samples.min() <= samples.max() < 1
    assert stats.kstest(samples.ravel(), "uniform", method="asymp").pvalue > 1e-3
    assert np.abs(np.corrcoef(samples.T) - np.eye(64)).max() < 5 / np.sqrt(len(samples))
    for lag in (1, 2, 8, 32):
        pair_counts = np.histogram2d(samples[:, 0], samples[:, lag], 16, [(0, 1)] * 2)[0]
        assert stats.chisquare(pair_counts.ravel()).pvalue > 1e-3
