"""What this machine has: cores, the processor's abilities, and GPUs."""

import contextlib
import functools
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}
_MEMORY_ON_DEMAND = {
    "tensorflow": ("TF_FORCE_GPU_ALLOW_GROWTH", "true"),
    "jax": ("XLA_PYTHON_CLIENT_PREALLOCATE", "false"),
}
"""For each library, the environment variable and value with which it takes only what it needs."""
_ASK_THE_BACKEND = """
import keras_plastic_launcher
keras_plastic_launcher.prepare()
from keras_plastic._keras.devices import has_accelerator
print(has_accelerator())
"""


def available_cores() -> int:
    """Return the fewest cores of the affinity mask, SLURM's allocation and a container's quota."""
    if hasattr(os, "sched_getaffinity"):
        limits = [len(os.sched_getaffinity(0))]
    else:
        limits = [os.cpu_count() or 1]
    if os.environ.get("SLURM_CPUS_PER_TASK", "").isdigit():
        limits.append(int(os.environ["SLURM_CPUS_PER_TASK"]))
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(int(quota) // int(period))
    except (OSError, ValueError):  # no such file, or the quota is "max"
        pass
    return max(1, min(limits))


def memory_bytes() -> float:
    """Return the least of the machine's memory and a container's limit; infinity if unknown."""
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError, ValueError):  # no such file, or the limit is "max"
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


@functools.cache
def processor() -> dict[str, str]:
    """Return the first core's entry in /proc/cpuinfo, or an empty dict on other systems."""
    try:
        first_core = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    except OSError:
        return {}
    entry = {}
    for line in first_core.splitlines():
        key, _, value = line.partition(":")
        entry[key.strip()] = value.strip()
    return entry


def lacks_bfloat16() -> bool:
    """Return whether the processor is known to have no instructions for bfloat16."""
    entry = processor()
    key = "flags" if "flags" in entry else "Features"  # on x86, and on Arm
    flags = entry.get(key, "").split()
    return bool(flags) and _BFLOAT16_FLAGS.isdisjoint(flags)


def installed_gpus() -> dict[str, str]:
    """Return the name of each GPU that NVIDIA's driver lists, by its UUID."""
    if not shutil.which("nvidia-smi"):
        return {}
    command = ["nvidia-smi", "--query-gpu=uuid,name", "--format=csv,noheader"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False)
    if listing.returncode != 0:
        return {}
    names = {}
    for line in listing.stdout.splitlines():
        uuid, _, name = line.partition(", ")
        names[uuid] = name
    return names


def visible_gpus() -> list[str]:
    """Return the GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return list(installed_gpus())
    return [gpu for gpu in visible.split(",") if gpu.strip() not in ("", "-1")]


def usable_gpus() -> list[str]:
    """Return the visible GPUs, or none if the backend cannot use them."""
    gpus = visible_gpus()
    return gpus if gpus and _backend_uses_them() else []


@functools.cache
def _backend_uses_them() -> bool:
    """Ask another process whether the backend finds a GPU, so that this one does not touch any.

    If that process fails, the answer is yes: each run then keeps to one GPU and reports its own
    error.
    """
    environment = child_environment()
    environment.update(_MEMORY_ON_DEMAND.values())
    command = [sys.executable, "-P", "-c", _ASK_THE_BACKEND]
    answer = subprocess.run(command, env=environment, capture_output=True, check=False)
    words = answer.stdout.split()
    return not words or words[-1] != b"False"


def take_memory_on_demand(*libraries: str) -> None:
    """Keep "tensorflow" or "jax" from taking most of every GPU's memory at its first operation."""
    for library in libraries:
        variable, value = _MEMORY_ON_DEMAND[library]
        os.environ.setdefault(variable, value)


def child_environment(*, cpu_only: bool = False) -> dict[str, str]:
    """Return the environment for a Python process that imports what this one does."""
    environment = dict(os.environ)
    environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    if cpu_only:
        environment["CUDA_VISIBLE_DEVICES"] = ""
        environment["JAX_PLATFORMS"] = "cpu"
    return environment
