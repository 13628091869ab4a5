"""How much of the machine this process may use."""

import os
from pathlib import Path


def available_cores() -> int:
    """The fewest of: the affinity mask, SLURM's allocation, and a container's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    if os.environ.get("SLURM_CPUS_PER_TASK", "").isdigit():
        limits.append(int(os.environ["SLURM_CPUS_PER_TASK"]))
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(int(quota) // int(period))
    except (OSError, ValueError):  # no such file, or the quota is "max"
        pass
    return max(1, min(limits))
