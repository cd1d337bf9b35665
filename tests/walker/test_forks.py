"""The pure functions under a caller's own transformations, policy and reward."""

from functools import partial
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gmh_jax.config import TrainingConfig
from gmh_jax.errors import InputError
from gmh_jax.model import Batch, Report, World
from gmh_jax.training.update import make_optimiser, start, update
from gmh_jax.walker import dropout, env, reinforce
from gmh_jax.walker.beam import beam_search, best_paths, entity_scores
from gmh_jax.walker.exact import exact_last_hop_loss
from gmh_jax.walker.hop import Task
from gmh_jax.walker.reward import compute_shaped_reward
from gmh_jax.walker.rollout import rollout
from tests.support.graphs import generate_random_dataset
from tests.walker.case import Case, PairPolicy

RELEASED_PAGE = Path(__file__).with_name("released_forks_page.txt")
"""The code of docs/forks.md as first released. Forks have copied it, so it must never be edited."""
PAIR_TABLE = np.random.default_rng(0).normal(size=(5, 5)).astype(np.float32)


@pytest.fixture(scope="module")
def case():
    return Case(hops=2)


@pytest.mark.slow
def test_released_fork_examples_run_unchanged_and_learn():
    namespace = {}
    exec(compile(RELEASED_PAGE.read_text(), RELEASED_PAGE, "exec"), namespace)
    seed_hits = np.asarray(namespace["seed_hits"])
    for hits in (np.asarray(namespace["hits"]), np.asarray(namespace["pair_hits"]), *seed_hits):
        assert hits[-1] > 3 * hits[0] > 0
    assert len(np.unique(seed_hits, axis=0)) == 3


class RelationPolicy:
    """Has all five methods, no `init`, and one logit for each relation. It selects the target if it can read it."""

    def prepare(self, params):
        return (), (), params

    def blank(self):
        return ()

    def recall(self, weights, carry):
        return ()

    def observe(self, weights, carry_input, query, state, key):
        return (), ()

    def logits(self, weights, embedding, query, actions, scorer_logits):
        return weights[actions.relation] + 100.0 * (actions.entity == query.target)


class KnownAnswerPolicy(RelationPolicy):
    def __init__(self, graph):
        self.graph = graph

    def logits(self, weights, embedding, query, actions, scorer_logits):
        is_in_range = self.graph.answers.contains(query.known.index_range, actions.entity)
        return 100.0 * (is_in_range | query.known.contains(self.graph, actions.entity))


class HiddenEdgePolicy(RelationPolicy):
    """Prefers any edge to the entity at which a masked edge of the query's relation ends."""

    def logits(self, weights, embedding, query, actions, scorer_logits):
        is_hidden = ~actions.mask & (actions.relation == query.relation)
        return 100.0 * (is_hidden & (actions.entity[:, None] == actions.entity)).any(-1)


@pytest.mark.parametrize("label", ["target", "known answers", "hidden edge"])
def test_rollout_gives_policy_no_label(label, fast_profile):
    case = Case(data=generate_random_dataset(7, 3, 70), hops=2)
    policy = {
        "target": RelationPolicy(),
        "known answers": KnownAnswerPolicy(case.graph),
        "hidden edge": HiddenEdgePolicy(),
    }[label]
    sample = jax.jit(partial(rollout, policy=policy, rules=case.rules, rollouts=20))
    walks = jax.device_get(sample(np.zeros(7, np.float32), case.keys, case.make_task()))
    assert walks.entropy[..., 0].min() > 1
    np.testing.assert_allclose(walks.log_prob, -walks.entropy, atol=1e-5)  # Only a uniform distribution satisfies this.


def test_rollout_rejects_more_hops_than_policy_attends_over(case):
    sample = partial(rollout, policy=case.policy, rules=env.Rules(hops=5), rollouts=2)
    with pytest.raises(InputError, match=r"rules\.hops=5"):
        jax.eval_shape(sample, case.params, case.keys, case.make_task())


