"""The compiled policy, termination, losses and beam search against the NumPy oracle.

Every variant runs on the dense path: under the accelerator's profile, and on a GPU. The CPU's degree buckets take far
longer to compile, so they run only the variants that reach different code in them.
"""

import functools
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gmh_jax.defaults.presets import BASELINE_OPTIONS
from gmh_jax.model import MASKED_SCORE
from gmh_jax.ops.profile import get_device, get_profile, use_profile
from gmh_jax.walker import dropout, reinforce
from gmh_jax.walker.beam import beam_search, best_paths, entity_scores
from gmh_jax.walker.exact import exact_last_hop_loss
from gmh_jax.walker.reward import compute_shaped_reward
from gmh_jax.walker.rollout import rollout
from tests.reference.gmh import sigmoid
from tests.support.graphs import generate_random_dataset
from tests.walker.case import Case, get_steps

LARGE_DATASET = generate_random_dataset(1500, 3, 2500, hub=60)
VARIANTS = {
    "default": {},
    "paper": {
        "aggregator": "product",
        "global_knowledge": "sigmoid",
        "skip_inputs": False,
        "learn_gate": False,
        "hide_head": False,
        "revisit_penalty": 0,
        "merge": "max",
        "hops": 4,
    },
    "literal": {"first_input": "start", "activation": "softmax", "aggregator": "product"},
    "local": {"global_knowledge": "none", "attention": False, "max_loops": 0, "entity_dim": 0},
    "global": {"local_knowledge": False, "max_loops": 1},
    "probabilities": {"global_knowledge": "log_sigmoid", "hops": 2},
    "multihop": BASELINE_OPTIONS["multihop"] | {"layers": 3, "state_dim": 5},
    # Above 1024 entities, embeddings are gathered and known answers are found by binary search.
    "large": {"data": LARGE_DATASET, "facts": LARGE_DATASET.train[[0, 30, 500, 900]], "hops": 2, "widths": (8, 16, 72)},
}
ADVANTAGES = {"default": reinforce.use_raw_rewards, "large": reinforce.normalise_rewards}
"""The variants whose gradient is tested, with their advantage functions."""
DENSE_DEVICES = ["accelerator", "gpu"]
ROLLOUTS, NARROW_BEAM, ENTROPY_WEIGHT = 30, 3, 0.3


def parametrize_variants(variants):
    combinations = [(variant, device) for variant in variants for device in DENSE_DEVICES]
    combinations += [("default", "cpu"), ("large", "cpu")]
    return pytest.mark.parametrize(("variant", "device"), combinations, indirect=["device"])


def cache_per_device(function):
    """Shares the result of `function` between the tests that have the same device and execution profile."""
    cached_function = functools.cache(lambda _device, _profile, *arguments: function(*arguments))
    return lambda *arguments: cached_function(get_device(), get_profile(), *arguments)


@cache_per_device
def get_case(variant):
    return Case(**VARIANTS[variant])


def sample_walks(case, params, keys, task, rollouts=ROLLOUTS):
    keep = dropout.make_differentiated_dropout()
    return rollout(params, keys, task, rollouts=rollouts, keep=keep, **case.static_arguments)


def search_entities(case, params, task, beam=NARROW_BEAM):
    paths = beam_search(params, task, beam=beam, **case.static_arguments)
    return entity_scores(task.graph, paths, case.config.merge), paths


def compute_loss_and_gradient(variant):
    """Returns ((loss, walks), gradient)."""
    case = get_case(variant)

    def loss_fn(params, keys, task):
        walks = sample_walks(case, params, keys, task)
        loss, _ = reinforce.trajectory_loss(task, walks, compute_shaped_reward, ADVANTAGES[variant], ENTROPY_WEIGHT)
        return loss, walks

    return jax.jit(jax.value_and_grad(loss_fn, has_aux=True))(case.params, case.keys, case.make_task())


get_loss_and_gradient = cache_per_device(compute_loss_and_gradient)


def get_walks(variant):
    if variant in ADVANTAGES:
        return get_loss_and_gradient(variant)[0][1]
    case = get_case(variant)
    return jax.jit(partial(sample_walks, case))(case.params, case.keys, case.make_task())


@cache_per_device
def get_narrow_beam_scores(variant):
    case = get_case(variant)
    return jax.jit(partial(search_entities, case))(case.params, case.make_task(with_targets=False))[0]


def assert_scores_match_oracle(case, scores, beam):
    for (head, relation, _), row in zip(case.facts.tolist(), np.asarray(scores), strict=True):
        actual = {entity: score for entity, score in enumerate(row.tolist()) if score > MASKED_SCORE / 2}
        assert actual == pytest.approx(case.oracle.score_entities((head, relation, None), beam), abs=1e-4)


def project_gradient(gradient, direction):
    products = jax.tree.map(lambda left, right: (np.asarray(left) * right).sum(), gradient, direction)
    return float(sum(jax.tree.leaves(products)))


