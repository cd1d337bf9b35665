"""An untrained model with the inputs of its update and its search, for benchmarks and compilation checks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from gmh_jax.config import Settings
from gmh_jax.data.dataset import Dataset
from gmh_jax.defaults.resolve import resolve_settings
from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.families import attach_scorers, make_model, make_scorer, make_world
from gmh_jax.model import World
from gmh_jax.training.dispatch import MemberInputs


class Workload(NamedTuple):
    """A model with its settings and data. `train_world` differs from `ranker.world` by one scorer for each fold."""

    settings: Settings
    data: Dataset
    ranker: BatchRanker
    train_world: World

    def make_inputs(self) -> MemberInputs:
        """Returns the inputs of training on all training facts, which are all assigned to fold 0."""
        examples = np.pad(self.data.train, ((0, 0), (0, 1)))
        return MemberInputs(jax.random.key(self.settings.seed), self.train_world, examples)


def make_workload(data: Dataset, options: Mapping[str, Any], scorer: str | None = None) -> Workload:
    """Returns the model that `gmh.train(data, scorer=scorer, **options)` would start from."""
    settings = resolve_settings(data, options, scorer)
    model, world = make_model(settings), make_world(settings, data)
    key = jax.random.key(settings.seed)
    scorers = [jax.jit(make_scorer(settings).init)(key, world)] if settings.scorer_training else []
    ranker = BatchRanker(model, jax.jit(model.init)(key, world), attach_scorers(settings, world, scorers))
    return Workload(settings, data, ranker, attach_scorers(settings, world, scorers * (settings.folds or 1)))
