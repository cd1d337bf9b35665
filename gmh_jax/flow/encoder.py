"""Computes a vector for each relation, and features of entities, from the statistics of a query's relation.

No weight here belongs to a relation, so the same weights serve every graph.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.flow.groups import View
from gmh_jax.flow.params import EncoderParams
from gmh_jax.flow.rules import RuleTrie
from gmh_jax.ops.indexing import gather_clipped
from gmh_jax.ops.precision import matmul

_TAIL_OVERLAP_COLUMN = 4
"""The pair feature that tells how often the query relation's answers have the related relation."""
_POOLED_GROUP_COUNT = 12


class Encoding(NamedTuple):
    """What one query reads from the statistics."""

    query: Array  # [dim]
    vectors: Array  # [related + 1, dim]. All unrelated relations share the last row.
    row: Array  # [relations]: each relation's row of `vectors`.
    type_vectors: Array  # [relations, types]
    reference_profiles: Array  # [2, profile_size]: the unit vectors of the head's profile and of a typical answer's.
    fact_count: Array  # Of the query relation.
    trie: RuleTrie
    frequent_answers: Array


def encode_query(params: EncoderParams, view: View, head: Array, relation: Array) -> Encoding:
    """Returns the encoding of the query (`head`, `relation`), from the statistics of `view.fold`."""
    statistics, basis = view.groups.statistics, view.groups.basis
    assert statistics is not None, "Parameters with an encoder need groups from `groups.add_statistics`."
    fold = jnp.asarray(view.fold)
    own = jax.tree.map(lambda leaf: gather_clipped(leaf, fold, relation), statistics)
    pair_features = own.pair_features.astype(jnp.float32)
    head_count = view.count_edges(jnp.full_like(own.related, head), own.related)
    columns = [
        2 * pair_features,
        gather_clipped(statistics.features, fold, own.related),
        jnp.stack([0.5 * jnp.log(1.0 + head_count), head_count > 0, jnp.ones(len(head_count))], -1),
    ]
    inputs = jnp.pad(jnp.concatenate(columns, -1), ((0, 1), (0, 0)))
    hidden = nn.gelu(matmul(inputs, params["input"]) + inputs[:2].ravel() @ params["query_input"] + params["bias"])
    vectors = matmul(hidden, params["output"])
    vectors *= jax.lax.rsqrt((vectors**2).mean(-1, keepdims=True) + 0.01)
    row = jnp.full(len(basis), len(own.related)).at[own.related].set(jnp.arange(len(own.related)), mode="drop")
    answer_profile = pair_features[:, _TAIL_OVERLAP_COLUMN] ** 2 @ gather_clipped(basis, own.related)
    return Encoding(
        query=vectors[0] @ params["query"],
        vectors=vectors,
        row=row,
        type_vectors=gather_clipped(vectors @ params["types"], row),
        reference_profiles=_normalise(jnp.stack([view.get_profile(head[None])[0], answer_profile])),
        fact_count=own.fact_count,
        trie=RuleTrie(own.rule_keys, own.rule_values.astype(jnp.float32), len(basis)),
        frequent_answers=own.frequent_answers,
    )


def compare_entities(encoding: Encoding, profile: Array, answer_count: Array, degree: Array) -> Array:
    """Returns [entities, 4]: how much entities resemble the head and the answers, and how often they are answers."""
    fractions = jnp.stack([9 * answer_count / jnp.maximum(encoding.fact_count, 1), answer_count / (degree + 1)], -1)
    return jnp.concatenate([_normalise(profile) @ encoding.reference_profiles.T, jnp.sqrt(fractions)], -1)


def pool_types(encoding: Encoding, view: View, entity: Array) -> Array:
    """Returns [entities, 2 * types]: the mean and maximum of the type vectors of an even sample of their relations."""
    group_count, index = view.count_groups(entity)[:, None], jnp.arange(_POOLED_GROUP_COUNT)
    group = view.get_group(entity[:, None], index * group_count // _POOLED_GROUP_COUNT)
    weight = jnp.where(group_count > 0, jnp.log(1.0 + group.size), 0)[..., None]
    vectors = jnp.where(weight > 0, gather_clipped(encoding.type_vectors, group.relation), 0)
    return jnp.concatenate([(weight * vectors).sum(1) / (weight.sum(1) + 1), vectors.max(1)], -1)


def _normalise(profile: Array) -> Array:
    return profile * jax.lax.rsqrt((profile**2).sum(-1, keepdims=True) + 1e-3)
