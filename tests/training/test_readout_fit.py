"""The folds that the policy trains on, and the fit of a walker's readout."""

import numpy as np
import pytest

import gmh_jax as gmh
from gmh_jax.data.dataset import make_dataset
from gmh_jax.defaults.resolve import resolve_settings
from gmh_jax.training.examples import NO_FOLD, assign_folds, make_query_examples
from gmh_jax.training.timing import limit_readout_queries
from tests.support.graphs import generate_random_facts
from tests.support.options import TINY_OPTIONS


@pytest.mark.parametrize("folds", [1, 2])
def test_assign_folds_leaves_most_facts_of_each_relation_to_each_scorer(folds):
    facts = generate_random_facts(300, 10, 4000)
    # All facts of r0 are queries, and are together less than a fifth of the known facts.
    data = make_dataset([fact for fact in facts if fact[1] == "r0"], {}, [fact for fact in facts if fact[1] != "r0"])
    settings = resolve_settings(data, {"folds": folds, "fold_fraction": 0.2, "hops": 2})
    known_folds = assign_folds(settings, data)
    is_query = data.known[:, 1] == data.relation_ids["r0"]
    assert (known_folds[~is_query] == NO_FOLD).all()
    assert np.bincount(known_folds[known_folds != NO_FOLD]) / is_query.sum() == pytest.approx([0.2] * folds, abs=0.04)
    examples = make_query_examples(settings, data, known_folds)
    expected = np.column_stack([data.known, known_folds])[known_folds != NO_FOLD]
    assert sorted(examples[: len(examples) // 2].tolist()) == sorted(expected.tolist())


@pytest.mark.parametrize(("available_seconds", "expected"), [(100, 3000), (-5, 500)])
def test_limit_readout_queries_leaves_most_time_to_policy(available_seconds, expected):
    assert limit_readout_queries(available_seconds, 0.01) == expected


def generate_choice_splits(head_count=150):
    """Each head has four options, and chooses the one without an owner. Nothing on a walk to it tells which that is."""
    rng, graph, chosen = np.random.default_rng(0), [], []
    for head in range(head_count):
        options = [f"option{head}.{index}" for index in rng.permutation(4)]
        graph += [(f"head{head}", "offered", option) for option in options]
        graph += [(f"owner.{option}", "owns", option) for option in options[1:]]
        chosen.append((f"head{head}", "chooses", options[0]))
    return chosen[60:], {"valid": chosen[:30], "test": chosen[30:60]}, graph


@pytest.mark.slow
def test_train_with_readout_learns_rule_that_policy_cannot_represent(fast_profile):
    data = make_dataset(*generate_choice_splits())
    options = {name: TINY_OPTIONS[name] for name in ("dim", "beam", "rollouts", "batch_size")}
    options |= {"hops": 1, "epochs": 1, "validations": 1, "scorer": "none", "directions": "tail", "progress": False}
    mrrs = [gmh.train(data, readout=readout, **options).evaluate()["tail"]["mrr"] for readout in (False, True)]
    assert mrrs[0] < 0.6 and mrrs[1] == 1
