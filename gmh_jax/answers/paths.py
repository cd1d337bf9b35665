"""Converts the walks that a model traces into paths of facts."""

from gmh_jax.answers.records import Fact, FactPath
from gmh_jax.model import MASKED_SCORE, Paths


def extract_paths(walks: Paths, start: int, num_relations: int, max_count: int) -> list[list[FactPath]]:
    """Returns up to `max_count` distinct, non-empty paths to each answer of one query.

    Args:
      walks: the query's row of `Model.trace_paths`, as NumPy arrays [answers, paths, ...].
      start: the query's entity.
      num_relations: the number of relations, without inverses.
      max_count: the maximum number of paths per answer.
    """
    paths_by_answer = []
    for answer_walks in zip(*(field.tolist() for field in walks), strict=True):
        paths: list[FactPath] = []
        for relations, entities, score in zip(*answer_walks, strict=True):
            if score < MASKED_SCORE / 2 or len(paths) == max_count:
                break
            path = _convert_walk(start, relations, entities, num_relations)
            if path and path not in paths:
                paths.append(path)
        paths_by_answer.append(paths)
    return paths_by_answer


def get_relation_chain(path: FactPath, start: int, num_relations: int) -> tuple[int, ...]:
    """Returns the relations along `path` from the entity `start`. A fact traversed backwards gives the inverse."""
    chain, entity = [], start
    for head, relation, tail in path:
        chain.append(relation if head == entity else relation + num_relations)
        entity = tail if head == entity else head
    return tuple(chain)


def _convert_walk(start: int, relations: list[int], entities: list[int], num_relations: int) -> FactPath:
    """Omits self-loops and cycles. Walkers use both to pad a short path to the fixed number of hops."""
    facts: list[Fact] = []
    visited = [start]
    for directed_relation, target in zip(relations, entities, strict=True):
        if directed_relation >= 2 * num_relations:  # The self-loop.
            continue
        is_inverse, relation = divmod(directed_relation, num_relations)
        # If the answer is `start` itself, the cycle back to it is the explanation.
        if target in visited and not target == start == entities[-1]:
            index = visited.index(target)
            del facts[index:], visited[index + 1 :]
        else:
            source = visited[-1]
            facts.append(Fact(target, relation, source) if is_inverse else Fact(source, relation, target))
            visited.append(target)
    return tuple(facts)