class RecurrentPolicy(PairPolicy):
    """Has `blank` but no `recall`. Its logits are a decaying sum of the table's rows along the walk."""

    def blank(self):
        return np.zeros(5, np.float32)

    def observe(self, params, carry, query, state, key):
        carry = 0.5 * carry + params[state.relation]
        return carry, carry


class RecallPolicy(RecurrentPolicy):
    """Computes the same logits through `recall`, without `prepare`."""

    def recall(self, params, carry):
        return 0.5 * carry, params

    def observe(self, params, carry_input, query, state, key):
        _, (decayed_carry, table) = carry_input
        carry = decayed_carry + table[state.relation]
        return carry, carry


@pytest.mark.parametrize(("policy", "decay"), [(PairPolicy(), 0), (RecurrentPolicy(), 0.5), (RecallPolicy(), 0.5)])
def test_rollout_with_optional_methods_omitted(policy, decay, case, fast_profile):
    sample = jax.jit(partial(rollout, policy=policy, rules=case.rules, rollouts=4))
    walks = jax.device_get(sample(PAIR_TABLE, case.keys, case.make_task()))
    for row, walk_index in np.ndindex(walks.entity.shape[:2]):
        query = tuple(case.facts[row].tolist())
        first_step = (walks.relation[row, walk_index, 0], walks.entity[row, walk_index, 0])
        logits = decay * PAIR_TABLE[query[1]] + PAIR_TABLE[first_step[0]]
        relations = [relation for relation, _ in case.oracle.get_legal_actions(query, (first_step,))]
        expected = logits[walks.relation[row, walk_index, 1]] - np.log(np.exp(logits[relations]).sum())
        assert walks.log_prob[row, walk_index, 1] == pytest.approx(expected, abs=1e-5)


def test_reinforce_loss_with_legacy_keys_matches_rollout_with_typed_keys(case, fast_profile):
    options = {"policy": PairPolicy(), "rules": case.rules, "rollouts": 6, "keep": dropout.make_random_dropout(0.3)}
    terms = {"reward": compute_shaped_reward, "advantage": reinforce.normalise_rewards, "entropy_weight": 0.3}

    @jax.jit
    def compute_losses(params, task):
        walks = rollout(params, jax.random.split(jax.random.key(1), len(case.facts)), task, **options)
        legacy_keys = jax.random.split(jax.random.PRNGKey(1), len(case.facts))
        actual = reinforce.reinforce_loss(params, legacy_keys, task, **options, **terms)
        return actual, reinforce.trajectory_loss(task, walks, **terms)

    chex.assert_trees_all_close(*jax.device_get(compute_losses(PAIR_TABLE, case.make_task())))


def test_rollout_without_jit_accepts_numpy_arrays_on_cpu(case):
    task = Task(case.graph, jax.device_get(case.make_task().queries))
    rules = env.Rules(hops=1)
    walks = jax.device_get(rollout(0 * PAIR_TABLE, case.keys, task, policy=PairPolicy(), rules=rules, rollouts=4))
    assert walks.entropy.max() > 0
    np.testing.assert_allclose(walks.log_prob, -walks.entropy, atol=1e-5)


INVALID_CALLS = {
    "make_query of a batch": ("head", lambda x: env.make_query(x.graph, x.task.queries.head, x.query.relation)),
    "make_query of a float": ("relation", lambda x: env.make_query(x.graph, x.query.head, 0.0)),
    "reset of a batch": ("head", lambda x: env.reset(x.task.queries, x.rules)),
    "actions of a batch": ("head", lambda x: env.actions(x.graph, x.task.queries, x.state, x.rules)),
    "step with a float": ("action_index", lambda x: env.step(x.graph, x.state, 1.0, x.rules)),
    "rollout of one query": ("head", lambda x: x.rollout(x.keys, x.task._replace(queries=x.query))),
    "rollout with one key": ("keys", lambda x: x.rollout(x.keys[0], x.task)),
    "rollout with one legacy key": ("keys", lambda x: x.rollout(jax.random.PRNGKey(0), x.task)),
    "reinforce_loss with too few keys": ("keys", lambda x: x.reinforce_loss(x.keys[:2], x.task)),
    "reinforce_loss with a reward for each hop": (
        "rewards",
        lambda x: x.reinforce_loss(x.keys, x.task, reward=lambda query, walk, logit: walk.entropy),
    ),
    "reinforce_loss with a scalar advantage": (
        "advantages",
        lambda x: x.reinforce_loss(x.keys, x.task, advantage=jnp.mean),
    ),
    "exact_last_hop_loss of one query": (
        "log_prob",
        lambda x: exact_last_hop_loss(jax.tree.map(lambda leaf: leaf[0], x.rollout(x.keys, x.task))),
    ),
    "beam_search of one query": ("head", lambda x: x.beam_search(x.task._replace(queries=x.query))),
    "entity_scores of another graph": (
        "log_probs",
        lambda x: entity_scores(x.graph.replace(widths=(64,)), x.beam_search(x.task)),
    ),
    "best_paths of a vector": ("answers", lambda x: best_paths(x.graph, x.beam_search(x.task), np.arange(4), 1)),
}


