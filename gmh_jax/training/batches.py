"""Training batches as a function of the seed and the step alone, so that resuming does not change them."""

from collections.abc import Iterator

import numpy as np

from gmh_jax.config import TrainingConfig
from gmh_jax.runtime.sharding import get_device_count


def get_batch_size(config: TrainingConfig, examples: np.ndarray) -> int:
    """Returns `config.batch_size`, at most the number of `examples`, rounded up to a multiple of the device count."""
    batch_size = min(config.batch_size, len(examples))
    return batch_size + -batch_size % get_device_count()


def count_epoch_steps(example_count: int, batch_size: int) -> int:
    return -(-example_count // batch_size)


def iterate_batch_indices(example_count: int, batch_size: int, seed: int, first_step: int = 0) -> Iterator[np.ndarray]:
    """Yields each step's example indices, endlessly. An epoch's last batch is padded with examples of its first."""
    step_count = count_epoch_steps(example_count, batch_size)
    epoch, skipped_steps = divmod(first_step, step_count)
    while True:
        order = np.random.default_rng((seed, epoch)).permutation(example_count).astype(np.int32)
        yield from np.resize(order, (step_count, batch_size))[skipped_steps:]
        epoch, skipped_steps = epoch + 1, 0
