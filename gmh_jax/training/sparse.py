"""Row-sparse updates: a step is taken on only those rows of the entity tables that its batch reads.

The other rows get no weight decay, and their Adam moments do not change.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from gmh_jax.model import SparseRows
from gmh_jax.training.update import TrainState


def gather_rows(state: TrainState, rows: SparseRows) -> TrainState:
    """Returns `state` with only `rows` in its tables. The collection "rows" holds their sorted entity ids."""
    ids = jnp.unique(rows.entities, size=len(rows.entities), fill_value=jnp.iinfo(jnp.int32).max)
    sparse_state = _map_tables(lambda table: table.at[ids].get(mode="clip"), rows, state)
    return sparse_state._replace(variables=sparse_state.variables | {"rows": {"ids": ids}})


def scatter_rows(state: TrainState, sparse_state: TrainState, rows: SparseRows) -> TrainState:
    """Returns `sparse_state`, a result of `gather_rows`, with the omitted rows restored from `state`."""
    variables = dict(sparse_state.variables)
    ids: Array = variables.pop("rows")["ids"]
    sparse_state = sparse_state._replace(variables=variables)
    return _map_tables(lambda values, table: table.at[ids].set(values, mode="drop"), rows, sparse_state, state)


def _map_tables(function: Callable[..., Array], rows: SparseRows, *states: TrainState) -> TrainState:
    """Maps `function` over the tables in the parameters and the moments. Other leaves are those of `states[0]`."""

    def has_tables(node: Any) -> bool:
        return isinstance(node, dict) and rows.tables[0] in node

    def map_node(node: Any, *other_nodes: Any) -> Any:
        if not has_tables(node):
            return node
        names = [name for name in rows.tables if name in node]
        return node | {name: function(node[name], *(other[name] for other in other_nodes)) for name in names}

    return jax.tree.map(map_node, *states, is_leaf=has_tables)
