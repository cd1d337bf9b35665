"""A knowledge graph and its splits, as integer ids with their names."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gmh_jax.data.analysis.mirror_groups import find_mirror_classes
from gmh_jax.data.edge_index import EdgeIndex, build_edge_index
from gmh_jax.data.properties import EntityTypes, FactAttributes
from gmh_jax.data.split_names import get_canonical_split_name, is_negative_split
from gmh_jax.data.triples import Triple, drop_unseen, find_unique_rows, is_row_in
from gmh_jax.data.vocabulary import Vocabulary, make_short_labels
from gmh_jax.errors import InputError, format_option

# These import Arrow, which a stored run does not need.
lazy from gmh_jax.data.encoding import encode_tables
lazy from gmh_jax.data.readers.facts import require_facts
lazy from gmh_jax.data.readers.table import Table, make_triple_table

MIRROR_SPLIT = "withheld_mirrors"
"""Facts of relations that are not queried, which the automatic split removed because they imply a held-out fact."""


@dataclass(frozen=True)
class Origin:
    """How a dataset was derived from its source. Run directories store these fields.

    Attributes:
      layout: a description of the source's format, for display only.
      counts: the numbers of entities, relations and facts that were read, and of skipped rows by reason.
      split_off: the splits that the source lacked, which the automatic split takes from its training facts.
      split_seed: the seed of the automatic split.
      relations: the relations that training is limited to; empty if it is not limited.
    """

    layout: str = "a directory of splits"
    counts: Mapping[str, int] = field(default_factory=dict)
    split_off: tuple[str, ...] = ()
    split_seed: int = 0
    relations: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """An immutable knowledge graph with its splits. Create one with `gmh.load_dataset` or `make_dataset`.

    Each array of facts is int32 [facts, 3], with sorted rows of (head, relation, tail) ids. An id is an index into
    `entities` or `relations`. In a held-out fact, a name that no graph or training fact has is `triples.UNSEEN`.
    Rows without UNSEEN are distinct.

    Attributes:
      entities: the entity names, sorted. Those that `changes.add_facts` adds follow the rest.
      relations: the relation names, without inverses. They are sorted, except in the pretrained model's dataset.
      graph: the facts that a model can traverse as edges.
      train: the facts that are training queries. Usually equal to `graph`.
      held_out: the facts of "valid", "test" and any other split, by split name.
      labels: the display labels that the user supplied, by entity or relation name.
      origin: how the dataset was read and split.
      inference: the second graph of an inductive dataset, with the splits that are evaluated on it; otherwise None.
      source_paths: the files and directories that were read. Outputs are private if any of these is.
      types: the entities' types, if a node table gave any.
      attributes: the further columns of the edge files, if they have any.
    """

    entities: tuple[str, ...]
    relations: tuple[str, ...]
    graph: np.ndarray
    train: np.ndarray
    held_out: Mapping[str, np.ndarray]
    labels: Mapping[str, str] = field(default_factory=dict)
    origin: Origin = Origin()
    inference: Dataset | None = None
    source_paths: tuple[Path, ...] = ()
    types: EntityTypes | None = None
    attributes: FactAttributes | None = None

    def __post_init__(self) -> None:
        # Every held-out fact counts as true, and a stored run can hold a split of negatives.
        true_splits = {name: facts for name, facts in self.held_out.items() if not is_negative_split(name)}
        object.__setattr__(self, "held_out", true_splits)

    def __repr__(self) -> str:
        splits = "".join(f", {name}={len(facts)}" for name, facts in self.held_out.items())
        return (
            f"Dataset(entities={len(self.entities)}, relations={len(self.relations)}, train={len(self.train)}{splits})"
        )

    @cached_property
    def known(self) -> np.ndarray:
        """The union of `graph` and `train`: every fact that a model may learn from."""
        if np.array_equal(self.graph, self.train):
            return self.graph
        return find_unique_rows(np.vstack([self.graph, self.train]))

    @cached_property
    def known_edges(self) -> EdgeIndex:
        """The edge index of `known`."""
        return self.build_edge_index(self.known)

    @cached_property
    def graph_edges(self) -> EdgeIndex:
        """The edge index of `graph`."""
        return self.known_edges if self.known is self.graph else self.build_edge_index(self.graph)

    @cached_property
    def mirror_classes(self) -> np.ndarray:
        """Class ids [2 * relations], equal for relations that imply each other in `known`."""
        return find_mirror_classes(self.known, len(self.relations))

    @cached_property
    def unsplit(self) -> Dataset:
        """This dataset with the automatic split undone. Predictions traverse its graph."""
        query_splits = [self.held_out[name] for name in self.origin.split_off if name in self.held_out]
        if not query_splits:
            return self
        mirrors = self.held_out.get(MIRROR_SPLIT, self.graph[:0])
        graph = find_unique_rows(np.vstack([self.graph, *query_splits, mirrors]))
        is_train_graph = np.array_equal(self.train, self.graph)
        train = graph if is_train_graph else find_unique_rows(np.vstack([self.train, *query_splits]))
        restored_names = (*self.origin.split_off, MIRROR_SPLIT)
        held_out = {name: facts for name, facts in self.held_out.items() if name not in restored_names}
        return dataclasses.replace(self, graph=graph, train=train, held_out=held_out)

    @property
    def valid(self) -> np.ndarray:
        """The validation facts; empty if there are none, or if each has an UNSEEN id."""
        facts = self.held_out.get("valid", self.train[:0])
        return facts if len(drop_unseen(facts)) else facts[:0]

    @cached_property
    def display_labels(self) -> dict[str, str]:
        """`labels`, with generated short labels for unlabelled relations whose names are paths or IRIs."""
        return {**make_short_labels(self.relations), **self.labels}

    @cached_property
    def entity_vocabulary(self) -> Vocabulary:
        return Vocabulary("entity", self.entities, self.labels, self._describe_entity)

    @cached_property
    def relation_vocabulary(self) -> Vocabulary:
        return Vocabulary("relation", self.relations, self.display_labels)

    @property
    def entity_ids(self) -> dict[str, int]:
        """The id of each entity name."""
        return self.entity_vocabulary.ids

    @property
    def relation_ids(self) -> dict[str, int]:
        """The id of each relation name."""
        return self.relation_vocabulary.ids

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the names, `graph` and `train`. It does not depend on the source's format or row order."""
        digest = hashlib.sha256(json.dumps([self.entities, self.relations, len(self.graph)]).encode())
        for facts in (self.graph, self.train):
            digest.update(np.ascontiguousarray(facts, "<i4").data)
        return digest.hexdigest()

    def build_edge_index(self, *fact_arrays: np.ndarray) -> EdgeIndex:
        """Builds the edge index of the union of `fact_arrays`, without the facts that have an UNSEEN id."""
        facts = np.vstack(fact_arrays) if len(fact_arrays) > 1 else fact_arrays[0]
        return build_edge_index(facts, len(self.entities), len(self.relations))

    def is_in_graph(self, facts: np.ndarray) -> np.ndarray:
        """Returns the mask [facts] of the `facts` that are in `graph`."""
        return np.ones(len(facts), bool) if facts is self.graph else is_row_in(facts, self.graph)

    def get_split(self, name: str) -> np.ndarray:
        """Returns the facts of a held-out split to evaluate on.

        Args:
          name: a key of `held_out`, or an alias such as "dev".

        Raises:
          InputError: if there is no such split, it holds negatives, or each of its facts has an UNSEEN id.
        """
        option = format_option("split", name)
        if is_negative_split(name):
            raise InputError(f"{option} holds false triples, so it cannot be ranked. Choose a split of facts.")
        if "inference_facts" in self.origin.counts and name not in (*self.held_out, "dev", "validation"):
            raise InputError(
                f"{option} is not a split of the training graph. To evaluate on the inference graph, name the"
                f" inductive directory with {format_option('data')}."
            )
        if not self.held_out:
            raise InputError(f"{option}: the data was too small to hold facts out, so nothing can be measured.")
        facts = self.held_out.get(name if name in self.held_out else get_canonical_split_name(name))
        if facts is None:
            raise InputError(f"{option}: no held-out facts by that name. Choose from: {', '.join(self.held_out)}.")
        if not len(facts):
            raise InputError(f"{option}: the run trained on all of its facts, so none is left to evaluate.")
        if not len(drop_unseen(facts)):
            raise InputError(
                f"{option}: none of its {len(facts):,} facts can be answered, since each has an entity or relation"
                f" that the graph lacks. If they belong to another graph, evaluate a flow run with"
                f" {format_option('data', 'DIR')}, where DIR holds that graph as train.txt beside this split."
            )
        return facts

    def with_labels(self, labels: Mapping[str, str]) -> Dataset:
        """Returns a copy with the `labels` whose keys are entity or relation names, or `self` if no key is."""
        matching_labels = {
            vocabulary.names[index]: label
            for vocabulary in (self.entity_vocabulary, self.relation_vocabulary)
            for name, label in labels.items()
            if (index := vocabulary.lookup_name(name)) is not None
        }
        return dataclasses.replace(self, labels={**self.labels, **matching_labels}) if matching_labels else self

    def is_trained_relation(self, relation: int) -> bool:
        """Whether `relation`, which may be an inverse, is among any that the training was limited to."""
        return not self.origin.relations or self.relations[relation % len(self.relations)] in self.origin.relations

    def get_label(self, name: str) -> str:
        """Returns the display label of the entity or relation `name`, or `name` if it has none."""
        return self.display_labels.get(name, name)

    def get_label_field(self, name: str | None, key: str = "label") -> dict[str, str | None]:
        """Returns `{key: label}` to merge into a JSON record about `name`, or `{}` if the dataset has no labels."""
        return {key: name and self.get_label(name)} if self.display_labels else {}

    def _describe_entity(self, entity: int) -> str:
        """Formats the fact count of `entity`, and a fact of its most frequent relation, which suggests its type."""
        facts = self.known[(self.known[:, ::2] == entity).any(axis=1)]
        directed_relations = 2 * facts[:, 1] + (facts[:, 2] == entity)
        head, relation, tail = facts[np.argmax(directed_relations == np.bincount(directed_relations).argmax())]
        names = (self.entities[head], self.relations[relation], self.entities[tail])
        return f"{len(facts):,} known, such as {' '.join(map(self.get_label, names))!r}"


