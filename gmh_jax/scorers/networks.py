"""The four scorers. Each computes `query(h, r) . vector(t) + bias(t)`, so one matrix product scores all tails."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.config import ScorerConfig, get_image_shape
from gmh_jax.ops.dropout import apply_dropout
from gmh_jax.ops.indexing import binary_search
from gmh_jax.ops.precision import matmul

_CONVE_FILTER_COUNT = 32


class Scorer(nn.Module):
    """Entity and relation tables. Head queries use the inverse relations, which have embeddings of their own."""

    config: ScorerConfig
    num_entities: int
    num_relations: int  # With inverses.

    def setup(self) -> None:
        initialiser = nn.initializers.normal(0.003)
        self.entity = self.param("entity", initialiser, (self.num_rows, self.config.dim))
        self.relation = self.param("relation", initialiser, (self.num_relations, self.config.dim))

    @property
    def num_rows(self) -> int:
        """The length of the entity tables. In a sparse update they hold only the ids in the collection "rows"."""
        ids: Array | None = self.get_variable("rows", "ids")
        return self.num_entities if ids is None else len(ids)

    def gather_rows(self, table: Array, entities: Array | slice) -> Array:
        """Returns the rows of `entities` in a per-entity `table`, also in a sparse update."""
        ids: Array | None = self.get_variable("rows", "ids")
        if ids is None or isinstance(entities, slice):
            return table[entities]
        return table[binary_search(ids, jnp.array(0), jnp.array(len(ids)), entities, len(ids).bit_length())]

    def encode_query(self, head: Array, relation: Array, train: bool = False) -> Array:
        """Returns the query vectors [queries, size]."""
        head_embedding = self.apply_dropout(self.gather_rows(self.entity, head), self.config.dropout, train)
        relation_embedding = self.apply_dropout(self.relation[relation], self.config.dropout, train)
        return self.compose_query(head_embedding, relation_embedding, train=train)

    def compose_query(self, head: Array, relation: Array, *, train: bool) -> Array:
        """Combines the embeddings [queries, dim] of heads and relations into query vectors."""
        raise NotImplementedError

    def encode_tails(self, entities: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Returns the vectors [n, size] and biases [n] of `entities`, by default of all."""
        vectors = self.gather_rows(self.entity, entities)
        return vectors, jnp.zeros(len(vectors))

    def __call__(self, head: Array, relation: Array) -> Array:
        """Returns the score of every tail, as [queries, entities]."""
        vectors, bias = self.encode_tails()
        return self.encode_query(head, relation) @ vectors.T + bias

    def score_triples(self, head: Array, relation: Array, tail: Array) -> Array:
        """Returns the scores [triples]."""
        vectors, bias = self.encode_tails(tail)
        return (self.encode_query(head, relation) * vectors).sum(-1) + bias

    def score_relations(self, head: Array, tail: Array) -> Array:
        """Returns scores [pairs, relations]. The score must be linear in r, so that its gradient is r's coefficient."""
        heads = self.gather_rows(self.entity, head)
        tails = self.gather_rows(self.entity, tail)
        coefficient_fn = jax.grad(lambda relation: (self.compose_query(heads, relation, train=False) * tails).sum())
        return coefficient_fn(jnp.zeros_like(heads)) @ self.relation.T

    def compute_n3_penalty(self, head: Array, relation: Array, tail: Array) -> Array:
        """Returns the N3 norm (Lacroix et al. 2018) of each triple's embeddings."""
        factors = (self.gather_rows(self.entity, head), self.relation[relation], self.gather_rows(self.entity, tail))
        return jnp.stack([self.cube_moduli(factor).sum(-1) for factor in factors]).sum(0)

    def cube_moduli(self, values: Array) -> Array:
        return jnp.abs(values) ** 3

    def apply_dropout(self, values: Array, rate: float, train: bool) -> Array:
        return apply_dropout(self.make_rng("dropout"), values, rate) if train else values


