"""Rounds up the shapes of a `World`, so that graphs which differ by a few facts share their compiled searches."""

import jax
import numpy as np
from jax import Array

from gmh_jax.model import World

_MIN_STEP = 16


def round_up_world(world: World) -> World:
    """Returns `world` with unused rows after its edges, and with larger bounds of its degrees."""
    graph, groups = world.graph, world.groups
    answers = graph.answers.replace(
        relation=_pad_rows(graph.answers.relation),
        answer=_pad_rows(graph.answers.answer),
        search_depth=_round_up(int(np.diff(graph.answers.offsets).max())).bit_length(),
    )
    graph = graph.replace(
        relation=_pad_rows(graph.relation), target=_pad_rows(graph.target), answers=answers, dropped_edge_count=0
    )
    groups = groups and groups.replace(
        relation=_pad_rows(groups.relation),
        edge_offsets=_pad_rows(groups.edge_offsets),
        target=_pad_rows(groups.target),
        max_groups=_round_up(groups.max_groups),
        max_edges=_round_up(groups.max_edges),
    )
    return world._replace(graph=graph, groups=groups)


def _pad_rows(array: Array) -> Array:
    return jax.device_put(np.pad(array, (0, _round_up(len(array)) - len(array)), mode="edge"))


def _round_up(size: int) -> int:
    """Returns a multiple of a step that is an eighth to a quarter of `size`."""
    step = max(1 << size.bit_length() >> 3, _MIN_STEP)
    return -(-(size + 1) // step) * step
