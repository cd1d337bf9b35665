"""Estimates the confidences of new facts on one graph, for every command."""

from typing import NamedTuple

import numpy as np

from gmh_jax.answers.triple_set import TripleSet
from gmh_jax.calibration.fact_confidence import Candidates, FactModel, estimate_facts, make_prior_fact_model
from gmh_jax.calibration.fact_statistics import FactStatistics
from gmh_jax.calibration.logistic import LogisticModel
from gmh_jax.calibration.mirror_rules import MIN_MIRROR_PROBABILITY, MirrorRules
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import find_unique_rows, invert_triples, is_row_in


class ConfidenceModels(NamedTuple):
    conditional: LogisticModel | None  # None without validation facts: `fact` then only orders facts.
    fact: FactModel

    def extend_relations(self, data: Dataset) -> ConfidenceModels:
        """Returns the models for `data`, whose further relations get no shift, and their types and mirrors from it."""
        prior, num_relations = make_prior_fact_model(data), 2 * len(data.relations)
        rule_fields = zip(self.fact.mirror_rules, prior.mirror_rules, strict=True)
        fact = self.fact._replace(
            schema=prior.schema,
            missing_answer=self.fact.missing_answer.extend_relations(num_relations),
            fact=self.fact.fact.extend_relations(num_relations),
            mirror_rules=MirrorRules(*(np.r_[fitted, counted[len(fitted) :]] for fitted, counted in rule_fields)),
        )
        return ConfidenceModels(self.conditional and self.conditional.extend_relations(num_relations), fact)


class Estimates(NamedTuple):
    """Each field is [candidates]."""

    confidence: np.ndarray
    conditional_confidence: np.ndarray
    is_type_compatible: np.ndarray


class ConfidenceEstimator:
    """Combines the fitted models with the mirror rules and the rejected facts.

    Attributes:
      statistics: the cardinalities, types and links of the graph.
      rejected: the rejected facts, and the mirrors that would imply one.
      mirrors: the unknown facts that a mirror rule implies, unless rejected or ruled out by cardinality or type.
      mirror_sources: [mirrors, 3], the fact of the graph that implies each of `mirrors`.
      mirror_confidence: [mirrors].
    """

    def __init__(
        self, models: ConfidenceModels, data: Dataset, rejected_facts: np.ndarray, excluded_relations: np.ndarray
    ) -> None:
        """No fact of `excluded_relations` implies a mirror."""
        rules = models.fact.mirror_rules
        self.models = models
        self.statistics = FactStatistics(data, models.fact.schema)
        self.rejected = TripleSet(data, _add_implying_mirrors(rules, rejected_facts))

        sources = data.graph[(rules.probability[data.graph[:, 1]] > 0) & (data.graph[:, 0] != data.graph[:, 2])]
        sources = sources[~np.isin(sources[:, 1], excluded_relations)]
        if len(sources):
            sources = sources[~is_row_in(rules.reverse_facts(sources), np.vstack([data.known, self.rejected.facts]))]
        facts = rules.reverse_facts(sources)
        confidence = rules.probability[sources[:, 1]]
        for triples in (facts, invert_triples(facts, len(data.relations))):
            confidence = np.minimum(confidence, self.statistics.describe_queries(*triples.T[:2]).max_probability)
        # Several relations can imply the same fact. The highest confidence is kept.
        rows = np.argsort(-confidence, kind="stable")[: np.count_nonzero(confidence >= MIN_MIRROR_PROBABILITY)]
        rows = rows[np.unique(facts[rows], axis=0, return_index=True)[1]]
        self.mirrors = TripleSet(data, facts[rows])
        self.mirror_sources = sources[rows]
        self.mirror_confidence = confidence[rows]

    @property
    def is_calibrated(self) -> bool:
        return self.models.conditional is not None

    def estimate(self, candidates: Candidates) -> Estimates:
        """Returns the estimates. A mirror has its rule's confidence, which bounds its conditional one from below."""
        confidence, is_type_compatible = estimate_facts(self.models.fact, self.statistics, candidates)
        indices = self.mirrors.find_indices(candidates.triples)
        confidence[indices >= 0] = self.mirror_confidence[indices[indices >= 0]]
        return Estimates(confidence, np.maximum(candidates.conditional_confidence, confidence), is_type_compatible)


def _add_implying_mirrors(rules: MirrorRules, facts: np.ndarray) -> np.ndarray:
    """Returns the distinct `facts`, and each fact whose mirror is one of them."""
    blocks = [facts]
    for relation in np.flatnonzero(np.isin(rules.relation, facts[:, 1])):
        tail, _, head = facts[facts[:, 1] == rules.relation[relation]].T
        blocks.append(np.column_stack([head, np.full_like(head, relation), tail]))
    return find_unique_rows(np.vstack(blocks))
