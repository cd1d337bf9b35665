"""The scorers' training losses. Each takes a scorer that is bound to its variables."""

import jax
import jax.numpy as jnp
from jax import Array
lazy import optax

from gmh_jax.graph import AnswerIndex
from gmh_jax.model import MASKED_SCORE, Batch
from gmh_jax.ops.precision import matmul, transpose_operand
from gmh_jax.scorers.networks import Scorer


def scorer_loss(
    scorer: Scorer, answers: AnswerIndex, batch: Batch, key: Array, excluded_entity: Array | None = None
) -> Array:
    """Returns the loss that `scorer.config` selects, plus its N3 penalty and relation prediction loss."""
    config = scorer.config
    if config.loss == "softmax":
        loss = softmax_loss(scorer, batch, key, excluded_entity)
    else:
        loss = sigmoid_loss(scorer, answers, batch)
    if config.regularisation:
        loss += config.regularisation * scorer.compute_n3_penalty(batch.head, batch.relation, batch.target).mean()
    if config.relation_weight:
        scores = scorer.score_relations(batch.head, batch.target)
        loss += config.relation_weight * optax.softmax_cross_entropy_with_integer_labels(scores, batch.relation).mean()
    return loss


def softmax_loss(scorer: Scorer, batch: Batch, key: Array, excluded_entity: Array | None = None) -> Array:
    """Computes the cross-entropy of each target against the other entities.

        loss = mean over queries of log(1 + sum_{e != t} exp(score(h, r, e) - score(h, r, t)))

    A query's other answers count as negatives, because masking them overfits. With `config.negatives`, the batch shares
    one uniform sample of the entities, weighted so that it estimates the full sum.

    Args:
      scorer: bound to its variables.
      batch: the training queries.
      key: for `sample_negatives`.
      excluded_entity: [queries]: an entity that is not a negative of that query, or -1.
    """
    config = scorer.config
    query_vectors = scorer.encode_query(batch.head, batch.relation, train=True)
    target_vectors, target_bias = scorer.encode_tails(batch.target)
    target_scores = (query_vectors * target_vectors).sum(-1) + target_bias
    if config.samples_negatives(scorer.num_entities):
        negatives = sample_negatives(scorer, key)
        vectors, bias = scorer.encode_tails(negatives)
        bias += jnp.log(scorer.num_entities / config.negatives)
    else:
        negatives = jnp.arange(scorer.num_entities)
        vectors, bias = scorer.encode_tails()
    negative_scores = _score_tails(query_vectors, vectors, bias)
    negative_scores = jnp.where(negatives == batch.target[:, None], MASKED_SCORE, negative_scores)
    if excluded_entity is not None:
        negative_scores = jnp.where(negatives == excluded_entity[:, None], MASKED_SCORE, negative_scores)
    return jax.nn.softplus(jax.nn.logsumexp(negative_scores, -1) - target_scores).mean()


def sample_negatives(scorer: Scorer, key: Array) -> Array:
    """Samples `config.negatives` entities uniformly, with replacement."""
    return jax.random.randint(key, (scorer.config.negatives,), 0, scorer.num_entities)


def sigmoid_loss(scorer: Scorer, answers: AnswerIndex, batch: Batch) -> Array:
    """Computes the binary cross-entropy of every entity against the query's known `answers`.

        loss = -mean over queries of sum_e [y log sigmoid(score) + (1 - y) log sigmoid(-score)]

    where y = is_known * (1 - label_smoothing) + label_smoothing / num_entities, as in ConvE.
    """
    smoothing = scorer.config.label_smoothing
    logits = _score_tails(scorer.encode_query(batch.head, batch.relation, train=True), *scorer.encode_tails())
    is_known = answers.build_mask(answers.find_range(batch.head, batch.relation))
    labels = is_known * (1 - smoothing) + smoothing / scorer.num_entities
    # A product instead of a sum, for which XLA on the CPU allocates several more [queries, entities] arrays.
    return (_binary_cross_entropy_loss(logits, labels) @ jnp.ones(scorer.num_entities)).mean()


def _score_tails(query_vectors: Array, vectors: Array, bias: Array) -> Array:
    """Returns `query_vectors @ vectors.T + bias` as one product: a separate bias's gradient is slower than it."""
    extended_queries = jnp.pad(query_vectors, ((0, 0), (0, 1)), constant_values=1)
    return matmul(extended_queries, transpose_operand(jnp.column_stack([vectors, bias])))


@jax.custom_jvp
def _binary_cross_entropy_loss(logits: Array, labels: Array) -> Array:
    """Computes `optax.sigmoid_binary_cross_entropy` without log1p, which is several times slower on the CPU."""
    return jnp.maximum(logits, 0) + jnp.log(1 + jnp.exp(-jnp.abs(logits))) - labels * logits


_binary_cross_entropy_loss.defjvps(lambda tangent, _, logits, labels: tangent * (jax.nn.sigmoid(logits) - labels), None)
