"""The probability of a fact whose mirror is known, for relations whose validation facts include no such case."""

from typing import NamedTuple

import numpy as np

from gmh_jax.data.analysis.mirrors import NO_MIRROR, find_mirror_relations
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import drop_unseen, is_row_in

MIN_MIRROR_PROBABILITY = 0.5
_MAX_MIRRORED_VALID_FRACTION = 0.1
"""If more of a relation's validation facts have their mirror in the training graph, its rule is not used."""
_PRIOR_COUNT = 30
"""The weight of the mirror rate, in missing mirrors, against a supplied validation split that holds none of them."""


class MirrorRules(NamedTuple):
    """Each field is [relations], without inverses. (h, r, t) implies (t, relation[r], h) with probability[r]."""

    relation: np.ndarray  # NO_MIRROR where there is none.
    probability: np.ndarray  # 0 where the model's score is used instead.

    def reverse_facts(self, facts: np.ndarray) -> np.ndarray:
        """Returns the mirror of each of `facts`, whose relations must have one."""
        return np.column_stack([facts[:, 2], self.relation[facts[:, 1]], facts[:, 0]])


def fit_mirror_rules(data: Dataset) -> MirrorRules:
    """Estimates each rule's probability as the fraction of the training graph's facts whose mirror is known.

    A relation gets probability 0 if validation facts complete its missing mirrors, since the model and its confidence
    are then fitted to those. The automatic split holds a fact out together with its mirror, so it has no such facts.
    """
    num_relations = len(data.relations)
    valid_facts = drop_unseen(data.valid)
    rules = MirrorRules(find_mirror_relations(data.known, num_relations), np.zeros(num_relations))
    facts = data.known[(rules.relation[data.known[:, 1]] != NO_MIRROR) & (data.known[:, 0] != data.known[:, 2])]
    mirrors = rules.reverse_facts(facts)
    fact_count, known_mirror_count, valid_mirror_count = (
        np.bincount(facts[:, 1], weights, num_relations)
        for weights in (None, is_row_in(mirrors, data.known), is_row_in(mirrors, valid_facts))
    )
    probability = (known_mirror_count + 1) / (fact_count + 2)
    if len(data.valid) and "valid" not in data.origin.split_off:
        probability *= _PRIOR_COUNT / (_PRIOR_COUNT + fact_count - known_mirror_count)
    valid_fact_count = np.bincount(valid_facts[:, 1], minlength=num_relations)[rules.relation]
    is_unvalidated = valid_mirror_count <= _MAX_MIRRORED_VALID_FRACTION * valid_fact_count
    is_used = (rules.relation != NO_MIRROR) & is_unvalidated & (probability >= MIN_MIRROR_PROBABILITY)
    return rules._replace(probability=probability * is_used)
