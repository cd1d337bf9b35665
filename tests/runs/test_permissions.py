import pytest

import gmh_jax as gmh
from gmh_jax.data.permissions import requires_private_mode
from tests.support.graphs import generate_marriage_splits

pytestmark = pytest.mark.usefixtures("permissive_umask")


@pytest.mark.parametrize(
    ("private_path", "source", "output", "expected"),
    [
        (None, "data/train.txt", "run", False),
        ("data/train.txt", "data/train.txt", "data/run", True),
        ("data/train.txt", "data", "data/run", True),
        ("data", "data/train.txt", "run", True),
        ("data", "data/train.txt", "data/run", False),
    ],
)
def test_requires_private_mode_follows_files_and_their_directories(tmp_path, private_path, source, output, expected):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train.txt").touch()
    if private_path:
        (tmp_path / private_path).chmod(0o700)
    assert requires_private_mode(tmp_path / output, [tmp_path / source]) == expected


@pytest.mark.parametrize(("input_mode", "expected_mode"), [(0o600, 0o600), (0o644, 0o644)])
def test_run_and_outputs_are_no_more_readable_than_the_input(tmp_path, input_mode, expected_mode):
    source, run, table_path = tmp_path / "facts.tsv", tmp_path / "run", tmp_path / "new.csv"
    source.write_text("".join("\t".join(fact) + "\n" for fact in generate_marriage_splits()["train"]))
    source.chmod(input_mode)
    gmh.train(source, "complex", run, dim=8, epochs=1, validations=1, progress=False)
    gmh.load(run).complete(table_path, top_k=3, progress=False)
    files = (run / "names.json", run / "facts.safetensors", run / "model.safetensors", table_path)
    assert {file.stat().st_mode & 0o777 for file in files} == {expected_mode}
    assert run.stat().st_mode & 0o044 == expected_mode & 0o044
