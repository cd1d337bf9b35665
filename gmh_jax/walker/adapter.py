"""The defaults of a policy's optional methods."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.walker.env import Actions, Query, State
from gmh_jax.walker.policy import Policy

type PyTree = Any


class PreparedWeights(NamedTuple):
    """The first argument of each method of a policy."""

    recall: PyTree
    observe: PyTree
    logits: PyTree


@dataclass(frozen=True)
class PolicyAdapter:
    """Gives `policy` all five methods of the `Policy` protocol. Walkers call a policy only through this class."""

    policy: Policy

    @property
    def max_hops(self) -> int | None:
        """The longest walk that the policy's carry supports, if it has a limit."""
        return getattr(self.policy, "max_hops", None)

    def prepare(self, params: PyTree) -> PreparedWeights:
        if hasattr(self.policy, "prepare"):
            return PreparedWeights(*self.policy.prepare(params))
        return PreparedWeights(params if hasattr(self.policy, "recall") else (), params, params)

    def blank(self) -> PyTree:
        return jax.tree.map(jnp.asarray, self.policy.blank()) if hasattr(self.policy, "blank") else ()

    def recall(self, weights: PyTree, carry: PyTree) -> PyTree:
        return self.policy.recall(weights, carry) if hasattr(self.policy, "recall") else ()

    def observe(
        self, weights: PyTree, carry: PyTree, recalled: PyTree, query: Query, state: State, key: Array | None
    ) -> tuple[PyTree, PyTree]:
        carry_input = (carry, recalled) if hasattr(self.policy, "recall") else carry
        return self.policy.observe(weights, carry_input, query, state, key)

    def logits(self, weights: PyTree, embedding: PyTree, query: Query, actions: Actions, scorer_logits: Array) -> Array:
        return self.policy.logits(weights, embedding, query, actions, scorer_logits)


def count_elements(tree: PyTree) -> int:
    """Returns the total size of the arrays, or of the shapes, in `tree`."""
    return sum(leaf.size for leaf in jax.tree.leaves(tree))
