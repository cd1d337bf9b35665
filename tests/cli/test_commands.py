import json
from unittest.mock import Mock

import pytest
from pyarrow import parquet

from gmh_jax.cli.commands import COMMANDS
from gmh_jax.cli.flags import POLICY, RUN
from tests.cli.optimised_process import run_optimised_gmh
from tests.support.graphs import generate_club_facts


@pytest.mark.slow
def test_train_prints_only_json_and_prefers_flags_to_flagfile(run_gmh, marriage, tmp_path):
    flagfile = tmp_path / "flags"
    run_directory = tmp_path / "run"
    flagfile.write_text(f"# A comment\n--data={marriage}\n--model=distmult\n--dim=4\n--epochs=9\n")
    output = run_gmh("train", "--epochs=2", "--flagfile", flagfile, "--out", run_directory, "--json")
    result = json.loads(output.stdout)
    assert (output.exit_status, result["model"], result["valid"]["split"]) == (0, "distmult", "valid")
    assert json.loads((run_directory / "run.json").read_text())["settings"]["training"]["epochs"] == 2
    assert "100%" in output.stderr
    assert json.loads(run_gmh("evaluate", "--run", run_directory, "--split=valid", "--json").stdout) == result["valid"]


def test_train_passes_tensorboard_and_custom_parts_to_api(run_gmh, marriage, tmp_path, monkeypatch):
    train = Mock(return_value=Mock(result={}))
    monkeypatch.setattr("gmh_jax.train", train)
    options = {"tensorboard": "events", "policy": "module:Policy", "reward": "module:reward"}
    flags = [f"--{name}={value}" for name, value in options.items()]
    assert run_gmh("train", f"--data={marriage}", f"--out={tmp_path}", "--json", *flags).exit_status == 0
    assert train.call_args.kwargs.items() >= options.items()


def test_predict_prints_api_results_in_input_order(run_gmh, run, reasoner, tmp_path):
    queries_path = tmp_path / "queries"
    queries_path.write_bytes(b"\xef\xbb\xbf013\tspouse\t?\r\n?\tlikes\t000\r\n\r\n013\tspouse\t?\r\n")
    output = run_gmh("predict", f"--run={run}", f"--queries={queries_path}", "--top_k=2", "--json")
    tails = reasoner.predict("013", "spouse", top_k=2)
    heads = reasoner.predict(relation="likes", tail="000", top_k=2)
    assert [json.loads(line) for line in output.stdout.splitlines()] == [tails, heads, tails]


def test_predict_text_shows_paths_with_directions(run_gmh, run):
    assert "013 <-spouse- 012" in run_gmh("predict", f"--run={run}", "--head=013", "--relation=spouse").stdout
    assert "012 -spouse-> 013" in run_gmh("predict", f"--run={run}", "--tail=012", "--relation=spouse").stdout


@pytest.mark.slow
def test_commands_run_pretrained_model_on_file_with_reading_flags(run_gmh, tmp_path):
    facts, [(head, relation, tail), *_] = generate_club_facts()
    path = tmp_path / "facts.csv"
    path.write_text("".join(f"{fact[1]};{fact[0]};{fact[2]}\n" for fact in facts), "utf-16")

    def run_command(command, *flags):
        reading_flags = [f"--data={path}", "--columns=2,1,3", "--delimiter=;", "--encoding=utf-16"]
        return json.loads(run_gmh(command, "--run=pretrained", *reading_flags, "--json", *flags).stdout)

    query_flags = [f"--head={head}", f"--relation={relation}"]
    assert run_command("predict", *query_flags)["answers"][0]["entity"] == tail
    assert run_command("explain", *query_flags, f"--tail={tail}")["rank"] == 1
    assert run_command("evaluate")["by_relation"][relation]["mrr"] > 0.5  # The split also removes some of the premises.
    assert run_command("complete", f"--out={tmp_path}/new.csv", "--top_k=5")["facts"] == 5
    run_command("report", f"--out={tmp_path}/report.html")
    assert "It is pretrained" in (tmp_path / "report.html").read_text()


