"""Runs a model's search over any number of queries, in batches of bounded memory. Scores stay on the device."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from gmh_jax.errors import NonFiniteError, OutOfMemoryError, format_option, format_options
from gmh_jax.graph import AnswerIndex
from gmh_jax.model import MASKED_SCORE, Model, Paths, SearchResult, Variables, World
from gmh_jax.ops.profile import ExecutionProfile, get_profile, use_profile
from gmh_jax.runtime import sharding
from gmh_jax.runtime.cpu import map_threads
from gmh_jax.runtime.memory import get_memory_budget, report_out_of_memory

_MAX_CPU_BATCH_BYTES = 64 * 2**20
"""The working memory of one CPU thread's batch."""
_BATCH_MEMORY_FRACTION = 0.1
"""The working memory of a batch, as a fraction of the device's memory."""
_MAX_UNBATCHED_QUERIES = 4
"""Up to this many queries are searched one per device, without padding to a whole batch."""
_RETRY_SIZE_DIVISOR = 4


class ScoredBatch[Trace](NamedTuple):
    """The search result of one batch. Device arrays have `size` rows; those after `len(queries)` are padding."""

    queries: np.ndarray  # [queries, 2]: entity and relation.
    scores: Array  # [size, entities]
    trace: Trace
    unfused_scores: Array | None  # [size, entities]: without the scorer, if `scores` includes one.
    known: AnswerIndex  # The graph's known answers, on the device.
    start: int  # The index of the batch's first query among all queries.
    profile: ExecutionProfile

    @property
    def size(self) -> int:
        """The number of rows, including padding."""
        return len(self.scores)

    def count_known_answers(self) -> np.ndarray:
        """Returns [queries]: the number of each query's answers in `known`."""
        with use_profile(self.profile):
            return np.asarray(_count_answers(self.known, self.pad_rows(self.queries)))[: len(self.queries)]

    def pad_rows(self, rows: np.ndarray) -> np.ndarray:
        """Pads `rows` [queries, n] to int32 [size, n] by repeating the last row."""
        return pad_rows(rows, self.size)


@dataclass(frozen=True)
class BatchRanker[Trace]:
    """A model bound to its variables and its world, which scores every entity as the answer of each query."""

    model: Model[Trace]
    variables: Variables
    world: World
    profile: ExecutionProfile = field(default_factory=get_profile)

    @property
    def batch_size(self) -> int:
        """The queries in a batch: for each device, the largest power of two within the memory budget."""
        with use_profile(self.profile):
            budget_bytes = get_memory_budget(_MAX_CPU_BATCH_BYTES, _BATCH_MEMORY_FRACTION)
            capacity = budget_bytes // self.model.estimate_search_bytes(self.world)
        max_device_queries = min(max(capacity, 1), self.profile.max_search_batch_size)
        return sharding.get_device_count() << (max_device_queries.bit_length() - 1)

    @property
    def replicated_world(self) -> World:
        """`world`, copied to every device."""
        return self.replicated_inputs[1]

    @cached_property
    def replicated_inputs(self) -> tuple[Variables, World]:
        """`variables` and `world`, copied to every device."""
        return sharding.replicate((self.variables, self.world))

    def search(self, queries: np.ndarray, hide_known: bool = True) -> Iterator[ScoredBatch[Trace]]:
        """Yields the scored batches of `queries`. See `map` for the arguments."""
        return self.map(lambda batch: batch, queries, hide_known)

    def map[Result](
        self, callback: Callable[[ScoredBatch[Trace]], Result], queries: np.ndarray, hide_known: bool = True
    ) -> Iterator[Result]:
        """Yields `callback(batch)` for each batch of `queries`, in order.

        Args:
          callback: runs in the thread that searched the batch.
          queries: [queries, 2], rows of (entity, relation).
          hide_known: if true, the model need not score known answers.

        Raises:
          NonFiniteError: a score is NaN or infinite.
          OutOfMemoryError: see `map_batches`.
        """
        mesh, (variables, world) = sharding.get_mesh(), self.replicated_inputs

        def search_slice(batch_size: int, start: int) -> Result:
            batch_queries = queries[start : start + batch_size]
            head, relation = pad_rows(batch_queries, batch_size).T
            result, is_finite = search_batch(self.model, mesh, variables, world, head, relation, hide_known)
            require_finite_scores(is_finite)
            scores, trace, unfused_scores = result
            return callback(
                ScoredBatch(batch_queries, scores, trace, unfused_scores, world.graph.answers, start, self.profile)
            )

        return self.map_batches(search_slice, len(queries))

    def map_batches[Result](self, search_slice: Callable[[int, int], Result], query_count: int) -> Iterator[Result]:
        """Yields `search_slice(batch_size, start)` for consecutive batches that cover `query_count` queries.

        It uses two batch sizes. A batch that exhausts the memory, as it may on a GPU that another process is using,
        is retried in smaller batches.

        Raises:
          OutOfMemoryError: one query per device exceeds the memory, or any batch does in a multi-process run.
        """
        device_count = sharding.get_device_count()
        remedy = f"Free device memory, or train with a lower {format_options(self.model.size_options.search)}."

        def search_with_retry(batch_size: int, start: int) -> list[Result]:
            try:
                with report_out_of_memory("a search", remedy):
                    return [search_slice(batch_size, start)]
            except OutOfMemoryError:
                if batch_size == device_count or jax.process_count() > 1:
                    raise
            retry_size = max(batch_size // _RETRY_SIZE_DIVISOR, device_count)
            retry_starts = range(start, min(start + batch_size, query_count), retry_size)
            return [result for retry_start in retry_starts for result in search_with_retry(retry_size, retry_start)]

        batch_size = device_count if query_count <= _MAX_UNBATCHED_QUERIES else self.batch_size
        starts = range(0, query_count, batch_size)
        with use_profile(self.profile):
            return chain.from_iterable(map_threads(partial(search_with_retry, batch_size), starts))

    def measure_query_seconds(self, queries: np.ndarray) -> float:
        """Searches `queries` [queries, 2] and returns the seconds per query, including any compilation."""
        start_time = time.monotonic()
        deque(self.search(queries), maxlen=0)
        return (time.monotonic() - start_time) / len(queries)

    def trace_paths(self, batch: ScoredBatch[Trace], answers: np.ndarray, path_count: int) -> Paths:
        """Returns, as NumPy arrays, up to `path_count` paths to each of `answers` [queries, answers]."""
        arguments = (self.replicated_world, batch.trace, batch.pad_rows(answers))
        with use_profile(self.profile):
            paths = _trace_paths(self.model, sharding.get_mesh(), path_count, *arguments)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[: len(answers)], paths)


