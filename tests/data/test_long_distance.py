from collections import Counter, defaultdict

import pytest

import gmh_jax as gmh
from gmh_jax.data.generators.long_distance import generate_long_distance_splits
from tests.support.graphs import generate_random_facts

FACTS = generate_random_facts(600, 3, 1500)
FACTS += [(tail, "reverse", head) for head, _, tail in FACTS[::3]]
DATA = gmh.load_dataset(FACTS)
MAX_DISTANCE = 20


def compute_distance(neighbours, head, tail):
    visited = {head}
    distance = 0
    while tail not in visited and distance < MAX_DISTANCE:
        visited = visited.union(*(neighbours[entity] for entity in visited))
        distance += 1
    return distance


def test_generate_long_distance_splits_partitions_facts_at_requested_distances():
    splits = generate_long_distance_splits(DATA, (4, 5), 400)
    assert sorted(fact for facts in splits.values() for fact in facts) == sorted(FACTS)
    neighbours = defaultdict(set)
    for head, _, tail in splits.pop("graph"):
        neighbours[head].add(tail)
        neighbours[tail].add(head)
    for facts in splits.values():
        assert {compute_distance(neighbours, head, tail) for head, _, tail in facts} == {4, 5}
    splits_per_pair = Counter(pair for facts in splits.values() for pair in {frozenset(fact[::2]) for fact in facts})
    assert set(splits_per_pair.values()) == {1}


def test_generate_long_distance_splits_is_determined_by_seed():
    splits, same_seed, other_seed = (generate_long_distance_splits(DATA, (4,), 400, seed) for seed in (0, 0, 1))
    assert splits == same_seed != other_seed


@pytest.mark.parametrize(("distances", "message"), [((1, 2), "from 2 to 7"), ((2, 4), "pairs lie 2 hops apart")])
def test_generate_long_distance_splits_rejects_infeasible_distances(distances, message):
    with pytest.raises(gmh.InputError, match=message):
        generate_long_distance_splits(DATA, distances, 20)