def estimate_derivative(function, case, name, direction):
    """Returns the central difference of `function(oracle)` along `direction` in `case.params[name]`."""

    def evaluate(step):
        values = jax.tree.map(lambda value, change: value.astype(float) + step * change, case.params[name], direction)
        return function(case.oracle.replace_params(case.params | {name: values}))

    return (evaluate(1e-6) - evaluate(-1e-6)) / 2e-6


@parametrize_variants(VARIANTS)
def test_rollout_matches_oracle(variant, device):
    case, walks = get_case(variant), get_walks(variant)
    assert walks.log_prob.devices() == {device}
    walks = jax.device_get(walks)
    for index in np.ndindex(walks.entity.shape[:2]):
        steps = get_steps(walks, *index)
        log_probs, entropies = case.oracle.evaluate_walk(tuple(case.facts[index[0]].tolist()), steps)
        np.testing.assert_allclose(walks.log_prob[index], log_probs, atol=1e-4)
        np.testing.assert_allclose(walks.entropy[index], entropies, atol=1e-4)
        expected_active = [not case.oracle.is_terminated(tuple(steps[:hop])) for hop in range(len(steps))]
        assert walks.active[index].tolist() == expected_active


@parametrize_variants(["default", "paper", "multihop", "large"])
def test_beam_search_narrow_beam_matches_oracle(variant, device):
    assert_scores_match_oracle(get_case(variant), get_narrow_beam_scores(variant), NARROW_BEAM)


def test_beam_search_wide_beam_matches_enumeration(device):
    case = Case(hops=4)
    scores, beam = jax.jit(partial(search_entities, case, beam=512))(case.params, case.make_task(with_targets=False))
    assert_scores_match_oracle(case, scores, None)
    np.testing.assert_allclose(np.exp(scores).sum(-1), 1, atol=1e-5)

    answers = np.tile(np.arange(len(case.data.entities))[::-1], (len(case.facts), 1))
    paths = jax.device_get(jax.jit(best_paths, static_argnums=3)(case.graph, beam, answers, 3))
    for row, (head, relation, _) in enumerate(case.facts.tolist()):
        all_paths = sorted(case.oracle.search_paths((head, relation, None)).items(), key=lambda item: -item[1])
        for column, answer in enumerate(answers[row]):
            expected = [(path, probability) for path, probability in all_paths if path[-1][1] == answer][:3]
            assert (paths.score[row, column] > MASKED_SCORE / 2).sum() == len(expected)
            for rank, (path, probability) in enumerate(expected):
                index = (row, column, rank)
                steps = tuple(zip(paths.relation[index], paths.entity[index], strict=True))
                assert steps == path + ((case.graph.self_loop, answer),) * (4 - len(path))
                assert paths.score[index] == pytest.approx(np.log(probability), abs=1e-4)


@parametrize_variants(ADVANTAGES)
def test_trajectory_loss_and_gradient_match_oracle(variant, device):
    case = get_case(variant)
    (loss, walks), gradient = jax.device_get(get_loss_and_gradient(variant))

    def expected_loss(oracle):
        terms = []
        for row, (head, relation, target) in enumerate(case.facts.tolist()):
            final_entities = walks.entity[row, :, -1]
            rewards = np.where(final_entities == target, 1, sigmoid(oracle.scorer_fn(head, relation, final_entities)))
            if ADVANTAGES[variant] is reinforce.normalise_rewards:
                rewards = rewards / max(rewards.mean(), 1 / ROLLOUTS)
            for walk_index, weight in enumerate(rewards):
                log_probs, entropies = oracle.evaluate_walk((head, relation, target), get_steps(walks, row, walk_index))
                terms.append(-weight * log_probs.sum() - ENTROPY_WEIGHT * entropies.mean())
        return np.mean(terms)

    assert loss == pytest.approx(expected_loss(case.oracle), abs=1e-4)
    rng = np.random.default_rng(0)
    for name in case.params:
        direction = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), case.params[name])
        expected = estimate_derivative(expected_loss, case, name, direction)
        assert project_gradient(gradient[name], direction) == pytest.approx(expected, rel=2e-3, abs=1e-4)


@cache_per_device
def get_sampled_gradient_fn():
    """Returns one compiled function for both advantages, which its `use_baseline` selects."""
    case = get_case("default")

    def loss_fn(params, seed, task, use_baseline):
        def advantage(rewards):
            with_baseline = reinforce.subtract_leave_one_out_mean(rewards)
            return jnp.where(use_baseline, with_baseline, reinforce.use_raw_rewards(rewards))

        keys = jax.random.split(jax.random.key(seed), len(task.queries.head))
        return reinforce.reinforce_loss(params, keys, task, rollouts=50, advantage=advantage, **case.static_arguments)[
            0
        ]

    return jax.jit(jax.grad(loss_fn))


