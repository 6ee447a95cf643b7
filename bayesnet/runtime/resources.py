"""The CPU and memory limits of this process."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path

import psutil

from bayesnet.errors import ResourceError

CORE_COUNT_VARIABLES = ("SLURM_CPUS_PER_TASK", "NSLOTS", "NCPUS", "LSB_DJOB_NUMPROC")
CGROUP_ROOT = Path("/sys/fs/cgroup")
PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")


def get_memory_limit() -> int:
    """Return the minimum of physical memory, the cgroup limits and `ulimit -v`, in bytes."""
    limits = [psutil.virtual_memory().total]
    limits += [int(row[0]) for row in _read_cgroup_limits("memory.max", "memory.limit_in_bytes")]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def check_memory(required_bytes: float, label: str, hint: str) -> None:
    """Raise `ResourceError` if an allocation would exceed the memory limit.

    Args:
        required_bytes: The estimated size of the allocation.
        label: The grammatical subject of the message, such as "This run".
        hint: A sentence that tells the user how to proceed.
    """
    limit = get_memory_limit()
    if required_bytes > limit:
        raise ResourceError(
            f"{label} needs about {format_gigabytes(required_bytes)} of memory, but this process "
            f"may use {format_gigabytes(limit)}. {hint}"
        )


def format_gigabytes(byte_count: float) -> str:
    """Format `byte_count` for a message, such as "2.5 GB" or "80 GB"."""
    decimals = 0 if byte_count >= 1e10 else 1
    return f"{byte_count / 1e9:,.{decimals}f} GB"


@cache
def get_core_limit() -> int:
    """Return the fewest cores that the affinity mask, a cgroup quota or the batch system allows."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    counts += [ceil(int(quota) / int(period)) for quota, period in _read_cgroup_limits("cpu.max")]
    counts += [
        int(text) for name in CORE_COUNT_VARIABLES if (text := os.getenv(name, "")).isdigit()
    ]
    return min(filter(None, counts), default=1)


def _read_cgroup_limits(*file_names: str) -> Iterator[list[str]]:
    """Yield the fields of each numeric limit file in this process's cgroups and their ancestors."""
    if not PROCESS_CGROUP_FILE.exists():
        return
    for line in PROCESS_CGROUP_FILE.read_text().splitlines():
        _, controller, group = line.split(":", 2)
        for ancestor in (Path(group), *Path(group).parents):
            for file_name in file_names:
                with suppress(OSError):
                    path = CGROUP_ROOT / controller / ancestor.relative_to("/") / file_name
                    fields = path.read_text().split()
                    if fields[0].isdigit():
                        yield fields