def make_dataset(
    train: Iterable[Triple], held_out: Mapping[str, Iterable[Triple]], graph: Iterable[Triple] | None = None
) -> Dataset:
    """Builds a dataset from explicit splits of (head, relation, tail) names. It makes no automatic split.

    Duplicates are dropped. The facts of a relation such as `r_inv` or `_r` are reversed into `r` if they mirror it.

    Args:
      train: the training queries.
      held_out: the other splits by name, such as {"valid": ..., "test": ...}. Validation and test facts are removed
        from `train` and `graph`. Any further split instead loses the facts that it shares with those.
      graph: the facts that a model can traverse; by default `train`.

    Returns:
      The dataset. Its entities and relations are those of `train` and `graph`.

    Raises:
      InputError: if a fact is not three non-empty strings, or no training fact remains.
    """
    tables = {"train": require_facts(make_triple_table(train))}
    if graph is not None:
        tables["graph"] = make_triple_table(graph)
    tables |= {name: make_triple_table(facts) for name, facts in held_out.items()}
    return build_dataset(tables, "lists of triples")


def build_dataset(
    tables: Mapping[str, Table], layout: str, model_relations: Sequence[str] = (), node_ids: Any = None
) -> Dataset:
    """Builds a dataset whose `origin.layout` is `layout`. See `encode_tables` for the other arguments."""
    encoded = encode_tables(tables, model_relations, node_ids)
    held_out = dict(encoded.splits)
    train = held_out.pop("train")
    graph = held_out.pop("graph", train)
    data = Dataset(encoded.entities, encoded.relations, graph, train, held_out, origin=Origin(layout, encoded.counts))
    return data.with_labels(encoded.labels)
