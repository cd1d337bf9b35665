"""One update: its slicing, precision, sparsity and memory."""

import dataclasses

import chex
import jax
import numpy as np
import pytest

from gmh_jax.ops.profile import use_profile
from gmh_jax.training import dispatch, step
from tests.support.options import FAST_PROFILE
from tests.training.cases import make_step_case

pytestmark = pytest.mark.slow


def get_gradient(state):
    """Returns Adam's first moment, which after one step is a tenth of the gradient."""
    return state.optimiser[1].mu


@pytest.mark.parametrize("name", ["multihop", "flow"])
def test_threads_and_microbatches_match_whole_batch_update(marriage_data, monkeypatch, name):
    with use_profile(FAST_PROFILE):
        case = make_step_case(marriage_data, name, hops=1)
        expected_state, expected_metrics = case.run_update()
        monkeypatch.setattr(dispatch, "get_thread_count", lambda: 2)
        monkeypatch.setattr(step, "_MICROBATCH_BYTES", 4 * case.model.estimate_loss_bytes(case.world))
        inputs, batch_size = (
            dispatch.MemberInputs(case.key, case.world, np.column_stack(case.batch)),
            len(case.batch.head),
        )
        dispatcher = dispatch.compile_dispatcher(case.model, case.config, (case.state,), [inputs], batch_size, 1)
        (state,), metrics = dispatcher.run((case.state,), [[dispatch.Update(np.arange(batch_size), 0.01)]])
    expected = get_gradient(expected_state), expected_metrics
    chex.assert_trees_all_close((get_gradient(state), metrics), expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "device"),
    [("gmh", "cpu"), *((name, "accelerator") for name in ("multihop", "flow", "conve"))]
    + [(name, "gpu") for name in ("gmh", "multihop", "flow", "conve")],
    indirect=["device"],
)
def test_bfloat16_gradient_is_close_to_float32(marriage_data, name, device, request):
    # So few walks may all miss, and then only their entropy has a gradient.
    changes = {"gmh": {"entropy_weight": 0.1, "hops": 1}, "flow": {"hops": 1}}.get(name, {})
    gradients = []
    with use_profile(FAST_PROFILE if request.node.callspec.params["device"] == "accelerator" else "auto"):
        for precision in ("float32", "bfloat16"):
            state, _ = make_step_case(marriage_data, name, precision=precision, **changes).run_update()
            gradients.append(np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(get_gradient(state))]))
    assert 0 < np.linalg.norm(gradients[0] - gradients[1]) < 0.1 * np.linalg.norm(gradients[0])


@pytest.mark.parametrize(
    ("name", "options"),
    [("gmh", {"entity_dim": 0}), ("flow", {}), ("complex", {"negatives": 16, "sparse_updates": True})],
)
def test_run_update_allocates_less_than_one_float_per_entity(marriage_data, name, options):
    num_entities = 1_000_000
    data = dataclasses.replace(marriage_data, entities=(*marriage_data.entities, *[""] * num_entities))
    case = make_step_case(data, name, scorer_dim=2, dim=4, **options)
    usage = step.run_update.lower(case.model, case.config, None, *case[2:], 0.01).compile().memory_analysis()
    assert usage.temp_size_in_bytes + usage.output_size_in_bytes - usage.alias_size_in_bytes < 4 * num_entities


@pytest.mark.parametrize("name", ["complex", "conve"])
def test_sparse_update_matches_dense_on_read_rows_and_keeps_others(marriage_data, name):
    options = {"loss": "softmax", "negatives": 8, "weight_decay": 0.5}
    cases = [make_step_case(marriage_data, name, sparse_updates=is_sparse, **options) for is_sparse in (False, True)]
    (dense_state, dense_metrics), (sparse_state, sparse_metrics) = (case.run_update() for case in cases)
    expected = dense_state.optimiser, dense_metrics
    chex.assert_trees_all_close((sparse_state.optimiser, sparse_metrics), expected, rtol=1e-4, atol=1e-6)
    is_read = get_gradient(dense_state)["entity"].any(axis=1)
    assert 0 < is_read.sum() < len(is_read) - 10
    initial_table, dense_table, sparse_table = (
        state.variables["params"]["entity"] for state in (cases[1].state, dense_state, sparse_state)
    )
    np.testing.assert_allclose(sparse_table[is_read], dense_table[is_read], atol=1e-4)
    np.testing.assert_array_equal(sparse_table[~is_read], initial_table[~is_read])
