"""Rejects combinations of a walker's options that conflict."""

from gmh_jax.config import WalkerConfig, is_custom
from gmh_jax.errors import InputError, format_option

BASELINE_ADVANTAGES = ("leave_one_out", "moving_average")


def find_scorer_dependent_options(walker: WalkerConfig) -> list[str]:
    """Returns the names of the options whose value in `walker` requires a scorer."""
    requires_scorer = {
        "global_knowledge": walker.global_knowledge != "none",
        "action_dropout": walker.action_dropout in ("differentiated", "literal"),
        "reward": walker.reward == "shaped",
    }
    return [name for name, is_required in requires_scorer.items() if is_required]


def validate_walker(walker: WalkerConfig, allows_scorer: bool) -> None:
    """Raises InputError if two options of `walker` conflict, or if one requires a scorer that the user disabled."""

    def format_value(name: str) -> str:
        return format_option(name, getattr(walker, name))

    if walker.folds == 1 and walker.fold_fraction == 1:
        raise InputError(f"With {format_value('folds')}, {format_option('fold_fraction')} must be less than 1.")
    if not walker.local_knowledge and is_custom(walker.policy):
        raise InputError(
            f"{format_value('local_knowledge')} disables the policy, so {format_value('policy')} would have no effect."
            " Omit one of the two."
        )
    if not walker.local_knowledge and walker.global_knowledge == "none":
        raise InputError(
            f"With {format_value('local_knowledge')}, only the scorer selects actions. Keep a {format_option('scorer')}"
            f" and a {format_option('global_knowledge')} other than none."
        )
    if not walker.local_knowledge and walker.policy == "lstm":
        raise InputError(
            f"{format_value('local_knowledge')} disables GMH's policy. Use it with {format_option('model', 'gmh')}."
        )
    if walker.sampler == "guided":
        conflicts = {
            "action_dropout": walker.action_dropout != "none",
            "advantage": walker.advantage in BASELINE_ADVANTAGES,
            "objective": walker.objective != "reinforce",
        }
        if name := next((name for name, has_conflict in conflicts.items() if has_conflict), None):
            raise InputError(
                f"The importance weights of {format_value('sampler')} do not apply to {format_value(name)}."
                f" Omit it, or use {format_option('sampler', 'policy')}."
            )
    if walker.advantage in BASELINE_ADVANTAGES and walker.action_dropout != "none":
        raise InputError(
            f"Training with {format_value('advantage')} collapses under action dropout."
            f" Add {format_option('action_dropout', 'none')}."
        )
    if walker.objective == "exact_last_hop" and walker.reward != "hit":
        raise InputError(
            f"{format_value('objective')} rewards only the target, so it cannot use {format_value('reward')}."
            f" Use {format_option('reward', 'hit')} or {format_option('objective', 'reinforce')}."
        )
    if not allows_scorer and (names := find_scorer_dependent_options(walker)):
        raise InputError(
            f"{format_value(names[0])} needs a scorer. Change it, or omit {format_option('scorer', 'none')}."
        )
