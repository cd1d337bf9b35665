"""Fixtures for all tests, and the settings that keep compilation short."""

import gc
import os
import shutil
import time
from pathlib import Path

import filelock
import jax
import pytest

import gmh_jax as gmh
from gmh_jax.data.generators.split_files import write_split_directory
from gmh_jax.ops.profile import use_profile
from tests.support.graphs import generate_marriage_splits, write_drug_files
from tests.support.options import FAST_PROFILE, TINY_FLOW_OPTIONS, TINY_OPTIONS

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"
MAPPINGS_FILE, MAX_MAPPINGS = Path("/proc/self/maps"), 45_000

# The first worker would reserve three quarters of a GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Compilation dominates the test time. Set XLA_FLAGS to test with other settings.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_cpu_opt_preset=CPU_OPT_PRESET_FAST_COMPILE"
)
# Tracing allocates millions of long-lived objects, which each collection would traverse.
gc.set_threshold(200_000, 30, 30)


@pytest.fixture(scope="session")
def session_directory(tmp_path_factory, worker_id):
    """A temporary directory that all workers share."""
    return tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent


@pytest.fixture(scope="session", autouse=True)
def isolate_cache(pytestconfig):
    """Replaces the download host, and the user's cache with one that all workers, subprocesses and later runs share."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GMH_CACHE", str(pytestconfig.cache.mkdir("gmh")))
        patch.setenv("GMH_MIRROR", "unreachable://")
        gmh.tune_process()
        gc.freeze()
        yield


@pytest.fixture(autouse=True)
def limit_loaded_programs():
    """Each compiled kernel takes memory mappings, and XLA aborts at Linux's limit of 65,530 per process."""
    start_time = time.process_time()
    yield
    # Reading the mappings takes tens of milliseconds, and a short test has compiled next to nothing.
    may_have_compiled = time.process_time() - start_time > 0.3
    if may_have_compiled and MAPPINGS_FILE.exists() and MAPPINGS_FILE.read_bytes().count(b"\n") > MAX_MAPPINGS:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def build_once(session_directory):
    """Returns `build_once(name, build)`: the directory that `build(directory)` fills, once for all workers."""

    def build_once(name, build):
        directory, marker = session_directory / name, session_directory / f"{name}.done"
        with filelock.FileLock(session_directory / f"{name}.lock"):
            if not marker.exists():
                shutil.rmtree(directory, ignore_errors=True)
                build(directory)
                marker.touch()
        return directory

    return build_once


@pytest.fixture(scope="session")
def shared():
    """The directory of benchmark data."""
    if not (SHARED_DIRECTORY / "data").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the benchmark data is not in ../shared/data")
    return SHARED_DIRECTORY


@pytest.fixture(params=["cpu", "accelerator", "gpu"])
def device(request):
    """Runs a test on the CPU under each execution profile, and on a GPU if there is one, with full float32 products."""
    if request.param != "gpu" and jax.default_backend() == "cpu":
        # The contexts below are part of jit's cache key, and change nothing here.
        with use_profile(request.param):
            yield jax.devices()[0]
        return
    try:
        device = jax.devices("gpu" if request.param == "gpu" else "cpu")[0]
    except RuntimeError:
        pytest.skip("no GPU")
    execution = "accelerator" if request.param == "accelerator" else "auto"
    with jax.default_device(device), use_profile(execution), jax.default_matmul_precision("highest"):
        yield device


@pytest.fixture
def permissive_umask():
    """Runs a test under a umask that lets all users read new files."""
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.fixture
def fast_profile():
    """Runs a test under FAST_PROFILE."""
    with use_profile(FAST_PROFILE):
        yield


@pytest.fixture(scope="session")
def marriage(build_once):
    """The directory of the marriage graph's splits."""
    return build_once("marriage", lambda directory: write_split_directory(directory, generate_marriage_splits()))


@pytest.fixture(scope="session")
def run(marriage, build_once):
    """The directory of a finished GMH run. Tests must not change it."""
    return build_once("gmh_run", lambda directory: gmh.train(marriage, out=directory, progress=False, **TINY_OPTIONS))


@pytest.fixture(scope="session")
def reasoner(run):
    return gmh.load(run)


@pytest.fixture(scope="session")
def drug_run(build_once):
    """A flow run on the property graph of `write_drug_files`, beside its files. Tests must not change it."""

    def train_run(directory):
        write_drug_files(directory)
        reading = {"entities": directory / "nodes.tsv", "extra_data": {"treats": directory / "treats.tsv"}}
        options = TINY_FLOW_OPTIONS | {"epochs": 40, "scorer": "none", "relations": "treats"}
        gmh.train(directory / "edges.tsv", out=directory / "run", progress=False, **reading, **options)

    return build_once("drugs", train_run) / "run"


@pytest.fixture(scope="session")
def drug_reasoner(drug_run):
    return gmh.load(drug_run)
