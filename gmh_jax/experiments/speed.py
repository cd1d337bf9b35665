"""Times a model's update and search, and estimates the floating-point limits to compare them with."""

import statistics
import time
import timeit

import jax
import jax.numpy as jnp
import numpy as np

from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import drop_unseen
from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.experiments.workload import Workload
from gmh_jax.ops.profile import get_device, get_profile
from gmh_jax.runtime import sharding
from gmh_jax.training.batches import get_batch_size, iterate_batch_indices
from gmh_jax.training.dispatch import Update, compile_dispatcher
from gmh_jax.training.update import make_optimiser, start

_LEARNING_RATE = 1e-4
_MIN_TIMED_QUERIES = 64
_TIMED_BATCH_COUNT = 4
_MATMUL_REPEAT_COUNT = 20


class UpdateTimer:
    """Compiles a workload's update as the training loop does, and runs it on `member_count` copies of the weights.

    Attributes:
      first_dispatch_seconds: the time of the set-up, the compilation and the first dispatch.
    """

    def __init__(self, workload: Workload, member_count: int = 1) -> None:
        start_time = time.perf_counter()
        config, inputs = workload.settings.training, workload.make_inputs()
        copies = (jax.tree.map(jnp.copy, workload.ranker.variables) for _ in range(member_count))
        self._states = sharding.replicate(tuple(start(variables, make_optimiser(config)) for variables in copies))
        self._batch_size = get_batch_size(config, inputs.examples)
        self._batch_indices = iterate_batch_indices(len(inputs.examples), self._batch_size, workload.settings.seed)
        self._dispatcher = compile_dispatcher(
            workload.ranker.model,
            config,
            self._states,
            [inputs] * member_count,
            self._batch_size,
            get_profile().max_steps_per_dispatch,
        )
        self.measure_query_seconds(1)
        self.first_dispatch_seconds = time.perf_counter() - start_time

    def measure_query_seconds(self, dispatch_count: int) -> float:
        """Returns the seconds per training query, as the median over `dispatch_count` dispatches."""
        step_count, member_count = self._dispatcher.max_steps, len(self._states)
        dispatch_seconds = []
        for _ in range(dispatch_count):
            updates = [Update(next(self._batch_indices), _LEARNING_RATE) for _ in range(step_count)]
            start_time = time.perf_counter()
            self._states, _ = jax.block_until_ready(self._dispatcher.run(self._states, [updates] * member_count))
            dispatch_seconds.append(time.perf_counter() - start_time)
        return statistics.median(dispatch_seconds) / (member_count * step_count * self._batch_size)


def measure_search_seconds(ranker: BatchRanker, data: Dataset, repeat_count: int) -> float:
    """Returns the seconds per validation query, as the median over `repeat_count` timings after one warm-up."""
    queries = np.random.default_rng(0).permutation(drop_unseen(data.get_split("valid")))[:, :2]
    query_count = max(_MIN_TIMED_QUERIES, _TIMED_BATCH_COUNT * ranker.batch_size)
    warmup_queries, *timed_queries = np.resize(queries, (1 + repeat_count, query_count, 2))
    ranker.measure_query_seconds(warmup_queries)
    return statistics.median(map(ranker.measure_query_seconds, timed_queries))


def count_flops(ranker: BatchRanker) -> tuple[int, int]:
    """Returns the floating-point operations in the dense layers of one training query and of one search.

    A multiply-add is two operations, and its gradients are four more. The count assumes that walkers share only their
    first hop, and excludes a frozen scorer.
    """
    training_count, search_count = ranker.model.count_multiplications(ranker.variables, ranker.world)
    return 6 * training_count, 2 * search_count


def measure_peak_flops() -> float:
    """Returns one device's floating-point operations per second, in its fastest large float32 matrix product."""
    size = 1024 if get_device().platform == "cpu" else 8192
    matmul, matrix = jax.jit(jnp.matmul), jnp.ones((size, size))
    seconds = timeit.repeat(lambda: matmul(matrix, matrix).block_until_ready(), repeat=_MATMUL_REPEAT_COUNT, number=1)
    return 2 * size**3 / min(seconds)
