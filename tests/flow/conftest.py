import pytest

import gmh_jax as gmh
from gmh_jax.data.generators.split_files import write_split_directory
from tests.support.graphs import generate_family_splits
from tests.support.options import TINY_FLOW_OPTIONS

FUSED_RUN_OPTIONS = TINY_FLOW_OPTIONS | {"epochs": 8, "scorer_dim": 8, "scorer_epochs": 10}


@pytest.fixture(scope="session")
def family_directory(build_once):
    return build_once("families", lambda directory: write_split_directory(directory, generate_family_splits("a")))


@pytest.fixture(scope="session")
def flow_run(family_directory, build_once):
    """The directory of a finished flow run with a scorer. Tests must not change it."""
    return build_once("flow_run", lambda out: gmh.train(family_directory, out=out, progress=False, **FUSED_RUN_OPTIONS))


@pytest.fixture(scope="session")
def flow_reasoner(flow_run):
    return gmh.load(flow_run)
