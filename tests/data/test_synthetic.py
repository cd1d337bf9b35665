import numpy as np
import pytest

import gmh_jax as gmh
from gmh_jax.data.generators.synthetic import RULES, generate_synthetic, write_synthetic
from tests.support.graphs import decode_facts


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("synthetic")
    write_synthetic(directory, generate_synthetic(5000, 50_000, hub_degree=3000, split_size=100))
    return gmh.load_dataset(directory)


def test_generate_synthetic_has_requested_sizes(data):
    assert (len(data.entities), len(data.train)) == (5000, 50_000)
    assert len(data.valid) == len(data.get_split("test")) == 100


def test_generate_synthetic_has_hub_and_power_law_degrees(data):
    degrees = np.bincount(data.train[:, ::2].ravel())
    assert degrees[data.entity_ids["e0"]] >= 3000
    # Beyond the ten or so edges that every entity has, 4 times the degree is 4 ** (2.4 - 1) = 7 times as rare.
    assert 5 < (degrees > 10 + 25).sum() / (degrees > 10 + 100).sum() < 10


def test_generate_synthetic_rule_facts_follow_their_chains(data):
    facts = decode_facts(data, np.vstack([data.train, *data.held_out.values()]))
    successors = {(head, relation): tail for head, relation, tail in facts}
    rule_facts = [fact for fact in facts if fact[1] in RULES]
    assert len(rule_facts) > 4000
    for entity, rule, tail in rule_facts:
        for relation in RULES[rule]:
            entity = successors[entity, relation]
        assert entity == tail


def test_generate_synthetic_is_determined_by_seed():
    facts, same_seed, other_seed = (generate_synthetic(100, 1000, 10, 5, seed).train for seed in (0, 0, 1))
    assert np.array_equal(facts, same_seed)
    assert not np.array_equal(facts, other_seed)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((100, 100, 0, 5), "facts=100 "),
        ((100, 10**6, 0, 5), "facts=1000000 "),
        ((100, 1000, 100, 5), "hub=100 "),
        ((100, 1000, 0, 0), "held_out=0 "),
        ((100, 1000, 0, 5, -1), "seed=-1 "),
    ],
)
def test_generate_synthetic_rejects_out_of_range_argument(arguments, message):
    with pytest.raises(gmh.InputError, match=message):
        generate_synthetic(*arguments)
