import itertools
import json

import numpy as np
import pytest

import gmh_jax as gmh
from gmh_jax.answers.patterns.solver import Links, list_matches, solve_pattern
from gmh_jax.answers.patterns.tree import MAX_CONDITIONS, build_tree
from gmh_jax.cli.main import dispatch_command
from gmh_jax.data.dataset import make_dataset
from gmh_jax.data.readers.patterns import make_pattern
from tests.answers.support import get_triple
from tests.support.graphs import generate_club_facts

ENTITY_COUNT = 6
DATA = make_dataset([(str(index), relation, "0") for index in range(ENTITY_COUNT) for relation in "rs"], {})
MISSING_FACTS = generate_club_facts()[1]


class TableLinks:
    """Facts with the probabilities `table` [relations, heads, tails]. Those of probability 1 are known."""

    num_entities, num_relations = ENTITY_COUNT, 2

    def __init__(self, table):
        self.table = np.concatenate([table, table.swapaxes(1, 2)])

    def list_known(self, relation):
        return self._select_links(relation, self.table[relation] == 1)

    def predict(self, relation, priority):
        return self._select_links(relation, (self.table[relation] < 1) & (priority[:, None] > 0))

    def _select_links(self, relation, mask):
        return Links(*np.nonzero(mask), self.table[relation][mask])


def enumerate_assignments(table, conditions):
    """Returns the best product over `conditions` for each value of ?x, by trying every assignment."""
    variables = sorted({term for condition in conditions for term in condition[::2] if term[0] == "?"} | {"?x"})
    best = np.zeros(ENTITY_COUNT)
    for entities in itertools.product(range(ENTITY_COUNT), repeat=len(variables)):
        ids = {name: int(name) for name in DATA.entities} | dict(zip(variables, entities, strict=True))
        product = np.prod([table["rs".index(relation), ids[head], ids[tail]] for head, relation, tail in conditions])
        best[ids["?x"]] = max(best[ids["?x"]], product)
    return best


def generate_conditions(rng, prefix):
    """Returns a random tree of conditions on ?x. The first joins it to an entity or to a new variable."""
    variables, conditions = ["?x"], []
    for index in range(rng.integers(1, 4)):
        parent = str(rng.choice(variables[1:] if prefix == "n" and index else variables))
        child = f"?{prefix}{index}" if rng.random() < 0.6 else str(rng.integers(ENTITY_COUNT))
        conditions.append((parent, str(rng.choice(["r", "s"])), child)[:: rng.choice([1, -1])])
        if child[0] == "?":
            variables.append(child)
        elif prefix == "n" and not index:
            break
    return conditions, variables


@pytest.mark.parametrize("seed", range(60))
def test_solver_matches_exhaustive_enumeration(seed):
    rng = np.random.default_rng(seed)
    table = rng.uniform(-0.5, 1.3, (2, ENTITY_COUNT, ENTITY_COUNT)).clip(0, 1)
    positive, variables = generate_conditions(rng, "p")
    positive.append((str(rng.choice(variables)), "r", "1"))
    negative = generate_conditions(rng, "n")[0] if seed % 2 else []
    root = build_tree(DATA, make_pattern(positive + negative[1:], negative[:1], "?x"))
    solution = solve_pattern(root, TableLinks(table))
    negative_factor = 1 - enumerate_assignments(table, negative) if negative else 1
    np.testing.assert_allclose(solution.probability, enumerate_assignments(table, positive) * negative_factor)
    for entity in np.flatnonzero(solution.probability):
        matches = list(list_matches(solution, entity))
        assert np.prod([match.probability for match in matches]) == pytest.approx(solution.probability[entity])
        assert solution.is_known[entity] == (enumerate_assignments(table == 1, positive)[entity] == 1)
        for branch, parent, child, probability, is_known in matches:
            if not branch.is_negated:
                assert TableLinks(table).table[branch.relation, parent, child] == probability
                assert is_known == (probability == 1)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ({"where": ["?x,r,?y", "?y,s,?x", "?x,r,0"]}, "cycle"),
        ({"where": ["?x,r,?x", "?x,r,0"]}, "cycle"),
        ({"where": ["?x,r,0", "?y,r,0"]}, "shares no variable"),
        ({"where": ["?x,r,0", "1,r,0"]}, "shares no variable"),
        ({"where": ["?x,r,?y"], "where_not": ["?x,r,0"]}, "to an entity"),
        ({"where": ["1,r,0"]}, "no variable"),
        ({"where": []}, "no variable"),
        ({"where": ["?a,r,?b", "?b,r,0"]}, r"one of the variables \?a or \?b"),
        ({"where": ["?x,r,0"], "select": "?y"}, r"not '\?y'"),
        ({"where": ["?x,r"]}, "a head, a relation and a tail"),
        ({"where": [["?x", "r", 0]]}, "a head, a relation and a tail"),
        ({"where": 5}, "a head, a relation and a tail"),
        ({"where": ["?x,t,0"]}, "no relation 't'"),
        ({"where": ["?x,r,nobody"]}, "no entity 'nobody'"),
        ({"where": ["?x,r,0"] * (MAX_CONDITIONS + 1)}, "at most"),
    ],
)
def test_invalid_pattern_is_rejected_with_its_cause(pattern, message):
    with pytest.raises(gmh.InputError, match=message):
        build_tree(DATA, make_pattern(pattern["where"], pattern.get("where_not"), pattern.get("select")))


