"""GMH, MultiHop and MINERVA as one `Model`: it turns a WalkerConfig into the arguments of the pure functions."""

from dataclasses import dataclass
from functools import partial, reduce
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.config import WalkerConfig, is_custom
from gmh_jax.errors import InputError
from gmh_jax.graph import Graph, sample_mirror_hiding, sample_pair_hiding
from gmh_jax.model import (
    MASKED_SCORE,
    Batch,
    Paths,
    Report,
    SearchResult,
    SizeOptions,
    Variables,
    World,
    count_dense_parameters,
)
from gmh_jax.ops.assertions import disable_assertions
from gmh_jax.ops.dropout import apply_dropout
from gmh_jax.ops.profile import get_profile
from gmh_jax.ops.tables import estimate_dot_rows_size
from gmh_jax.walker import dropout, env, reinforce
from gmh_jax.walker.adapter import PolicyAdapter, PyTree, count_elements
from gmh_jax.walker.beam import Beam, beam_search, best_paths, entity_scores
from gmh_jax.walker.ends import WalkEnds, collect_ends
from gmh_jax.walker.exact import exact_last_hop_loss
from gmh_jax.walker.hop import Task, remove_labels
from gmh_jax.walker.layers import TABLE_NAMES, get_action_size
from gmh_jax.walker.lstm import LstmPolicy
from gmh_jax.walker.policy import GmhPolicy, TrainablePolicy
from gmh_jax.walker.readout import correct_scores, init_readout
from gmh_jax.walker.reward import RewardFn, compute_hit_reward, compute_shaped_reward, discount_reward
from gmh_jax.walker.rollout import Trajectories, rollout

_MAX_ACTION_SIZE = 256
"""A custom policy's embedding that is larger than this is assumed to be a row of logits, which actions only index."""
_MIN_GUIDED_MEAN_REWARD = 1e-4
"""A target that is less probable than this cannot rank well, so its query's gradient is scaled down."""