def test_evaluate_text_shows_scorer_metrics(run_gmh, run):
    assert "complex alone, tail" in run_gmh("evaluate", f"--run={run}").stdout


def test_score_prints_api_results_or_writes_them(run_gmh, run, reasoner, tmp_path):
    triples = [("013", "spouse", "012"), ("000", "spouse", "001")]
    triples_path = tmp_path / "triples.tsv"
    out = tmp_path / "scores.parquet"
    triples_path.write_text("".join("\t".join(triple) + "\n" for triple in triples))
    command = ("score", f"--run={run}", f"--triples={triples_path}")
    expected = reasoner.score(triples)

    assert [json.loads(line) for line in run_gmh(*command, "--json").stdout.splitlines()] == expected
    _, new_row, known_row = run_gmh(*command).stdout.splitlines()
    assert new_row.split()[:2] == [f"{expected[0]['score']:.3f}", str(expected[0]["rank"])]
    assert new_row.endswith("(013, spouse, 012)")
    assert "known" in known_row

    assert json.loads(run_gmh(*command, f"--out={out}", "--json").stdout) == {"out": str(out), "facts": 2}
    assert parquet.read_table(out)["head"].to_pylist() == ["013", "000"]
    assert "--overwrite" in run_gmh(*command, f"--out={out}").stderr
    assert run_gmh(*command, f"--out={out}", "--overwrite").stdout == f"Wrote 2 facts to {out}.\n"


def test_export_lists_written_files(run_gmh, run, reasoner, tmp_path):
    out = tmp_path / "embeddings"
    command = ("export", f"--run={run}", f"--out={out}")
    result = json.loads(run_gmh(*command, "--json").stdout)
    assert result == {"out": str(out), "files": ["entities.parquet", "relations.parquet"]}
    assert parquet.read_table(out / "entities.parquet")["name"].to_pylist() == list(reasoner.data.entities)
    assert "--overwrite" in run_gmh(*command).stderr
    assert run_gmh(*command, "--overwrite").stdout == f"Wrote entities.parquet and relations.parquet to {out}.\n"


