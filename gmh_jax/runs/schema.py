"""The stored format of a run directory: every file name and key, and the migrations from older formats.

No key is derived from a Python identifier, so renaming one fails here and does not change the format. To change the
format, raise FORMAT, convert older content in the `decode_*` functions, and add a fixture to tests/runs/formats. The
order of the features behind the stored logistic, fusion and readout weights is part of the format too.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from gmh_jax.calibration.cooccurrence import Cooccurrence
from gmh_jax.calibration.fact_confidence import FactModel
from gmh_jax.calibration.fact_statistics import RelationSchema
from gmh_jax.calibration.logistic import LogisticModel
from gmh_jax.calibration.mirror_rules import MirrorRules
from gmh_jax.config import FlowConfig, ScorerConfig, Settings, TrainingConfig, WalkerConfig
from gmh_jax.data.dataset import Dataset, Origin
from gmh_jax.data.properties import EntityTypes, FactAttributes
from gmh_jax.data.relations.statistics import RelationStatistics

Arrays = Mapping[str, np.ndarray]
JsonObject = dict[str, Any]

FORMAT = 8

MANIFEST_FILE = "run.json"
NAMES_FILE = "names.json"
FACTS_FILE = "facts.safetensors"
LABELS_FILE = "labels.json"
ATTRIBUTES_FILE = "attributes.safetensors"
RESULT_FILE = "result.json"
METRICS_FILE = "metrics.jsonl"
CONDITIONAL_MODEL_FILE = "confidence.safetensors"
FACT_MODEL_FILE = "fact_confidence.safetensors"
REJECTED_FILE = "rejected.safetensors"
STATISTICS_FILE = "statistics.safetensors"
WEIGHTS_FILE = "{stage}.safetensors"
CHECKPOINT_FILE = "{stage}.checkpoint.safetensors"

MODEL_STAGE, SCORER_STAGE, FOLD_STAGE = "model", "scorer", "fold{index}"
METADATA_KEY = "notes"
"""The entry of a safetensors header that holds the file's JSON metadata."""
REJECTED_KEY = "facts"

# run.json


class SettingsSection(NamedTuple):
    """The keys of one config class, which equal its field names."""

    config_type: type
    keys: str  # Separated by spaces.
    migrations: Mapping[str, Any]  # For each key that older formats lack, the value that keeps their behaviour.


_TRAINING_SECTION = SettingsSection(
    TrainingConfig,
    "epochs batch_size learning_rate schedule weight_decay clip precision validations patience",
    {"precision": "float32"},
)
SETTINGS_SECTIONS = {
    "training": _TRAINING_SECTION,
    "walker": SettingsSection(
        WalkerConfig,
        "hops max_loops bandwidth hide_head hide_pairs hide_mirrors dim entity_dim policy layers state_dim"
        " embedding_dropout local_knowledge attention first_input activation skip_inputs revisit_penalty dropout"
        " global_knowledge aggregator learn_gate folds fold_fraction sampler action_dropout action_dropout_rate"
        " action_dropout_guidance rollouts reward discount advantage baseline_rate objective entropy_weight beam"
        " merge_paths readout readout_queries merge",
        {
            "hide_mirrors": 0.0,
            "policy": "attention",
            "layers": 1,
            "state_dim": 64,
            "embedding_dropout": 0.0,
            "baseline_rate": 0.05,
            "objective": "reinforce",
            "hide_pairs": 0.0,
            "fold_fraction": 1.0,
            "sampler": "policy",
            "merge_paths": False,
            "readout": False,
            "discount": 1.0,
            "readout_queries": 20_000,
        },
    ),
    "flow": SettingsSection(
        FlowConfig,
        "hops dim frontier edges widen hide_pairs hide_mirrors mass_weight pretrained vote_edges",
        {"hide_mirrors": 0.0, "pretrained": False, "vote_edges": 0},
    ),
    "scorer": SettingsSection(
        ScorerConfig,
        "name dim loss negatives sparse_updates regularisation relation_weight label_smoothing dropout hide_head",
        {"sparse_updates": False, "hide_head": False},
    ),
    "scorer_training": _TRAINING_SECTION,
}
SETTINGS_KEYS = ("scorer_digest", "model", "preset", "seed", "max_minutes", "directions")