@dataclass(frozen=True, eq=False)
class WalkerModel:
    """A walker, as `gmh_jax.model.Model` describes it.

    Models are equal if their configs are equal and their custom objects are identical, so those need not be hashable.

    Attributes:
      config: the options. Its `policy` and `reward` may be "module:name", which the caller resolves.
      custom_policy: replaces the built-in policy. Its parameters may be any pytree of float arrays.
      custom_reward: replaces the built-in reward. Only `loss` needs it.
    """

    config: WalkerConfig
    custom_policy: TrainablePolicy | None = None
    custom_reward: RewardFn | None = None
    has_paths: ClassVar[bool] = True
    is_inductive: ClassVar[bool] = False
    has_separable_loss: ClassVar[bool] = True
    size_options: ClassVar[SizeOptions] = SizeOptions(
        weights=("dim", "entity_dim"), training=("rollouts", "bandwidth"), search=("beam", "bandwidth")
    )

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._get_identity() == other._get_identity()

    def __hash__(self) -> int:
        return hash(self._get_identity())

    @property
    def policy(self) -> TrainablePolicy:
        """The custom policy, or else the built-in one that `config.policy` names."""
        if self.custom_policy is not None:
            return self.custom_policy
        _require_builtin("policy", self.config.policy)
        return LstmPolicy(self.config) if self.config.policy == "lstm" else GmhPolicy(self.config)

    @property
    def reward(self) -> RewardFn:
        """The custom reward, or else the built-in one that `config.reward` names."""
        if self.custom_reward is not None:
            return self.custom_reward
        _require_builtin("reward", self.config.reward)
        return compute_shaped_reward if self.config.reward == "shaped" else compute_hit_reward

    @property
    def rules(self) -> env.Rules:
        return env.Rules(self.config.hops, self.config.max_loops, self.config.hide_head)

    def init(self, key: Array, world: World) -> Variables:
        variables = {"params": self.policy.init(key, world.graph)}
        if self.config.advantage == "moving_average":
            variables["baseline"] = jnp.zeros((), jnp.float32)
        if self.config.readout:
            variables["readout"] = init_readout(jax.random.fold_in(key, 1), world.graph)
        return variables

    def sample_walks(self, variables: Variables, world: World, batch: Batch, key: Array) -> tuple[Task, Trajectories]:
        """Samples the walks that `loss` trains on."""
        config = self.config
        queries = self._make_training_queries(world.graph, batch, key)
        rate, guidance = config.action_dropout_rate, config.action_dropout_guidance
        keep = {
            "differentiated": dropout.make_differentiated_dropout(rate, guidance),
            "literal": dropout.make_literal_dropout(rate, guidance),
            "random": dropout.make_random_dropout(rate),
            "none": None,
        }[config.action_dropout]
        rollout_key, relation_key, entity_key = jax.random.split(key, 3)
        dropout_keys = {"relation": relation_key, "entity": entity_key}
        params = _apply_embedding_dropout(variables["params"], dropout_keys, config.embedding_dropout)
        # Keys derive from the query and not from its index, so they do not depend on how the batch is sliced.
        derive_key = jax.vmap(lambda *fact: reduce(jax.random.fold_in, fact, rollout_key))
        keys = derive_key(batch.head, batch.relation, batch.target)
        task = _make_task(world, queries, batch.fold, config.rollouts)
        guided = config.sampler == "guided"
        return task, rollout(
            params, keys, task, policy=self.policy, rules=self.rules, rollouts=config.rollouts, keep=keep, guided=guided
        )

    def loss(self, variables: Variables, world: World, batch: Batch, key: Array) -> tuple[Array, Report]:
        config = self.config
        baseline = variables.get("baseline", 0.0)
        min_mean = _MIN_GUIDED_MEAN_REWARD if config.sampler == "guided" else None
        advantages: dict[str, reinforce.AdvantageFn] = {
            "reward": reinforce.use_raw_rewards,
            "normalised": partial(reinforce.normalise_rewards, min_mean=min_mean),
            "leave_one_out": reinforce.subtract_leave_one_out_mean,
            "moving_average": partial(reinforce.subtract_baseline, baseline=baseline),
        }
        task, walks = self.sample_walks(variables, world, batch, key)
        reward = discount_reward(self.reward, config.discount, world.graph.self_loop)
        loss, metrics = reinforce.trajectory_loss(
            task, walks, reward, advantages[config.advantage], config.entropy_weight
        )
        if config.objective == "exact_last_hop":
            loss = exact_last_hop_loss(walks, config.entropy_weight)
        next_baseline = baseline + config.baseline_rate * (metrics["reward"] - baseline)
        return loss, Report(metrics, {"baseline": next_baseline} if "baseline" in variables else {})

    def select_sparse_rows(self, world: World, batch: Batch, key: Array) -> None:
        """Returns None: the entities that a batch reads are not known before its rollout."""

    @disable_assertions()
    def search(
        self, variables: Variables, world: World, head: Array, relation: Array, hide_known: Array
    ) -> SearchResult[Beam]:
        graph = world.graph
        queries = jax.vmap(partial(env.make_query, graph, hide_known=hide_known, hide_mirrors=False))(head, relation)
        task = _make_task(world, queries, jnp.zeros_like(head), self.config.beam)
        beam, scores = self._search_task(variables, task)
        if self.config.readout:
            scores = jax.vmap(partial(correct_scores, variables["readout"]))(scores, collect_ends(task, beam, scores))
        return SearchResult(scores, beam)

    @disable_assertions()
    def search_training_ends(self, variables: Variables, world: World, batch: Batch, key: Array) -> WalkEnds:
        """Searches for each query of `batch` as if its fact were unknown, to train the readout on the result."""
        task = _make_task(world, self._make_training_queries(world.graph, batch, key), batch.fold, self.config.beam)
        return collect_ends(task, *self._search_task(variables, task))

    @disable_assertions()
    def trace_paths(self, world: World, trace: Beam, answers: Array, count: int) -> Paths:
        return best_paths(world.graph, trace, answers, count, self.config.discount)

    def estimate_loss_bytes(self, world: World) -> int:
        return self.config.rollouts * (self.config.hops + 1) * self._estimate_walker_bytes(world.graph)

    def estimate_search_bytes(self, world: World) -> int:
        return self.config.beam * self._estimate_walker_bytes(world.graph) + 16 * world.graph.num_entities

    def count_multiplications(self, variables: Variables, world: World) -> tuple[int, int]:
        """Assumes that the walkers of a query share only their first hop, and that only TABLE_NAMES are lookups."""
        params = variables["params"]
        dense_count = (
            count_dense_parameters(params, TABLE_NAMES) if isinstance(params, dict) else count_elements(params)
        )
        later_hops = self.config.hops - 1
        return dense_count * (1 + self.config.rollouts * later_hops), dense_count * (1 + self.config.beam * later_hops)

    def _make_training_queries(self, graph: Graph, batch: Batch, key: Array) -> env.Query:
        config = self.config

        def make_query(head: Array, relation: Array, target: Array) -> env.Query:
            hide_mirrors = sample_mirror_hiding(key, head, target, config.hide_mirrors)
            hide_pair = sample_pair_hiding(key, head, target, config.hide_pairs) if config.hide_pairs else None
            return env.make_query(graph, head, relation, target, hide_mirrors=hide_mirrors)._replace(
                hide_pair=hide_pair
            )

        return jax.vmap(make_query)(batch.head, batch.relation, batch.target)

    def _search_task(self, variables: Variables, task: Task) -> tuple[Beam, Array]:
        """Returns the beam, and the log-probabilities [queries, entities] of its ends."""
        config, graph, queries = self.config, task.graph, task.queries
        beam = beam_search(
            variables["params"],
            task,
            policy=self.policy,
            rules=self.rules,
            beam=config.beam,
            merge_paths=config.merge_paths,
        )
        scores = entity_scores(graph, beam, config.merge)
        if config.hide_head:
            # A walker whose actions are all masked takes the self-loop, and so may end on the head.
            head_index = (jnp.arange(len(scores)), queries.head)
            head_scores = jnp.where(graph.is_reflexive[queries.relation], scores[head_index], MASKED_SCORE)
            scores = scores.at[head_index].set(head_scores)
        return beam, scores

    def _get_identity(self) -> tuple[WalkerConfig, int, int]:
        return self.config, id(self.custom_policy), id(self.custom_reward)

    def _estimate_walker_bytes(self, graph: Graph) -> int:
        """Returns the approximate size of one walker's carries, activations and action arrays in one hop."""
        config, width = self.config, graph.widths[-1]
        if self.custom_policy is not None:
            return 4 * (_estimate_custom_policy_size(self.custom_policy, graph, self.rules) + 3 * width)
        if config.policy == "lstm":
            activation_size = 10 * config.layers * config.state_dim
        else:
            activation_size = (2 * config.hops + 8) * get_action_size(config)
        table_shapes = ((graph.self_loop + 2, config.dim), (graph.num_entities, config.entity_dim))
        scoring_size = sum(estimate_dot_rows_size(*shape, width) for shape in table_shapes)
        return 4 * (activation_size + 3 * width + scoring_size)


