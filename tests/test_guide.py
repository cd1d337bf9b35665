import csv
import gzip
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

from gmh_jax.cli.main import dispatch_command
from gmh_jax.data.league import generate_league
from tests.cli.optimised_process import run_optimised_gmh
from tests.support.graphs import write_drug_files
from tests.support.processes import REPOSITORY_DIRECTORY


def list_commands(page):
    code_blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY_DIRECTORY / page).read_text(), re.DOTALL)
    return list(map(shlex.split, "".join(code_blocks).splitlines()))


def read_facts(file_name):
    _, *rows = csv.reader(Path(file_name).read_text().splitlines())
    return [tuple(row[:3]) for row in rows]


def write_verdicts():
    """Performs the guide's manual step: accepts the first 100 proposed facts."""
    header, *lines = Path("new_facts.csv").read_text().splitlines()[:101]
    Path("reviewed.csv").write_text("\n".join([header, *(line.removesuffix('""') + "accept" for line in lines)]))


@pytest.mark.slow
def test_guide_commands_recover_missing_league_facts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for program, *arguments in list_commands("docs/guide.md"):
        if "--verdicts=reviewed.csv" in arguments:
            write_verdicts()
        if program == "cp":
            shutil.copy(REPOSITORY_DIRECTORY / arguments[0], arguments[1])
        elif arguments[0] == "train":
            run_optimised_gmh(*arguments)
        else:
            assert (program, dispatch_command(arguments)) == ("gmh", 0)

    league = generate_league()
    assert set(read_facts("facts.csv")) == {*league.graph, *league.train}
    for file_name in ("reviewed.csv", "next_facts.csv"):
        proposed_facts = read_facts(file_name)
        assert len(set(proposed_facts) & {*league.valid, *league.test}) > 0.9 * len(proposed_facts)
    assert not set(read_facts("reviewed.csv")) & set(read_facts("next_facts.csv"))
    assert "Player 01" in Path("why.svg").read_text()
    assert "X -teammate-> Y" in capsys.readouterr().out


@pytest.mark.slow
def test_hetionet_guide_commands_recover_missing_treatments(tmp_path, monkeypatch, capsys):
    """The graph has Hetionet's layout and names. tests/serving runs the guide's `gmh serve`."""
    monkeypatch.chdir(tmp_path)
    missing_facts = {(head, "CtD", tail) for head, _, tail in write_drug_files(tmp_path)}
    edges = [row.split("\t")[:3] for row in Path("edges.tsv").read_text().splitlines()]
    edges += [row.replace("\t", " CtD ").split() for row in Path("treats.tsv").read_text().splitlines()[1:]]
    text = "".join("\t".join(row) + "\n" for row in edges).replace("binds", "CbG").replace("associates", "DaG")
    Path("hetionet-v1.0-edges.sif.gz").write_bytes(gzip.compress(text.encode()))
    Path("hetionet-v1.0-nodes.tsv").write_text(Path("nodes.tsv").read_text().replace("disease 0", "asthma"))
    outputs = []
    for _, *arguments in list_commands("docs/hetionet.md"):
        if "--verdicts=review.xlsx" in arguments:
            review = pd.read_excel("review.xlsx", engine="calamine")
            review.assign(verdict=["accept", "reject"] + [""] * (len(review) - 2)).to_excel("review.xlsx", index=False)
        if arguments[0] != "serve":
            assert dispatch_command(arguments) == 0
            outputs.append(capsys.readouterr().out)

    _, _, metrics, free, steered, matches, *_ = outputs
    assert "popularity, both" in metrics
    assert all("1. drug 0 [Compound::0]" in output for output in (free, steered, matches))
    assert "asthma -DaG-> gene 0 <-CbG- drug 0" in steered
    assert "resembles" not in steered
    first_list, next_list = (
        list(pd.read_excel(name, engine="calamine").iloc[:, :3].itertuples(index=False, name=None))
        for name in ("review.xlsx", "next.xlsx")
    )
    assert set(first_list[:6]) == missing_facts
    assert set(next_list[:4]) == set(first_list[2:6])