class TransE(Scorer):
    """-|h + r - t|^2 + margin (Bordes et al. 2013), with the square expanded into a product."""

    def setup(self) -> None:
        super().setup()
        self.margin = self.param("margin", nn.initializers.zeros, ())

    def compose_query(self, head: Array, relation: Array, *, train: bool) -> Array:
        translated = head + relation
        return jnp.concatenate([2 * translated, self.margin - (translated**2).sum(-1, keepdims=True)], -1)

    def encode_tails(self, entities: Array | slice = slice(None)) -> tuple[Array, Array]:
        vectors = self.gather_rows(self.entity, entities)
        return jnp.pad(vectors, ((0, 0), (0, 1)), constant_values=1), -(vectors**2).sum(-1)


class DistMult(Scorer):
    """sum(h * r * t) (Yang et al. 2015)."""

    def compose_query(self, head: Array, relation: Array, *, train: bool) -> Array:
        return head * relation


class ComplEx(Scorer):
    """Re sum(h * r * conj(t)) (Trouillon et al. 2016). An embedding is its real half, then its imaginary half."""

    def compose_query(self, head: Array, relation: Array, *, train: bool) -> Array:
        head_real, head_imaginary = jnp.split(head, 2, -1)
        relation_real, relation_imaginary = jnp.split(relation, 2, -1)
        real = head_real * relation_real - head_imaginary * relation_imaginary
        imaginary = head_real * relation_imaginary + head_imaginary * relation_real
        return jnp.concatenate([real, imaginary], -1)

    def cube_moduli(self, values: Array) -> Array:
        real, imaginary = jnp.split(values, 2, -1)
        squared_modulus = real**2 + imaginary**2
        return squared_modulus * jnp.sqrt(squared_modulus + 1e-12)


class ConvE(Scorer):
    """32 filters of 3x3 over h and r stacked as an image (Dettmers et al. 2018).

    As in MultiHop, whose ConvE the GMH paper uses, the feature maps have no batch normalisation.
    """

    def setup(self) -> None:
        super().setup()
        height, width = get_image_shape(self.config.dim)
        feature_count = (2 * height - 2) * (width - 2) * _CONVE_FILTER_COUNT
        # Under the sigmoid loss, a bias that starts at the prior log-odds saves the updates that would learn it.
        initial_bias = -math.log(self.num_entities) if self.config.loss == "sigmoid" else 0.0
        self.bias = self.param("bias", nn.initializers.constant(initial_bias), (self.num_rows,))
        self.image_norm = nn.BatchNorm(momentum=0.9)
        self.filters = nn.Dense(_CONVE_FILTER_COUNT)
        self.projection = self.param("projection", nn.initializers.lecun_normal(), (feature_count, self.config.dim))
        self.output_norm = nn.BatchNorm(momentum=0.9)

    def compose_query(self, head: Array, relation: Array, *, train: bool) -> Array:
        height, width = get_image_shape(self.config.dim)
        image = jnp.concatenate([head, relation], -1)[..., None]
        image = self.image_norm(image, use_running_average=not train).reshape(-1, 2 * height, width)
        # With one input channel, a product over patches is faster than XLA's convolution.
        patches = [image[:, i : i + 2 * height - 2, j : j + width - 2] for i in range(3) for j in range(3)]
        features = nn.relu(self.filters(jnp.stack(patches, -1).reshape(-1, 9))).reshape(len(image), -1)
        features = self.apply_dropout(features, self.config.dropout * 2 / 3, train)
        hidden = self.apply_dropout(matmul(features, self.projection), self.config.dropout, train)
        return nn.relu(self.output_norm(hidden, use_running_average=not train))

    def encode_tails(self, entities: Array | slice = slice(None)) -> tuple[Array, Array]:
        return self.gather_rows(self.entity, entities), self.gather_rows(self.bias, entities)


NETWORKS: dict[str, type[Scorer]] = {"transe": TransE, "distmult": DistMult, "complex": ComplEx, "conve": ConvE}
