"""The systems and the datasets of each experiment."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from gmh_jax.config import SCORERS

LONG_DISTANCE_SOURCES = {"wn18rr_far": "wn18rr", "nell-995_far": "nell-995"}
"""Maps each long-distance benchmark to the benchmark that it is generated from."""

Options = Mapping[str, Any]
"""Keywords of `gmh_jax.train`."""
Analysis = Literal["distance", "time", "exploration", "overlap"]


class Experiment(NamedTuple):
    """A comparison of systems, each of which is trained on each dataset."""

    description: str
    datasets: tuple[str, ...]
    systems: Mapping[str, Options]  # The first is the baseline of the significance tests.
    analyses: tuple[Analysis, ...] = ()
    split: Literal["valid", "test"] = "test"


def _make_systems(*models: str) -> dict[str, Options]:
    """Returns one system with default options for each model."""
    return {model: {"model": model} for model in models}


_WALKER_SYSTEMS = _make_systems("gmh", "multihop", "minerva")
_MULTIHOP_DATASETS = ("umls", "kinship", "wn18rr", "fb15k-237", "nell-995")
_PUBLISHED_MODULES = {"sampler": "policy", "discount": 1.0, "merge_paths": False, "readout": False, "max_loops": 2}
"""Default sizes, with only the modules that the GMH paper has."""
_NO_STOPPING = _PUBLISHED_MODULES | {"max_loops": 0}
_NO_DROPOUT_OR_STOPPING = _NO_STOPPING | {"action_dropout": "none"}
_UNSHAPED_MULTIHOP = {"model": "multihop", "reward": "hit"}

EXPERIMENTS = {
    "table2": Experiment(
        "GMH, Table 2: every system",
        ("umls", "wn18rr", "wn18rr_far"),
        _WALKER_SYSTEMS | _make_systems(*SCORERS, "flow"),
    ),
    "distance": Experiment(
        "GMH, Tables 2 and 3: results by distance",
        (*LONG_DISTANCE_SOURCES, "grid_8_10"),
        _WALKER_SYSTEMS | _make_systems("conve", "flow"),
        ("distance",),
    ),
    "countries": Experiment(
        "Countries S1 to S3",
        ("countries_s1", "countries_s2", "countries_s3"),
        _WALKER_SYSTEMS | _make_systems("conve", "flow"),
    ),
    "table4": Experiment(
        "GMH, Table 4: its modules",
        ("wn18rr_far",),
        {
            "LKL+GKL+DAD+ASS": _PUBLISHED_MODULES,
            "GKL": _NO_DROPOUT_OR_STOPPING | {"local_knowledge": False},
            "LKL": _NO_DROPOUT_OR_STOPPING | {"global_knowledge": "none"},
            "LKL+GKL": _NO_DROPOUT_OR_STOPPING,
            "LKL+GKL+random dropout": _NO_STOPPING | {"action_dropout": "random"},
            "LKL+GKL+DAD": _NO_STOPPING,
        },
    ),
    "additions": Experiment(
        "GMH without each of the parts that its paper lacks",
        ("wn18rr_far",),
        {
            "gmh": {},
            "no guided sampler": {"sampler": "policy"},
            "no merged paths": {"merge_paths": False},
            "no readout": {"readout": False},
        },
        ("distance",),
        "valid",
    ),
    "figure4": Experiment(
        "GMH, Figure 4: scorers and aggregators",
        ("wn18rr_far",),
        {"gmh": {}, "product": {"aggregator": "product"}}
        | {name: {"scorer": name} for name in SCORERS if name != "complex"},
    ),
    "figure5": Experiment(
        "GMH, Figure 5: the maximum steps S and self-loops N, against accuracy and time",
        ("wn18rr_far",),
        {f"S={hops} N=2": {"hops": hops, "max_loops": 2} for hops in (5, 3, 4, 6, 7)}
        | {
            f"S={hops} N={loops}": {"hops": hops, "max_loops": loops}
            for hops, loops in ((5, 0), (5, 1), (5, 3), (7, 0))
        },
        ("time",),
    ),
    "objective": Experiment(
        "GMH with REINFORCE, guided and unguided, and with the exact last hop",
        ("umls", "kinship", "wn18rr"),
        {"gmh": {}, "unguided": {"sampler": "policy"}, "exact last hop": {"objective": "exact_last_hop"}},
        split="valid",
    ),
    "main": Experiment("MultiHop: the main results", _MULTIHOP_DATASETS, _make_systems("multihop", "minerva", "conve")),
    "ablation": Experiment(
        "MultiHop: reward shaping and action dropout, the paths explored, and the errors shared with ConvE",
        _MULTIHOP_DATASETS,
        _make_systems("multihop")
        | {
            "no reward shaping": _UNSHAPED_MULTIHOP,
            "no action dropout": {"model": "multihop", "action_dropout": "none"},
        }
        | _make_systems("conve"),
        ("exploration", "overlap"),
        "valid",
    ),
    "false_negatives": Experiment(
        "MultiHop: true answers that a plain reward misses, early in training",
        ("umls",),
        {
            f"{epochs} epochs": _UNSHAPED_MULTIHOP | {"epochs": epochs, "schedule": "constant"}
            for epochs in (1, 5, 10, 20)
        },
        ("exploration",),
        "valid",
    ),
}
