"""The row operations and the edge index, against NumPy and against Python's sets and sorting."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gmh_jax.data.edge_index import build_edge_index
from gmh_jax.data.triples import (
    UNSEEN,
    add_inverse_triples,
    argsort_stable,
    compute_offsets,
    compute_row_keys,
    drop_unseen,
    find_unique_rows,
    invert_relation,
    invert_triples,
    is_row_in,
    mark_run_starts,
)

NUM_RELATIONS = 3
# Few distinct values make duplicates likely, and the large ones need keys of more than 32 bits.
ENTITY_IDS = st.sampled_from([0, 1, 2, UNSEEN, 2**16, 2**28])
ROW_LISTS = st.lists(st.tuples(ENTITY_IDS, st.integers(UNSEEN, NUM_RELATIONS - 1), ENTITY_IDS), max_size=30)
ID_LISTS = st.lists(st.integers(0, 5), max_size=30)

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=50)


def to_array(rows):
    return np.array(rows, np.int32).reshape(-1, 3)


def to_tuples(array):
    return list(map(tuple, array.tolist()))


@pytest.mark.parametrize("row_count", [0, 1, 70_000])
@pytest.mark.parametrize("id_limits", [(20, 3, 20), (2**28, 100, 2**28)])
def test_find_unique_rows_and_argsort_stable_match_numpy(row_count, id_limits):
    rows = np.random.default_rng(0).integers(UNSEEN, id_limits, (row_count, 3), np.int32)
    np.testing.assert_array_equal(find_unique_rows(rows), np.unique(rows, axis=0), strict=True)
    np.testing.assert_array_equal(argsort_stable(rows[:, 0]), np.argsort(rows[:, 0], kind="stable"))


def test_find_unique_rows_rejects_key_overflow():
    with pytest.raises(OverflowError):
        find_unique_rows(np.full((1, 3), 2**30, np.int32))


def test_row_operations_accept_int64_arrays_with_different_ranges():
    rows, reference_rows = np.random.default_rng(0).integers(UNSEEN, [[[3, 9, 2]], [[5, 2, 2]]], (2, 60, 3))
    assert to_tuples(find_unique_rows(rows)) == sorted(set(to_tuples(rows)))
    assert is_row_in(rows, reference_rows).tolist() == [row in reference_rows.tolist() for row in rows.tolist()]


@SEEDED
@given(ROW_LISTS)
def test_find_unique_rows_matches_sorted_set(rows):
    assert to_tuples(find_unique_rows(to_array(rows))) == sorted(set(rows))


@SEEDED
@given(ROW_LISTS, ROW_LISTS)
def test_is_row_in_matches_set_membership(rows, other_rows):
    reference_rows = [*other_rows, *rows[::3]]
    assert is_row_in(to_array(rows), to_array(reference_rows)).tolist() == [row in reference_rows for row in rows]


@SEEDED
@given(ROW_LISTS, ROW_LISTS)
def test_compute_row_keys_preserves_order_across_arrays(left_rows, right_rows):
    keys = np.concatenate(compute_row_keys(to_array(left_rows), to_array(right_rows))).tolist()
    for (row, key), (other_row, other_key) in itertools.permutations(zip(left_rows + right_rows, keys, strict=True), 2):
        assert (key < other_key) == (row < other_row)


@SEEDED
@given(ROW_LISTS)
def test_drop_unseen_matches_filter(rows):
    assert to_tuples(drop_unseen(to_array(rows))) == [row for row in rows if UNSEEN not in row]


@SEEDED
@given(ROW_LISTS)
def test_invert_triples_swaps_entities_and_preserves_unseen(rows):
    inverse_relations = {UNSEEN: UNSEEN, 0: 3, 1: 4, 2: 5}
    expected = [(tail, inverse_relations[relation], head) for head, relation, tail in rows]
    facts = to_array(rows)
    assert to_tuples(invert_triples(facts, NUM_RELATIONS)) == expected
    assert to_tuples(add_inverse_triples(facts, NUM_RELATIONS)) == rows + expected
    assert to_tuples(facts) == rows


def test_invert_relation_maps_both_directions():
    assert invert_relation(np.arange(6), NUM_RELATIONS).tolist() == [3, 4, 5, 0, 1, 2]


@SEEDED
@given(ID_LISTS)
def test_mark_run_starts_matches_groupby(ids):
    expected = [index == 0 for _, run in itertools.groupby(ids) for index, _ in enumerate(run)]
    assert mark_run_starts(np.array(ids, np.int32)).tolist() == expected


@SEEDED
@given(ID_LISTS)
def test_compute_offsets_counts_smaller_ids(ids):
    expected = [sum(value < limit for value in ids) for limit in range(8)]
    assert compute_offsets(np.array(sorted(ids), np.int32), 7).tolist() == expected


def test_build_edge_index_returns_each_answer_once():
    facts = np.random.default_rng(0).integers(UNSEEN, (9, 2, 9), (120, 3), np.int32)
    edges = build_edge_index(np.vstack([facts[:80], facts[60:]]), 10, 2)
    seen_facts = {fact for fact in to_tuples(facts) if UNSEEN not in fact}
    for entity, relation in itertools.product(range(10), range(2)):
        expected_tails = [tail for tail in range(10) if (entity, relation, tail) in seen_facts]
        expected_heads = [head for head in range(10) if (head, relation, entity) in seen_facts]
        assert edges.get_answers(entity, relation).tolist() == expected_tails
        assert edges.get_answers(entity, relation + 2).tolist() == expected_heads
