"""The pretraining graphs as one disjoint union, so that one compiled update serves them all and a batch mixes them."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from gmh_jax.data.dataset import Dataset
from gmh_jax.data.edge_index import build_edge_index
from gmh_jax.data.relations.statistics import RelationStatistics, compute_relation_statistics
from gmh_jax.data.triples import add_inverse_triples, find_unique_rows
from gmh_jax.flow.groups import add_statistics, group_edges
from gmh_jax.graph import build_graph
from gmh_jax.model import World
from gmh_jax.pretraining.generated import generate_rule_graph
from gmh_jax.pretraining.subgraphs import MAX_RELATIONS, sample_subgraph

_MIN_QUERY_FACTS, _MAX_QUERY_FACTS = 100, 1200


class SplitGraph(NamedTuple):
    """A graph with consecutive entity ids, and the queries that are held out of it and of its statistics."""

    facts: np.ndarray
    queries: np.ndarray
    num_entities: int


class Corpus(NamedTuple):
    world: World  # Fold i of its statistics belongs to graph i. The graphs share relation ids, but not their meaning.
    examples: np.ndarray  # [examples, 4]: head, relation, target and graph.


def iterate_graphs(rng: np.random.Generator, sources: Sequence[np.ndarray | None]) -> Iterator[SplitGraph]:
    """Cycles through `sources`, and yields a subgraph of each array of facts or, for None, a generated graph."""
    for source in cycle(sources):
        while True:
            graph = _split_graph(rng, generate_rule_graph(rng) if source is None else sample_subgraph(rng, source))
            if len(graph.queries) >= _MIN_QUERY_FACTS:
                yield graph
                break


def build_corpus(graphs: Iterator[SplitGraph], graph_count: int) -> Corpus:
    """Returns the union of the first `graph_count` of `graphs`."""
    selected = list(islice(graphs, graph_count))
    offsets = np.cumsum([0, *(graph.num_entities for graph in selected)]).tolist()
    facts, queries, examples, statistics = [], [], [], list[RelationStatistics]()
    for index, (graph, offset) in enumerate(zip(selected, offsets, strict=False)):
        shift = np.array([offset, 0, offset], np.int32)
        facts.append(graph.facts + shift)
        queries.append(graph.queries + shift)
        examples.append(np.insert(add_inverse_triples(queries[-1], MAX_RELATIONS), 3, index, 1))
        own = compute_relation_statistics(
            build_edge_index(graph.facts, graph.num_entities, MAX_RELATIONS), MAX_RELATIONS
        )
        answers = np.where(own.frequent_answers < graph.num_entities, offset, 0) + own.frequent_answers
        statistics.append(own._replace(frequent_answers=answers))
    data = make_unnamed_dataset(np.vstack(facts), np.vstack(queries), offsets[-1], MAX_RELATIONS)
    groups = add_statistics(group_edges(data.graph_edges, MAX_RELATIONS), statistics)
    return Corpus(World(build_graph(data, include_edges=False), groups=groups), np.vstack(examples))


def make_unnamed_dataset(graph: np.ndarray, train: np.ndarray, num_entities: int, num_relations: int) -> Dataset:
    """Returns a dataset whose names are its ids."""
    entities, relations = (tuple(map(str, range(count))) for count in (num_entities, num_relations))
    return Dataset(entities, relations, find_unique_rows(graph), find_unique_rows(train), {})


def _split_graph(rng: np.random.Generator, facts: np.ndarray) -> SplitGraph:
    """Renumbers the shuffled `facts` at random, and holds out those of the first few whose ends stay in the graph."""
    entities, ends = np.unique(facts[:, ::2], return_inverse=True)
    relation = rng.permutation(MAX_RELATIONS)[np.unique(facts[:, 1], return_inverse=True)[1]]
    facts = np.insert(rng.permutation(len(entities))[ends], 1, relation, 1).astype(np.int32)
    queries, graph = np.split(facts, [min(int(rng.uniform(0.05, 0.25) * len(facts)), _MAX_QUERY_FACTS)])
    return SplitGraph(graph, queries[np.isin(queries[:, ::2], graph[:, ::2]).all(1)], len(entities))