def _require_builtin(option: str, value: str) -> None:
    if is_custom(value):
        raise InputError(
            f"config.{option} is {value!r}, but custom_{option} is None. Pass that object as"
            f" WalkerModel(config, custom_{option}=...)."
        )


def _apply_embedding_dropout(params: PyTree, keys: dict[str, Array], rate: float) -> PyTree:
    """Applies dropout to the arrays `params[name]` that exist, for each name in `keys`.

    One mask serves the whole batch, so that walkers with the same history still share their computation.
    """
    if not isinstance(params, dict):
        return params
    return params | {
        name: apply_dropout(key, params[name], rate)
        for name, key in keys.items()
        if getattr(params.get(name), "ndim", 0) and params[name].size
    }


def _make_task(world: World, queries: env.Query, member_index: Array, walkers_per_query: int) -> Task:
    if world.ensemble is None:
        return Task(world.graph, queries)
    action_count = walkers_per_query * world.graph.widths[0]
    scorer_logits = world.ensemble.compute_logits(queries.head, queries.relation, member_index, action_count)
    return Task(world.graph, queries, scorer_logits)


@disable_assertions()
def _estimate_custom_policy_size(policy: TrainablePolicy, graph: Graph, rules: env.Rules) -> int:
    """Returns the approximate number of floats for one walker, assuming an LSTM's ratio of activations to outputs."""
    adapter = PolicyAdapter(policy)

    def observe_once(graph: Graph) -> tuple[PyTree, PyTree]:
        weights = adapter.prepare(policy.init(jax.random.key(0), graph))
        query = remove_labels(env.make_query(graph, jnp.array(0), jnp.array(0)))
        carry = adapter.blank()
        recalled = adapter.recall(weights.recall, carry)
        return adapter.observe(weights.observe, carry, recalled, query, env.reset(query, rules), None)

    carry_size, embedding_size = map(count_elements, jax.eval_shape(observe_once, graph))
    # Degree buckets hold the action embeddings of only one chunk of walkers at a time.
    action_size = 0 if get_profile().dynamic_control_flow else min(embedding_size, _MAX_ACTION_SIZE)
    return 5 * (carry_size + embedding_size) + graph.widths[-1] * action_size
