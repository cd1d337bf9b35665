"""A walker with random parameters on a small graph, with its NumPy oracle; and minimal custom policies."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from gmh_jax.config import WalkerConfig
from gmh_jax.ensemble import ScorerLogits
from gmh_jax.graph import build_graph
from gmh_jax.walker import env
from gmh_jax.walker.hop import Task
from gmh_jax.walker.model import WalkerModel
from tests.reference.gmh import Oracle
from tests.support.graphs import generate_random_dataset

SMALL_DATASET = generate_random_dataset(7, 2, 16)

_make_queries = jax.jit(jax.vmap(env.make_query, in_axes=(None, 0, 0, 0)))


class Case:
    def __init__(self, data=SMALL_DATASET, facts=None, widths=None, **options):
        self.data = data
        self.facts = data.train[::3][:4] if facts is None else facts
        self.config = dataclasses.replace(WalkerConfig(dim=4, entity_dim=3), **options)
        model = WalkerModel(self.config)
        self.policy, self.rules = model.policy, model.rules
        self.graph = build_graph(data).replace(widths=widths) if widths else build_graph(data)
        self.keys = jax.random.split(jax.random.key(1), len(self.facts))

        rng = np.random.default_rng(0)
        shapes = jax.eval_shape(self.policy.init, jax.random.key(0), self.graph)
        self.params = jax.tree.map(lambda leaf: rng.normal(0, 0.6, leaf.shape).astype(np.float32), shapes)
        # A stub scorer, whose logit is a term of (head, entity) plus a term of (relation, entity).
        self.head_logits = rng.normal(size=(len(data.entities),) * 2).astype(np.float32)
        self.relation_logits = rng.normal(size=(2 * len(data.relations), len(data.entities))).astype(np.float32)
        self.oracle = Oracle(
            data, self.config, self.params, lambda h, r, e: self.head_logits[h, e] + self.relation_logits[r, e]
        )

    @property
    def static_arguments(self):
        return {"policy": self.policy, "rules": self.rules}

    def make_task(self, *, with_targets=True, facts=None):
        head, relation, target = (self.facts if facts is None else facts).T
        target = target if with_targets else np.full_like(target, env.NO_TARGET)
        scorer_logits = ScorerLogits(table=jax.device_put(self.head_logits[head] + self.relation_logits[relation]))
        return Task(self.graph, _make_queries(self.graph, head, relation, target), scorer_logits)


@dataclasses.dataclass  # Not frozen, and so not hashable.
class PairPolicy:
    """A stateless policy with only the required methods: one logit for each pair of consecutive relations."""

    def init(self, key, graph):
        return jnp.zeros((graph.self_loop + 1,) * 2)

    def observe(self, params, carry, query, state, key):
        return carry, params[state.relation]

    def logits(self, params, embedding, query, actions, scorer_logits):
        return embedding[actions.relation]


def get_steps(walks, query_index, walk_index):
    """Returns one walk as a list of (relation, entity)."""
    index = (query_index, walk_index)
    return list(zip(walks.relation[index].tolist(), walks.entity[index].tolist(), strict=True))
