"""The accelerator profile against the CPU's: the programs that it compiles, and whole runs."""

import re
import shutil

import chex
import jax
import numpy as np
import pytest

import gmh_jax as gmh
from gmh_jax.config import MODELS
from gmh_jax.evaluation import ranks, search
from gmh_jax.ops.precision import matmul, use_matmul_precision
from gmh_jax.ops.profile import ACCELERATOR, CPU, get_profile, use_profile
from gmh_jax.runs.stage import Stage, read_metrics
from gmh_jax.training import dispatch, loop
from tests.support.runs import assert_runs_close, read_weights
from tests.training.cases import RUN_OPTIONS, make_step_case

QUERIES = [("000", "likes", None)] * 5
"""Enough queries for a whole batch, whose search the training has compiled."""


def list_primitives(jaxpr):
    """Bounded `fori_loop`s trace to "scan", so "while" and "cond" mark data-dependent control flow."""
    return set(re.findall(r"= (\w+)[\[ ]", str(jaxpr)))


def trace_programs(data, name, **changes):
    model, config, state, key, world, batch = make_step_case(data, name, **changes)
    schedule = dispatch.UpdateSchedule(np.zeros((1, 2, 16), np.int32), np.zeros((1, 2)), np.ones((1, 2), bool))
    inputs, answers = dispatch.MemberInputs(key, world, np.column_stack(batch)), world.graph.answers
    scores = np.zeros((16, len(data.entities)), np.float32)
    return (
        dispatch.scan_updates.trace(model, config, None, (state,), [inputs], schedule),
        search.search_batch.trace(model, None, state.variables, world, batch.head, batch.relation, True),
        ranks._count_competitors.trace(scores, answers, answers, inputs.examples),
    )


@pytest.mark.parametrize(
    ("name", "changes"), [*((name, {}) for name in MODELS), ("flow", {"pretrained": True, "dim": 32, "hops": 3})]
)
def test_accelerator_programs_lower_for_cuda_without_dynamic_control_flow_or_callbacks(marriage_data, name, changes):
    with use_profile("accelerator"):
        for traced in trace_programs(marriage_data, name, **changes):
            primitives = list_primitives(traced.jaxpr)
            assert "gather" in primitives
            assert not primitives & {"while", "cond"}
            text = traced.lower(lowering_platforms=("cuda",)).as_text()
            assert not re.search(r"callback|stablehlo\.(infeed|outfeed|send|recv)", text)


def test_cpu_programs_skip_padding_with_dynamic_loops(marriage_data):
    with use_profile("cpu"):
        assert all("while" in list_primitives(traced.jaxpr) for traced in trace_programs(marriage_data, "gmh"))


def test_profile_and_precision_are_part_of_jit_cache_key():
    get_batch_size = jax.jit(lambda: get_profile().max_search_batch_size)
    multiply, matrix = jax.jit(matmul), np.full((2, 2), 1 + 2**-12, np.float32)
    for profile in (CPU, ACCELERATOR):
        with use_profile(profile):
            assert get_batch_size() == profile.max_search_batch_size
    with jax.default_matmul_precision("highest"):
        assert multiply(matrix, matrix)[0, 0] > 2
        with use_matmul_precision("bfloat16"):
            assert multiply(matrix, matrix)[0, 0] == 2


def test_load_refuses_unknown_execution(run):
    with pytest.raises(gmh.InputError, match="auto, cpu, accelerator"):
        gmh.load(run, execution="gpu")


@pytest.mark.slow
@pytest.mark.parametrize("name", RUN_OPTIONS)
@pytest.mark.parametrize("device", ["accelerator", "gpu"], indirect=True)
def test_run_under_accelerator_profile_matches_cpu_run(
    marriage, get_reference_run, tmp_path, monkeypatch, name, device
):
    reference_run, member_counts, compile_dispatcher = get_reference_run(name), [], loop.compile_dispatcher
    monkeypatch.setattr(
        loop, "compile_dispatcher", lambda *args: member_counts.append(len(args[2])) or compile_dispatcher(*args)
    )
    reasoner = gmh.train(marriage, out=tmp_path, progress=False, **RUN_OPTIONS[name])
    actual = next(reasoner.predict_many(QUERIES, top_k=3, paths=1))
    assert member_counts[0] == (3 if name == "gmh" else 1)
    assert_runs_close(tmp_path, reference_run)
    steps = [sorted((line["stage"], line["step"]) for line in read_metrics(path)) for path in (tmp_path, reference_run)]
    assert steps[0] == steps[1]
    with jax.default_device(None if jax.default_backend() == "cpu" else jax.devices("cpu")[0]):
        expected = next(gmh.load(tmp_path, execution="cpu").predict_many(QUERIES, top_k=3, paths=1))
    for answer, expected_answer in zip(actual["answers"], expected["answers"], strict=True):
        assert (answer["entity"], answer["paths"]) == (expected_answer["entity"], expected_answer["paths"])
        assert answer["score"] == pytest.approx(expected_answer["score"], abs=1e-3)


@pytest.mark.slow
def test_stacked_scorers_resume_from_checkpoints_under_either_profile(marriage, tmp_path, monkeypatch):
    options, save_checkpoint = RUN_OPTIONS["gmh"] | {"progress": False}, Stage.save_checkpoint

    def save_then_interrupt(stage, *arguments):
        save_checkpoint(stage, *arguments)
        if stage.name == "fold0":
            raise KeyboardInterrupt

    resumed_run, cpu_run, uninterrupted_run = (tmp_path / name for name in ("resumed", "cpu", "uninterrupted"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stage, "save_checkpoint", save_then_interrupt)
        gmh.train(marriage, out=resumed_run, execution="accelerator", **options)
    assert {"scorer.checkpoint.safetensors", "fold0.checkpoint.safetensors"} < set(read_weights(resumed_run))
    shutil.copytree(resumed_run, cpu_run)
    for directory, execution in ((resumed_run, "accelerator"), (cpu_run, "cpu"), (uninterrupted_run, "accelerator")):
        gmh.train(marriage, out=directory, execution=execution, **options)
    chex.assert_trees_all_equal(read_weights(resumed_run), read_weights(uninterrupted_run))
    assert_runs_close(cpu_run, uninterrupted_run)
    assert len(read_metrics(resumed_run)) == len(read_metrics(uninterrupted_run))
