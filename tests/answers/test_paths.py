import numpy as np
import pytest

from gmh_jax.answers.paths import extract_paths, get_relation_chain
from gmh_jax.model import Paths

A, B, C, D = range(4)
AB, BC, DB = (A, 0, B), (B, 0, C), (D, 0, B)
FORWARD, INVERSE, SELF_LOOP = range(3)


@pytest.mark.parametrize(
    ("relations", "entities", "expected"),
    [
        ([SELF_LOOP, FORWARD, SELF_LOOP, INVERSE], [A, B, B, D], [(AB, DB)]),
        ([FORWARD, FORWARD, INVERSE, INVERSE], [B, C, B, D], [(AB, DB)]),
        ([FORWARD, INVERSE, FORWARD, FORWARD], [B, A, B, C], [(AB, BC)]),
        ([FORWARD, INVERSE, SELF_LOOP, SELF_LOOP], [B, A, A, A], [(AB, AB)]),
        ([SELF_LOOP, SELF_LOOP], [A, A], []),
    ],
)
def test_extract_paths_omits_self_loops_cycles_and_duplicates(relations, entities, expected):
    duplicated_walk = Paths(np.array([[relations] * 2]), np.array([[entities] * 2]), np.zeros((1, 2)))
    assert extract_paths(duplicated_walk, start=A, num_relations=1, max_count=3) == [expected]


def test_get_relation_chain_inverts_facts_traversed_backwards():
    assert get_relation_chain((AB, DB), start=A, num_relations=1) == (FORWARD, INVERSE)
    assert get_relation_chain((BC, AB), start=C, num_relations=1) == (INVERSE, INVERSE)