def require_finite_scores(is_finite: Array | np.ndarray) -> None:
    """Raises NonFiniteError unless all of the mask `is_finite` is true."""
    if not np.asarray(is_finite).all():
        raise NonFiniteError(
            f"The model returned a non-finite score. Retrain it with a lower {format_option('learning_rate')}."
        )


def pad_rows(rows: np.ndarray, row_count: int) -> np.ndarray:
    """Pads `rows` [rows, n] to int32 [row_count, n] by repeating the last row."""
    return np.pad(rows, ((0, row_count - len(rows)), (0, 0)), mode="edge").astype(np.int32)


@partial(jax.jit, static_argnums=(0, 1))
def search_batch(
    model: Model, mesh: Mesh | None, variables: Variables, world: World, head: Array, relation: Array, hide_known: Array
) -> tuple[SearchResult, Array]:
    """Returns `model.search`, sharded over `mesh`, and a mask [queries] of the queries whose scores are all finite.

    An answer of a type that its relation has not been observed with gets no score.
    """

    def search_shard(inputs: tuple[Variables, World, Array], shard: tuple[Array, Array]) -> tuple[SearchResult, Array]:
        variables, world, hide_known = inputs
        result = model.search(variables, world, *shard, hide_known)
        if world.graph.entity_type is not None:
            mask_scores = partial(jnp.where, world.graph.mark_allowed_types(*shard))
            scores = jax.tree.map(
                lambda table: mask_scores(table, MASKED_SCORE), (result.scores, result.unfused_scores)
            )
            result = result._replace(scores=scores[0], unfused_scores=scores[1])
        # A matrix product is three times faster than an elementwise test. The factor keeps MASKED_SCORE's sum finite.
        return result, jnp.isfinite(result.scores @ jnp.full(result.scores.shape[1], 2.0**-32))

    return sharding.map_shards(mesh, search_shard, (variables, world, hide_known), (head, relation))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _trace_paths[Trace](
    model: Model[Trace], mesh: Mesh | None, path_count: int, world: World, trace: Trace, answers: Array
) -> Paths:
    def trace_shard(world: World, shard: tuple[Trace, Array]) -> Paths:
        return model.trace_paths(world, *shard, path_count)

    return sharding.map_shards(mesh, trace_shard, world, (trace, answers))


@jax.jit
def _count_answers(index: AnswerIndex, queries: Array) -> Array:
    start, stop = index.find_range(queries[:, 0], queries[:, 1])
    return stop - start
