"""Training on graphs that store their facts in both directions."""

import jax
import pytest

import gmh_jax as gmh
from gmh_jax.defaults.resolve import resolve_settings
from gmh_jax.families import make_model, make_world
from gmh_jax.model import Batch, get_variable_shapes
from gmh_jax.runs.directory import Run
from gmh_jax.training.examples import assign_folds, make_query_examples
from gmh_jax.training.recipes.scorer import select_scorer_data
from tests.support.graphs import generate_club_facts, generate_mirrored_facts
from tests.support.options import TINY_OPTIONS
from tests.training.cases import fill_randomly

OPTIONS = {
    "gmh": TINY_OPTIONS | {"scorer_validations": 1},
    "flow": {"model": "flow", "scorer": "none", "hops": 2, "dim": 8, "frontier": 16, "edges": 32, "widen": 2},
}


def generate_planted_facts():
    """`trains_at` follows a two-hop rule, and `hosts` is its inverse. The `random_*` pair of inverses has no rule."""
    facts = [fact for part in generate_club_facts() for fact in part]
    facts += [(tail, "hosts", head) for head, relation, tail in facts if relation == "trains_at"]
    return facts + [
        (head, f"random_{relation}", tail) for head, relation, tail in generate_mirrored_facts("s", num_pairs=250)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("model", OPTIONS)
def test_train_learns_planted_rule_and_cannot_predict_random_mirrors(model, fast_profile):
    data = gmh.load_dataset(generate_planted_facts(), relations="trains_at,random_r")
    result = gmh.train(data, progress=False, **OPTIONS[model] | {"epochs": 6, "validations": 1}).evaluate("test")
    assert result["by_mirror"]["mirrored"]["count"] == 0
    assert result["by_relation"]["trains_at"]["mrr"] > 0.9
    assert result["by_relation"]["random_r"]["mrr"] < 0.08


@pytest.mark.parametrize("inverse", ["r", "s"])
def test_select_scorer_data_omits_fold_facts_and_their_mirrors(inverse, tmp_path):
    data = gmh.load_dataset(generate_mirrored_facts(inverse), relations="r")
    settings = resolve_settings(data, {})
    run, graph = Run(tmp_path, settings, data), make_world(settings, data).graph
    known_folds = assign_folds(settings, data)
    examples = make_query_examples(settings, data, known_folds)
    for fold in range(settings.folds):
        scorer_examples, _ = select_scorer_data(run, graph, known_folds == fold)
        scorer_pairs = {(head, tail) for head, _, tail, _ in scorer_examples.tolist()}
        query_pairs = {(head, tail) for head, _, tail, _ in examples[examples[:, 3] == fold].tolist()}
        assert query_pairs and not query_pairs & scorer_pairs


def test_flow_loss_shows_mirror_to_one_query_in_ten():
    data = gmh.load_dataset(generate_mirrored_facts())
    settings = resolve_settings(data, {"model": "flow", "hops": 1, "dim": 2}, "none")
    model, world = make_model(settings), make_world(settings, data)
    variables, batch = fill_randomly(get_variable_shapes(model, world)), Batch(*data.train.T, fold=0 * data.train[:, 0])
    compute_metric = jax.jit(lambda *arguments: model.loss(*arguments)[1].metrics["reached"])
    # Within one hop, only the mirror reaches the target.
    assert compute_metric(variables, world, batch, jax.random.key(0)) == pytest.approx(0.1, abs=0.04)
