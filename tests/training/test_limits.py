"""Runs that cannot fit are refused early."""

import pytest

import gmh_jax as gmh
from gmh_jax.data import encoding
from gmh_jax.flow.model import FlowModel
from gmh_jax.training import memory
from gmh_jax.walker.model import WalkerModel


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"beam": 16_384, "dim": 256}, "Lower `beam`"),
        ({"dim": 4096}, "Lower `dim`"),
        ({"scorer_dim": 4096, "folds": 20}, "Lower `scorer_dim`"),
    ],
)
def test_train_refuses_run_above_memory_limit_before_writing(marriage, tmp_path, monkeypatch, options, remedy):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 50e6)
    with pytest.raises(gmh.InputError, match=remedy):
        gmh.train(marriage, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("model", "family"), [("gmh", WalkerModel), ("flow", FlowModel)])
def test_train_raises_search_failure_before_any_stage_trains(marriage, tmp_path, monkeypatch, model, family):
    def search(*_):
        raise MemoryError

    monkeypatch.setattr(family, "search", search)
    with pytest.raises(MemoryError):
        # No other test has compiled a model of this size.
        gmh.train(marriage, model, tmp_path, scorer="complex", scorer_dim=8, dim=7)
    assert {path.name for path in tmp_path.glob("*.safetensors")} == {"facts.safetensors"}


@pytest.mark.parametrize(("limit", "message"), [("MAX_FACTS", "32-bit"), ("MAX_KEYS", "`columns`")])
def test_load_dataset_refuses_data_beyond_id_range(marriage, monkeypatch, limit, message):
    monkeypatch.setattr(encoding, limit, 100)
    with pytest.raises(gmh.InputError, match=message):
        gmh.load_dataset(marriage)
