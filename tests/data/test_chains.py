import itertools

import pytest

from gmh_jax.data.analysis import chains
from gmh_jax.data.triples import add_inverse_triples
from tests.support.graphs import generate_random_dataset

DATA = generate_random_dataset(9, 2, 40)


def enumerate_pairs(chain):
    edges = set(map(tuple, add_inverse_triples(DATA.graph, 2).tolist()))
    return {
        (path[0], path[-1])
        for path in itertools.permutations(range(len(DATA.entities)), len(chain) + 1)
        if edges.issuperset(zip(path[:-1], chain, path[1:], strict=True))
    }


@pytest.mark.parametrize("chain", [(1,), (2,), (0, 2), (1, 0), (0, 1, 3), (1, 0, 2, 3)])
def test_chain_counter_matches_enumeration_of_simple_paths(chain):
    pairs = enumerate_pairs(chain)
    support = sum([head, 0, tail] in DATA.known.tolist() for head, tail in pairs)
    assert chains.ChainCounter(DATA).count_matches(0, chain) == (len(pairs), support, 1)


def test_chain_counter_samples_heads_above_max_steps(monkeypatch):
    monkeypatch.setattr(chains, "_MAX_STEPS", 25)
    chain_count = chains.ChainCounter(DATA).count_matches(0, (1, 0))
    assert 0 < chain_count.sampled_fraction < 1
    assert 0 < chain_count.pair_count < len(enumerate_pairs((1, 0)))
