"""The published settings: GMH's (Section 4.1), and those in the released code of MultiHop and MINERVA."""

from typing import Any

from gmh_jax.data.statistics import GraphStatistics

PAPER_SCORER = "conve"

_BASELINE = {"policy": "lstm", "first_input": "start", "global_knowledge": "none", "max_loops": 0, "folds": 0}
BASELINE_OPTIONS: dict[str, dict[str, Any]] = {
    "multihop": _BASELINE | {"reward": "shaped", "action_dropout": "random"},
    "minerva": _BASELINE | {"reward": "hit", "action_dropout": "none", "advantage": "moving_average"},
}
"""The options that make the walker each baseline, under either preset."""

_GMH = {
    "dim": 200,
    "entity_dim": 200,
    "hops": 3,
    "max_loops": 2,
    "bandwidth": 400,
    "batch_size": 128,
    "learning_rate": 0.003,
    "schedule": "constant",
    "rollouts": 20,
    "beam": 128,
    "merge": "max",
    "entropy_weight": 0.05,
    "dropout": 0.1,
    "directions": "tail",
    "reward": "hit",
    "advantage": "reward",
    "embedding_dropout": 0.1,
    "action_dropout": "literal",
    "action_dropout_rate": 1.0,
    "action_dropout_guidance": 1.0,
    "global_knowledge": "sigmoid",
    "aggregator": "product",
    "skip_inputs": False,
    "learn_gate": False,
    "revisit_penalty": 0.0,
    "hide_head": False,
    "hide_pairs": 0.0,
    "folds": 0,
    "sampler": "policy",
    "discount": 1.0,
    "merge_paths": False,
    "readout": False,
}
_SCORER = {
    "dim": 200,
    "loss": "sigmoid",
    "negatives": 0,
    "label_smoothing": 0.1,
    "dropout": 0.3,
    "regularisation": 0.0,
    "relation_weight": 0.0,
    "hide_head": False,
    "batch_size": 512,
    "learning_rate": 0.003,
    "schedule": "constant",
    "clip": 5.0,
    "epochs": 1000,
    "validations": 100,
    "patience": 20,
}

_MULTIHOP = {
    "layers": 3,
    "state_dim": 200,
    "learning_rate": 0.001,
    "action_dropout_rate": 0.5,
}
_MINERVA = {
    "dim": 100,
    "entity_dim": 0,
    "state_dim": 100,
    "bandwidth": 200,
    "batch_size": 256,
    "learning_rate": 0.001,
    "beam": 100,
    "dropout": 0.0,
    "embedding_dropout": 0.0,
}
_WALKERS: dict[str, dict[str, Any]] = {
    "gmh": _GMH,
    "multihop": _GMH | BASELINE_OPTIONS["multihop"] | _MULTIHOP,
    "minerva": _GMH | BASELINE_OPTIONS["minerva"] | _MINERVA,
}

# Keyed by `Dataset.digest`, so that a benchmark is identified by its content and not by its directory's name. GMH
# takes the settings under "both" from MultiHop.
_BENCHMARKS: dict[str, dict[str, dict[str, Any]]] = {
    # UMLS
    "651059f3c7e2e782fa1c1f4a7c8f7b54aee8d22509ccd9f9f15b0e8a6504da73": {
        "both": {"dropout": 0.0},
        "gmh": {"epochs": 20, "validations": 1},
        "multihop": {"hops": 2, "action_dropout_rate": 0.95, "epochs": 1000},
        "minerva": {"hops": 2, "updates": 2000},
    },
    # Kinship
    "ec90486d7b74ad96c694f56b80cc648a5db34e934fe8a8aca2e51998fb686dea": {
        "multihop": {"hops": 2, "action_dropout_rate": 0.9, "embedding_dropout": 0.3, "epochs": 1000},
        "minerva": {"hops": 2, "batch_size": 512, "updates": 2000},
    },
    # WN18RR
    "e3401cb027c8afba7691391cbc94a52003a3e1276f121fa694c71f64d02d200d": {
        "both": {"bandwidth": 500, "entropy_weight": 0.0},
        "gmh": {
            "global_knowledge": "logit",
            "action_dropout": "differentiated",
            "action_dropout_rate": 0.1,
            "epochs": 4,
        },
        "multihop": {"batch_size": 512, "action_dropout_rate": 0.1, "clip": 0.0, "epochs": 10},
        "minerva": {"updates": 1000},
    },
    # FB15k-237
    "402edb4e3e91531d9d3c6cfac67d79cdf2664ef62388305fd25b02bdcaa2b320": {
        "both": {"entropy_weight": 0.02},
        "multihop": {"embedding_dropout": 0.3, "clip": 0.0, "epochs": 40},
        "minerva": {"entropy_weight": 0.02, "baseline_rate": 0.02, "updates": 2000},
    },
    # NELL-995
    "f972105b74572c66e885bc3140c6b4268ddf3034c5eb06512a05bdaae5802e4b": {
        "both": {"bandwidth": 256, "beam": 512},
        "multihop": {"action_dropout_rate": 0.1, "learning_rate": 0.003, "epochs": 30},
        "minerva": {"batch_size": 128, "baseline_rate": 0.02, "updates": 3000},
    },
}


def get_scorer_preset() -> dict[str, Any]:
    """Returns the published option values of a scorer."""
    return dict(_SCORER)


def get_walker_preset(statistics: GraphStatistics, model: str) -> dict[str, Any]:
    """Returns the published option values of the walker `model`, with those of the benchmark if the graph is one."""
    overrides = _BENCHMARKS.get(statistics.digest, {})
    common_overrides = overrides.get("both", {}) if model in ("gmh", "multihop") else {}
    values = _WALKERS[model] | common_overrides | overrides.get(model, {})
    if "updates" in values:
        values["epochs"] = round(values.pop("updates") * values["batch_size"] / statistics.num_train_facts)
    return values
