import pytest

import gmh_jax as gmh
from gmh_jax.data.analysis.distances import compute_distances
from gmh_jax.data.dataset import make_dataset
from gmh_jax.defaults.resolve import resolve_settings
from tests.support.graphs import generate_long_rule_facts, generate_random_facts


def resolve_hops(data):
    """Returns the default hops of a walker and of flow."""
    return resolve_settings(data, {}).walker.hops, resolve_settings(data, {"model": "flow"}).flow.hops


@pytest.mark.parametrize(("rule_length", "num_rule_facts"), [(3, 400), (3, 15), (4, 400), (4, 30), (5, 100), (6, 100)])
def test_resolve_settings_hops_cover_long_rule_of_small_relation(rule_length, num_rule_facts):
    walker_hops, flow_hops = resolve_hops(gmh.load_dataset(generate_long_rule_facts(rule_length, num_rule_facts)))
    assert walker_hops == rule_length <= flow_hops


def test_resolve_settings_hops_cover_rule_longer_than_shortest_paths():
    facts = generate_long_rule_facts(4, 400)
    # Each head of `rule` is two hops from every tail, through one hub.
    facts += sorted({(entity, "listed_in", "hub") for fact in facts if fact[1] == "rule" for entity in fact[::2]})
    data = gmh.load_dataset(facts, relations="rule")
    assert compute_distances(data, data.valid).max() == 2
    assert resolve_hops(data) == (4, 4)


def test_resolve_settings_hops_cover_long_rule_behind_mirror():
    facts = generate_long_rule_facts(4, 100)
    facts += [(tail, "inverse", head) for head, relation, tail in facts if relation == "rule"]
    assert resolve_hops(gmh.load_dataset(facts, relations="rule,clubmate"))[0] == 4


def test_resolve_settings_hops_cover_relation_without_validation_facts():
    facts = generate_long_rule_facts(4, 6)
    valid_facts = [fact for fact in facts if fact[1] == "clubmate"][::50]
    assert resolve_hops(make_dataset(facts, {"valid": valid_facts})) == (4, 4)


def test_resolve_settings_hops_ignore_unselected_relations():
    assert resolve_hops(gmh.load_dataset(generate_long_rule_facts(5, 100), relations="clubmate"))[0] == 2


@pytest.mark.parametrize(("num_entities", "num_relations", "num_facts"), [(40, 60, 500), (60, 5, 1500)])
def test_resolve_settings_adds_no_hops_for_random_relations(num_entities, num_relations, num_facts):
    assert resolve_hops(gmh.load_dataset(generate_random_facts(num_entities, num_relations, num_facts)))[0] == 2


@pytest.mark.parametrize(("name", "expected"), [("umls", (2, 2)), ("wn18rr", (5, 7)), ("fb237_v1", (3, 4))])
def test_resolve_settings_adds_no_hops_and_hides_no_mirrors_on_benchmarks(shared, name, expected):
    data = gmh.load_dataset(shared / "data" / name)
    assert resolve_hops(data) == expected
    assert resolve_settings(data, {}).hide_mirrors == 0
