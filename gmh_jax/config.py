"""The settings of a run, as frozen dataclasses that declare each option's help text and valid values.

Run directories store these fields by name, and an older run gets the dataclass default of a field that it lacks. New
runs take many values from `gmh_jax.defaults` instead. Help texts write the names of other options in backticks.
"""

import dataclasses
import math
import numbers
import re
from dataclasses import dataclass
from typing import Any

from gmh_jax.errors import InputError, format_option

SCORERS = ("transe", "distmult", "complex", "conve")
WALKERS = ("gmh", "multihop", "minerva")
PRETRAINED = "pretrained"
"""The name of the packaged flow model as a run, and its `Settings.preset`."""
MODELS = (*WALKERS, "flow", *SCORERS)
PRETRAINED_DIM = 32
"""The size of a relation's vector in flow's encoder, and of an entity's state in the packaged model."""
VOTE_HOPS = 3
"""The length of the path of a nearest-neighbour vote. A flow model with fewer hops has no votes."""
EXECUTION_MODES = ("auto", "cpu", "accelerator")
CUSTOMISABLE_OPTIONS = ("policy", "reward")
MAX_QUERIES = 20_000
"""The default number of queries that a completion searches."""
MAX_SEARCHES = 32
"""The default number of searches for each condition of a pattern."""
SERVER_HOST, SERVER_PORT = "127.0.0.1", 8000
SCORER_PREFIX = "scorer_"
"""Starts the name of each option of an auxiliary scorer."""


def define_option(
    default: Any, help: str, *, choices: tuple[str, ...] = (), minimum: float = 0, maximum: float = math.inf
) -> Any:
    """Returns a dataclass field that users can set: to one of `choices`, or from `minimum` to `maximum` inclusive."""
    metadata = {"help": help, "choices": choices, "minimum": minimum, "maximum": maximum}
    return dataclasses.field(default=default, metadata=metadata)


# One flag sets each of these options in several config classes, so they share the help text and the range.


def _define_hops() -> Any:
    return define_option(3, "Maximum number of hops in a path (S in the GMH paper).", minimum=1, maximum=16)


def _define_dim(default: int) -> Any:
    return define_option(default, "Dimension of an embedding, or of a node state in flow.", minimum=2, maximum=4096)


def _define_dropout() -> Any:
    return define_option(0.0, "Dropout rate inside the network.", maximum=0.95)


def _define_hide_head(default: bool) -> Any:
    return define_option(default, "Exclude a query's own entity as its answer, unless the relation has such facts.")


def _define_hide_pairs() -> Any:
    help = "Fraction of training queries that hide every fact between their head and tail."
    return define_option(0.0, help, maximum=1)


def _define_hide_mirrors() -> Any:
    help = "Fraction of training queries that also hide their fact's reverse, inverse or duplicate."
    return define_option(0.0, help, maximum=1)


@dataclass(frozen=True)
class TrainingConfig:
    """The optimisation of one model's weights."""

    epochs: int = define_option(10, "Maximum number of passes over the training queries.", minimum=1, maximum=1_000_000)
    batch_size: int = define_option(128, "Number of queries in one update.", minimum=1, maximum=65_536)
    learning_rate: float = define_option(0.003, "Peak learning rate of Adam.")
    schedule: str = define_option("cosine", "Learning rate schedule.", choices=("cosine", "constant"))
    weight_decay: float = define_option(0.0, "Decoupled weight decay.")
    clip: float = define_option(5.0, "Maximum gradient norm; 0 disables clipping.")
    precision: str = define_option(
        "float32",
        "Data type of the operands of matrix products in training. Accumulation stays float32.",
        choices=("float32", "bfloat16"),
    )
    validations: int = define_option(
        10, "Number of validations, evenly spaced over the training.", minimum=1, maximum=100_000
    )
    patience: int = define_option(5, "Stop after this many validations without improvement; 0 disables early stopping.")


