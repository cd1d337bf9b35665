import pytest

from gmh_jax.data.dataset import make_dataset
from gmh_jax.experiments.measurements import measure_exploration
from gmh_jax.experiments.workload import make_workload


def test_measure_exploration_counts_held_out_answers_as_false_negatives():
    """The untrained policy is nearly uniform over four edges: one to the target and two to held-out answers."""
    graph = [("a", "to", tail) for tail in "bcde"]
    data = make_dataset([("a", "r", "b")], {"valid": [("a", "r", "c")], "test": [("a", "r", "d")]}, graph)
    ranker = make_workload(data, {"model": "minerva", "hops": 1, "rollouts": 200}).ranker
    expected = {"walks": 2000, "distinct": 4, "hit": 0.25, "false_negative": 0.5}
    assert measure_exploration(ranker, data) == pytest.approx(expected, abs=0.04)
