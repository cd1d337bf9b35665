from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import gmh_jax as gmh
from gmh_jax.evaluation import search
from gmh_jax.runtime import cgroup, memory
from gmh_jax.training import loop, readout_fit
from gmh_jax.walker.ends import WalkEnds
from gmh_jax.walker.model import WalkerModel
from tests.evaluation.test_protocol import evaluate_table
from tests.support.graphs import generate_random_dataset

ALLOCATION_ERROR = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1.00GiB.")


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/job/step", {"job/memory.max": "1000", "job/step/memory.max": "max", "job/cpu.max": "250 100"}, (1000, 3)),
        ("0::/outside/container", {"memory.max": "2000", "cpu.max": "max 100000"}, (2000, None)),
        ("4:memory:/job\n0::/", {"memory/job/memory.limit_in_bytes": "3000"}, (3000, None)),
        ("0::/", {"other/memory.max": "1"}, (None, None)),
    ],
)
def test_read_limits_returns_minimum_over_cgroup_ancestors(tmp_path, monkeypatch, membership, files, expected):
    for name, content in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(cgroup, "_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(cgroup, "_MOUNT_DIRECTORY", tmp_path)
    assert (cgroup.read_memory_limit(), cgroup.read_cpu_limit()) == expected


def test_get_host_limit_respects_cgroup_limit(monkeypatch):
    monkeypatch.setattr(memory, "read_memory_limit", lambda: 10**6)
    assert memory._get_host_limit.__wrapped__() == 10**6


@pytest.mark.parametrize(("statistics", "expected"), [({"bytes_limit": 4000}, 4000), (None, None)])
def test_get_memory_limit_on_accelerator_ignores_host_memory(monkeypatch, statistics, expected):
    monkeypatch.setattr(memory, "get_device", lambda: SimpleNamespace(platform="gpu", memory_stats=lambda: statistics))
    assert memory.get_memory_limit() == expected


def limit_search_batches(monkeypatch, max_size):
    search_batch = search.search_batch

    def search_or_raise(*arguments):
        if len(arguments[4]) > max_size:
            raise ALLOCATION_ERROR
        return search_batch(*arguments)

    monkeypatch.setattr(search, "search_batch", search_or_raise)


def test_search_out_of_memory_retries_smaller_batches_then_names_options(monkeypatch):
    data = generate_random_dataset(20, 2, 250, held_out=30)
    table = np.random.default_rng(0).normal(size=(20, 4, 20))
    expected = evaluate_table(data, table)
    limit_search_batches(monkeypatch, 2)
    assert evaluate_table(data, table) == expected
    limit_search_batches(monkeypatch, 0)
    with pytest.raises(gmh.GmhError, match=r"out of memory.*`beam`"):
        evaluate_table(data, table)


def test_train_out_of_memory_names_batch_size(marriage, monkeypatch):
    def raise_allocation_error(*_):
        raise ALLOCATION_ERROR

    monkeypatch.setattr(loop, "compile_dispatcher", raise_allocation_error)
    with pytest.raises(gmh.GmhError, match=r"out of memory.*`batch_size`"):
        gmh.train(marriage, model="complex", dim=8)


@pytest.mark.parametrize("log_prob", [-1.0, np.nan])
def test_readout_search_retries_smaller_batches_and_rejects_non_finite_scores(monkeypatch, log_prob):
    def search_or_raise(model, mesh, inputs, batch):
        if len(batch.head) > 2:
            raise ALLOCATION_ERROR
        return WalkEnds(*[batch.target] * len(WalkEnds._fields))._replace(log_prob=np.full(len(batch.head), log_prob))

    monkeypatch.setattr(readout_fit, "_search_batch", search_or_raise)
    model = SimpleNamespace(estimate_search_bytes=lambda world: 1, size_options=WalkerModel.size_options)
    examples = np.arange(44).reshape(11, 4)
    search_ends = partial(readout_fit.search_ends, search.BatchRanker(model, {}, None), examples, jax.random.key(0))
    if np.isnan(log_prob):
        with pytest.raises(gmh.GmhError, match="non-finite"):
            search_ends()
    else:
        np.testing.assert_array_equal(search_ends().entity, examples[:, 2])
