"""Tuning for the CPU backend: threads, malloc, and re-execution on huge pages."""

import ctypes
import functools
import importlib.util
import os
import platform
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

lazy import jax

from gmh_jax.runtime.cgroup import read_cpu_limit
lazy from gmh_jax.ops.profile import get_device, get_profile, use_profile

# Parameters of mallopt, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8

_THREAD_HEAP_BYTES = 2**26
_HUGE_PAGE_TUNABLE = "glibc.malloc.hugetlb=1"
_HUGE_PAGE_SETTING = Path("/sys/kernel/mm/transparent_hugepage/enabled")
_TRIM_INTERVAL_SECONDS = 2
_MAX_THREADS = 16


def will_compute_on_cpu() -> bool:
    """Predicts JAX's backend from the environment, since asking JAX would import and initialise it."""
    if platforms := os.environ.get("JAX_PLATFORMS"):
        return platforms.split(",")[0] == "cpu"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return True
    return not any(importlib.util.find_spec(package) for package in ("jax_plugins", "libtpu"))


def get_thread_count() -> int:
    """Returns the number of threads that a batch is split among: 1 on an accelerator or with several devices."""
    is_single_cpu = get_device().platform == "cpu" and jax.device_count() == 1
    return _count_cores() if get_profile().use_threads and is_single_cpu else 1


def map_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Returns `map(function, items)`, prefetched by a thread pool. `function` must block on its results.

    XLA runs most gathers and scatters on one core, so only these threads use the other cores.
    """
    profile, thread_count = get_profile(), get_thread_count()

    def call_under_profile(item: Item) -> Result:
        with use_profile(profile):
            return function(item)

    def iterate_results() -> Iterator[Result]:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(_get_thread_pool().submit(call_under_profile, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    # With one thread, `function` runs in the calling thread, and so under all of its thread-local JAX settings.
    return map(call_under_profile, items) if thread_count == 1 else iterate_results()


def get_gradient_compiler_options() -> dict[str, str]:
    """Returns XLA options for a training step.

    XLA's CPU library YNNPACK is slow at reductions over a batch, which are common in gradients, so it gets only dots.
    """
    options = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
    return options if get_device().platform == "cpu" else {}


def prefer_fast_compilation() -> None:
    """Halves XLA's compilation time on a CPU, and makes its code four times as slow. Call it before JAX starts."""
    if will_compute_on_cpu():
        flags = "--xla_backend_optimization_level=0 --xla_cpu_opt_preset=CPU_OPT_PRESET_FAST_COMPILE"
        os.environ.setdefault("XLA_FLAGS", flags)


def reexecute_with_huge_pages() -> None:
    """Restarts a command with malloc on huge pages, a setting that glibc reads only when a process starts.

    A program that merely calls the command is not restarted, and neither is one whose user has set GLIBC_TUNABLES.
    """
    is_main_program = sys.orig_argv[1:] in (sys.argv, ["-m", "gmh_jax", *sys.argv[1:]])
    if is_main_program and "GLIBC_TUNABLES" not in os.environ and _has_huge_pages() and will_compute_on_cpu():
        environment = os.environ | {"GLIBC_TUNABLES": _HUGE_PAGE_TUNABLE}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


@functools.cache
def tune_malloc() -> None:
    """Keeps freed memory in the process: XLA allocates its scratch memory on each call, and glibc would unmap it.

    Only the main arena can keep blocks over 64 MB, but threads that share it contend for its lock, most of all after a
    compilation. With huge pages such blocks are cheap to fault in, so each thread keeps its own arena.
    """
    if platform.libc_ver()[0] != "glibc" or not will_compute_on_cpu():
        return
    libc = ctypes.CDLL(None)
    uses_huge_pages = _HUGE_PAGE_TUNABLE in os.environ.get("GLIBC_TUNABLES", "") and _has_huge_pages()
    arena_setting = (_M_TOP_PAD, _THREAD_HEAP_BYTES) if uses_huge_pages else (_M_ARENA_MAX, 1)
    for parameter, value in (arena_setting, (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1)):
        libc.mallopt(parameter, value)

    def trim_periodically() -> None:
        """Releases free blocks, which would accumulate to gigabytes. Frequently reused blocks are rarely free."""
        while True:
            time.sleep(_TRIM_INTERVAL_SECONDS)
            libc.malloc_trim(0)

    threading.Thread(target=trim_periodically, name="gmh-trim-memory", daemon=True).start()


@functools.cache
def _count_cores() -> int:
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(core_count, read_cpu_limit() or _MAX_THREADS, _MAX_THREADS)


@functools.cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_count_cores(), "gmh")


def _has_huge_pages() -> bool:
    name, version = platform.libc_ver()
    is_supported = name == "glibc" and tuple(map(int, version.split(".")[:2])) >= (2, 35)
    return is_supported and os.access(_HUGE_PAGE_SETTING, os.R_OK) and "[never]" not in _HUGE_PAGE_SETTING.read_text()
