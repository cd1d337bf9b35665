"""Generates graphs with types, communities, hubs, similar entities and noisy rules, at many densities."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gmh_jax.pretraining.subgraphs import sample_log_uniform

_MAX_RELATION_FACTS = 15_000
_MAX_CHAIN_PATHS = 1_000_000


class _Entities(NamedTuple):
    """Each field is [entities]."""

    type: np.ndarray
    community: np.ndarray
    popularity: np.ndarray


class _Relation(NamedTuple):
    head_type: int
    tail_type: int
    matrix: sparse.csr_array  # [entities, entities]

    def invert(self) -> _Relation:
        return _Relation(self.tail_type, self.head_type, self.matrix.T.tocsr())


def generate_rule_graph(rng: np.random.Generator) -> np.ndarray:
    """Returns the facts [facts, 3] of some random relations, and of others that chains of those imply."""
    entity_count = int(sample_log_uniform(rng, 150, 10_000))
    type_probabilities = rng.dirichlet(np.ones(rng.integers(1, 7)))
    entities = _Entities(
        type=rng.choice(len(type_probabilities), entity_count, p=type_probabilities),
        community=rng.integers(int(sample_log_uniform(rng, 3, entity_count / 10)), size=entity_count),
        popularity=rng.lognormal(0, rng.uniform(0.3, 2), entity_count),
    )
    typical_degree = sample_log_uniform(rng, 0.5, 15)
    relations = [_generate_base_relation(rng, entities, typical_degree) for _ in range(rng.integers(4, 14))]
    for _ in range(rng.choice(3)):
        relations.append(_generate_copied_relation(rng, entities))
    for _ in range(rng.integers(3, 20)):
        relations.append(_derive_relation(rng, relations))
    blocks = [np.insert(np.transpose(item.matrix.nonzero()), 1, index, 1) for index, item in enumerate(relations)]
    facts = np.vstack(blocks)
    return rng.permutation(facts[(facts[:, 0] != facts[:, 2]) & (rng.random(len(facts)) < rng.uniform(0.6, 1.2))])


def _generate_base_relation(rng: np.random.Generator, entities: _Entities, typical_degree: float) -> _Relation:
    """Links entities of two types by popularity. Most heads choose within a community that their own determines."""
    head_type, tail_type = rng.choice(np.unique(entities.type), 2)
    heads, tails = (np.flatnonzero(entities.type == entity_type) for entity_type in (head_type, tail_type))
    if rng.random() < 0.4:
        heads = heads[rng.random(len(heads)) < rng.uniform(0.3, 1.2)]
    else:
        count = min(int(len(heads) * typical_degree * sample_log_uniform(rng, 0.3, 3)), _MAX_RELATION_FACTS)
        heads = rng.choice(heads, count, p=entities.popularity[heads] / entities.popularity[heads].sum())

    tails = tails[np.argsort(entities.community[tails], kind="stable")]
    cumulative = np.append(0, np.cumsum(entities.popularity[tails]))
    community_count = entities.community.max() + 1
    mapping = rng.permutation(community_count) if rng.random() < 0.5 else np.arange(community_count)
    bounds = cumulative[entities.community[tails].searchsorted(mapping[entities.community[heads]] + [[0], [1]])]
    bounds[:, rng.random(len(heads)) > rng.uniform(0.5, 1.1)] = [[0], [cumulative[-1]]]
    chosen = tails[np.minimum(cumulative.searchsorted(rng.uniform(*bounds), "right"), len(tails)) - 1]
    matrix = sparse.csr_array((np.ones(len(heads), bool), (heads, chosen)), (len(entities.type),) * 2)
    is_symmetric = head_type == tail_type and rng.random() < 0.3
    return _Relation(head_type, tail_type, matrix + matrix.T if is_symmetric else matrix)


def _generate_copied_relation(rng: np.random.Generator, entities: _Entities) -> _Relation:
    """Gives each head part of an earlier head's answers, and popular ones: the copying model (Kumar et al. 2000)."""
    head_type, tail_type = rng.choice(np.unique(entities.type), 2)
    heads, tails = (np.flatnonzero(entities.type == entity_type) for entity_type in (head_type, tail_type))
    mean_size, retention = sample_log_uniform(rng, 3, 60), rng.uniform(0.3, 1)
    heads = rng.permutation(heads)[: int(_MAX_RELATION_FACTS / mean_size)]
    cumulative = np.cumsum(entities.popularity[tails])
    answers: list[np.ndarray] = []
    for _ in heads:
        fraction = rng.beta(3 * retention, 3.3 - 3 * retention) if answers and rng.random() < 0.9 else 0
        copied = answers[rng.integers(len(answers))] if fraction else tails[:0]
        new_count = rng.poisson((1 - fraction) * mean_size * rng.exponential())
        new_answers = tails[cumulative.searchsorted(rng.uniform(0, cumulative[-1], new_count))]
        answers.append(np.union1d(copied[rng.random(len(copied)) < fraction], new_answers))
    pairs = np.repeat(heads, list(map(len, answers))), np.concatenate(answers)
    matrix = sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), (len(entities.type),) * 2)
    return _Relation(head_type, tail_type, matrix)


def _derive_relation(rng: np.random.Generator, relations: list[_Relation]) -> _Relation:
    """Returns a random part of the pairs that a random chain of `relations` links, from some of its heads."""
    directed = [*relations, *(relation.invert() for relation in relations)]
    head_type, tail_type, matrix = directed[rng.integers(len(directed))]
    for _ in range(rng.choice(4, p=[0.15, 0.5, 0.28, 0.07])):
        candidates = [relation for relation in directed if relation.head_type == tail_type]
        step = candidates[rng.integers(len(candidates))]
        if np.diff(step.matrix.indptr)[matrix.indices].sum() <= _MAX_CHAIN_PATHS:
            tail_type, matrix = step.tail_type, matrix @ step.matrix
    heads, tails = matrix.nonzero()
    confidence = min(sample_log_uniform(rng, 0.1, 2), 1)
    head_fraction = min(rng.uniform(0.3, 1.5), _MAX_RELATION_FACTS / (confidence * len(heads) + 1))
    is_kept = (rng.random(matrix.shape[0]) < head_fraction)[heads] & (rng.random(len(heads)) < confidence)
    heads, tails = heads[is_kept], tails[is_kept]
    is_noise = rng.random(len(heads)) < rng.uniform(-0.2, 0.4)
    tails[is_noise] = rng.permutation(tails[is_noise])
    return _Relation(head_type, tail_type, sparse.csr_array((np.ones(len(heads), bool), (heads, tails)), matrix.shape))
