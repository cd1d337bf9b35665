"""Extracts the chains of relations that a model's top answers follow."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from gmh_jax.answers.paths import get_relation_chain
from gmh_jax.answers.predictor import Predictor
from gmh_jax.answers.records import FactPath, Rule
from gmh_jax.data.analysis.chains import ChainCounter
from gmh_jax.data.dataset import Dataset
from gmh_jax.data.triples import add_inverse_triples, drop_unseen, find_unique_rows, invert_relation

_TOTAL_QUERY_COUNT = 3000
_MIN_QUERIES_PER_RELATION = 16

_PathsByChain = dict[tuple[int, ...], list[FactPath]]


def find_rules(predictor: Predictor, relations: np.ndarray, top_k: int) -> list[Rule]:
    """Returns, for each of `relations`, the `top_k` chains that are most often the best path of a top answer."""
    queries = _sample_queries(predictor.data, relations, include_heads=predictor.settings.directions == "both")
    paths_by_relation = _collect_best_paths(predictor, queries)
    counter = ChainCounter(predictor.data)
    rules = []
    for relation, paths_by_chain in sorted(paths_by_relation.items()):
        total_count = sum(map(len, paths_by_chain.values()))
        merged = _merge_equivalent_chains(predictor.data, relation, paths_by_chain)
        for chain, paths in sorted(merged.items(), key=lambda item: (-len(item[1]), len(item[0])))[:top_k]:
            pair_count, support, counted_fraction = counter.count_matches(relation, chain)
            rules.append(
                Rule(
                    relation=relation,
                    chain=chain,
                    answer_count=len(paths),
                    answer_fraction=len(paths) / total_count,
                    pair_count=pair_count,
                    support=support,
                    counted_fraction=counted_fraction,
                    example=paths[0],
                )
            )
    return rules


def _merge_equivalent_chains(data: Dataset, relation: int, paths_by_chain: _PathsByChain) -> _PathsByChain:
    """Merges each chain into the most frequent one that states the same rule.

    A symmetric relation equals its inverse. If `relation` is symmetric, a chain also equals its reverse.
    """
    num_relations = len(data.relations)
    is_symmetric = np.tile(np.equal(*data.mirror_classes.reshape(2, -1)), 2)

    def normalise_chain(chain: Iterable[int]) -> tuple[int, ...]:
        return tuple(link % num_relations if is_symmetric[link] else link for link in chain)

    merged: _PathsByChain = {}
    representatives: dict[tuple[int, ...], tuple[int, ...]] = {}
    for chain, paths in sorted(paths_by_chain.items(), key=lambda item: -len(item[1])):
        key = normalise_chain(chain)
        if is_symmetric[relation]:
            key = min(key, normalise_chain(invert_relation(link, num_relations) for link in reversed(chain)))
        merged.setdefault(representatives.setdefault(key, chain), []).extend(paths)
    return merged


def _collect_best_paths(predictor: Predictor, queries: np.ndarray) -> dict[int, _PathsByChain]:
    """Groups the best path of each query's top answer, from the head to the tail, by relation and by chain."""
    num_relations = len(predictor.data.relations)
    paths_by_relation: dict[int, _PathsByChain] = defaultdict(lambda: defaultdict(list))
    answer_lists = predictor.predict_answers(queries, top_k=1, path_count=1)
    for (entity, directed_relation), answers in zip(queries.tolist(), answer_lists, strict=True):
        if not answers or not answers[0].paths or answers[0].entity == entity:
            continue
        is_inverse, relation = divmod(directed_relation, num_relations)
        head, path = (answers[0].entity, answers[0].paths[0][::-1]) if is_inverse else (entity, answers[0].paths[0])
        paths_by_relation[relation][get_relation_chain(path, head, num_relations)].append(path)
    return paths_by_relation


def _sample_queries(data: Dataset, relations: np.ndarray, *, include_heads: bool) -> np.ndarray:
    """Samples validation queries, which have a missing answer, or training queries of a relation without any."""
    rng = np.random.default_rng(0)
    valid_facts = drop_unseen(data.valid)
    max_count = max(_TOTAL_QUERY_COUNT // len(relations), _MIN_QUERIES_PER_RELATION)
    samples = []
    for relation in relations:
        facts = valid_facts[valid_facts[:, 1] == relation]
        if not len(facts):
            facts = data.known[data.known[:, 1] == relation]
        triples = add_inverse_triples(facts, len(data.relations)) if include_heads else facts
        samples.append(rng.permutation(find_unique_rows(triples[:, :2]))[:max_count])
    return np.vstack(samples)
