import jax
import numpy as np
import pytest

from gmh_jax.model import MASKED_SCORE
from gmh_jax.ops.indexing import find_first_occurrences, select_top_k


@pytest.mark.parametrize(("length", "k"), [(200, 1), (200, 7), (200, 200), (30_011, 5)])
def test_select_top_k_matches_stable_sort(length, k, device):
    values = np.random.default_rng(0).integers([[3], [40], [10**6], [1]], size=(4, length)).astype(np.float32)
    values[1, values[1] < 38] = MASKED_SCORE
    values[2, -1] = 10**7
    top_values, indices = jax.jit(select_top_k, static_argnums=1)(values, k)
    expected = np.argsort(-values, kind="stable")[:, :k]
    np.testing.assert_array_equal(indices, expected)
    np.testing.assert_array_equal(top_values, np.take_along_axis(values, expected, 1))


@pytest.mark.parametrize("id_limit", [500, 2**31 - 1])
def test_find_first_occurrences_is_exact_by_addressing_hashing_and_sorting(id_limit, device):
    rng = np.random.default_rng(0)
    ids = np.stack([rng.choice(rng.integers(id_limit, size=200), 300) for _ in range(20)]).astype(np.int32)
    ids[0] = np.arange(300) % 7 * (id_limit // 8 + 1)
    expected = [[row.index(entity) for entity in row] for row in ids.tolist()]
    assert jax.jit(jax.vmap(lambda row: find_first_occurrences(row, id_limit)))(ids).tolist() == expected
