"""The scorers, their losses and the ensemble against NumPy implementations of the published formulas."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import signal, special

from gmh_jax.config import SCORERS, ScorerConfig
from gmh_jax.data.dataset import make_dataset
from gmh_jax.data.triples import add_inverse_triples
from gmh_jax.ensemble import make_ensemble
from gmh_jax.graph import build_graph
from gmh_jax.model import MASKED_SCORE, Batch, World, get_variable_shapes
from gmh_jax.ops.dropout import apply_dropout
from gmh_jax.scorers.model import ScorerModel
from tests.support.graphs import generate_random_dataset

NUM_ENTITIES, NUM_RELATIONS, DIM = 12, 3, 12
DATA = generate_random_dataset(NUM_ENTITIES, NUM_RELATIONS, 60)
FACTS = add_inverse_triples(DATA.train, NUM_RELATIONS)[::9]
BATCH = Batch(*FACTS.T, np.zeros(len(FACTS), np.int32))
ROWS = np.arange(len(FACTS))


def make_random_scorer(name, seed=0, data=DATA, **options):
    """Returns (model, world, variables)."""
    model, world = ScorerModel(ScorerConfig(name, dim=DIM, **options)), World(build_graph(data))
    rng = np.random.default_rng(seed)
    shapes = get_variable_shapes(model, world)
    variables = jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape).astype(np.float32), shapes)
    if "batch_stats" in variables:
        variables["batch_stats"] = jax.tree.map(lambda leaf: np.abs(leaf) + 0.5, variables["batch_stats"])
    return model, world, variables


def convert_to_complex(values):
    return values[..., : DIM // 2] + 1j * values[..., DIM // 2 :]


def compute_expected_score(name, variables, head, relation, tail):
    params = variables["params"]
    h, r, t = params["entity"][head], params["relation"][relation], params["entity"][tail]
    if name == "transe":
        return params["margin"] - ((h + r - t) ** 2).sum()
    if name == "distmult":
        return (h * r * t).sum()
    if name == "complex":
        h, r, t = map(convert_to_complex, (h, r, t))
        return (h * r * t.conj()).sum().real

    def apply_batch_norm(values, layer):
        statistics = variables["batch_stats"][layer]
        normalised = (values - statistics["mean"]) / np.sqrt(statistics["var"] + 1e-5)
        return normalised * params[layer]["scale"] + params[layer]["bias"]

    image = apply_batch_norm(np.vstack([h.reshape(3, 4), r.reshape(3, 4)]), "image_norm")
    kernels = params["filters"]["kernel"].T.reshape(-1, 3, 3)
    feature_maps = np.stack([signal.correlate2d(image, kernel, "valid") for kernel in kernels], -1)
    hidden = np.maximum(feature_maps + params["filters"]["bias"], 0).ravel() @ params["projection"]
    return np.maximum(apply_batch_norm(hidden, "output_norm"), 0) @ t + params["bias"][tail]


def compute_expected_scores(name, variables):
    """Returns [facts, entities]."""
    return np.array(
        [[compute_expected_score(name, variables, h, r, t) for t in range(NUM_ENTITIES)] for h, r, _ in FACTS]
    )


@pytest.mark.parametrize("name", SCORERS)
def test_search_and_score_triples_match_published_formula(name, device):
    model, world, variables = make_random_scorer(name)

    @jax.jit
    def compute_scores(variables, world, facts):
        head, relation, tail = facts.T
        triple_scores = model.make_network(world.graph).apply(variables, head, relation, tail, method="score_triples")
        return model.search(variables, world, head, relation, True).scores, triple_scores

    scores, triple_scores = compute_scores(variables, world, FACTS)
    expected = compute_expected_scores(name, variables)
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    np.testing.assert_allclose(triple_scores, expected[ROWS, BATCH.target], atol=1e-4)


def test_softmax_loss_with_penalty_and_relation_term(device):
    model, world, variables = make_random_scorer("complex", regularisation=0.1, relation_weight=0.5)
    params = variables["params"]
    relation_scores = np.array(
        [[compute_expected_score("complex", variables, h, r, t) for r in range(2 * NUM_RELATIONS)] for h, _, t in FACTS]
    )
    factors = [params["entity"][BATCH.head], params["relation"][BATCH.relation], params["entity"][BATCH.target]]
    expected = (
        -special.log_softmax(compute_expected_scores("complex", variables), 1)[ROWS, BATCH.target]
        - 0.5 * special.log_softmax(relation_scores, 1)[ROWS, BATCH.relation]
        + 0.1 * (np.abs(convert_to_complex(np.stack(factors))) ** 3).sum((0, 2))
    )
    loss, _ = jax.jit(model.loss)(variables, world, BATCH, jax.random.key(0))
    assert float(loss) == pytest.approx(expected.mean(), abs=1e-4)


def test_softmax_loss_with_sampled_negatives_estimates_full_loss():
    model, world, variables = make_random_scorer("distmult")
    sampling_model = ScorerModel(dataclasses.replace(model.config, negatives=11))

    @jax.jit
    def compute_losses(variables, world):
        keys = jax.random.split(jax.random.key(0), 500)
        sampled_losses = jax.vmap(lambda key: sampling_model.loss(variables, world, BATCH, key)[0])(keys)
        return sampled_losses, model.loss(variables, world, BATCH, keys[0])[0]

    sampled_losses, full_loss = jax.device_get(compute_losses(variables, world))
    assert sampled_losses.std() > 0
    assert sampled_losses.mean() == pytest.approx(full_loss, abs=0.04)


def test_sigmoid_loss_and_gradient(device):
    model, world, variables = make_random_scorer("transe", loss="sigmoid", label_smoothing=0.1)
    known = set(map(tuple, add_inverse_triples(DATA.known, NUM_RELATIONS).tolist()))
    is_known = np.array([[(h, r, t) in known for t in range(NUM_ENTITIES)] for h, r, _ in FACTS.tolist()])
    labels = 0.9 * is_known + 0.1 / NUM_ENTITIES
    logits = compute_expected_scores("transe", variables)
    expected = -(labels * special.log_expit(logits) + (1 - labels) * special.log_expit(-logits)).sum(1).mean()
    compute_gradient = jax.jit(jax.value_and_grad(model.loss, has_aux=True))
    (loss, _), gradient = jax.device_get(compute_gradient(variables, world, BATCH, jax.random.key(0)))
    assert loss == pytest.approx(expected, abs=1e-4)
    assert gradient["params"]["margin"] == pytest.approx((special.expit(logits) - labels).sum(1).mean(), abs=1e-4)


@pytest.mark.parametrize("action_count", [0, 100])
def test_compute_logits_uses_calibrated_member_of_each_query(action_count):
    model, world, first_member = make_random_scorer("conve")
    members = [first_member, make_random_scorer("conve", seed=1)[2]]
    member_index = ROWS % 2

    @jax.jit
    def gather_logits(members):
        ensemble = make_ensemble(model.make_network(world.graph), members)
        logits = ensemble.compute_logits(BATCH.head, BATCH.relation, member_index, action_count)
        assert (logits.table is None) == (action_count == 0)
        return jax.vmap(lambda row: logits.gather(row, np.arange(NUM_ENTITIES)))(ROWS)

    expected = np.stack(
        [
            compute_expected_scores("conve", member) * member["calibration"]["scale"] + member["calibration"]["shift"]
            for member in members
        ]
    )
    np.testing.assert_allclose(gather_logits(members), expected[member_index, ROWS], atol=1e-4)


def test_apply_dropout_zeroes_rate_and_preserves_mean():
    ones = np.ones((2000, 101), np.float32)
    values = np.asarray(jax.jit(apply_dropout, static_argnums=2)(jax.random.key(0), ones, 0.3))
    assert (values == 0).mean() == pytest.approx(0.3, abs=0.005)
    assert values.mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("is_reflexive", [False, True])
def test_search_masks_head_unless_relation_is_reflexive(is_reflexive):
    data = make_dataset([("a", "r", "b"), ("b", "r", "b" if is_reflexive else "c")], {})
    model, world, variables = make_random_scorer("transe", data=data, hide_head=True)
    ids = np.zeros(1, np.int32)
    scores = np.asarray(jax.jit(model.search)(variables, world, ids, ids, True).scores)
    assert (scores[0] > MASKED_SCORE / 2).tolist() == [is_reflexive] + [True] * (len(data.entities) - 1)