# Only the CPU's profile skips duplicate walkers, which are nearly all of these.
@pytest.mark.parametrize("device", ["cpu", "gpu"], indirect=True)
@pytest.mark.parametrize("use_baseline", [False, True])
def test_reinforce_loss_mean_gradient_matches_exact_gradient(use_baseline, device):
    case = get_case("default")
    query = tuple(case.facts[1].tolist())
    task = case.make_task(facts=np.tile(case.facts[1], (1600, 1)))
    samples = [get_sampled_gradient_fn()(case.params, seed, task, use_baseline) for seed in range(10)]
    for name in case.params:
        # The derivative along one sample is large, which gives the comparison statistical power.
        direction = jax.tree.map(lambda leaf: np.asarray(leaf, float), samples[0][name])
        derivatives = [-project_gradient(sample[name], direction) for sample in samples[1:]]
        expected = estimate_derivative(lambda oracle: oracle.compute_hit_probability(query), case, name, direction)
        standard_error = np.std(derivatives, ddof=1) / 3
        assert abs(np.mean(derivatives) - expected) < 4 * standard_error < 0.25 * abs(expected)


@pytest.mark.parametrize("device", DENSE_DEVICES, indirect=True)
def test_exact_last_hop_loss_matches_enumeration_if_all_prefixes_are_sampled(device):
    case = get_case("default")

    def loss_fn(params, keys, task):
        keep = dropout.make_random_dropout(0.9)
        return exact_last_hop_loss(rollout(params, keys, task, rollouts=600, keep=keep, **case.static_arguments))

    def expected_loss(oracle):
        probabilities = [oracle.compute_hit_probability(tuple(fact)) for fact in case.facts.tolist()]
        return -sum(np.log(probability) for probability in probabilities if probability) / len(probabilities)

    loss, gradient = jax.jit(jax.value_and_grad(loss_fn))(case.params, case.keys, case.make_task())
    assert loss == pytest.approx(expected_loss(case.oracle), abs=1e-4)
    direction = np.asarray(gradient["relation"], float)
    expected = estimate_derivative(expected_loss, case, "relation", direction)
    assert project_gradient(gradient["relation"], direction) == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("variant", ADVANTAGES)
def test_rollout_is_equal_under_both_profiles(variant):
    with jax.default_device(jax.devices("cpu")[0]), jax.default_matmul_precision("highest"):
        with use_profile("cpu"):
            bucketed_walks = get_walks(variant)
        with use_profile("accelerator"):
            dense_walks = get_walks(variant)
    chex.assert_trees_all_close(*jax.device_get((bucketed_walks, dense_walks)), atol=1e-5)


def run_rollout_and_search(case, params, keys, task):
    return sample_walks(case, params, keys, task, rollouts=3), search_entities(case, params, task)[0]


@cache_per_device
def get_dense_results_with_dropout():
    case = Case(hops=2, dropout=0.25)
    with use_profile("accelerator"):
        results = jax.jit(partial(run_rollout_and_search, case))(case.params, case.keys, case.make_task())
    return case, jax.device_get(results)


def test_rollout_and_beam_search_under_vmap_match_batch(device):
    with use_profile("accelerator"):
        case, expected = get_dense_results_with_dropout()
    task = case.make_task()

    def run_one_query(key, query, scorer_logits):
        keys, queries, scorer_logits = jax.tree.map(lambda leaf: leaf[None], (key, query, scorer_logits))
        single_task = task._replace(queries=queries, scorer_logits=scorer_logits)
        return jax.tree.map(lambda leaf: leaf[0], run_rollout_and_search(case, case.params, keys, single_task))

    actual = jax.jit(jax.vmap(run_one_query))(case.keys, task.queries, task.scorer_logits)
    chex.assert_trees_all_close(jax.device_get(actual), expected, atol=1e-5)


@pytest.mark.parametrize("device", DENSE_DEVICES, indirect=True)
def test_rollout_and_beam_search_without_jit_match_compiled(device):
    case, expected = get_dense_results_with_dropout()
    actual = run_rollout_and_search(case, jax.device_put(case.params), case.keys, case.make_task())
    chex.assert_trees_all_close(jax.device_get(actual), expected, atol=1e-5)


@cache_per_device
def get_padded_results(*rows):
    """Returns the walks and scores of some queries of the large variant, with more padding."""
    case = Case(**VARIANTS["large"] | {"widths": (128,)})
    indices = np.array(rows)

    @jax.jit
    def run(params, keys, task, search_task):
        return sample_walks(case, params, keys[indices], task), search_entities(case, params, search_task)[0]

    tasks = (case.make_task(facts=case.facts[indices], with_targets=flag) for flag in (True, False))
    return jax.device_get(run(case.params, case.keys, *tasks))


def test_rollout_and_beam_search_ignore_padding_and_other_queries(device):
    rows = [2, 0]
    results = jax.device_get((get_walks("large"), get_narrow_beam_scores("large")))
    with use_profile("accelerator"):
        padded_results = get_padded_results(*rows)
    chex.assert_trees_all_close(padded_results, jax.tree.map(lambda leaf: leaf[rows], results), atol=1e-5)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_rollout_with_peeled_hops_matches_scan(monkeypatch, device):
    scanned = get_loss_and_gradient("default")
    monkeypatch.setattr("gmh_jax.walker.rollout.should_peel_hops", lambda num_hops, carry_size: True)
    peeled = compute_loss_and_gradient("default")
    chex.assert_trees_all_close(*jax.device_get((peeled, scanned)), rtol=1e-3, atol=1e-4)
