"""Training options that tests share, so that they also share compiled programs."""

import dataclasses

from gmh_jax.ops.profile import ACCELERATOR

FAST_PROFILE = dataclasses.replace(
    ACCELERATOR, unroll_hops=False, max_steps_per_dispatch=1, stack_scorers=False, max_search_batch_size=32
)
"""The dense primitives in rolled loops, dispatched as on a CPU. Its programs compile in about half the time."""

TINY_OPTIONS = {
    "hops": 2,
    "dim": 8,
    "entity_dim": 0,
    "beam": 8,
    "rollouts": 8,
    "folds": 2,
    "epochs": 12,
    "batch_size": 32,
    "learning_rate": 0.02,
    "validations": 4,
    "scorer_dim": 8,
    "scorer_epochs": 10,
    "scorer_validations": 2,
}
"""GMH options for the marriage graph. Tests share them, and so share the compiled code."""

TINY_FLOW_OPTIONS = {"model": "flow", "hops": 2, "dim": 8, "frontier": 16, "edges": 32, "widen": 2, "validations": 2}
