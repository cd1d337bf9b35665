"""Models on the marriage graph. The training tests share these options, and so their compiled programs."""

from typing import Any, NamedTuple

import jax
import numpy as np

from gmh_jax.config import SCORERS
from gmh_jax.defaults.resolve import resolve_settings
from gmh_jax.families import attach_scorers, make_model, make_scorer, make_world
from gmh_jax.model import Batch, get_variable_shapes
from gmh_jax.training import step

SHORT_OPTIONS = {"dim": 12, "epochs": 1, "batch_size": 64, "validations": 1, "learning_rate": 0.01}
SCORER_PREFIXED_OPTIONS = {"scorer_dim": 8, "scorer_epochs": 3, "scorer_validations": 2, "scorer_learning_rate": 0.01}
WALKER_OPTIONS = SHORT_OPTIONS | SCORER_PREFIXED_OPTIONS
WALKER_OPTIONS |= {"hops": 2, "beam": 8, "rollouts": 4, "folds": 2, "entity_dim": 4, "embedding_dropout": 0.2}
WALKER_OPTIONS |= {
    "scorer_negatives": 16,
    "scorer_sparse_updates": True,
    "scorer_dropout": 0.2,
    "scorer_batch_size": 52,
}
FLOW_OPTIONS = SHORT_OPTIONS | SCORER_PREFIXED_OPTIONS
FLOW_OPTIONS |= {"model": "flow", "hops": 2, "frontier": 8, "edges": 24, "hide_pairs": 0.5}
RUN_OPTIONS = {
    "gmh": WALKER_OPTIONS,
    "flow": FLOW_OPTIONS,
    "conve": SHORT_OPTIONS | {"model": "conve", "epochs": 3, "learning_rate": 0.001},
}


class StepCase(NamedTuple):
    """The arguments of `step.run_update`. The arrays of `state` are on the host, so an update does not consume them."""

    model: Any
    config: Any
    state: Any
    key: Any
    world: Any
    batch: Any

    def run_update(self):
        return jax.device_get(step.run_update(self.model, self.config, None, *self[2:], 0.01))


def make_step_case(data, name, **changes):
    """Returns the model `name` with random weights, which unlike its initialiser need no compilation."""
    options = SHORT_OPTIONS if name in SCORERS else FLOW_OPTIONS if name == "flow" else WALKER_OPTIONS
    settings, key = resolve_settings(data, options | {"model": name} | changes), jax.random.key(0)
    model, world = make_model(settings), make_world(settings, data)
    if settings.scorer_training:
        world = attach_scorers(settings, world, [fill_randomly(get_variable_shapes(make_scorer(settings), world))])
    shapes = step.init_train_state.eval_shape(model, settings.training, key, world)
    state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    state = state._replace(variables=state.variables | {"params": fill_randomly(shapes.variables["params"])})
    return StepCase(model, settings.training, state, key, world, Batch(*np.pad(data.train[:16], ((0, 0), (0, 1))).T))


def fill_randomly(shapes):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: np.asarray(0.2 * rng.standard_normal(leaf.shape), leaf.dtype), shapes)
