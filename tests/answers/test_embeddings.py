"""`Reasoner.export`."""

import copy
import dataclasses
import stat
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import gmh_jax as gmh
from gmh_jax.answers.embeddings import select_embeddings
from gmh_jax.config import ScorerConfig, Settings, TrainingConfig
from gmh_jax.scorers.networks import NETWORKS

STORED_RUNS = Path(__file__).parents[1] / "runs" / "formats"
BOTH_FILES = ["entities.parquet", "relations.parquet"]


def read_vectors(path):
    return np.array(parquet.read_table(path)["embedding"].to_pylist(), np.float32)


def read_metadata(path):
    return {key.decode(): value.decode() for key, value in parquet.read_schema(path).metadata.items()}


def test_export_complex_reproduces_scores(tmp_path):
    reasoner = gmh.load(STORED_RUNS / "1-complex")
    data = reasoner.data
    out = tmp_path / "new" / "embeddings"
    assert reasoner.export(out) == {"out": str(out), "files": BOTH_FILES}
    entities, relations = (parquet.read_table(out / name) for name in BOTH_FILES)
    assert entities.column_names == ["id", "name", "embedding"]
    assert entities["embedding"].type == pa.list_(pa.float32(), reasoner.settings.scorer.dim)
    assert entities.select(["id", "name"]).to_pydict() == {
        "id": list(range(len(data.entities))),
        "name": list(data.entities),
    }
    assert relations.drop_columns("embedding").to_pydict() == {
        "id": [0, 1, 2, 3],
        "name": ["likes", "spouse"] * 2,
        "inverse": [False, False, True, True],
    }
    assert read_metadata(out / BOTH_FILES[0])["layout"] == "real_then_imaginary"

    halves = (np.split(read_vectors(out / name), 2, axis=1) for name in BOTH_FILES)
    entity, relation = (real + 1j * imaginary for real, imaginary in halves)
    [batch] = reasoner.ranker.search(np.array([[7, 3]]))
    expected = np.asarray(batch.scores)[0, 8:]
    assert (entity[7] * relation[3] @ entity.conj().T).real[8:] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("model", ["transe", "distmult"])
def test_select_embeddings_score_formula_matches_scorer(model):
    rng = np.random.default_rng(0)
    params = {name: rng.normal(size=(4, 8)).astype(np.float32) for name in ("entity", "relation")}
    variables = {"params": params | ({"margin": np.float32(1.5)} if model == "transe" else {})}
    config = ScorerConfig(name=model, dim=8)
    entity, relation, _, metadata = select_embeddings(
        Settings(TrainingConfig(), model=model, scorer=config), variables, None, 2
    )
    operands = {
        "head": entity[0],
        "relation": relation[3],
        "tail": entity[2],
        "margin": float(metadata.get("margin", 0)),
    }
    expected = NETWORKS[model](config, 4, 4).apply(variables, np.array([0]), np.array([3]))[0, 2]
    assert eval(metadata["score"], operands) == pytest.approx(float(expected), abs=1e-4)


def test_export_conve_includes_bias(tmp_path):
    reasoner = gmh.load(STORED_RUNS / "4-conve")
    reasoner.export(tmp_path)
    bias = parquet.read_table(tmp_path / "entities.parquet")["bias"].to_numpy()
    np.testing.assert_array_equal(bias, reasoner.ranker.variables["params"]["bias"])


def test_export_prefers_scorer_to_walker(reasoner, tmp_path):
    assert reasoner.export(tmp_path)["files"] == BOTH_FILES
    metadata = read_metadata(tmp_path / "relations.parquet")
    assert (metadata["model"], metadata["run_model"]) == (reasoner.settings.scorer.name, "gmh")
    expected = np.asarray(reasoner.ranker.world.ensemble.variables["params"]["relation"])[0]
    np.testing.assert_array_equal(read_vectors(tmp_path / "relations.parquet"), expected)


def test_select_embeddings_omits_walker_special_rows_and_empty_table(reasoner):
    embeddings = select_embeddings(reasoner.settings, reasoner.ranker.variables, None, num_relations=2)
    assert (embeddings.entity, embeddings.metadata["model"]) == (None, "gmh")
    np.testing.assert_array_equal(embeddings.relation, np.asarray(reasoner.ranker.variables["params"]["relation"])[:4])


def test_select_embeddings_rejects_model_without_tables(reasoner):
    with pytest.raises(gmh.InputError, match="no embeddings"):
        select_embeddings(reasoner.settings, {"params": {"weights": np.ones(3)}}, None, num_relations=2)


def test_export_flow_writes_query_table_with_labels(club_reasoner, tmp_path):
    assert club_reasoner.export(tmp_path)["files"] == ["relations.parquet"]
    path = tmp_path / "relations.parquet"
    assert parquet.read_table(path)["label"].to_pylist() == ["based_at", "member_of", "owns", "trains <at>"] * 2
    np.testing.assert_array_equal(read_vectors(path), club_reasoner.ranker.variables["params"]["query"])


@pytest.mark.parametrize("existing_name", BOTH_FILES)
def test_export_requires_overwrite(club_reasoner, tmp_path, existing_name):
    for name in (existing_name, "notes.txt"):
        (tmp_path / name).write_text("earlier")
    with pytest.raises(gmh.InputError, match=f"{existing_name}.*overwrite"):
        club_reasoner.export(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"] * 2
    club_reasoner.export(tmp_path, overwrite=True)
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", "relations.parquet"}
    assert read_metadata(tmp_path / "relations.parquet")["model"] == "flow"


def test_export_rejects_file_as_directory(reasoner, tmp_path):
    (tmp_path / "file").write_text("earlier")
    with pytest.raises(gmh.InputError, match="not a directory"):
        reasoner.export(tmp_path / "file", overwrite=True)


@pytest.mark.parametrize("source_mode", [0o600, 0o644], ids=["private", "public"])
def test_export_is_private_if_source_is(reasoner, tmp_path, source_mode):
    source = tmp_path / "facts.csv"
    source.touch()
    default_mode = stat.S_IMODE(source.stat().st_mode)
    source.chmod(source_mode)
    reasoner = copy.copy(reasoner)
    reasoner.data = dataclasses.replace(reasoner.data, source_paths=(source,))
    reasoner.export(tmp_path / "out")
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "out").iterdir()]
    assert modes == [0o600 if source_mode == 0o600 else default_mode] * 2
