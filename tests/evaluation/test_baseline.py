from collections import Counter

import numpy as np
import pytest

from gmh_jax.data.dataset import make_dataset
from gmh_jax.data.triples import UNSEEN, add_inverse_triples
from gmh_jax.evaluation.baseline import rank_by_popularity
from tests.support.graphs import generate_random_facts


@pytest.mark.parametrize("seed", range(5))
def test_popularity_ranks_match_direct_count(seed):
    facts = generate_random_facts(25, 3, 60 + 60 * seed)
    data = make_dataset(facts[30:], {"test": [*facts[:30], ("stranger", "r0", "e1")]})
    known, test = (add_inverse_triples(rows, 3).tolist() for rows in (data.known, data.held_out["test"]))
    counts, true_triples = Counter((relation, tail) for _, relation, tail in known), set(map(tuple, known + test))
    expected = []
    for head, relation, tail in test:
        competitors = [entity for entity in range(len(data.entities)) if (head, relation, entity) not in true_triples]
        signs = np.sign([counts[relation, entity] - counts[relation, tail] for entity in competitors])
        expected.append(np.inf if UNSEEN in (head, tail) else 1 + (signs + 1).sum() / 2)
    filtered = data.build_edge_index(data.known, data.held_out["test"])
    assert rank_by_popularity(data, data.held_out["test"], filtered).tolist() == expected
