"""The training loop's decisions about time. Each takes the time as an argument, and reads no clock."""

import math
from dataclasses import dataclass
from typing import NamedTuple

_SYNC_SECONDS = 0.2
_MAX_SYNC_GROWTH = 4
_CHECKPOINT_SECONDS, _MAX_CHECKPOINT_FRACTION = 5.0, 0.05
_CHECKPOINT_SECONDS_BEFORE_VALIDATION = 1.0
_SEARCH_MARGIN = 1.3
_MAX_VALIDATION_FRACTION = 0.15
_MAX_READOUT_FRACTION, _MIN_READOUT_QUERIES = 0.3, 500


class TimeBudget(NamedTuple):
    deadline: float = math.inf
    min_seconds: float = 0.0  # The training time that is granted even if compilation has exhausted the budget.

    def get_training_deadline(self, start_time: float, search_seconds: float) -> float:
        """Returns when updates must end, so that searches which are estimated at `search_seconds` still fit."""
        return max(self.deadline - _SEARCH_MARGIN * search_seconds, start_time + self.min_seconds)

    def allows_validation(self, validation_seconds: float, elapsed_seconds: float) -> bool:
        """Whether an intermediate validation may run, after earlier ones took `validation_seconds` in total."""
        return math.isinf(self.deadline) or validation_seconds <= _MAX_VALIDATION_FRACTION * elapsed_seconds


@dataclass
class CheckpointTimer:
    """Schedules a checkpoint every few seconds, or less often if writing would exceed a fraction of the time."""

    last_save_time: float
    save_seconds: float = 0.0

    def is_due(self, now: float, *, is_validation_next: bool) -> bool:
        """The interval is shorter before a validation, which may be long and which a signal aborts without saving."""
        interval = max(_CHECKPOINT_SECONDS, self.save_seconds / _MAX_CHECKPOINT_FRACTION)
        return now - self.last_save_time > (_CHECKPOINT_SECONDS_BEFORE_VALIDATION if is_validation_next else interval)

    def record_save(self, start_time: float, end_time: float) -> None:
        self.last_save_time, self.save_seconds = end_time, end_time - start_time


def limit_readout_queries(available_seconds: float, query_seconds: float) -> int:
    """Returns how many queries a readout may train on, so that the policy keeps most of `available_seconds`."""
    return max(int(_MAX_READOUT_FRACTION * available_seconds / query_seconds), _MIN_READOUT_QUERIES)


def choose_dispatches_per_sync(previous_limit: int, dispatch_count: int, seconds: float) -> int:
    """Returns how many dispatches to queue before the host next waits, given that `dispatch_count` took `seconds`."""
    fitting_count = int(_SYNC_SECONDS * dispatch_count / max(seconds, 1e-3))
    return min(max(1, fitting_count), _MAX_SYNC_GROWTH * previous_limit)
