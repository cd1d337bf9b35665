"""The protocol that every model family implements for the training loop, the evaluator and the Reasoner."""

import math
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array

from gmh_jax.ensemble import ScorerEnsemble
from gmh_jax.graph import Graph
from gmh_jax.relation_groups import RelationGroups

MASKED_SCORE = -1e30
"""The score of a masked action, or of an entity that a search did not reach. -inf would make entropies NaN."""

Variables = dict[str, Any]
"""Flax collections. The optimiser updates "params"; a loss may return new values for the others."""


class World(NamedTuple):
    """The arrays that a model reads but does not train. Pass it as an argument: jit embeds closed-over arrays.

    Attributes:
      graph: the edges and the known answers.
      ensemble: the frozen scorers, for a model that uses any.
      groups: the edges grouped by relation, for flow.
    """

    graph: Graph
    ensemble: ScorerEnsemble | None = None
    groups: RelationGroups | None = None

    def get_ensemble(self) -> ScorerEnsemble:
        """Returns `ensemble`, which must be set."""
        assert self.ensemble is not None, "World.ensemble is None. Call families.attach_scorers."
        return self.ensemble

    def get_groups(self) -> RelationGroups:
        """Returns `groups`, which must be set."""
        assert self.groups is not None, "World.groups is None. Set it to flow.groups.build_groups(...)."
        return self.groups


class Batch(NamedTuple):
    """Training queries; each field is int32 [queries]. A head query is the tail query of the inverse relation."""

    head: Array
    relation: Array
    target: Array
    fold: Array  # The index of the ensemble member that was not trained on this fact.


class SparseRows(NamedTuple):
    """The rows of the per-entity parameter tables that one batch's loss reads."""

    tables: tuple[str, ...]  # Keys of "params". Those after the first may be absent.
    entities: Array  # [n], with duplicates.


class Report(NamedTuple):
    """The auxiliary output of a loss."""

    metrics: dict[str, Array]  # Scalars.
    collections: Variables  # New values of collections other than "params".


class Paths(NamedTuple):
    """Walks to answers, in descending score. They may contain self-loops."""

    relation: Array  # [queries, answers, paths, hops]
    entity: Array  # [queries, answers, paths, hops]: the entity after each hop.
    score: Array  # [queries, answers, paths]: MASKED_SCORE where there is no such path.


class SearchResult[Trace](NamedTuple):
    """The output of `Model.search`."""

    scores: Array  # [queries, entities]: MASKED_SCORE at entities without a score.
    trace: Trace  # The input of `Model.trace_paths`.
    unfused_scores: Array | None = None  # [queries, entities]: without the scorer, if `scores` includes one.


class SizeOptions(NamedTuple):
    """The names of the options that determine a model's memory use, for error messages."""

    weights: tuple[str, ...]
    training: tuple[str, ...]
    search: tuple[str, ...]


class Model[Trace](Protocol):
    """A hashable object with pure methods, which jit takes as a static argument."""

    has_paths: ClassVar[bool]
    """Whether `trace_paths` returns any."""
    is_inductive: ClassVar[bool]
    """Whether no parameter belongs to an entity, so that the model also answers on other graphs."""
    has_separable_loss: ClassVar[bool]
    """Whether a batch's loss is the mean of its slices' losses under the same key."""
    size_options: ClassVar[SizeOptions]

    def init(self, key: Array, world: World) -> Variables:
        """Returns the initial variables."""
        ...

    def loss(self, variables: Variables, world: World, batch: Batch, key: Array) -> tuple[Array, Report]:
        """Returns the scalar training loss of `batch`, and its report."""
        ...

    def select_sparse_rows(self, world: World, batch: Batch, key: Array) -> SparseRows | None:
        """Returns the rows that `loss` reads under `key`, or None for a dense update. See `training.sparse`."""
        ...

    def search(
        self, variables: Variables, world: World, head: Array, relation: Array, hide_known: Array
    ) -> SearchResult[Trace]:
        """Scores every entity as the tail of each query.

        Args:
          variables: from `init` or from training.
          world: the graph to search.
          head, relation: int32 [queries].
          hide_known: a bool scalar. If true, known answers need no score.
        """
        ...

    def trace_paths(self, world: World, trace: Trace, answers: Array, count: int) -> Paths:
        """Returns up to `count` paths to each of `answers`, int32 [queries, answers] and distinct within a row."""
        ...

    def estimate_loss_bytes(self, world: World) -> int:
        """Returns the approximate working memory of one query's gradient."""
        ...

    def estimate_search_bytes(self, world: World) -> int:
        """Returns the approximate working memory of one query's search."""
        ...

    def count_multiplications(self, variables: Variables, world: World) -> tuple[int, int]:
        """Returns the multiplications in the dense layers of one training query's forward pass, and of one search."""
        ...


def get_variable_shapes(model: Model, world: World) -> Variables:
    """Returns the `jax.ShapeDtypeStruct`s of the variables of `model`, without computing them."""
    return jax.eval_shape(model.init, jax.random.key(0), world)


def make_zero_variables(model: Model, world: World) -> Variables:
    """Returns zeros in the shapes of the variables of `model`, on the device. Unlike `init`, it compiles nothing."""
    return jax.device_put(
        jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), get_variable_shapes(model, world))
    )


def count_bytes(tree: Any) -> int:
    """Returns the total size of the arrays, or of the shapes, in `tree`."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def count_dense_parameters(params: dict[str, Any], table_names: tuple[str, ...]) -> int:
    """Returns the size of `params` without the lookup tables `table_names`."""
    return sum(leaf.size for name, tree in params.items() if name not in table_names for leaf in jax.tree.leaves(tree))