@dataclass(frozen=True)
class ScorerConfig:
    """An embedding scorer and its loss."""

    name: str = "complex"
    dim: int = _define_dim(200)
    loss: str = define_option(
        "softmax",
        "Softmax cross-entropy per fact, or sigmoid cross-entropy per query and entity.",
        choices=("softmax", "sigmoid"),
    )
    negatives: int = define_option(
        0, "Number of negative entities sampled for a softmax batch; 0 uses all entities.", maximum=1_000_000
    )
    sparse_updates: bool = define_option(
        False, "With `negatives`, update only the entity embeddings that a batch reads."
    )
    regularisation: float = define_option(0.0, "Weight of the cubic (N3) penalty on a fact's embeddings.")
    relation_weight: float = define_option(0.0, "Weight of the relation prediction loss of distmult and complex.")
    label_smoothing: float = define_option(0.1, "Label smoothing of the sigmoid loss.", maximum=1)
    dropout: float = _define_dropout()
    hide_head: bool = _define_hide_head(False)

    def samples_negatives(self, num_entities: int) -> bool:
        """Returns whether the loss ranks each target against a sample of the `num_entities` entities."""
        return self.loss == "softmax" and 0 < self.negatives < num_entities


@dataclass(frozen=True)
class WalkerConfig:
    """The environment, policy, exploration, objective and search of GMH, MultiHop and MINERVA."""

    hops: int = _define_hops()
    max_loops: int = define_option(
        2, "Number of consecutive self-loops that terminate a walk (N in the GMH paper); 0 for no limit.", maximum=16
    )
    bandwidth: int = define_option(
        500, "Maximum number of edges kept per entity, by their targets' PageRank.", minimum=1, maximum=100_000
    )
    hide_head: bool = _define_hide_head(True)
    hide_pairs: float = _define_hide_pairs()
    hide_mirrors: float = _define_hide_mirrors()
    dim: int = _define_dim(64)
    entity_dim: int = define_option(0, "Dimension of the policy's entity embeddings; 0 omits them.", maximum=4096)
    policy: str = define_option(
        "attention",
        "The policy network: GMH's, the stacked LSTM of MultiHop and MINERVA, or a custom one to import.",
        choices=("attention", "lstm"),
    )
    layers: int = define_option(1, "Number of layers of the lstm policy.", minimum=1, maximum=8)
    state_dim: int = define_option(64, "Dimension of a layer of the lstm policy.", minimum=2, maximum=4096)
    embedding_dropout: float = define_option(0.0, "Dropout rate of the policy's embeddings.", maximum=0.95)
    local_knowledge: bool = define_option(True, "Use the policy network. Without it, only the scorer ranks actions.")
    attention: bool = define_option(True, "Attend over the LSTM's states (Eq. 1). Without it, use the last state.")
    first_input: str = define_option("query", "The relation in the LSTM's first input.", choices=("query", "start"))
    activation: str = define_option("relu", "The activation function in Eq. 2.", choices=("relu", "softmax"))
    skip_inputs: bool = define_option(True, "Also feed the last state, the entity and the query relation into Eq. 2.")
    revisit_penalty: float = define_option(
        3.0, "Initial value of a learned penalty on revisiting an entity; 0 omits it."
    )
    dropout: float = _define_dropout()
    global_knowledge: str = define_option(
        "logit",
        "The form in which the scorer enters the policy (Eq. 3). A sum with log_sigmoid multiplies the probabilities.",
        choices=("sigmoid", "logit", "log_sigmoid", "none"),
    )
    aggregator: str = define_option(
        "sum", "The operation that combines local and global knowledge.", choices=("product", "sum")
    )
    learn_gate: bool = define_option(True, "Learn a scale and a shift of the scorer's logit for each relation.")
    folds: int = define_option(
        5,
        "Number of folds. A training query uses a scorer that was not trained on its fold; 0 uses the full scorer.",
        maximum=20,
    )
    fold_fraction: float = define_option(
        1.0,
        "Maximum fraction of a relation's known facts in one fold. The policy trains only on the facts of the folds.",
        minimum=0.001,
        maximum=1,
    )
    sampler: str = define_option(
        "policy",
        "Training walks are sampled from the policy, or are guided towards the target and weighted by importance.",
        choices=("policy", "guided"),
    )
    action_dropout: str = define_option(
        "differentiated",
        "The probability of keeping an action in training follows sigmoid(logit) (Eq. 4), follows"
        " sigmoid(sigmoid(logit)), is constant, or is 1.",
        choices=("differentiated", "literal", "random", "none"),
    )
    action_dropout_rate: float = define_option(
        0.5, "Probability of dropping an action, before the scorer's guidance.", maximum=1
    )
    action_dropout_guidance: float = define_option(
        0.1, "Fraction by which a scorer probability of 1 lowers `action_dropout_rate`.", maximum=1
    )
    rollouts: int = define_option(20, "Number of walks sampled per training query.", minimum=1, maximum=1024)
    reward: str = define_option(
        "hit",
        "The reward is 1 at the target, and elsewhere 0 (hit) or the scorer's probability (shaped). A custom one is a"
        " function to import.",
        choices=("hit", "shaped"),
    )
    discount: float = define_option(
        1.0, "Factor for each edge of a walk, on its reward and on its priority to be shown.", minimum=0.01, maximum=1
    )
    advantage: str = define_option(
        "normalised",
        "A walk's weight in Eq. 6: its reward, its reward divided by the query's mean reward, or its reward minus a"
        " baseline, which is the mean of the query's other walks or a moving average.",
        choices=("reward", "normalised", "leave_one_out", "moving_average"),
    )
    baseline_rate: float = define_option(0.05, "Weight of each batch in the moving average baseline.", maximum=1)
    objective: str = define_option(
        "reinforce",
        "REINFORCE (Eq. 6), or the log-probability of the target, summed exactly over the last hop.",
        choices=("reinforce", "exact_last_hop"),
    )
    entropy_weight: float = define_option(0.0, "Weight of the entropy bonus.")
    beam: int = define_option(128, "Beam width: the number of paths kept at each hop.", minimum=1, maximum=16_384)
    merge_paths: bool = define_option(False, "Merge the paths of a beam that reach the same entity in the same hop.")
    readout: bool = define_option(False, "Correct each answer's log-probability by a learned score of its walks.")
    readout_queries: int = define_option(
        20_000, "Maximum number of training queries that `readout` is fitted to.", minimum=1, maximum=1_000_000
    )
    merge: str = define_option(
        "sum", "The reduction of an answer's path probabilities to its score.", choices=("sum", "max")
    )


