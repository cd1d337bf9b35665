from gmh_jax.config import FlowConfig
from gmh_jax.data.dataset import make_dataset
from gmh_jax.training import example_selection

RING = [(f"e{number}", "next", f"e{(number + 1) % 20}") for number in range(20)]
MIRRORED = [(a, "near", b) for head, _, tail in RING for a, b in ((head, tail), (tail, head))]


def select_facts(facts, **options):
    data = make_dataset(facts, {})
    rows = data.train[example_selection.select_training_facts(data, FlowConfig(**options), seed=0)].tolist()
    return {(data.entities[head], data.relations[relation], data.entities[tail]) for head, relation, tail in rows}


def test_select_training_facts_omits_only_fact_of_entity_unless_no_others_exist():
    leaves = [("e0", "next", "leaf"), ("root", "next", "e1")]
    assert select_facts(RING + leaves) == set(RING)
    assert select_facts(leaves) == set(leaves)


def test_select_training_facts_samples_symmetric_relation_with_visible_mirrors(monkeypatch):
    monkeypatch.setattr(example_selection, "_MAX_MIRRORED_FACTS", 7)
    facts = [*RING, *MIRRORED, ("e3", "near", "e9")]
    assert len(select_facts(facts) & set(MIRRORED)) == 7
    assert select_facts(facts) - set(MIRRORED) == set(facts) - set(MIRRORED)
    assert select_facts(facts, hide_pairs=1.0) == set(facts)


def test_select_training_facts_with_hidden_mirrors_omits_only_isolated_pairs(monkeypatch):
    monkeypatch.setattr(example_selection, "_MAX_MIRRORED_FACTS", 7)
    leaf_facts = [("e0", "near", "leaf"), ("leaf", "near", "e0")]
    assert select_facts(MIRRORED + leaf_facts, hide_mirrors=0.9) == set(MIRRORED)
