import pytest

import gmh_jax as gmh
from gmh_jax.defaults.resolve import resolve_settings
from gmh_jax.experiments.catalogue import EXPERIMENTS


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_experiment_systems_resolve_to_distinct_settings(name, marriage):
    data, settings = gmh.load_dataset(marriage), []
    for options in map(dict, EXPERIMENTS[name].systems.values()):
        scorer = options.pop("scorer", None)
        settings.append(resolve_settings(data, options, scorer))
    assert len(set(settings)) == len(settings)
