import json

import numpy as np
import pytest

import gmh_jax as gmh
from gmh_jax.answers.faithfulness import measure_faithfulness
from gmh_jax.cli.main import dispatch_command
from tests.support.graphs import generate_family_splits

pytestmark = pytest.mark.slow

NEW_FACTS = [("Zoë", "parent", "007"), ("007", "parent", "a30.2")]


def get_answer_entities(result):
    return [answer["entity"] for answer in result["answers"]]


def test_predict_ranks_generating_rule_first(flow_reasoner):
    metrics = flow_reasoner.evaluate("test")
    assert metrics["both"]["mrr"] == metrics["alone"]["both"]["mrr"] == 1 > metrics["scorer"]["both"]["mrr"]
    for head, relation, tail in generate_family_splits("a")["test"]:
        parent = head[:-1] + "1"
        expected_path = [[head, "parent", parent], [parent, "parent", tail]]
        assert flow_reasoner.predict(head, relation)["answers"][0]["paths"][0] == expected_path
        assert flow_reasoner.predict(relation=relation, tail=tail)["answers"][0]["paths"][0] == expected_path[::-1]


def test_predict_many_returns_graph_paths_or_marks_embedding_only(flow_reasoner):
    facts, data = set(generate_family_splits("a")["train"]), flow_reasoner.data
    queries = [(head, relation, None) for head in data.entities[:12] for relation in data.relations]
    flag_combinations = set()
    for result in flow_reasoner.predict_many(queries, include_known=True):
        for answer in result["answers"]:
            flag_combinations.add((answer["embedding_only"], answer["known"]))
            assert answer["embedding_only"] == (not answer["paths"])
            for path in answer["paths"]:
                assert set(map(tuple, path)) <= facts
                assert result["head"] in path[0][::2]
                assert answer["entity"] in path[-1][::2]
    assert flag_combinations >= {(True, False), (False, False), (False, True)}


def test_predict_probabilities_sum_to_one_and_exclude_head(flow_reasoner):
    result = flow_reasoner.predict("a3.3", "knows", top_k=1000, paths=0)
    assert sum(np.exp(answer["score"]) for answer in result["answers"]) == pytest.approx(1, abs=1e-4)
    assert "a3.3" not in get_answer_entities(result)


def test_measure_faithfulness_shown_path_matters_more_than_others(flow_reasoner):
    metrics = measure_faithfulness(flow_reasoner, "test", 8, 1)
    assert metrics["answers"] >= 3
    assert metrics["without_shown"] < 0.5 < metrics["without_others"]


def test_with_facts_adds_entities_without_changing_original(flow_reasoner):
    original_result = flow_reasoner.predict("a3.0", "grandparent")
    extended = flow_reasoner.with_facts(NEW_FACTS)
    tail_answers = extended.predict("Zoë", "grandparent")["answers"]
    head_answers = extended.predict(relation="grandparent", tail="a30.2")["answers"]
    assert (tail_answers[0]["entity"], head_answers[0]["entity"]) == ("a30.2", "Zoë")
    assert tail_answers[0]["paths"][0] == [list(fact) for fact in NEW_FACTS]
    assert not any(answer["embedding_only"] for answer in tail_answers)
    assert "007" not in get_answer_entities(extended.predict("Zoë", "parent"))
    assert "Zoë" not in get_answer_entities(extended.predict("a3.0", "knows", top_k=1000, paths=0))
    assert flow_reasoner.predict("a3.0", "grandparent") == original_result
    assert extended.evaluate() == flow_reasoner.evaluate()
    with pytest.raises(gmh.InputError, match="no entity 'Zoë'"):
        flow_reasoner.predict("Zoë", "parent")


def test_predict_command_reads_facts_file(flow_reasoner, flow_run, tmp_path, capsys):
    facts_file = tmp_path / "facts"
    facts_file.write_bytes("\ufeffhead\trelation\ttail\r\nZoë\tparent\t007\r\n007\tparent\ta30.2\r\n".encode())
    command = ["predict", f"--run={flow_run}", "--relation=grandparent"]
    assert dispatch_command([*command, "--head=Zoë", f"--facts={facts_file}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == flow_reasoner.predict("Zoë", "grandparent", facts=NEW_FACTS)
    assert dispatch_command([*command, "--head=a3.0"]) == 0
    assert "Only the embedding supports this" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "message"),
    [("x\tparent\ty\nx\tparents\ty\n", "line 2.*Did you mean 'parent'"), ("", "no facts"), ("x\ty\n", "line 1")],
)
def test_with_facts_rejects_invalid_file(flow_reasoner, tmp_path, text, message):
    (tmp_path / "facts").write_text(text)
    with pytest.raises(gmh.InputError, match=message):
        flow_reasoner.with_facts(tmp_path / "facts")


def test_with_facts_rejects_single_triple(flow_reasoner):
    with pytest.raises(gmh.InputError, match="three names"):
        flow_reasoner.with_facts(("ada", "parent", "bob"))
