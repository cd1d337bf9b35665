import pytest

import gmh_jax as gmh
from tests.answers.support import SPECIAL_LABELS
from tests.support.graphs import generate_club_facts
from tests.support.options import TINY_FLOW_OPTIONS


@pytest.fixture(scope="session")
def club_run(tmp_path_factory):
    """A flow run without a scorer, trained on one labelled file. Tests must not change it."""
    directory = tmp_path_factory.mktemp("clubs")
    (directory / "facts.csv").write_text("".join(",".join(fact) + "\n" for fact in generate_club_facts()[0]))
    labels = {f"p{index}": f"Person {index}" for index in range(5, 50)} | SPECIAL_LABELS | {"trains_at": "trains <at>"}
    (directory / "labels.tsv").write_text("".join(f"{name}\t{label}\n" for name, label in labels.items()))
    gmh.train(directory / "facts.csv", out=directory / "run", scorer="none", progress=False, **TINY_FLOW_OPTIONS)
    return directory / "run"


@pytest.fixture(scope="session")
def club_reasoner(club_run):
    return gmh.load(club_run)