@pytest.mark.parametrize("name", [name for name, command in COMMANDS.items() if RUN in command.flags])
def test_commands_that_open_run_accept_policy(name):
    assert POLICY in COMMANDS[name].flags


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train --out={new}", "--data needs a value"),
        ("train --data={data} --out=", "--out needs a value"),
        ("train --data={new} --out={new}", "no such file, directory or benchmark"),
        ("train --data={data} --out={new} --model=gpt", "--model must be one of gmh"),
        ("train --data={data} --out={new} --hops=0", "--hops must be"),
        ("train --data={data} --out={new} --hops=two", "--hops=two"),
        ("train --data={data} --out={new} --hosp=2", "Did you mean '--hops'"),
        ("train --data={data} --out={new} --scorer=rotate", "--scorer must be one of"),
        ("train --data={data} --out={new} --flagfile={new}", "flagfile"),
        ("train --data={data} --out={new} extra", "Unexpected argument 'extra'"),
        ("train --data={data} --out={run}", "holds a different run"),
        ("train --data={data} --out={data}", "is not a run directory"),
        ("train --data={data} --out={data}/train.txt/run", "Cannot write"),
        ("evaluate --run={data}", "is not a run directory"),
        ("evaluate --run={run} --split=spare", "Choose from: test, valid"),
        ("predict --run={run}", "--queries"),
        ("predict --run={run} --head=x --relation=spouse", "no entity 'x'"),
        ("predict --run={run} --queries={new}", "Cannot read"),
        ("predict --run={run} --queries={data}/test.txt", "test.txt, line 1: Put ?"),
        ("predict --run={run} --head=000 --relation=spouse --candidates={data}/test.txt", "test.txt, line 1"),
        ("inspect --data={data}/train.txt --columns=a,b", "three different columns"),
        ("inspect --data={data}/train.txt --columns=a,b,c", "no columns 'a', 'b', 'c'"),
        ("inspect --data={data}/train.txt --encoding=klingon", "--encoding=klingon"),
        ("inspect --data={data} --labels={new}", "Cannot read"),
        ("train --data={data} --out={new} --relations=spuose", "Did you mean 'spouse'"),
        ("explain --run={run} --head=000 --relation=spouse", "--tail needs a value"),
        ("explain --run={run} --head=000 --relation=spouse --tail=001 --out={new}.png", "must end in .svg"),
        ("complete --run={run} --out={data}/train.txt", "must end in .tsv"),
        ("complete --run={run} --out={data}/train.txt/new.csv", "Cannot write"),
        ("complete --run={run} --out={new}.csv --min_confidence=80", "from 0 to 1"),
        ("complete --run={run} --out={new}.csv --relations=owns", "no relation 'owns'"),
        ("report --run={run} --out={new}.html --split=spare", "Choose from"),
        ("rules --run={run} --top_k=0", "--top_k"),
        ("score --run={run}", "--triples needs a value"),
        ("score --run={run} --triples={new}", "Cannot read"),
        ("score --run={run} --triples={data}/test.txt --out={new}.png", "must end in .tsv"),
        ("export --run={run}", "--out needs a value"),
        ("export --run={run} --out={data}/train.txt", "--out="),
        ("train --data={data} --out={new} --policy=gru", "or module:name"),
        ("train --data={data} --out={new} --policy=no_such_module:Policy", "--policy=no_such_module:Policy"),
        ("train --data={data} --out={new} --reward=no_such_module:reward", "--reward=no_such_module:reward"),
        ("evaluate --run={run} --policy=module:Policy", "has no custom policy"),
        ("rules --run={run} --policy=module:Policy", "has no custom policy"),
        ("demo --seed=-1", "--seed must be"),
    ],
)
def test_dispatch_reports_invalid_input_in_one_line_and_writes_nothing(
    run_gmh, marriage, run, tmp_path, command_line, expected_message
):
    def read_files():
        paths = [path for directory in (marriage, run, tmp_path) for path in directory.rglob("*")]
        return {path: path.is_file() and path.read_bytes() for path in paths}

    original_files = read_files()
    arguments = [argument.format(data=marriage, run=run, new=tmp_path / "new") for argument in command_line.split()]
    output = run_gmh(*arguments)
    assert (output.exit_status, output.stdout) == (2, "")
    assert output.stderr.startswith("error: ")
    assert output.stderr.count("\n") == 1
    assert expected_message in output.stderr
    assert read_files() == original_files


@pytest.mark.slow
def test_demo_shows_two_hop_and_four_hop_answers(run_gmh, tmp_path):
    assert "synthetic" in run_optimised_gmh("demo", f"--out={tmp_path}")
    result = json.loads(run_gmh("demo", f"--out={tmp_path}", "--json").stdout)
    assert result["test"]["both"]["mrr"] > 0.95
    chains = [[relation for _, relation, _ in example["answers"][0]["paths"][0]] for example in result["examples"]]
    assert chains == [["plays_for"] * 2, ["plays_for", "competes_in", "competes_in", "plays_for"]]

    rules = json.loads(run_gmh("rules", f"--run={tmp_path}", "--top_k=1", "--json").stdout)["rules"]
    assert {rule["relation"]: [(hop["relation"], hop["inverse"]) for hop in rule["chain"]] for rule in rules} == {
        "teammate": [("plays_for", False), ("plays_for", True)],
        "opponent": [("plays_for", False), ("competes_in", False), ("competes_in", True), ("plays_for", True)],
    }
    # 96 players have 3 teammates and 4 opponents each, and seven tenths of those facts are known.
    assert [rule["pairs"] for rule in rules] == [96 * 4, 96 * 3]
    assert sum(rule["support"] for rule in rules) == 96 * 7 - 3 * (96 * 7 // 10)
    assert "X -plays_for-> A <-plays_for- Y" in run_gmh("rules", f"--run={tmp_path}").stdout
