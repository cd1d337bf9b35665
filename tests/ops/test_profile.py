import pytest

from gmh_jax.errors import InputError
from gmh_jax.ops.profile import use_profile


def test_use_profile_rejects_unknown_name():
    with pytest.raises(InputError, match=r"`execution` must be one of .*accelerator.*, not 'gpu'"):
        use_profile("gpu")
