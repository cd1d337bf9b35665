"""How default sizes follow the size of the graph, and the speed of the machine relative to two CPU cores."""

import math
from typing import Any

from gmh_jax.data.statistics import GraphStatistics

MAX_HOPS = 8
"""The largest default of `hops`."""
FALLBACK_HOPS = 3
"""The default of `hops` if no path joins the head and tail of any validation fact."""

_LARGE_ENTITY_THRESHOLD = 80_000
_HUGE_ENTITY_THRESHOLD = 300_000
_MAX_SPEEDUP = 128
"""Above this, kernel launches and not throughput limit an update."""
DEFAULT_MINUTES = 10
"""The approximate training time of a walker and its scorers at the default sizes, on two CPU cores."""
_MIN_UPDATES = 300
_MIN_UPDATES_AFTER_SCALING = 2000
"""A batch grows only while a run keeps this many updates."""


def is_sparse(statistics: GraphStatistics) -> bool:
    """Returns whether the graph has fewer than five facts per entity."""
    return statistics.num_known_facts < 5 * statistics.num_entities


def is_large(statistics: GraphStatistics) -> bool:
    """Returns whether a dense update of an entity embedding table would dominate a training step."""
    return statistics.num_entities > _LARGE_ENTITY_THRESHOLD


def is_huge(statistics: GraphStatistics) -> bool:
    """Returns whether embeddings must be narrower and folds fewer, so that a million entities fit into 8 GB."""
    return statistics.num_entities > _HUGE_ENTITY_THRESHOLD


def limit_speedup(speedup: float, max_minutes: float) -> float:
    """Returns the speedup that sizes follow: 1 without a time budget, so that such a run is the same everywhere."""
    return min(max(speedup, 1), _MAX_SPEEDUP) if max_minutes else 1


def compute_capacity(speedup: float, max_minutes: float) -> float:
    """Returns how many times the work of the default sizes fits into `max_minutes`, from 1 to `speedup`."""
    return max(speedup * min(max_minutes / DEFAULT_MINUTES, 1), 1)


def choose_epochs(query_count: int, batch_size: int, max_epochs: int, max_queries: float) -> int:
    """Returns `max_epochs`, lowered to train on at most `max_queries`, then raised to reach _MIN_UPDATES."""
    min_epochs = math.ceil(_MIN_UPDATES / math.ceil(query_count / batch_size))
    return max(min_epochs, int(min(max_epochs, max_queries / query_count)))


def scale_batch_size(values: dict[str, Any], query_count: int, speedup: float) -> dict[str, Any]:
    """Returns `values` with its batch size times a power of two, up to the square root of `speedup`."""
    update_count = values["epochs"] * query_count / values["batch_size"]
    factor = max(min(math.sqrt(speedup), update_count / _MIN_UPDATES_AFTER_SCALING), 1)
    return values | {"batch_size": values["batch_size"] << int(math.log2(factor))}
