import dataclasses

import jax
import numpy as np
import pytest

import gmh_jax as gmh
from tests.flow.conftest import FUSED_RUN_OPTIONS

pytestmark = pytest.mark.slow


def test_train_weights_do_not_depend_on_test_split(family_directory, flow_reasoner):
    data = gmh.load_dataset(family_directory)
    data = dataclasses.replace(data, held_out={"valid": data.get_split("valid")})
    retrained = gmh.train(data, progress=False, **FUSED_RUN_OPTIONS)
    jax.tree.map(np.testing.assert_array_equal, retrained.ranker.variables, flow_reasoner.ranker.variables)
