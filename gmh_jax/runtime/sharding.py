"""Data parallelism: the weights and the graph are replicated on every device, and each batch is sharded."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_AXIS_NAME = "queries"
_REPLICATED = PartitionSpec()
_SHARDED = PartitionSpec(_AXIS_NAME)

type ShardFn = Callable[[Any, Any], Any]
"""(replicated inputs, one shard of the batch) -> outputs. All three are pytrees."""


def get_mesh() -> Mesh | None:
    """Returns a mesh of all devices of all processes, or None if there is one or `jax.default_device` selects one."""
    is_single_device = jax.device_count() == 1 or jax.config.values["jax_default_device"] is not None
    return None if is_single_device else Mesh(np.array(jax.devices()), (_AXIS_NAME,))


def get_device_count() -> int:
    """Returns the number of devices that a batch is sharded over."""
    return 1 if (mesh := get_mesh()) is None else mesh.size


def replicate[Tree](tree: Tree) -> Tree:
    """Copies `tree` to every device. All processes must pass equal values."""
    return tree if (mesh := get_mesh()) is None else _copy_to_mesh(mesh, tree)


def constrain_replicated[Tree](mesh: Mesh | None, tree: Tree) -> Tree:
    """Replicates every leaf of `tree` over `mesh`, under jit. Returns `tree` if `mesh` is None."""
    return tree if mesh is None else jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, _REPLICATED))


_copy_to_mesh = jax.jit(constrain_replicated, static_argnums=0)


def constrain_sharded[Tree](mesh: Mesh | None, tree: Tree) -> Tree:
    """Shards axis 0 of every leaf of `tree` over `mesh`, under jit. Returns `tree` if `mesh` is None.

    XLA inserts the collectives that later operations need.
    """
    return tree if mesh is None else jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, _SHARDED))


def map_shards(mesh: Mesh | None, shard_fn: ShardFn, replicated_inputs: Any, batch: Any) -> Any:
    """Calls `shard_fn` on each device's shard of `batch`, under jit, and concatenates the outputs along axis 0."""
    if mesh is None:
        return shard_fn(replicated_inputs, batch)
    outputs = _make_shard_map(mesh, shard_fn, _SHARDED)(replicated_inputs, batch)
    # A process can read only the arrays on its local devices.
    return constrain_replicated(mesh if jax.process_count() > 1 else None, outputs)


def average_over_shards(mesh: Mesh | None, shard_fn: ShardFn, replicated_inputs: Any, batch: Any) -> Any:
    """Calls `shard_fn` on each device's shard of `batch`, under jit, and averages the outputs over the devices."""
    if mesh is None:
        return shard_fn(replicated_inputs, batch)

    def compute_mean(replicated_inputs: Any, shard: Any) -> Any:
        return jax.lax.pmean(shard_fn(replicated_inputs, shard), _AXIS_NAME)

    return _make_shard_map(mesh, compute_mean, _REPLICATED)(replicated_inputs, batch)


def _make_shard_map(mesh: Mesh, shard_fn: ShardFn, out_specs: PartitionSpec) -> ShardFn:
    return jax.shard_map(shard_fn, mesh=mesh, in_specs=(_REPLICATED, _SHARDED), out_specs=out_specs, check_vma=False)
