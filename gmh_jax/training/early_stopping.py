"""Early stopping on the validation MRR. Its counters are in `StageState`, so that checkpoints hold them."""

from gmh_jax.runs.schema import StageState


def record_mrr(state: StageState, mrr: float | None) -> bool:
    """Updates the counters. Returns whether the weights are the best so far, as they are on a tie or None."""
    if mrr is None:
        return True
    state.validations_since_best = 0 if mrr > state.best_mrr else state.validations_since_best + 1
    state.best_mrr = max(mrr, state.best_mrr)
    return mrr == state.best_mrr


def should_stop_early(state: StageState, max_validations: int) -> bool:
    """Whether a callback asked to stop, or `max_validations` (0 for no limit) have passed without an improvement."""
    return state.is_stopped_by_callback or 0 < max_validations <= state.validations_since_best
