"""JAX's persistent compilation cache: its directory, permissions and size limit."""

import contextlib
import logging
import threading
from pathlib import Path

lazy import jax

from gmh_jax.data.cache import get_cache_directory

_MAX_CACHE_BYTES = 2**30

_log = logging.getLogger(__name__)


def enable_compilation_cache() -> None:
    """Caches compiled code under `get_cache_directory()`, unless JAX already has a cache directory."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    directory = get_cache_directory() / "compiled"
    try:
        # Write access to this directory allows running code as this user. chmod fails on another user's directory.
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.chmod(0o700)
    except OSError as error:
        _log.warning("Compiled code will not be cached: %s", error)
        return
    jax.config.update("jax_compilation_cache_dir", str(directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    threading.Thread(target=prune_cache, args=(directory, _MAX_CACHE_BYTES), name="gmh-prune", daemon=True).start()


def prune_cache(directory: Path, max_bytes: int) -> None:
    """Deletes the least recently used files under `directory` until the others take at most `max_bytes`.

    JAX's built-in limit scans the whole cache at each write, needs `flock`, and ignores the GPU's autotuning results.
    """
    with contextlib.suppress(OSError):  # Another process may be pruning too.
        statuses = {file: file.stat() for file in directory.rglob("*") if file.is_file()}
        total_bytes = 0
        for file, status in sorted(statuses.items(), key=lambda item: -max(item[1].st_atime, item[1].st_mtime)):
            total_bytes += status.st_size
            if total_bytes > max_bytes:
                file.unlink()