class Manifest(NamedTuple):
    """The content of run.json."""

    data_digest: str
    option_names: tuple[str, ...]  # The options that the user set. Empty before format 5.
    origin: Origin  # The default before format 3.
    settings: Settings


def encode_settings(settings: Settings) -> JsonObject:
    sections: JsonObject = {}
    for name, section in SETTINGS_SECTIONS.items():
        config = getattr(settings, name)
        sections[name] = config and {key: getattr(config, key) for key in section.keys.split()}
    return sections | {key: getattr(settings, key) for key in SETTINGS_KEYS}


def decode_settings(stored: JsonObject) -> Settings:
    configs = {}
    for name, section in SETTINGS_SECTIONS.items():
        if stored.get(name):
            values = {**section.migrations, **stored[name]}
            configs[name] = section.config_type(**{key: values[key] for key in section.keys.split()})
    return Settings(**configs, **{key: stored[key] for key in SETTINGS_KEYS})


def encode_manifest(manifest: Manifest) -> JsonObject:
    origin = manifest.origin
    return {
        "format": FORMAT,
        "data": manifest.data_digest,
        "options": manifest.option_names,
        "origin": {
            "layout": origin.layout,
            "counts": dict(origin.counts),
            "split_off": origin.split_off,
            "split_seed": origin.split_seed,
            "relations": origin.relations,
        },
        "settings": encode_settings(manifest.settings),
    }


def get_format(stored_manifest: JsonObject) -> int:
    return stored_manifest["format"]


def decode_manifest(stored: JsonObject) -> Manifest:
    origin = Origin()
    if get_format(stored) >= 3:
        values = stored["origin"]
        origin = Origin(
            layout=values["layout"],
            counts=values["counts"],
            split_off=tuple(values["split_off"]),
            split_seed=values["split_seed"],
            relations=tuple(values["relations"]),
        )
    return Manifest(stored["data"], tuple(stored.get("options", ())), origin, decode_settings(stored["settings"]))


# names.json and facts.safetensors


def encode_dataset(data: Dataset) -> tuple[JsonObject, Arrays]:
    """Returns the contents of NAMES_FILE and FACTS_FILE."""
    names: JsonObject = {"entities": data.entities, "relations": data.relations}
    facts = {"graph": data.graph, "train": data.train, **_add_prefix("held_out/", data.held_out)}
    if inference := data.inference:
        names["inference"] = [inference.entities, inference.relations]
        facts |= _add_prefix("inference/", {"graph": inference.graph, **inference.held_out})
    if data.types:
        names["types"], facts["types/ids"] = data.types
    return names, facts


def decode_dataset(names: JsonObject, facts: Arrays, labels: Mapping[str, str], origin: Origin) -> Dataset:
    inference = None
    if "inference" in names:
        entities, relations = map(tuple, names["inference"])
        splits = _select_prefix("inference/", facts)
        graph = splits.pop("graph")
        inference = Dataset(entities, relations, graph, graph, splits)
    entities, relations, held_out = (
        tuple(names["entities"]),
        tuple(names["relations"]),
        _select_prefix("held_out/", facts),
    )
    types = EntityTypes(tuple(names["types"]), facts["types/ids"]) if "types" in names else None
    return Dataset(
        entities, relations, facts["graph"], facts["train"], held_out, labels, origin, inference, types=types
    )


# attributes.safetensors, whose metadata is the list of their names

_ATTRIBUTE_KEYS = ("facts", "value_ids", "value_offsets", "text")


def encode_attributes(attributes: FactAttributes) -> tuple[Arrays, list[str]]:
    return {key: getattr(attributes, key) for key in _ATTRIBUTE_KEYS}, list(attributes.names)