@dataclass(frozen=True)
class FlowConfig:
    """The size, search budgets and loss of flow."""

    hops: int = _define_hops()
    dim: int = _define_dim(32)
    frontier: int = define_option(
        128, "Maximum number of entities kept after a hop, in training.", minimum=1, maximum=1_000_000
    )
    edges: int = define_option(
        512, "Maximum number of edges followed in a hop, in training.", minimum=1, maximum=10_000_000
    )
    widen: int = define_option(4, "Factor on `frontier` and `edges` at inference.", minimum=1, maximum=64)
    hide_pairs: float = _define_hide_pairs()
    hide_mirrors: float = _define_hide_mirrors()
    mass_weight: float = define_option(0.5, "Weight of the loss on the walk probability that reaches the target.")
    pretrained: bool = define_option(
        False, "Start from the pretrained model, which adds the graph's rules and statistics to the inputs."
    )
    vote_edges: int = define_option(
        0,
        "With `pretrained` and three or more `hops`, the maximum number of edges followed to entities that resemble the"
        " head, which vote for their answers; 0 disables voting.",
        maximum=1_000_000,
    )


@dataclass(frozen=True)
class Settings:
    """Everything that determines a run, apart from its data."""

    training: TrainingConfig
    walker: WalkerConfig | None = None
    flow: FlowConfig | None = None
    scorer: ScorerConfig | None = None
    scorer_training: TrainingConfig | None = None  # Set if `scorer` is auxiliary to a walker or to flow.
    scorer_digest: str | None = None  # The hash of the scorer's weights, if they come from another run.
    model: str = define_option("gmh", "The model to train.", choices=MODELS)
    preset: str = define_option(
        "auto", "Take the defaults from the graph's statistics, or from the papers.", choices=("auto", "paper")
    )
    seed: int = define_option(0, "Seed of all random number generation.", maximum=2**31 - 1)
    max_minutes: float = define_option(0.0, "Time budget of the whole command, in minutes; 0 for no limit.")
    directions: str = define_option(
        "both", "Train on tail and head queries, or only on tail queries.", choices=("both", "tail")
    )

    @property
    def folds(self) -> int:
        """The number of fold copies of the scorer that are trained."""
        return self.walker.folds if self.walker and self.scorer_training else 0

    @property
    def accepts_new_relations(self) -> bool:
        """Whether the model computes weights for a relation that it was not trained on."""
        return self.flow is not None and self.flow.pretrained

    @property
    def hide_mirrors(self) -> float:
        """The fraction of training queries whose mirrors are hidden. It is 0 for a scorer."""
        config = self.walker or self.flow
        return config.hide_mirrors if config else 0.0


