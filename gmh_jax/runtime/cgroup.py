"""The limits that Linux control groups, and so containers and Slurm, put on this process."""

import math
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_MOUNT_DIRECTORY = Path("/sys/fs/cgroup")


def read_memory_limit() -> int | None:
    """Returns the lowest memory limit in bytes, under cgroup v1 or v2, or None if there is none."""
    limits = [*_read_values("", "memory.max"), *_read_values("memory", "memory.limit_in_bytes")]
    return min((int(limit) for (limit,) in limits if limit != "max"), default=None)


def read_cpu_limit() -> int | None:
    """Returns the lowest CPU quota under cgroup v2, in cores and rounded up, or None if there is none."""
    quotas = _read_values("", "cpu.max")
    return min((math.ceil(int(quota) / int(period)) for quota, period in quotas if quota != "max"), default=None)


def _read_values(controller: str, file_name: str) -> Iterator[list[str]]:
    """Yields the fields of `file_name` in the process's group and its ancestors. The v2 `controller` is ""."""
    for line in _MEMBERSHIP_FILE.read_text().splitlines() if _MEMBERSHIP_FILE.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            # In a container, the process's own group is usually mounted as the root.
            group_path = Path(group.lstrip("/"))
            files = (_MOUNT_DIRECTORY / controller / path / file_name for path in (group_path, *group_path.parents))
            yield from (file.read_text().split() for file in files if file.exists())
