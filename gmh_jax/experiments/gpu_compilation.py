"""Compiles a model for an H100 without a GPU, and counts what the programs would launch.

It needs JAX's CUDA plugin. Nothing runs and nothing is autotuned, so the counts do not measure time.
"""

import math
import re
from collections import Counter
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

from gmh_jax.evaluation import search
from gmh_jax.experiments.workload import Workload
from gmh_jax.runtime import memory
from gmh_jax.training.batches import get_batch_size
from gmh_jax.training.dispatch import UpdateSchedule, scan_updates
from gmh_jax.training.step import init_train_state

_H100_BYTES = 84_978_434_048
_H100_CONFIG = f"""
gpu_device_info {{
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048 core_count: 132 fpus_per_core: 128
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 clock_rate_ghz: 1.98 device_memory_size: {_H100_BYTES}
  registers_per_core_limit: 65536 registers_per_block_limit: 65536 cuda_compute_capability {{ major: 9 }}
}}
platform_name: "CUDA" dnn_version_info {{ major: 9 minor: 10 }} device_description_str: "NVIDIA H100 80GB HBM3"
"""
_STEPS_PER_DISPATCH = 8
_LAUNCH_KINDS = ("kernels", "data_dependent_loops", "conditionals")
_LAUNCH_PATTERN = re.compile(r"= .*? (fusion|custom-call|copy|sort|while|conditional)\(")
_TRIP_COUNT_PATTERN = re.compile(r'known_trip_count":\{"n":"(\d+)"')
_LOOP_BODY_PATTERN = re.compile(r"body=%?([\w.-]+)")
_COMPUTATION_PATTERN = re.compile(r"(?ms)^(ENTRY )?%?([\w.-]+) \([^\n]*\{\n(.*?)^\}")


def summarise_workload(workload: Workload) -> dict[str, dict[str, float]]:
    """Returns the counts of one update and of one batch's search, at the sizes that an H100's memory gives."""
    ranker, config = workload.ranker, workload.settings.training
    inputs = workload.make_inputs()
    h100 = mock.Mock(platform="gpu", memory_stats=lambda: {"bytes_limit": _H100_BYTES * 3 // 4})
    with mock.patch.object(memory, "get_device", return_value=h100):
        state = init_train_state.eval_shape(ranker.model, config, inputs.key, inputs.world)
        batch_size = get_batch_size(config, inputs.examples)
        shape = (1, _STEPS_PER_DISPATCH)  # [members, steps]
        schedule = UpdateSchedule(np.zeros((*shape, batch_size), np.int32), np.zeros(shape), np.ones(shape, bool))
        update_program = compile_for_h100(scan_updates, (ranker.model, config, None), (state,), [inputs], schedule)
        query_ids = np.zeros(ranker.batch_size, np.int32)
        arguments = (ranker.variables, ranker.world, query_ids, query_ids, True)
        search_program = compile_for_h100(search.search_batch, (ranker.model, None), *arguments)
    return {
        "update": {"queries": batch_size, **_summarise_program(update_program, _STEPS_PER_DISPATCH)},
        "search": {"queries": len(query_ids), **_summarise_program(search_program, 1)},
    }


def compile_for_h100(jitted_fn: Any, static_arguments: tuple[Any, ...], *arguments: Any) -> jax.stages.Compiled:
    """Compiles `jitted_fn(*static_arguments, *arguments)` for an H100. Only the shapes of `arguments` are read."""
    jax.devices()  # Registers the CUDA plugin.
    device = topologies.get_topology_desc("h100", "cuda", target_config=_H100_CONFIG, topology="1x1x1").devices[0]
    sharding = jax.sharding.SingleDeviceSharding(device)
    shapes = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
        jax.eval_shape(lambda *arguments: arguments, *arguments),
    )
    return jitted_fn.lower(*static_arguments, *shapes).compile({"xla_gpu_autotune_level": 0})


def count_launches(hlo_text: str) -> Counter[str]:
    """Counts the "kernels", "data_dependent_loops" and "conditionals" executed by one call of an optimised program.

    A loop of known length counts every iteration. A data-dependent one counts one, so the result is a lower bound.
    """
    blocks = _COMPUTATION_PATTERN.findall(hlo_text)
    computations = {"ENTRY" if is_entry else name: body.splitlines() for is_entry, name, body in blocks}

    def count_computation(name: str) -> Counter[str]:
        counts = Counter[str]()
        for line in computations[name]:
            match = _LAUNCH_PATTERN.search(line)
            if match and match[1] == "while":
                trip_count_match = _TRIP_COUNT_PATTERN.search(line)
                trip_count = int(trip_count_match[1]) if trip_count_match else 1
                body_counts = count_computation(_LOOP_BODY_PATTERN.findall(line)[0])
                counts.update({kind: count * trip_count for kind, count in body_counts.items()})
                counts["data_dependent_loops"] += trip_count_match is None
            elif match:
                counts["conditionals" if match[1] == "conditional" else "kernels"] += 1
        return counts

    return count_computation("ENTRY")


def _summarise_program(compiled: Any, step_count: int) -> dict[str, float]:
    """Returns the launches per step, rounded up, and the scratch memory."""
    counts = count_launches(compiled.as_text())
    return {
        **{kind: math.ceil(counts[kind] / step_count) for kind in _LAUNCH_KINDS},
        "scratch_gb": round(compiled.memory_analysis().temp_size_in_bytes / 1e9, 2),
    }
