"""The defaults of the training options, as `gmh train --help` shows them.

`gmh_jax.defaults` needs a graph to resolve them, so this table records where it overrides the dataclass defaults.
tests/cli/test_help.py checks the table against `resolve_settings`.
"""

from collections.abc import Iterable

from gmh_jax.config import (
    SCORER_PREFIX,
    SCORERS,
    WALKERS,
    FlowConfig,
    ScorerConfig,
    Settings,
    TrainingConfig,
    WalkerConfig,
    get_options,
)
from gmh_jax.errors import format_list

FROM_GRAPH = "from the graph"

_COMMON_FIELDS = get_options(Settings) | get_options(TrainingConfig)
_FIELDS_BY_MODEL = {
    **dict.fromkeys(WALKERS, _COMMON_FIELDS | get_options(WalkerConfig)),
    "flow": _COMMON_FIELDS | get_options(FlowConfig),
    **dict.fromkeys(SCORERS, _COMMON_FIELDS | get_options(ScorerConfig)),
}
BUDGET_DEPENDENT_OPTIONS = ("dim", "state_dim", "rollouts", "beam", "readout", "validations")
"""Options with a fixed default that `max_minutes` can change."""


def _mark_from_graph(*names: str) -> dict[str, object]:
    return dict.fromkeys(names, FROM_GRAPH)


_COMMON = _mark_from_graph("epochs", "batch_size")
_WALKER = _COMMON | _mark_from_graph("hops", "hide_mirrors", "action_dropout_rate", "readout_queries")
_WALKER |= {"learning_rate": 0.01, "fold_fraction": 0.2}
_LSTM_WALKER = _WALKER | {
    "policy": "lstm",
    "first_input": "start",
    "global_knowledge": "none",
    "max_loops": 0,
    "folds": 0,
    "entropy_weight": FROM_GRAPH,
}
_FLOW = _COMMON | _mark_from_graph(
    "hops", "frontier", "edges", "widen", "hide_pairs", "hide_mirrors", "learning_rate", "weight_decay", "vote_edges"
)
_SCORER = _COMMON | _mark_from_graph("dim", "negatives", "sparse_updates") | {"validations": 4, "clip": 0.0}
_MULTIPLICATIVE_SCORER = _SCORER | _mark_from_graph("learning_rate", "regularisation", "dropout")
_OVERRIDES: dict[str, dict[str, object]] = {
    "gmh": _WALKER
    | _mark_from_graph("folds", "hide_pairs")
    | {"sampler": "guided", "action_dropout": "none", "max_loops": 1, "discount": 0.7}
    | {"merge_paths": True, "readout": True},
    "multihop": _LSTM_WALKER
    | _mark_from_graph("entity_dim", "embedding_dropout")
    | {"reward": "shaped", "action_dropout": "random"},
    "minerva": _LSTM_WALKER | {"learning_rate": FROM_GRAPH, "action_dropout": "none", "advantage": "moving_average"},
    "flow": _FLOW | {"pretrained": True, "clip": 2.0, "validations": 4},
    "transe": _SCORER | {"learning_rate": 0.01, "dropout": 0.2, "hide_head": True},
    "distmult": _MULTIPLICATIVE_SCORER,
    "complex": _MULTIPLICATIVE_SCORER | _mark_from_graph("relation_weight"),
    "conve": _MULTIPLICATIVE_SCORER | _mark_from_graph("loss", "hide_head"),
}


def get_defaults(name: str) -> dict[str, object]:
    """Returns the default of the option `name`, or FROM_GRAPH, for each model that uses the option.

    The keys for a `scorer_` option are the auxiliary scorers. For `scorer_validations`, they are the models that have
    an auxiliary scorer.
    """
    if name == "scorer_validations":
        return {"gmh": 4, "multihop": 4, "flow": 2}
    if name.startswith(SCORER_PREFIX):
        defaults = get_defaults(name.removeprefix(SCORER_PREFIX))
        return {scorer: defaults[scorer] for scorer in SCORERS}
    return {
        model: _OVERRIDES[model].get(name, fields[name].default)
        for model, fields in _FIELDS_BY_MODEL.items()
        if name in fields
    }


def format_defaults(name: str) -> str:
    """Returns the defaults of the option `name`, such as "5 for walkers; 2 for flow; 0 for scorers"."""
    models_by_default: dict[str, list[str]] = {}
    for model, default in get_defaults(name).items():
        models_by_default.setdefault(format_value(default), []).append(model)
    if len(models_by_default) == 1:
        text = next(iter(models_by_default))
    else:
        text = "; ".join(f"{default} for {format_models(models)}" for default, models in models_by_default.items())
    return text + (" (--max_minutes can change it)" if name in BUDGET_DEPENDENT_OPTIONS else "")


def format_models(models: Iterable[str]) -> str:
    """Returns `models` as a list in which a complete family is abbreviated, such as "walkers and flow"."""
    names = list(models)
    for family, members in (("walkers", WALKERS), ("scorers", SCORERS)):
        if set(members) <= set(names):
            names = list(dict.fromkeys(family if name in members else name for name in names))
    return format_list(names, "and")


def format_value(value: object) -> str:
    """Returns `value` as it is written in a flag."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)
