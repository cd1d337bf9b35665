"""A user's own policy, reward and callbacks in the standard pipeline."""

import json
import shutil
import sys

import chex
import jax.numpy as jnp
import pytest

import gmh_jax as gmh
from gmh_jax.cli.main import dispatch_command
from gmh_jax.runs.stage import read_metrics
from tests.support.runs import SCORER_OPTIONS, read_weights

OPTIONS = {"scorer": "none", "hops": 1, "beam": 4, "rollouts": 8, "epochs": 6, "validations": 3, "batch_size": 32}
OPTIONS |= {"learning_rate": 0.2, "execution": "accelerator"}


class PairPolicy:
    """One weight for each pair of the previous relation and the next."""

    def init(self, key, graph):
        return jnp.zeros((graph.self_loop + 1, graph.self_loop + 1))

    def observe(self, params, carry, query, state, key):
        return carry, params[state.relation]

    def logits(self, params, embedding, query, actions, scorer_logits):
        return embedding[actions.relation]


class WiderPolicy(PairPolicy):
    def init(self, key, graph):
        return jnp.zeros((9, 9))


def compute_half_reward(query, walk, scorer_logit):
    return 0.5 * (walk.entity[-1] == query.target)


POLICY = PairPolicy()
CUSTOM_PARTS = {"policy": POLICY, "reward": compute_half_reward, "progress": False}


@pytest.fixture(scope="module")
def custom_run(marriage, build_once):
    return build_once("custom_run", lambda directory: gmh.train(marriage, out=directory, **CUSTOM_PARTS, **OPTIONS))


@pytest.mark.slow
def test_train_learns_with_custom_policy_and_reward(custom_run):
    assert gmh.evaluate(custom_run, policy=POLICY, execution="accelerator")["both"]["mrr"] > 0.95
    assert read_weights(custom_run)["model.safetensors"]["params"].shape == (5, 5)
    for line in read_metrics(custom_run):
        assert line["reward"] == pytest.approx(line["hit_rate"] / 2) != 0


@pytest.mark.slow
def test_train_resumes_custom_policy_from_checkpoint(marriage, custom_run, tmp_path):
    def interrupt(event):
        if event.metrics["epoch"] == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gmh.train(marriage, out=tmp_path, callbacks=[interrupt], **CUSTOM_PARTS, **OPTIONS)
    with pytest.raises(gmh.InputError, match=r"walker\.reward is .*compute_half_reward there and hit here"):
        gmh.train(marriage, out=tmp_path, policy=POLICY, **OPTIONS)
    gmh.train(marriage, out=tmp_path, **CUSTOM_PARTS, **OPTIONS)
    chex.assert_trees_all_equal(read_weights(tmp_path), read_weights(custom_run))


@pytest.mark.slow
def test_command_line_imports_policy_and_reward_from_working_directory(
    marriage, custom_run, tmp_path, monkeypatch, capsys
):
    (tmp_path / "my_fork.py").write_text(f"from {__name__} import POLICY as policy, compute_half_reward as reward\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    flags = [f"--{name}={value}" for name, value in OPTIONS.items()]
    assert (
        dispatch_command(
            ["train", f"--data={marriage}", "--out=run", "--policy=my_fork:policy", "--reward=my_fork:reward", *flags]
        )
        == 0
    )
    chex.assert_trees_all_equal(read_weights(tmp_path / "run"), read_weights(custom_run))
    capsys.readouterr()
    assert (
        dispatch_command(["evaluate", "--run=run", "--policy=my_fork:policy", "--execution=accelerator", "--json"]) == 0
    )
    assert json.loads(capsys.readouterr().out)["both"]["mrr"] > 0.95
    assert dispatch_command(["evaluate", "--run=run"]) == 2
    assert "--policy=module:name" in capsys.readouterr().err


def test_load_never_imports_module_that_run_directory_names(custom_run, tmp_path, monkeypatch):
    (tmp_path / "stored_module.py").write_text("raise AssertionError('imported')\n")
    monkeypatch.syspath_prepend(tmp_path)
    manifest = shutil.copytree(custom_run, tmp_path / "run") / "run.json"
    manifest.write_text(manifest.read_text().replace(__name__, "stored_module"))
    with pytest.raises(gmh.InputError, match="custom policy 'stored_module:PairPolicy'"):
        gmh.load(manifest.parent)
    assert gmh.load(manifest.parent, policy=PairPolicy).settings.walker.reward == "stored_module:compute_half_reward"


def test_export_refuses_custom_policy_without_scorer(custom_run, tmp_path):
    with pytest.raises(gmh.InputError, match="custom policy and no scorer"):
        gmh.load(custom_run, policy=POLICY).export(tmp_path)


def test_load_refuses_policy_that_does_not_match_run(custom_run, run):
    with pytest.raises(gmh.InputError, match="names or shapes"):
        gmh.load(custom_run, policy=WiderPolicy())
    with pytest.raises(gmh.InputError, match="has no custom policy"):
        gmh.load(run, policy=POLICY)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": object()}, "observe|init"),
        ({"policy": "absent_module:policy"}, "Cannot import policy='absent_module:policy'"),
        ({"reward": "json:absent"}, "Cannot import reward="),
        ({"reward": 3}, "must be a function"),
        ({"reward": lambda walk: 0.0}, "must be a function"),
        ({"reward": lambda query, walk, scorer_logit: walk.log_prob}, "scalar"),
        ({"policy": POLICY, "model": "flow"}, "policy"),
        ({"callbacks": print}, "list of functions"),
        ({"tensorboard": __file__}, "not a directory"),
    ],
)
def test_train_refuses_invalid_custom_part_before_writing(marriage, tmp_path, options, message):
    with pytest.raises(gmh.InputError, match=message):
        gmh.train(marriage, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_train_logs_metrics_for_tensorboard_inside_new_run_directory(marriage, tmp_path):
    # Imported here, since it is slow and optional.
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    gmh.train(marriage, out=tmp_path / "run", tensorboard=tmp_path / "run/logs", **SCORER_OPTIONS | {"validations": 3})
    accumulator = EventAccumulator(str(tmp_path / "run/logs"), {"tensors": 0}).Reload()
    logged = {event.step: float(make_ndarray(event.tensor_proto)) for event in accumulator.Tensors("model/valid_mrr")}
    assert logged == pytest.approx({line["step"]: line["valid_mrr"] for line in read_metrics(tmp_path / "run")})