def decode_attributes(arrays: Arrays, names: list[str]) -> FactAttributes:
    return FactAttributes(tuple(names), **{key: arrays[key] for key in _ATTRIBUTE_KEYS})


# confidence.safetensors and fact_confidence.safetensors


def encode_logistic_model(model: LogisticModel, prefix: str = "") -> dict[str, np.ndarray]:
    return {f"{prefix}weights": model.weights, f"{prefix}shifts": model.shifts}


def decode_logistic_model(arrays: Arrays, prefix: str = "") -> LogisticModel:
    return LogisticModel(weights=arrays[f"{prefix}weights"], shifts=arrays[f"{prefix}shifts"])


def encode_fact_model(model: FactModel) -> Arrays:
    def encode_table(table: Cooccurrence, prefix: str) -> Arrays:
        return {f"{prefix}keys": table.keys, f"{prefix}counts": table.counts, f"{prefix}totals": table.totals}

    return {
        **encode_table(model.schema.by_entity, "schema/by_entity/"),
        **encode_table(model.schema.by_link, "schema/by_link/"),
        **encode_logistic_model(model.missing_answer, "missing_answer/"),
        **encode_logistic_model(model.fact, "fact/"),
        **encode_logistic_model(model.recalibration, "recalibration/"),
        "mirror_rules/relation": model.mirror_rules.relation,
        "mirror_rules/probability": model.mirror_rules.probability,
    }


def decode_fact_model(arrays: Arrays) -> FactModel:
    def decode_table(prefix: str) -> Cooccurrence:
        return Cooccurrence(
            keys=arrays[f"{prefix}keys"], counts=arrays[f"{prefix}counts"], totals=arrays[f"{prefix}totals"]
        )

    return FactModel(
        schema=RelationSchema(by_entity=decode_table("schema/by_entity/"), by_link=decode_table("schema/by_link/")),
        missing_answer=decode_logistic_model(arrays, "missing_answer/"),
        fact=decode_logistic_model(arrays, "fact/"),
        recalibration=decode_logistic_model(arrays, "recalibration/"),
        mirror_rules=MirrorRules(
            relation=arrays["mirror_rules/relation"], probability=arrays["mirror_rules/probability"]
        ),
    )


# statistics.safetensors

_STATISTICS_KEYS = "features fact_count related pair_features rule_keys rule_values frequent_answers"


def encode_statistics(statistics: RelationStatistics) -> Arrays:
    return {key: getattr(statistics, key) for key in _STATISTICS_KEYS.split()}


def decode_statistics(arrays: Arrays) -> RelationStatistics:
    return RelationStatistics(**{key: arrays[key] for key in _STATISTICS_KEYS.split()})


# Weights and checkpoints

VARIABLE_KEYS = {
    "scorer": "params/entity params/relation params/margin params/bias params/projection params/filters/kernel"
    " params/filters/bias params/image_norm/scale params/image_norm/bias params/output_norm/scale"
    " params/output_norm/bias batch_stats/image_norm/mean batch_stats/image_norm/var batch_stats/output_norm/mean"
    " batch_stats/output_norm/var calibration/scale calibration/shift",
    "walker": "params/entity params/relation params/gate params/revisit params/lstm_input params/lstm_state"
    " params/lstm_bias params/lstm_below params/network/w1/kernel params/network/w1/bias params/network/w2/kernel"
    " params/network/w2/bias params/hidden params/hidden_bias params/output params/output_bias baseline"
    " readout/weights readout/network/start readout/network/factor readout/network/shift readout/network/gate"
    " readout/network/walk/kernel readout/network/walk/bias readout/network/walk_by_query readout/network/end/kernel"
    " readout/network/end/bias readout/network/end_by_query readout/network/link readout/network/output"
    " readout/network/output_by_query",
    "flow": "params/query params/hops/route params/hops/crowding params/hops/relation params/hops/update"
    " params/hops/update_by_query params/hops/route_bias params/hops/relation_by_query params/hops/route_by_query"
    " params/hops/relation_factor params/hops/query_factor params/hops/output_factor params/readout/hidden"
    " params/readout/hidden_by_query params/readout/output params/readout/output_by_query fusion"
    " params/encoder/input params/encoder/query_input params/encoder/bias params/encoder/output params/encoder/query"
    " params/encoder/types params/encoder/key params/key_by_query params/hops/route_projection"
    " params/hops/self_loop_route params/hops/relation_projection params/hops/crowding_projection"
    " params/hops/rule_route",
}
"""The keys that each family's `init` may produce, which a test enforces. A custom policy chooses its own."""


