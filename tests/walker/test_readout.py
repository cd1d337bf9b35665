"""Merged beams and the readout against the NumPy oracles."""

import dataclasses
from functools import partial

import chex
import jax
import numpy as np
import pytest

from gmh_jax.graph import build_graph
from gmh_jax.model import MASKED_SCORE, Batch, World
from gmh_jax.walker import env
from gmh_jax.walker.beam import beam_search, best_paths, entity_scores
from gmh_jax.walker.ends import collect_ends
from gmh_jax.walker.model import WalkerModel
from gmh_jax.walker.readout import correct_scores, init_readout
from tests.reference.readout import compute_corrected_scores
from tests.support.graphs import generate_random_dataset
from tests.walker.case import Case


def get_scored_entities(row):
    return {entity: score for entity, score in enumerate(np.asarray(row).tolist()) if score > MASKED_SCORE / 2}


def make_random_readout(graph):
    rng, shapes = np.random.default_rng(0), jax.eval_shape(init_readout, jax.random.key(0), graph)
    return jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype(np.float32), shapes)


def search_ends(case, params, task, **options):
    paths = beam_search(params, task, **options, **case.static_arguments)
    scores = entity_scores(task.graph, paths)
    return scores, collect_ends(task, paths, scores)


apply_readout = jax.jit(jax.vmap(correct_scores, in_axes=(None, 0, 0)))


def test_beam_search_with_merged_paths_matches_oracle(device):
    case = Case(hops=4, max_loops=1, merge_paths=True)
    search = jax.jit(partial(search_ends, case, beam=4, merge_paths=True))
    scores, _ = search(case.params, case.make_task(with_targets=False))
    unmerged_oracle = Case(hops=4, max_loops=1).oracle
    for (head, relation, _), row in zip(case.facts.tolist(), scores, strict=True):
        expected = case.oracle.score_entities((head, relation, None), 4)
        assert expected != pytest.approx(unmerged_oracle.score_entities((head, relation, None), 4), abs=1e-4)
        assert get_scored_entities(row) == pytest.approx(expected, abs=1e-4)


def test_best_paths_ranks_by_own_probability_times_discount(fast_profile):
    case, discount = Case(hops=4, max_loops=1), 0.3
    answers = np.tile(np.arange(len(case.data.entities)), (len(case.facts), 1))

    @partial(jax.jit, static_argnums=2)
    def find_paths(params, task, merge_paths):
        paths = beam_search(params, task, beam=256, merge_paths=merge_paths, **case.static_arguments)
        return best_paths(task.graph, paths, answers, 1, discount)

    for merge_paths in (False, True):
        paths = jax.device_get(find_paths(case.params, case.make_task(with_targets=False), merge_paths))
        for row, (head, relation, _) in enumerate(case.facts.tolist()):
            priorities = {
                path: probability * discount ** sum(step != case.graph.self_loop for step, _ in path)
                for path, probability in case.oracle.search_paths((head, relation, None)).items()
            }
            for answer in np.flatnonzero(paths.score[row, :, 0] > MASKED_SCORE / 2):
                steps = tuple(zip(*(field[row, answer, 0].tolist() for field in paths[:2]), strict=True))
                [path] = (path for path in priorities if steps[: len(path)] == path)
                assert paths.score[row, answer, 0] == pytest.approx(np.log(priorities[path]), abs=1e-4)
                if not merge_paths:
                    assert path == max((path for path in priorities if path[-1][1] == answer), key=priorities.get)


def test_correct_scores_matches_oracle_and_initially_changes_nothing(device):
    case = Case(max_loops=1)
    scores, ends = jax.jit(partial(search_ends, case, beam=64))(case.params, case.make_task(with_targets=False))
    readout = make_random_readout(case.graph)
    for (head, relation, _), row in zip(case.facts.tolist(), apply_readout(readout, scores, ends), strict=True):
        expected = compute_corrected_scores(case.oracle, readout, head, relation)
        assert get_scored_entities(row) == pytest.approx(expected, abs=1e-3)
    initial_readout = jax.jit(init_readout)(jax.random.key(0), case.graph)
    np.testing.assert_allclose(apply_readout(initial_readout, scores, ends), scores, atol=1e-6)


def test_correct_scores_keeps_other_entities_below_ends_and_scores_no_new_entity(fast_profile):
    case = Case(generate_random_dataset(400, 2, 2000), max_loops=1)
    scores, ends = jax.jit(partial(search_ends, case, beam=32))(case.params, case.make_task(with_targets=False))
    corrected_scores = np.asarray(apply_readout(make_random_readout(case.graph), scores, ends))
    np.testing.assert_array_equal(corrected_scores > MASKED_SCORE / 2, scores > MASKED_SCORE / 2)
    for row, entities in zip(corrected_scores, np.asarray(ends.entity), strict=True):
        assert MASKED_SCORE / 2 < np.delete(row, entities).max() <= row[entities].min()


@pytest.mark.parametrize("hide_pairs", [0.0, 1.0])
def test_search_training_ends_equals_search_of_graph_without_hidden_facts(hide_pairs, fast_profile):
    case = Case(generate_random_dataset(9, 2, 50), max_loops=1, hide_pairs=hide_pairs, beam=16)
    facts, model = case.data.graph, WalkerModel(case.config)
    pairs = np.sort(facts[:, ::2])
    is_same_pair = (pairs[:, None] == pairs).all(-1)
    # The other fact between the two entities has the other relation, so it is no known answer.
    index = next(
        index
        for index, row in enumerate(is_same_pair)
        if sorted(facts[row, 1]) == [0, 1] and facts[index, 0] != facts[index, 2]
    )
    other_facts = facts[~is_same_pair[index]] if hide_pairs else np.delete(facts, index, 0)
    other_graph = build_graph(dataclasses.replace(case.data, graph=other_facts, train=other_facts))

    def search(graph, target):
        batch = Batch(*np.array([[*facts[index, :2], target, 0]], np.int32).T)
        return jax.jit(model.search_training_ends)({"params": case.params}, World(graph), batch, jax.random.key(0))

    actual, expected = search(case.graph, facts[index, 2]), search(other_graph, env.NO_TARGET)
    assert facts[index, 2] in expected.entity[expected.log_prob > MASKED_SCORE / 2]
    is_walk = expected.walk_log_prob[..., None] > MASKED_SCORE / 2
    chex.assert_trees_all_close(
        *(ends._replace(walk_relations=is_walk * ends.walk_relations) for ends in (actual, expected)), atol=1e-5
    )
