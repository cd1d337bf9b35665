"""Finds each entity's most probable assignment of a pattern's other variables, by max-product dynamic programming.

A known fact has the probability 1, and a predicted one its confidence. An assignment has the product over its
conditions, in which a negated branch counts as 1 minus its own best assignment's. Each array has one element for each
entity, or for each fact that is read.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from gmh_jax.answers.patterns.tree import Branch, Node
from gmh_jax.data.triples import invert_relation


class Links(NamedTuple):
    """Facts of one directed relation. Each field is [facts]."""

    source: np.ndarray
    target: np.ndarray
    probability: np.ndarray


class LinkSource(Protocol):
    """The facts that may satisfy a condition."""

    num_entities: int
    num_relations: int  # Without inverses.

    def list_known(self, relation: int) -> Links:
        """Returns every known fact of `relation`."""
        ...

    def predict(self, relation: int, priority: np.ndarray) -> Links:
        """Returns unknown facts from some sources with a positive `priority` [entities], preferring high ones."""
        ...


class Solution(NamedTuple):
    """The best assignments below one node. Each array is [entities], by the node's own entity."""

    node: Node
    probability: np.ndarray
    is_known: np.ndarray  # Whether the assignment needs no predicted fact.
    choices: list[Choice]  # For each branch.


class Choice(NamedTuple):
    """The best fact for one branch. Each array is [entities], by the parent's entity."""

    branch: Branch
    entity: np.ndarray  # The child's.
    fact_probability: np.ndarray
    is_fact_known: np.ndarray
    factor: np.ndarray  # The branch's factor in the parent's probability.
    solution: Solution  # The child's.


class MatchedCondition(NamedTuple):
    """One condition under an assignment."""

    branch: Branch
    parent_entity: int
    child_entity: int | None  # None for the variable of a negated condition.
    probability: float
    is_known: bool


def solve_pattern(node: Node, links: LinkSource, prior: np.ndarray | float = 1.0) -> Solution:
    """Returns the best assignments of the tree below `node`. `prior` [entities] says whose are worth predicting."""
    probability, is_known = np.ones(links.num_entities), np.ones(links.num_entities, bool)
    if node.entity is not None:
        probability = (np.arange(links.num_entities) == node.entity).astype(float)
    choices = []
    # Branches that lead to an entity come first, since they determine the candidates from which the others search.
    for branch in sorted(node.branches, key=lambda branch: (not branch.child.is_anchored, branch.is_negated)):
        choice = _solve_branch(branch, links, prior * probability)
        probability *= choice.factor
        if not branch.is_negated:
            is_known &= choice.is_fact_known & choice.solution.is_known[choice.entity]
        choices.append(choice)
    return Solution(node, probability, is_known, choices)


def list_matches(solution: Solution, entity: int) -> Iterator[MatchedCondition]:
    """Yields the conditions of the best assignment for `entity`, without those below a negated one."""
    for choice in solution.choices:
        branch, child_entity = choice.branch, int(choice.entity[entity])
        if branch.is_negated:
            yield MatchedCondition(branch, entity, branch.child.entity, float(choice.factor[entity]), False)
        else:
            probability, is_known = float(choice.fact_probability[entity]), bool(choice.is_fact_known[entity])
            yield MatchedCondition(branch, entity, child_entity, probability, is_known)
            yield from list_matches(choice.solution, child_entity)


def _solve_branch(branch: Branch, links: LinkSource, parent_priority: np.ndarray) -> Choice:
    """Predicts from the child if it leads to an entity, and otherwise from the parent."""
    if branch.child.is_anchored:
        solution = solve_pattern(branch.child, links)
        child, parent, predicted = links.predict(
            invert_relation(branch.relation, links.num_relations), solution.probability
        )
    else:
        parent, child, predicted = links.predict(branch.relation, parent_priority)
    known = links.list_known(branch.relation)
    parent, child, probability = map(np.concatenate, zip((parent, child, predicted), known, strict=True))
    if not branch.child.is_anchored:
        child_prior = np.zeros(links.num_entities)
        np.maximum.at(child_prior, child, parent_priority[parent] * probability)
        solution = solve_pattern(branch.child, links, child_prior)

    products = probability * solution.probability[child]
    factor = np.zeros(links.num_entities)
    np.maximum.at(factor, parent, products)
    # The last of equal products wins, so a known fact does. A parent without a fact gets the appended row.
    best_rows = np.flatnonzero((products > 0) & (products == factor[parent]))
    row = np.full(links.num_entities, -1)
    np.maximum.at(row, parent[best_rows], best_rows)
    return Choice(
        branch=branch,
        entity=np.r_[child, 0][row],
        fact_probability=np.r_[probability, 0][row],
        is_fact_known=row >= len(predicted),
        factor=1 - factor if branch.is_negated else factor,
        solution=solution,
    )
