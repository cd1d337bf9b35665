"""How often training hides more than a query's own fact, so that training queries resemble the validation facts."""

from gmh_jax.data.statistics import GraphStatistics

_MAX_HIDDEN_FRACTION = 0.9
"""The other queries teach the model that a mirror implies the fact, so that it proposes a missing one."""
_MIN_MIRROR_DEFICIT = 0.25
"""In a split that came with the data, at least this fraction of the validation facts must lack an expected mirror."""
_PRIOR_FACT_COUNT = 2
"""Pseudo-count of validation facts that are linked like the training facts, so that a few facts do not decide."""


def choose_mirror_hiding(statistics: GraphStatistics) -> float:
    """Returns the default of `hide_mirrors`: the fraction of the expected mirrors that validation facts lack."""
    if not statistics.has_mirrored_relations:
        return 0.0
    if statistics.has_automatic_validation_split:
        return _MAX_HIDDEN_FRACTION  # The automatic split leaves no mirror, also for a relation that it did not sample.
    fact_count, mirrored_count, expected_count = statistics.validation_mirrors
    deficit = expected_count - mirrored_count
    if deficit <= max(_MIN_MIRROR_DEFICIT * fact_count, 2 * expected_count**0.5):
        return 0.0
    return min(round(deficit / expected_count, 1), _MAX_HIDDEN_FRACTION)


def choose_pair_hiding(statistics: GraphStatistics, ignore_mirrors: bool) -> float:
    """Returns the default of `hide_pairs`, at which training queries are linked as often as validation facts.

    With `ignore_mirrors`, a mirror does not count as a link, since `hide_mirrors` governs those.
    """
    train_fraction, valid_count, linked_count = statistics.count_linked_pairs(ignore_mirrors)
    if not train_fraction:
        return 0.0
    valid_fraction = (linked_count + _PRIOR_FACT_COUNT * train_fraction) / (valid_count + _PRIOR_FACT_COUNT)
    return round(max(0.0, 1 - valid_fraction / train_fraction), 1)
