"""The progress of a training, by steps or by the clock, and the learning rate at that progress."""

import math
from dataclasses import dataclass

from gmh_jax.config import TrainingConfig

_WARM_UP_STEPS = 30


@dataclass(frozen=True)
class TrainingSchedule:
    total_steps: int
    deadline: float  # Infinite without a time budget.
    start_time: float
    initial_progress: float  # The progress at `start_time`.
    first_step: int = 0  # The step at which the warm-up starts.

    def get_progress(self, step: int, now: float) -> float:
        """Returns the larger of the used fractions of the steps and of the time, from 0 to 1."""
        time_fraction = (now - self.start_time) / max(self.deadline - self.start_time, 1e-9)
        time_progress = self.initial_progress + (1 - self.initial_progress) * time_fraction
        return min(max(step / self.total_steps, time_progress), 1.0)

    def get_learning_rate(self, config: TrainingConfig, step: int, now: float) -> float:
        """Returns the rate after a linear warm-up and, under the cosine schedule, a decay to 1% of the peak."""
        warm_up = min(1.0, (step - self.first_step + 1) / min(_WARM_UP_STEPS, 1 + self.total_steps // 10))
        cosine = 0.01 + 0.495 * (1 + math.cos(math.pi * self.get_progress(step, now)))
        return config.learning_rate * warm_up * (cosine if config.schedule == "cosine" else 1.0)
