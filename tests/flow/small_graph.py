"""A small graph and random parameters. Tests share its shapes, and so share compiled programs."""

import jax
import numpy as np

from gmh_jax.flow.groups import build_groups
from gmh_jax.flow.network import init_params
from tests.support.graphs import generate_random_dataset

NUM_ENTITIES = 24
NUM_RELATIONS = 3
UNLIMITED = 10**6

_REFLEXIVE_FACTS = [[3, 0, 3], [3, 1, 3], [3, 2, 3]]
_PARALLEL_FACTS = [[4, 0, 5], [5, 0, 4], [4, 2, 5], [5, 1, 4], [5, 2, 4]]
_RANDOM_FACTS = generate_random_dataset(NUM_ENTITIES, NUM_RELATIONS, 40, seed=1, hub=14).graph
FACTS = np.unique(np.vstack([_RANDOM_FACTS, _REFLEXIVE_FACTS, _PARALLEL_FACTS]), axis=0).astype(np.int32)


def make_groups(facts=FACTS, num_relations=NUM_RELATIONS):
    return build_groups(facts, NUM_ENTITIES, num_relations)


def make_random_params(groups, num_hops):
    """Returns nonzero values for all parameters, so that those initialised to zero are tested too."""
    shapes = jax.eval_shape(lambda: init_params(jax.random.key(0), num_hops, 4, *groups.basis.shape))
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: rng.normal(0, 0.4, leaf.shape).astype(np.float32), shapes)