def get_options(config_class: type) -> dict[str, dataclasses.Field]:
    """Returns the fields of `config_class` that users can set, by name."""
    return {field.name: field for field in dataclasses.fields(config_class) if field.metadata}


def get_all_options() -> dict[str, dataclasses.Field]:
    """Returns every option by its public name. Those of an auxiliary scorer have the prefix `scorer_`."""
    config_classes = (Settings, TrainingConfig, WalkerConfig, FlowConfig, ScorerConfig)
    options = {name: field for config_class in config_classes for name, field in get_options(config_class).items()}
    scorer_options = get_options(ScorerConfig) | get_options(TrainingConfig)
    return options | {SCORER_PREFIX + name: field for name, field in scorer_options.items()}


def validate_option(name: str, field: dataclasses.Field, value: Any) -> Any:
    """Returns `value` converted to the type of `field`.

    Raises:
      InputError: `value` has another type or is out of range. The message calls the option `name`.
    """
    value_type: type = type(field.default)
    if value_type is bool:
        is_valid = isinstance(value, bool)
        expected = "true or false"
    elif value_type is str:
        is_valid = value in field.metadata["choices"]
        expected = "one of " + ", ".join(field.metadata["choices"])
        if field.name in CUSTOMISABLE_OPTIONS:
            is_valid = is_valid or is_custom(value)
            expected += ", or module:name"
    else:
        minimum, maximum = field.metadata["minimum"], field.metadata["maximum"]
        number_type = numbers.Integral if value_type is int else numbers.Real
        is_number = isinstance(value, number_type) and not isinstance(value, bool)
        is_valid = is_number and minimum <= value <= maximum and math.isfinite(value)
        expected = "an integer" if value_type is int else "a number"
        expected += f" of at least {minimum}" if maximum == math.inf else f" from {minimum} to {maximum}"
    if not is_valid:
        raise InputError(f"{format_option(name)} must be {expected}, not {value!r}.")
    return value_type(value)


def is_custom(value: object) -> bool:
    """Returns whether `value`, of one of CUSTOMISABLE_OPTIONS, is the module:name of a user's object."""
    return isinstance(value, str) and re.fullmatch(r"[^:]+:[^:]+", value) is not None


def get_image_shape(dim: int) -> tuple[int, int]:
    """Returns the (rows, columns) closest to a square into which ConvE reshapes an embedding of `dim` values."""
    row_count = max(divisor for divisor in range(1, math.isqrt(dim) + 1) if dim % divisor == 0)
    return row_count, dim // row_count
