import pytest

from gmh_jax.experiments.comparison import compute_error_overlap, compute_p_value

FIRST_RECORDS = [{"metrics": {"tails": [1, 1, 0.5, 0.5]}}]
SECOND_RECORDS = [{"metrics": {"tails": [1, 0.5, 0.25, 0.25]}}]


def test_compute_p_value_matches_t_distribution():
    # The differences have a mean of 1/4 and a standard error of 0.102: t = 2.449, with three degrees of freedom.
    assert compute_p_value(FIRST_RECORDS, SECOND_RECORDS) == pytest.approx(0.0917, abs=1e-4)


def test_compute_p_value_is_one_for_equal_results():
    assert compute_p_value(FIRST_RECORDS, FIRST_RECORDS) == 1


def test_compute_error_overlap_partitions_top_1_errors():
    assert compute_error_overlap(FIRST_RECORDS, SECOND_RECORDS) == (0, 0.5, 0.25)
