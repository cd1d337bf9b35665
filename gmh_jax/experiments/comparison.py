"""Statistics over the records of a system's seeds, and between two systems."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from gmh_jax.experiments.measurements import RunRecord

KeyPath = tuple[str, ...]
"""The keys that lead to one number in a RunRecord."""


def compute_mean_and_deviation(records: Sequence[RunRecord], key_path: KeyPath) -> tuple[float, float]:
    """Returns the mean and the sample standard deviation of a value over `records`.

    Both are NaN if a record lacks the value. The deviation of a single record is NaN.
    """
    values = np.array([_get_value(record, key_path) for record in records], float)
    return values.mean(), values.std(ddof=1) if len(values) > 1 else np.nan


def compute_p_value(first_records: Sequence[RunRecord], second_records: Sequence[RunRecord]) -> float:
    """Runs a paired t-test over the facts, on their tails' reciprocal ranks averaged over the seeds."""
    first_means = _stack_reciprocal_ranks(first_records).mean(axis=0)
    second_means = _stack_reciprocal_ranks(second_records).mean(axis=0)
    if np.array_equal(first_means, second_means):
        return 1.0
    return float(stats.ttest_rel(first_means, second_means).pvalue)


def compute_error_overlap(
    first_records: Sequence[RunRecord], second_records: Sequence[RunRecord]
) -> tuple[float, float, float]:
    """Returns the fractions of the tails that are top-1 errors of only the first system, both, and only the second."""
    first_errors = _stack_reciprocal_ranks(first_records) < 1
    second_errors = _stack_reciprocal_ranks(second_records) < 1
    return (
        (first_errors & ~second_errors).mean(),
        (first_errors & second_errors).mean(),
        (~first_errors & second_errors).mean(),
    )


def _get_value(record: RunRecord, key_path: KeyPath) -> float | None:
    value: Any = record
    for key in key_path:
        value = value and value.get(key)
    return value


def _stack_reciprocal_ranks(records: Sequence[RunRecord]) -> np.ndarray:
    """Returns [seeds, facts]."""
    return np.array([record["metrics"]["tails"] for record in records])