class ValidArguments:
    """Valid arguments, and the batch functions with their static arguments bound."""

    def __init__(self, keys, task):
        self.keys, self.task, self.graph = keys, task, task.graph
        self.rules = env.Rules(hops=1)
        self.query = jax.tree.map(lambda leaf: leaf[0], task.queries)
        self.state = env.reset(self.query, self.rules)
        options = {"policy": PairPolicy(), "rules": self.rules}
        self.rollout = partial(rollout, PAIR_TABLE, rollouts=2, **options)
        self.reinforce_loss = partial(reinforce.reinforce_loss, PAIR_TABLE, rollouts=2, **options)
        self.beam_search = partial(beam_search, PAIR_TABLE, beam=2, **options)


@pytest.mark.parametrize(("name", "call"), INVALID_CALLS.values(), ids=INVALID_CALLS)
def test_pure_function_names_argument_with_invalid_shape_or_dtype(name, call, case, fast_profile):
    with pytest.raises(AssertionError, match=f"`{name}`"):
        jax.eval_shape(lambda keys, task: call(ValidArguments(keys, task)), case.keys, case.make_task())


def test_update_under_vmap_over_seeds_and_hyperparameters_traces_once(case, fast_profile):
    optimiser = make_optimiser(TrainingConfig())
    world, batch = World(case.graph), Batch(*case.facts.T, np.zeros(len(case.facts), np.int32))

    def loss_fn(entropy_weight, variables, world, batch, key):
        queries = jax.vmap(partial(env.make_query, world.graph))(batch.head, batch.relation, batch.target)
        loss, metrics = reinforce.reinforce_loss(
            variables["params"],
            jax.random.split(key, len(batch.head)),
            Task(world.graph, queries),
            policy=RelationPolicy(),
            rules=case.rules,
            rollouts=16,
            reward=lambda query, walk, scorer_logit: (walk.relation == 1).mean(),
            entropy_weight=entropy_weight,
        )
        return loss, Report(metrics, {})

    def step(state, seed, learning_rate, entropy_weight):
        loss = partial(loss_fn, entropy_weight)
        return update(state, jax.random.key(seed), world, batch, learning_rate, loss=loss, optimiser=optimiser)[0]

    def train(step_fn, state, *hyperparameters):
        for _ in range(30):
            state = step_fn(state, *hyperparameters)
        return np.asarray(state.variables["params"])

    state = start({"params": np.zeros(5, np.float32)}, optimiser)
    hyperparameters = (np.arange(3), np.array([0.1, 0.2, 0.0]), np.array([0.0, 0.01, 0.0]))
    stacked_state = jax.device_put(jax.tree.map(lambda leaf: np.stack([leaf] * 3), state))
    params = train(jax.jit(jax.vmap(chex.assert_max_traces(step, n=1))), stacked_state, *hyperparameters)
    assert params[:2].argmax(-1).tolist() == [1, 1]
    assert not params[2].any()
    single_params = train(jax.jit(step), state, *(values[1] for values in hyperparameters))
    np.testing.assert_allclose(single_params, params[1], atol=1e-3)
