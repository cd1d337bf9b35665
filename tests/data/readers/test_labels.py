import pytest

from gmh_jax.data.readers.labels import read_labels
from tests.data.tables import write_rows


@pytest.mark.parametrize(
    "text",
    [
        "007\tBond, James\nb\t\nc\tCy\nc\tSecond\n",
        'Labels\nName,Label\n007,"Bond, James"\nb,\nc,Cy\n',
        "label;id;note\nBond, James;007;x\nCy;c;\n",
    ],
)
def test_read_labels_detects_dialect_and_header(tmp_path, text):
    (tmp_path / "labels").write_text(text)
    assert read_labels(tmp_path / "labels", None) == {"007": "Bond, James", "c": "Cy"}


@pytest.mark.parametrize("header", [None, ("id", "label", "name"), ("node:ID", ":LABEL", "name:string")])
def test_read_labels_skips_nearly_constant_column(tmp_path, header):
    rows = [(f"e{index}", f"Type{index % 3}", f"Entity {index}") for index in range(30)]
    path = write_rows(tmp_path / "nodes.csv", [header, *rows] if header else rows)
    assert read_labels(path, None) == {name: label for name, _, label in rows}


def test_read_labels_ignores_column_of_types(tmp_path, caplog):
    path = write_rows(tmp_path / "nodes.csv", [("id", "label"), *((f"e{index}", "Person") for index in range(30))])
    assert read_labels(path, None) == {}
    assert "'label' is nearly constant" in caplog.text