def test_query_joins_predicted_fact_with_known_one(club_reasoner):
    result = club_reasoner.query(["?x,trains_at,?g", ("club5", "based_at", "?g")], top_k=3)
    assert [(answer["entity"], answer["known"]) for answer in result["answers"]] == [
        ("p45", True),
        ("p85", True),
        ("p5", False),
    ]
    answer = result["answers"][2]
    predicted, known = answer["evidence"]
    assert (answer["bindings"], answer["label"]) == ({"?g": "ground5"}, "Person 5")
    assert (get_triple(predicted), get_triple(known)) == (MISSING_FACTS[5], ("club5", "based_at", "ground5"))
    assert predicted["paths"] == [[["p5", "member_of", "club5"], ["club5", "based_at", "ground5"]]]
    assert (known["known"], known["confidence"], known["paths"]) == (True, 1, [])
    [expected] = club_reasoner.predict(None, "trains_at", "ground5", top_k=1)["answers"]
    assert answer["confidence"] == predicted["confidence"] == pytest.approx(expected["confidence"])


def test_query_negation_excludes_known_facts_and_discounts_predicted_ones(club_reasoner):
    answers = club_reasoner.query("?x,member_of,club5", "?x,trains_at,ground5", top_k=200, paths=0)["answers"]
    confidences = {answer["entity"]: answer["confidence"] for answer in answers}
    [expected] = club_reasoner.predict(None, "trains_at", "ground5", top_k=1)["answers"]
    assert not {"p45", "p85"} & confidences.keys()
    assert confidences["p5"] == pytest.approx(1 - expected["confidence"])


def test_query_never_uses_rejected_fact(club_reasoner):
    def list_entities(**options):
        answers = club_reasoner.query("?x,trains_at,ground5", include_known=False, paths=0, **options)["answers"]
        return [answer["entity"] for answer in answers]

    assert list_entities()[0] == "p5"
    assert "p5" not in list_entities(verdicts=[(*MISSING_FACTS[5], "reject")])


def test_query_works_with_walker(reasoner):
    head, relation, tail = (
        names[index]
        for names, index in zip(
            (reasoner.data.entities, reasoner.data.relations, reasoner.data.entities),
            reasoner.data.valid[0],
            strict=True,
        )
    )
    answers = reasoner.query([(head, relation, "?x")], include_known=False, top_k=50)["answers"]
    expected = reasoner.predict(head, relation, top_k=50)["answers"]
    assert {answer["entity"]: answer["confidence"] for answer in answers} == pytest.approx(
        {answer["entity"]: answer["confidence"] for answer in expected}
    )
    assert tail in [answer["entity"] for answer in answers]


def test_query_command_reads_flags_and_json_lines(club_run, tmp_path, capsys):
    where = [["?x", "trains_at", "?g"], ["club5", "based_at", "?g"]]
    command = ["query", f"--run={club_run}", "--top_k=3"]
    assert dispatch_command([*command, *(f"--where={','.join(row)}" for row in where), "--json"]) == 0
    expected = capsys.readouterr().out
    path = tmp_path / "queries.jsonl"
    path.write_text(2 * (json.dumps({"where": where, "note": "ignored"}) + "\r\n\r\n"), "utf-8-sig")
    assert dispatch_command([*command, f"--queries={path}", "--json"]) == 0
    assert capsys.readouterr().out == 2 * expected
    assert dispatch_command([*command, f"--queries={path}"]) == 0
    assert "Person 5 -member_of-> club5 -based_at-> ground5" in capsys.readouterr().out

    path.write_text(json.dumps({"where": where}) + '\n{"where": [["?x", "trains_at", "nowhere"]]}\n')
    assert dispatch_command([*command, f"--queries={path}"]) == 2
    output = capsys.readouterr()
    assert (output.out, "line 2: The training graph has no entity 'nowhere'" in output.err) == ("", True)
