import numpy as np
import pytest

from gmh_jax.calibration.platt_scaling import fit_platt_scaling
from gmh_jax.data.dataset import make_dataset
from gmh_jax.evaluation.validation import ValidationSample
from tests.evaluation.table_model import make_table_ranker


def test_fit_platt_scaling_recovers_true_log_odds():
    """Answers score N(2, 1) and their 999 negatives N(0, 1), so the log-odds are 2 * score - 2 - log(999)."""
    num_entities = 1001
    names = [f"{index:04}" for index in range(num_entities)]
    train, valid = (
        [(names[head], "r", names[(head + offset) % num_entities]) for head in range(num_entities)] for offset in (1, 2)
    )
    data = make_dataset(train, {"valid": valid})
    table = np.random.default_rng(0).normal(size=(num_entities, 2, num_entities))
    table[np.arange(num_entities), 0, (np.arange(num_entities) + 2) % num_entities] += 2
    calibration = fit_platt_scaling(make_table_ranker(data, table), ValidationSample(data, "tail"))
    assert calibration["scale"] == pytest.approx(2, abs=0.1)
    assert calibration["shift"] == pytest.approx(-2 - np.log(999), abs=0.25)
