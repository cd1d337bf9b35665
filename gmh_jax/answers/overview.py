"""Selects the example predictions of a run's report."""

import numpy as np

from gmh_jax.answers.predictor import Predictor
from gmh_jax.answers.records import Example, Fact
from gmh_jax.data.triples import drop_unseen, find_unique_rows, is_row_in

_MAX_EXAMPLES = 6
_SAMPLED_QUERY_COUNT = 200
_PATHS_PER_EXAMPLE = 3


def select_examples(predictor: Predictor, facts: np.ndarray) -> list[Example]:
    """Returns top answers, correct or not, to sampled tail queries of `facts`, with as many relations as possible."""
    data = predictor.data
    queries = np.random.default_rng(0).permutation(find_unique_rows(drop_unseen(facts)[:, :2]))[:_SAMPLED_QUERY_COUNT]
    occurrence_indices = [int((queries[:index, 1] == relation).sum()) for index, relation in enumerate(queries[:, 1])]
    # Some queries have no answer, so more are searched than shown.
    queries = queries[np.argsort(occurrence_indices, kind="stable")[: 2 * _MAX_EXAMPLES]]
    held_out_facts = np.vstack([data.train[:0], *data.held_out.values()])
    answer_lists = predictor.predict_answers(queries, top_k=1, path_count=_PATHS_PER_EXAMPLE)
    examples = []
    for (head, relation), answers in zip(queries.tolist(), answer_lists, strict=True):
        for answer in answers:
            fact = Fact(head, relation, answer.entity)
            examples.append(Example(fact, answer, bool(is_row_in(np.array([fact]), held_out_facts)[0])))
    return examples[:_MAX_EXAMPLES]
