import jax
import pytest

import gmh_jax as gmh
from tests.training.cases import RUN_OPTIONS


@pytest.fixture(scope="session")
def marriage_data(marriage):
    return gmh.load_dataset(marriage)


@pytest.fixture(scope="session")
def get_reference_run(marriage, build_once):
    """Returns a function from a key of RUN_OPTIONS to the directory of that run on one CPU device."""

    def train(name, directory):
        with jax.default_device(None if jax.default_backend() == "cpu" else jax.devices("cpu")[0]):
            gmh.train(marriage, out=directory, progress=False, execution="cpu", **RUN_OPTIONS[name])

    return lambda name: build_once(f"reference_{name}", lambda directory: train(name, directory))
