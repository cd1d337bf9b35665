"""Process-wide settings. The command line applies them; a library user opts in."""

import os

from gmh_jax.runtime.compilation_cache import enable_compilation_cache
from gmh_jax.runtime.cpu import tune_malloc


def tune_process(*, preallocate: bool = False) -> None:
    """Caches compiled code on disk, and tunes the memory allocator. Call it before anything runs on JAX.

    Args:
      preallocate: let JAX reserve three quarters of a GPU's memory at once, which avoids fragmentation in training but
        leaves little for other processes. XLA_PYTHON_CLIENT_PREALLOCATE overrides it.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", str(preallocate).lower())
    tune_malloc()
    enable_compilation_cache()
