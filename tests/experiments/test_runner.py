from pathlib import Path

import jax
import numpy as np
import pytest

import gmh_jax as gmh
from gmh_jax.experiments import runner
from gmh_jax.experiments.catalogue import Experiment
from gmh_jax.experiments.figure import write_figure
from gmh_jax.experiments.tables import format_tables
from gmh_jax.model import Batch
from gmh_jax.ops.profile import use_profile
from gmh_jax.runs.directory import open_run
from tests.support.options import FAST_PROFILE, TINY_OPTIONS

SYSTEMS = {
    "multihop": {"model": "multihop"},
    "minerva": {"model": "minerva"},
    "exact": {"objective": "exact_last_hop"},
}
EXPERIMENT = Experiment("", (), SYSTEMS, ("distance", "overlap"))
# Each of these analyses compiles a further program, so only the smallest model gets them.
MINERVA_EXPERIMENT = Experiment("", (), {"minerva": SYSTEMS["minerva"]}, ("time", "exploration"))


@pytest.fixture(scope="module")
def experiment_runner(tmp_path_factory):
    return runner.Runner(tmp_path_factory.mktemp("experiment"), 1, TINY_OPTIONS | {"folds": 0}, show_progress=False)


@pytest.fixture(scope="module")
def results(experiment_runner, marriage):
    with use_profile(FAST_PROFILE):
        experiment_runner.run_experiment(MINERVA_EXPERIMENT, str(marriage))
        return experiment_runner.run_experiment(EXPERIMENT, str(marriage))


def find_run_directory(experiment_runner, model):
    [directory] = experiment_runner.output_directory.glob(f"runs/*/{model}-*")
    return directory


def test_make_run_name_matches_stored_experiments():
    run = open_run(Path(__file__).parents[1] / "runs/formats/4-multihop")
    assert runner.make_run_name(run.data, run.settings) == "multihop-0e0b2bb816"


@pytest.mark.slow
@pytest.mark.parametrize("system", SYSTEMS)
def test_run_experiment_learns_symmetric_relation(results, system):
    [record] = results[system]
    assert record["metrics"]["tail"]["mrr"] == np.mean(record["metrics"]["tails"]) > 0.9


@pytest.mark.slow
def test_run_experiment_keeps_measurements_of_earlier_experiment(results):
    [record] = results["minerva"]
    assert min(record["time"]["training"], record["time"]["search"]) > 0
    assert record["exploration"]["walks"] == 10 * TINY_OPTIONS["rollouts"]


@pytest.mark.slow
def test_run_experiment_shares_one_scorer_between_systems(experiment_runner, results):
    scorer_bytes = (find_run_directory(experiment_runner, "complex") / "model.safetensors").read_bytes()
    scorer_paths = experiment_runner.output_directory.rglob("scorer.safetensors")
    assert {path.read_bytes() for path in scorer_paths} == {scorer_bytes}


@pytest.mark.slow
def test_run_experiment_reuses_stored_results(experiment_runner, results, marriage, monkeypatch):
    monkeypatch.setattr(runner, "api", None)
    assert experiment_runner.run_experiment(EXPERIMENT, str(marriage)) == results
    assert experiment_runner.run_experiment(MINERVA_EXPERIMENT, str(marriage)) == {"minerva": results["minerva"]}


@pytest.mark.slow
def test_format_tables_and_write_figure_include_every_system(results, tmp_path):
    experiment = EXPERIMENT._replace(analyses=EXPERIMENT.analyses + MINERVA_EXPERIMENT.analyses)
    markdown = format_tables(experiment, results)
    assert all(markdown.count(f"\n| {system} |") >= 2 for system in SYSTEMS)
    assert f"| {results['minerva'][0]['exploration']['distinct']:.3f} |" in markdown
    write_figure(experiment, results, tmp_path / "figure.svg")
    assert "minerva" in (tmp_path / "figure.svg").read_text()


@pytest.mark.slow
def test_minerva_baseline_is_moving_average_of_reward(experiment_runner, results, fast_profile):
    reasoner = gmh.load(find_run_directory(experiment_runner, "minerva"))
    ranker, batch = reasoner.ranker, Batch(*np.pad(reasoner.data.train[:32], ((0, 0), (0, 1))).T)
    variables = jax.device_get(ranker.variables)
    baseline, loss_fn = variables["baseline"], jax.jit(ranker.model.loss)
    loss, report = jax.device_get(loss_fn(variables, ranker.world, batch, jax.random.key(0)))
    assert 0 < baseline < 1
    assert report.collections["baseline"] == pytest.approx(0.95 * baseline + 0.05 * report.metrics["reward"])
    assert float(loss_fn(variables | {"baseline": baseline + 1}, ranker.world, batch, jax.random.key(0))[0]) < loss
