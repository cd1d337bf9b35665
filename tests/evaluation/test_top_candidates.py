import numpy as np
import pytest

from gmh_jax.evaluation.top_candidates import select_top_answers
from gmh_jax.model import MASKED_SCORE
from tests.evaluation.table_model import make_table_ranker
from tests.support.graphs import generate_random_dataset


@pytest.mark.parametrize("known", [False, True])
def test_select_top_answers_matches_stable_sort(known, device):
    data, rng = generate_random_dataset(600, 1, 900, hub=100), np.random.default_rng(0)
    num_entities = len(data.entities)
    table = rng.integers(50, size=(11, 2, num_entities))
    candidate_mask = rng.random(num_entities) < 0.7
    for batch in make_table_ranker(data, table).search(np.indices((11, 2)).reshape(2, -1).T):
        answers = select_top_answers(batch, 5, candidate_mask, select_known=known)
        for (head, relation), entities, scores in zip(batch.queries, answers.entity, answers.score, strict=True):
            facts = data.known if relation == 0 else data.known[:, ::-1]
            is_known = np.isin(np.arange(num_entities), facts[facts[:, 0] == head, 2])
            candidates = np.flatnonzero(candidate_mask & (is_known == known))
            expected = candidates[np.argsort(-table[head, relation, candidates], kind="stable")[:5]]
            np.testing.assert_array_equal(entities[scores > MASKED_SCORE / 2], expected)
