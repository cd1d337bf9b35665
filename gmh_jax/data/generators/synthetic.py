"""Seeded graphs of any size, with power-law degrees and planted rules."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gmh_jax.data.triples import MAX_FACTS, find_unique_rows
from gmh_jax.errors import InputError, format_option

RULES = {"rule_0": ("base_0", "base_1"), "rule_1": ("base_2", "base_3"), "rule_2": ("base_1", "base_2", "base_0")}
"""Each rule's relation holds between the two ends of its chain of base relations, and nowhere else."""

_BASE_RELATIONS = tuple(f"base_{index}" for index in range(4))
_NOISE_RELATIONS = tuple(f"noise_{index}" for index in range(13))
RELATIONS = (*_BASE_RELATIONS, *RULES, *_NOISE_RELATIONS)

_TRAINING_RULE_FRACTION = 0.3
"""The fraction of the rules' facts that are training facts."""
_ZIPF_EXPONENT = 0.7
"""The entity of rank k is sampled in proportion to k ** -0.7, so the degrees follow a power law of exponent 2.4."""
_MIN_FACTS_PER_ENTITY = 6


class SyntheticGraph(NamedTuple):
    """Each field is int32 [facts, 3]. Relation ids index RELATIONS. The held-out facts follow from RULES."""

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray


def generate_synthetic(
    num_entities: int, num_facts: int, hub_degree: int, split_size: int = 1000, seed: int = 0
) -> SyntheticGraph:
    """Generates a graph in which each entity is the head of one fact of each base relation.

    Args:
      num_entities: the number of entities.
      num_facts: the number of training facts. Noise facts fill what the base relations and rules leave.
      hub_degree: the number of further entities that a noise fact links to entity 0.
      split_size: the number of validation facts, and of test facts.
      seed: seeds the graph and its split.

    Raises:
      InputError: if an argument is out of range. The message uses the flags of data_prep/generate_synthetic.py.
    """
    _validate_arguments(num_entities, num_facts, hub_degree, split_size, seed)
    rng = np.random.default_rng(seed)
    entity_ids = np.arange(num_entities)
    entities_by_rank = rng.permutation(num_entities)

    def sample_zipf_entities(count: int) -> np.ndarray:
        power = 1 - _ZIPF_EXPONENT
        ranks = (1 + rng.random(count) * ((num_entities + 1) ** power - 1)) ** (1 / power)
        return entities_by_rank[np.minimum(ranks.astype(int), num_entities) - 1]

    def sample_noise_relations(count: int) -> np.ndarray:
        return rng.integers(len(RELATIONS) - len(_NOISE_RELATIONS), len(RELATIONS), count)

    successors = {}
    for name in _BASE_RELATIONS:
        tails = sample_zipf_entities(num_entities)
        successors[name] = (tails + (tails == entity_ids)) % num_entities  # Avoids self-loops.
    base_facts = [_stack_facts(entity_ids, RELATIONS.index(name), tails) for name, tails in successors.items()]

    facts_by_rule = []
    for name, chain in RULES.items():
        tails = entity_ids
        for relation in chain:
            tails = successors[relation][tails]
        facts_by_rule.append(_stack_facts(entity_ids, RELATIONS.index(name), tails))
    rule_facts = rng.permutation(np.vstack(facts_by_rule))
    rule_facts = rule_facts[: 2 * split_size + int(_TRAINING_RULE_FRACTION * len(rule_facts))]
    valid, test, training_rule_facts = np.split(rule_facts, [split_size, 2 * split_size])

    hub_neighbours = 1 + rng.permutation(num_entities - 1)[:hub_degree]
    hub_facts = _stack_facts(hub_neighbours, sample_noise_relations(hub_degree), 0)
    train = np.vstack([*base_facts, training_rule_facts, hub_facts])
    while (missing_count := num_facts - len(train)) > 0:
        heads = rng.integers(num_entities, size=missing_count)
        noise_facts = _stack_facts(heads, sample_noise_relations(missing_count), sample_zipf_entities(missing_count))
        train = find_unique_rows(np.vstack([train, noise_facts]))
    return SyntheticGraph(train, valid, test)


def write_synthetic(directory: Path, graph: SyntheticGraph) -> None:
    """Writes `graph` into the existing `directory` as a directory of splits. Entity 7 is named e7."""

    def format_entities(ids: np.ndarray) -> pa.Array:
        return pc.binary_join_element_wise("e", pa.array(ids).cast(pa.string()), "")

    write_options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    for split_name, facts in graph._asdict().items():
        heads, relations, tails = facts.T
        columns = [format_entities(heads), pa.array(RELATIONS).take(relations), format_entities(tails)]
        table = pa.table(columns, names=["head", "relation", "tail"])
        csv.write_csv(table, directory / f"{split_name}.txt", write_options)


def _validate_arguments(num_entities: int, num_facts: int, hub_degree: int, split_size: int, seed: int) -> None:
    entities_option = format_option("entities")
    if not _MIN_FACTS_PER_ENTITY * num_entities <= num_facts <= min(num_entities**2 // 4, MAX_FACTS):
        raise InputError(
            f"{format_option('facts', num_facts)} must be from {_MIN_FACTS_PER_ENTITY} times {entities_option} to a"
            f" quarter of its square, and at most {MAX_FACTS:,}."
        )
    if not 0 <= hub_degree < num_entities:
        raise InputError(f"{format_option('hub', hub_degree)} must be at least 0 and less than {entities_option}.")
    if not 1 <= split_size <= num_entities // 2:
        raise InputError(f"{format_option('held_out', split_size)} must be from 1 to half of {entities_option}.")
    if seed < 0:
        raise InputError(f"{format_option('seed', seed)} must be at least 0.")


def _stack_facts(heads: np.ndarray, relations: np.ndarray | int, tails: np.ndarray | int) -> np.ndarray:
    """Broadcasts the columns into int32 [facts, 3], without self-loops."""
    facts = np.column_stack(np.broadcast_arrays(heads, relations, tails)).astype(np.int32)
    return facts[facts[:, 0] != facts[:, 2]]
