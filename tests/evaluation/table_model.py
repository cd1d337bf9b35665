"""A stub model that reads its scores from a table."""

from dataclasses import dataclass

import jax
import numpy as np

from gmh_jax.evaluation.search import BatchRanker
from gmh_jax.graph import build_graph
from gmh_jax.model import SearchResult, SizeOptions, World


@dataclass(frozen=True)
class TableModel:
    """Reads `variables["table"]` [entities, 2 * relations, entities], and "unfused_table" if there is one."""

    size_options = SizeOptions(weights=("dim",), training=("rollouts",), search=("beam", "bandwidth"))

    def search(self, variables, world, head, relation, hide_known):
        unfused_scores = variables["unfused_table"][head, relation] if "unfused_table" in variables else None
        return SearchResult(variables["table"][head, relation], None, unfused_scores)

    def estimate_search_bytes(self, world):
        return 2**23  # Batches of eight, so that there are several and the last is padded.


def make_table_ranker(data, table, **other_tables):
    tables = {name: np.asarray(values, np.float32) for name, values in {"table": table, **other_tables}.items()}
    return BatchRanker(TableModel(), jax.device_put(tables), World(build_graph(data)))
