"""The per-user cache."""

import os
from pathlib import Path

import platformdirs


def get_cache_directory() -> Path:
    """Returns the directory of downloads and compiled programs: $GMH_CACHE, or the platform's user cache."""
    return Path(os.environ.get("GMH_CACHE") or platformdirs.user_cache_dir("gmh_jax"))
