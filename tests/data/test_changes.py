import pytest

from gmh_jax.data.changes import add_facts, remap_relations
from gmh_jax.data.dataset import make_dataset
from gmh_jax.data.triples import UNSEEN
from gmh_jax.errors import InputError


def test_add_facts_merges_names_with_equal_normal_form():
    data = make_dataset([("Zo\u00eb", "in", "New York")], {})
    extended = add_facts(data, [("Zoe\u0308", "in", "Co\u0301rdoba"), ("C\u00f3rdoba", "in", "New\xa0York")])
    assert extended.entities == ("New York", "Zo\u00eb", "C\u00f3rdoba")
    assert extended.graph.tolist() == [[1, 0, 0], [1, 0, 2], [2, 0, 0]]


def test_add_facts_resolves_labels():
    data = make_dataset([("Q1", "P1", "Q2")], {}).with_labels({"Q1": "Ada", "Q2": "Q1", "P1": "knows"})
    extended = add_facts(data, [("Q2", "knows", "ada"), ("Q1", "P1", "Bob")])
    assert extended.entities == ("Q1", "Q2", "Bob")
    assert extended.graph.tolist() == [[0, 0, 1], [0, 0, 2], [1, 0, 0]]


def test_add_facts_rejects_ambiguous_label():
    data = make_dataset([("Q1", "P1", "Q2")], {}).with_labels({"Q1": "Paris", "Q2": "Paris"})
    with pytest.raises(InputError, match=r"row 2: 'Paris' is the label of 2 entities.*'Q1'.*'Q2'"):
        add_facts(data, [("Q2", "P1", "Q1"), ("Bob", "P1", "Paris")])


def test_remap_relations_uses_model_ids_and_keeps_unseen():
    data = make_dataset([("a", "s", "b")], {"test": [("b", "new", "a"), ("b", "s", "a")]})
    remapped = remap_relations(data, ["r", "s"])
    assert remapped.graph.tolist() == remapped.train.tolist() == [[0, 1, 1]]
    assert remapped.held_out["test"].tolist() == [[1, UNSEEN, 0], [1, 1, 0]]
    with pytest.raises(InputError, match="not trained on the relation 's'"):
        remap_relations(data, ["r"])
