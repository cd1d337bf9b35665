import dataclasses
import json

import numpy as np
import pytest
from scipy import stats

from gmh_jax.cli import render
from gmh_jax.data.dataset import make_dataset
from gmh_jax.errors import NonFiniteError
from gmh_jax.evaluation.protocol import evaluate_split
from gmh_jax.model import MASKED_SCORE
from tests.evaluation.table_model import make_table_ranker
from tests.support.graphs import generate_mirrored_facts, generate_random_dataset

CHAIN_FACTS = [(f"e{index}", "next", f"e{index + 1}") for index in range(8)]
CYCLE_DATA = make_dataset(CHAIN_FACTS, {"test": [("e8", "next", "e0")]})
CHAIN_TABLE_SHAPE = (9, 2, 9)


def evaluate_table(data, table, **other_tables):
    return evaluate_split(make_table_ranker(data, table, **other_tables), data, "test")


def compute_expected_metrics(ranks):
    ranks = np.array(ranks)
    hits = {f"hits@{k}": (ranks <= k).mean() for k in (1, 3, 10)}
    return pytest.approx({"mrr": (1 / ranks).mean(), **hits, "mean_rank": ranks.mean(), "count": ranks.size})


def test_evaluate_split_matches_scipy_average_ranks(device):
    data = generate_random_dataset(20, 2, 250, held_out=30)
    # Answers that are both known and held out must be filtered once.
    data = dataclasses.replace(data, held_out=data.held_out | {"valid": np.vstack([data.valid, data.known[::3]])})
    table = np.random.default_rng(0).choice([MASKED_SCORE, -1, 0, 0.5, 1, 2, 3], size=(20, 4, 20))
    true_facts = {tuple(fact) for facts in (data.known, *data.held_out.values()) for fact in facts.tolist()}
    test_facts = data.get_split("test")
    ranks, is_reached = {"tail": [], "head": []}, []
    for head, relation, tail in test_facts.tolist():
        false_tails = [entity for entity in range(20) if (head, relation, entity) not in true_facts]
        false_heads = [entity for entity in range(20) if (entity, relation, tail) not in true_facts]
        for direction, scores, target, negatives in (
            ("tail", table[head, relation], tail, false_tails),
            ("head", table[tail, relation + 2], head, false_heads),
        ):
            ranks[direction].append(stats.rankdata(-scores[[target, *negatives]])[0])
            is_reached.append(scores[target] != MASKED_SCORE)
    ranks["both"] = np.array([ranks["tail"], ranks["head"]])

    metrics = evaluate_table(data, table)
    for direction, direction_ranks in ranks.items():
        assert metrics[direction] == compute_expected_metrics(direction_ranks)
    for relation, name in enumerate(data.relations):
        assert metrics["by_relation"][name] == compute_expected_metrics(ranks["both"][:, test_facts[:, 1] == relation])
    assert metrics["reached"] == pytest.approx(np.mean(is_reached))


@pytest.mark.parametrize("score", [0.0, MASKED_SCORE])
def test_evaluate_split_gives_constant_scores_the_middle_rank(score):
    metrics = evaluate_table(CYCLE_DATA, np.full(CHAIN_TABLE_SHAPE, score))["both"]
    assert metrics["mrr"] == pytest.approx(1 / 5)
    assert metrics["mean_rank"] == 5


@pytest.fixture(scope="module")
def unseen_name_metrics():
    """Two test facts whose tails rank first, one with an unseen entity, and one with an unseen relation."""
    test_facts = [("e0", "next", "e2"), ("e0", "next", "e5"), ("e0", "next", "new"), ("e0", "other", "e1")]
    table = np.zeros(CHAIN_TABLE_SHAPE)
    table[0, 0, [2, 5]] = 1
    return evaluate_table(make_dataset(CHAIN_FACTS, {"test": test_facts}), table)


def test_evaluate_split_counts_unseen_names_as_misses(unseen_name_metrics):
    tail_metrics = unseen_name_metrics["tail"]
    assert (tail_metrics["mrr"], tail_metrics["hits@10"], tail_metrics["count"]) == (0.5, 0.5, 4)
    assert (unseen_name_metrics["unseen"], unseen_name_metrics["reached"]) == (2, 0.5)


def test_evaluate_split_gives_unseen_names_the_last_rank_in_mean_rank(unseen_name_metrics):
    assert unseen_name_metrics["tail"]["mean_rank"] == np.mean([1, 1, 9, 9])
    assert unseen_name_metrics["head"]["mean_rank"] == np.mean([4.5, 4.5, 9, 9])
    assert unseen_name_metrics["by_distance"]["unreachable"]["mean_rank"] == 9
    assert json.loads(json.dumps(unseen_name_metrics, allow_nan=False)) == unseen_name_metrics


def test_evaluate_split_groups_by_distance(unseen_name_metrics):
    tail_mrrs = {name: metrics["mrr"] for name, metrics in unseen_name_metrics["tail_by_distance"].items()}
    assert tail_mrrs == {"1": 0, "2": 1, "5": 1, "unreachable": 0}
    assert [metrics["count"] for metrics in unseen_name_metrics["by_distance"].values()] == [2, 2, 2, 2]


def test_evaluate_split_reports_unfused_scores_separately():
    table = np.zeros(CHAIN_TABLE_SHAPE)
    table[8, 0, 0] = table[0, 1, 8] = 1
    metrics = evaluate_table(CYCLE_DATA, table, unfused_table=np.full(CHAIN_TABLE_SHAPE, MASKED_SCORE))
    assert (metrics["both"]["mean_rank"], metrics["alone"]["both"]["mean_rank"], metrics["reached"]) == (1, 5, 0)


def test_evaluate_split_rejects_non_finite_score():
    table = np.zeros(CHAIN_TABLE_SHAPE)
    table[8, 0, 3] = np.nan
    with pytest.raises(NonFiniteError, match="`learning_rate`"):
        evaluate_table(CYCLE_DATA, table)


@pytest.mark.parametrize("inverse", ["r", "s"])
def test_evaluate_split_groups_by_mirror(inverse):
    facts = generate_mirrored_facts(inverse, num_entities=20, num_pairs=60)
    removed_mirrors = [(tail, inverse, head) for head, _, tail in facts[3:5]]
    data = make_dataset(set(facts) - set(removed_mirrors), {"test": [*facts[:5], ("e0", "r", "unseen")]})
    table = np.zeros((len(data.entities), 2 * len(data.relations), len(data.entities)))
    table[data.graph[:, 0], :, data.graph[:, 2]] = table[data.graph[:, 2], :, data.graph[:, 0]] = 1
    metrics = evaluate_table(data, table)
    mirrored, not_mirrored = metrics["by_mirror"]["mirrored"], metrics["by_mirror"]["not_mirrored"]
    assert (mirrored["count"], not_mirrored["count"]) == (6, 6)
    assert mirrored["mrr"] > 2 * not_mirrored["mrr"]
    for name in ("mrr", "mean_rank"):
        assert (mirrored[name] + not_mirrored[name]) / 2 == pytest.approx(metrics["both"][name])
    assert "both, mirrored" in render.format_metrics(metrics)


def test_evaluate_split_reports_empty_mirror_group_without_metrics():
    metrics = evaluate_table(CYCLE_DATA, np.zeros(CHAIN_TABLE_SHAPE))
    assert metrics["by_mirror"] == {
        "mirrored": {"mrr": None, "hits@1": None, "hits@3": None, "hits@10": None, "mean_rank": None, "count": 0},
        "not_mirrored": metrics["both"],
    }
    assert "both, mirrored" not in render.format_metrics(metrics)