@dataclass
class StageState:
    """The training loop's state for one stage: the metadata of its weights and of its checkpoint."""

    step: int = 0
    first_step: int = 0  # The step at which the optimiser was initialised; positive in an extended run.
    progress: float = 0.0  # From 0 to 1. See `TrainingSchedule`.
    train_queries: int = 0
    train_seconds: float = 0.0
    best_mrr: float = -1.0
    validation_search_count: int = 0  # Of the sample that `best_mrr` was measured on; 0 before format 8.
    validations_since_best: int = 0
    validation_progress: float = 0.0  # The progress at the next validation; 0 until that is scheduled.
    metric_sums: dict[str, float] = field(default_factory=dict)  # Over the steps since it was scheduled.
    metric_step_count: int = 0
    epochs: float | None = None  # Set when the stage ends.
    is_stopped_by_budget: bool | None = None  # Set when the stage ends.
    is_stopped_by_callback: bool = False
    is_finished: bool = False
    is_warm_start: bool = False  # Whether training continues from the weights, because the run was extended.


STAGE_STATE_FIELDS = {
    "step": "step",
    "first_step": "first_step",
    "progress": "progress",
    "train_queries": "train_queries",
    "train_seconds": "train_seconds",
    "best_mrr": "best_mrr",
    "validation_search_count": "validation_search_count",
    "stale": "validations_since_best",
    "due": "validation_progress",
    "sums": "metric_sums",
    "summed": "metric_step_count",
    "epochs": "epochs",
    "stopped_by_budget": "is_stopped_by_budget",
    "stopped_by_callback": "is_stopped_by_callback",
    "finished": "is_finished",
    "warm_start": "is_warm_start",
}
"""Maps each stored key to its field. A key that an older format lacks takes the field's default."""


def encode_stage_state(state: StageState) -> JsonObject:
    return {key: getattr(state, name) for key, name in STAGE_STATE_FIELDS.items()}


def decode_stage_state(stored: JsonObject) -> StageState:
    return StageState(**{STAGE_STATE_FIELDS[key]: value for key, value in stored.items()})


class Checkpoint(NamedTuple):
    """The arrays of a checkpoint. The moments are Adam's, and have the structure of `variables["params"]`."""

    variables: Any
    step: Any
    optimiser_step: Any
    first_moments: Any
    second_moments: Any


CHECKPOINT_PREFIXES = Checkpoint(
    variables="variables",
    step="step",
    optimiser_step="optimiser/1/count",
    first_moments="optimiser/1/mu",
    second_moments="optimiser/1/nu",
)


def get_variable_keys(tree: Any, prefix: str = "") -> Any:
    """Returns `tree` with each leaf replaced by its stored key: `prefix` and its path, joined by slashes."""

    def join_path(path: jax.tree_util.KeyPath, _: Any) -> str:
        return "/".join(filter(None, (prefix, jax.tree_util.keystr(path, simple=True, separator="/"))))

    return jax.tree.map_with_path(join_path, tree)


def get_checkpoint_keys(checkpoint: Checkpoint) -> Checkpoint:
    """Returns `checkpoint` with each array replaced by its stored key."""
    pairs: Iterable[tuple[Any, str]] = zip(checkpoint, CHECKPOINT_PREFIXES, strict=True)
    return Checkpoint._make(get_variable_keys(tree, prefix) for tree, prefix in pairs)


def _add_prefix(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {prefix + key: array for key, array in arrays.items()}


def _select_prefix(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}
