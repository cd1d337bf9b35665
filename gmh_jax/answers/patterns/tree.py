"""Converts a pattern's conditions into a tree whose root is the selected variable."""

import re
from typing import NamedTuple

from gmh_jax.data.dataset import Dataset
from gmh_jax.data.readers.patterns import Pattern
from gmh_jax.errors import InputError, format_list, format_option

MAX_CONDITIONS = 32


class Node(NamedTuple):
    """A variable, or one occurrence of an entity."""

    variable: str | None
    entity: int | None
    branches: tuple[Branch, ...] = ()

    @property
    def is_anchored(self) -> bool:
        """Whether this is an entity, or positive conditions lead from here to one."""
        return self.entity is not None or any(not edge.is_negated and edge.child.is_anchored for edge in self.branches)


class Branch(NamedTuple):
    """One condition, from the end that is nearer to the root. A negated one denies that it holds with its `child`."""

    condition_index: int  # Into the positive conditions, followed by the negated ones.
    relation: int  # An inverse if the child is the condition's head.
    is_negated: bool
    child: Node


def build_tree(data: Dataset, pattern: Pattern) -> Node:
    """Returns the root. Raises InputError unless the variables form one tree that leads to an entity."""
    conditions = [*pattern.where, *pattern.where_not]
    if len(conditions) > MAX_CONDITIONS:
        raise InputError(f"A pattern has at most {MAX_CONDITIONS} conditions, not {len(conditions):,}.")
    ends = [(_encode_term(data, head), _encode_term(data, tail)) for head, _, tail in conditions]
    variables = list(dict.fromkeys(node.variable for pair in ends for node in pair if node.variable))
    unused_indices, visited_variables = list(range(len(conditions))), set[str]()

    def expand_node(node: Node) -> Node:
        if node.variable is None:
            return node
        if node.variable in visited_variables:
            raise InputError(
                f"The conditions form a cycle through {node.variable}. Two variables may be joined in only one way:"
                " remove a condition, or replace a variable with an entity."
            )
        visited_variables.add(node.variable)
        indices = [index for index in unused_indices if node in ends[index]]
        unused_indices[:] = [index for index in unused_indices if index not in indices]
        branches = []
        for index in indices:
            is_inverse = ends[index][0] != node
            relation = data.relation_vocabulary.get_id(conditions[index][1]) + is_inverse * len(data.relations)
            branches.append(
                Branch(index, relation, index >= len(pattern.where), expand_node(ends[index][not is_inverse]))
            )
        return node._replace(branches=tuple(branches))

    root = expand_node(Node(_choose_selected_variable(pattern.select, variables), None))
    if unused_indices:
        raise InputError(
            f"The condition {conditions[unused_indices[0]]} shares no variable with {root.variable}, directly or"
            " through other conditions. Join it, or remove it."
        )
    if not root.is_anchored:
        raise InputError(f"No {format_option('where')} condition joins {root.variable} to an entity. Name one.")
    return root


def _encode_term(data: Dataset, term: str) -> Node:
    """An entity whose name looks like a variable takes precedence."""
    if re.fullmatch(r"\?\w+", term) and term not in data.entity_ids:
        return Node(term, None)
    return Node(None, data.entity_vocabulary.get_id(term))


def _choose_selected_variable(select: str | None, variables: list[str]) -> str:
    if not variables:
        raise InputError("The pattern has no variable. Write one, such as ?x, for the entity to find.")
    selected = variables[0] if select is None and len(variables) == 1 else "?" + (select or "x").removeprefix("?")
    if selected not in variables:
        given = f", not {select!r}" if select else ""
        raise InputError(
            f"{format_option('select')} must be one of the variables {format_list(variables, 'or')}{given}."
        )
    return selected
