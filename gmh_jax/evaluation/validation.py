"""Validation during training. It reads no test fact, not even to filter, so the test file can change no weight."""

import numpy as np

from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import add_inverse_triples, drop_unseen, find_unique_rows
from gmh_jax.evaluation.metrics import compute_mrr
from gmh_jax.evaluation.ranks import rank_triples
from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.graph import build_answer_index
from gmh_jax.runtime.cpu import get_thread_count

MAX_VALIDATION_FACTS = 1500
_MAX_SCORES = 640_000_000
"""Bounds facts times entities, since a search scores every entity. Samples shrink above about 80,000 entities."""
_MIN_FACTS = 200
_MAX_DISTINCT_TIMED_QUERIES = 64
_MIN_WARMUP_QUERIES = 8
_MIN_TIMED_QUERIES = 32
"""Both minima are per thread."""


class ValidationSample:
    """A fixed sample of the validation facts, in the directions that are trained.

    Attributes:
      triples: [triples, 3], the sampled facts, followed by their inverses if `directions` is "both".
      search_count: the number of queries that one validation searches.
      edges: all validation facts, on the host.
      answers: all validation facts, on the device.
    """

    def __init__(self, data: Dataset, directions: str, max_facts: int = MAX_VALIDATION_FACTS) -> None:
        max_facts = min(max_facts, max(_MIN_FACTS, _MAX_SCORES // len(data.entities)))
        facts = np.random.default_rng(0).permutation(data.valid)[:max_facts]
        self._fact_count = len(facts)
        self.triples = add_inverse_triples(facts, len(data.relations)) if directions == "both" else facts
        self.search_count = count_searches(self.triples)
        self.edges = data.build_edge_index(data.valid)
        self.answers = build_answer_index(self.edges)

    def __call__(self, ranker: BatchRanker) -> dict[str, float]:
        """Returns "valid_mrr" and "valid_tail_mrr", or no metrics if the sample is empty.

        They rank by the unfused scores, since the fusion weights are fitted after training.
        """
        if not len(self.triples):
            return {}
        ranks = rank_triples(ranker, self.triples, self.answers)
        unfused_ranks = (ranks.unfused or ranks).rank
        return {
            "valid_mrr": compute_mrr(unfused_ranks),
            "valid_tail_mrr": compute_mrr(unfused_ranks[: self._fact_count]),
        }


def count_searches(triples: np.ndarray) -> int:
    """Returns the number of distinct queries among the `triples` without an unseen name."""
    return len(find_unique_rows(drop_unseen(triples)[:, :2]))


def compile_and_time_search(ranker: BatchRanker, examples: np.ndarray) -> float:
    """Returns the search's seconds per query, on queries of `examples` [examples, 2 or more].

    It compiles the search first, so that a failure to compile occurs before training and not after.
    """
    queries = examples[:: len(examples) // _MAX_DISTINCT_TIMED_QUERIES + 1, :2]

    def measure_seconds(min_thread_queries: int) -> float:
        query_count = max(ranker.batch_size, min_thread_queries) * get_thread_count()
        return ranker.measure_query_seconds(np.resize(queries, (query_count, 2)))

    measure_seconds(_MIN_WARMUP_QUERIES)
    return measure_seconds(_MIN_TIMED_QUERIES)
