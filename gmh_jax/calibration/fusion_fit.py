"""Fits flow's fusion weights to validation facts, since the scorer has memorised the training facts."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gmh_jax.calibration.linear_ranking import RankingExamples, fit_ranking_weights
from gmh_jax.data.triples import drop_unseen, find_unique_rows
from gmh_jax.evaluation.ranks import group_by_query
from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.evaluation.validation import ValidationSample
from gmh_jax.flow.fusion import FlowLogProbs, FusionFeatures, compute_fusion_features, make_default_weights
from gmh_jax.flow.model import Trace
from gmh_jax.model import MASKED_SCORE, World
from gmh_jax.ops.indexing import select_top_k

MAX_FUSION_FACTS = 8000

_CANDIDATE_COUNT = 64
_UNIT_WEIGHTS = FusionFeatures(*np.eye(len(FusionFeatures._fields)))
_PRIOR_WEIGHTS = (_UNIT_WEIGHTS.flow + _UNIT_WEIGHTS.scorer) / 2
"""The mean of flow's and the scorer's log-probabilities."""


def fit_fusion(ranker: BatchRanker[Trace], validation: ValidationSample) -> np.ndarray:
    """Returns the fusion weights [2 * relations, features] for the flow model of `ranker`."""
    rows = list(_iterate_examples(ranker, validation))
    num_relations = 2 * ranker.world.graph.num_relations
    if not rows:
        return make_default_weights(num_relations)
    return fit_fusion_weights(RankingExamples(*map(np.stack, zip(*rows, strict=True))), num_relations)


def fit_fusion_weights(examples: RankingExamples, num_relations: int) -> np.ndarray:
    """Returns weights [num_relations, features]: the defaults, which keep flow's order, unless a fit ranks better."""
    return fit_ranking_weights(examples, _PRIOR_WEIGHTS, make_default_weights(num_relations))


def _iterate_examples(
    ranker: BatchRanker[Trace], validation: ValidationSample
) -> Iterator[tuple[int, np.ndarray, np.ndarray, int]]:
    """Yields the fields of RankingExamples, one example at a time."""
    triples = find_unique_rows(drop_unseen(validation.triples))
    queries, _, offsets = group_by_query(triples)
    targets = np.split(triples[:, 2], offsets[1:-1])
    for batch in ranker.search(queries):
        entities, is_candidate, features = jax.device_get(
            _select_candidates(ranker.replicated_world, batch.trace.log_probs, *batch.pad_rows(batch.queries).T)
        )
        for row, (head, relation) in enumerate(batch.queries.tolist()):
            is_negative = is_candidate[row] & ~np.isin(entities[row], validation.edges.get_answers(head, relation))
            is_target = is_candidate[row] & np.isin(entities[row], targets[batch.start + row])
            for index in np.flatnonzero(is_target).tolist():
                yield relation, features[row], is_negative | (entities[row] == entities[row, index]), index


@jax.jit
def _select_candidates(
    world: World, log_probs: FlowLogProbs, head: Array, relation: Array
) -> tuple[Array, Array, Array]:
    """Returns each query's most probable entities, a mask of those that can be new answers, and their features.

    The selection ignores the target. If it were always included, the fit would learn that an outlier is the answer.
    """
    features = compute_fusion_features(world, log_probs, head, relation, relation)
    priority = jnp.where(log_probs.candidate_mask, features.log_sum_prob, MASKED_SCORE)
    _, entities = select_top_k(priority, min(_CANDIDATE_COUNT, priority.shape[1]))
    is_candidate, *columns = (
        jnp.take_along_axis(values, entities, 1) for values in (log_probs.candidate_mask, *features)
    )
    return entities, is_candidate, jnp.stack(columns, -1)
