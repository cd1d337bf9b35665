"""Groups the facts that imply each other, which the automatic split holds out together and training hides together.

Relations that imply each other, inverses included, form a mirror class. A mirror group is the facts whose edges
from one entity to another are of one class.
"""

import numpy as np
from scipy import sparse
lazy from scipy.sparse import csgraph

from gmh_jax.data.analysis.mirrors import RelationOverlaps, count_relation_overlaps
from gmh_jax.data.triples import compute_row_keys, find_unique_rows, is_row_in

_MIN_IMPLIED_FRACTION = 0.9
"""A relation implies another if that has this fraction of its entity pairs, in either direction."""
_MIN_IMPLIED_FACTS = 2
_MIN_REVERSED_AGREEMENT = 0.05
"""The threshold for a partial overlap in opposite directions."""
_MIN_DUPLICATE_AGREEMENT = 0.5
"""The threshold in the same direction. It is higher, since distinct relations often correlate that way."""
_MIN_STANDARD_SCORE = 4


def find_mirror_classes(facts: np.ndarray, num_relations: int) -> np.ndarray:
    """Returns [2 * num_relations] class ids. A symmetric relation r has the class of its inverse, r + num_relations."""
    overlaps = count_relation_overlaps(facts, num_relations)
    is_mirror = _select_mirror_overlaps(facts, overlaps)
    if not is_mirror.any():
        return np.arange(2 * num_relations, dtype=np.int32)
    relation, other, is_reversed = (column[is_mirror] for column in overlaps[:3])
    sources = np.concatenate([relation, relation + num_relations])
    targets = np.concatenate([other + num_relations * is_reversed, other + num_relations * ~is_reversed])
    links = sparse.coo_array((np.ones(len(sources)), (sources, targets)), shape=(2 * num_relations,) * 2)
    return csgraph.connected_components(links, directed=False)[1].astype(np.int32)


def find_mirrored_relations(mirror_classes: np.ndarray) -> np.ndarray:
    """Returns a mask [num_relations] of the relations whose class has another member."""
    return np.bincount(mirror_classes)[mirror_classes[: len(mirror_classes) // 2]] > 1


def find_group_representatives(facts: np.ndarray, mirror_classes: np.ndarray) -> np.ndarray:
    """Returns, for each of the distinct `facts`, the index of the first fact of its mirror group."""
    representatives = np.arange(len(facts))
    indices = np.flatnonzero(find_mirrored_relations(mirror_classes)[facts[:, 1]])
    [keys] = compute_row_keys(_canonicalise_facts(facts[indices], mirror_classes))
    _, first_indices, group_ids = np.unique(keys, return_index=True, return_inverse=True)
    representatives[indices] = indices[first_indices[group_ids]]
    return representatives


def count_mirrors(facts: np.ndarray, graph: np.ndarray, mirror_classes: np.ndarray) -> np.ndarray:
    """Returns, for each of `facts`, the number of other facts of its mirror group in `graph`. No id may be unseen."""
    is_mirrored = find_mirrored_relations(mirror_classes)
    graph = graph[is_mirrored[graph[:, 1]]]
    keys, graph_keys = compute_row_keys(*(_canonicalise_facts(rows, mirror_classes) for rows in (facts, graph)))
    graph_keys.sort()
    return graph_keys.searchsorted(keys, "right") - graph_keys.searchsorted(keys) - is_row_in(facts, graph)


def _canonicalise_facts(facts: np.ndarray, mirror_classes: np.ndarray) -> np.ndarray:
    """Returns rows of (entity, class, entity) that are equal for the facts of one mirror group."""
    head, relation, tail = facts.T
    forward_class, backward_class = mirror_classes.reshape(2, -1)[:, relation]
    is_flipped = (head > tail) | ((head == tail) & (forward_class > backward_class))
    class_ids = np.where(is_flipped, backward_class, forward_class)
    return np.column_stack([np.minimum(head, tail), class_ids, np.maximum(head, tail)])


def _select_mirror_overlaps(facts: np.ndarray, overlaps: RelationOverlaps) -> np.ndarray:
    """Returns a mask of the `overlaps` where one relation implies the other, or their overlap is significant."""
    relation, other, is_reversed, overlap_count, fact_count = overlaps
    is_implied = overlap_count >= np.maximum(_MIN_IMPLIED_FRACTION * fact_count[relation], _MIN_IMPLIED_FACTS)
    mean_count = (fact_count[relation] + fact_count[other]) / 2
    min_agreement = np.where(is_reversed, _MIN_REVERSED_AGREEMENT, _MIN_DUPLICATE_AGREEMENT)
    if not (overlap_count >= min_agreement * mean_count).any():
        return is_implied
    expected_count = _estimate_expected_overlaps(facts, overlaps)
    min_excess = np.maximum(
        min_agreement * (mean_count - expected_count), _MIN_STANDARD_SCORE * np.sqrt(1 + expected_count)
    )
    return is_implied | (overlap_count - expected_count >= min_excess)


def _estimate_expected_overlaps(facts: np.ndarray, overlaps: RelationOverlaps) -> np.ndarray:
    """Returns the expected overlaps if each relation paired its own heads and tails at random."""
    relation, other, is_reversed, _, fact_count = overlaps
    total_count = np.bincount(facts[:, 1], minlength=len(fact_count))
    entity_counts = np.stack(
        [np.bincount(find_unique_rows(facts[:, [1, column]])[:, 0], minlength=len(fact_count)) for column in (0, 2)]
    )
    other_counts = np.where(is_reversed, entity_counts[::-1, other], entity_counts[:, other])
    pair_count = np.maximum(entity_counts[:, relation], other_counts).prod(axis=0)
    return fact_count[relation] * total_count[other] / pair_count
