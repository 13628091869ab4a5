"""What this machine has: cores, the processor's abilities, and GPUs."""

import functools
import os
import shutil
import subprocess
import sys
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


@functools.cache
def processor() -> dict[str, str]:
    """The first core's entry in /proc/cpuinfo; empty on other systems."""
    try:
        lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    except OSError:
        return {}
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


def lacks_bfloat16() -> bool:
    """False where that is not known."""
    flags = (processor().get("flags") or processor().get("Features", "")).split()  # x86, Arm
    return bool(flags) and not {"avx512_bf16", "amx_bf16", "bf16"} & set(flags)


_ASK_THE_BACKEND = """
import keras_plastic_launcher
keras_plastic_launcher.prepare()
from keras_plastic._keras.devices import has_accelerator
print(has_accelerator())
"""
_ON_DEMAND = {
    "tensorflow": ("TF_FORCE_GPU_ALLOW_GROWTH", "true"),
    "jax": ("XLA_PYTHON_CLIENT_PREALLOCATE", "false"),
}


def installed_gpus() -> dict[str, str]:
    """The name of each that the driver lists, by its UUID."""
    if not shutil.which("nvidia-smi"):
        return {}
    command = ["nvidia-smi", "--query-gpu=uuid,name", "--format=csv,noheader"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False)
    lines = [] if listing.returncode else listing.stdout.splitlines()
    return dict(line.partition(", ")[::2] for line in lines)


def visible_gpus() -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` names them."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(installed_gpus())
    return [gpu for gpu in visible.split(",") if gpu.strip() not in ("", "-1")]


def usable_gpus() -> list[str]:
    """The visible ones, or none if the backend cannot use them."""
    found = visible_gpus()
    return found if found and _backend_uses_them() else []


@functools.cache
def _backend_uses_them() -> bool:
    """If the question itself fails, each run keeps to one GPU and reports its own error."""
    settings = child_settings() | dict(_ON_DEMAND.values())
    command = [sys.executable, "-P", "-c", _ASK_THE_BACKEND]
    answer = subprocess.run(command, env=settings, capture_output=True, check=False)
    return answer.stdout.split()[-1:] != [b"False"]


def child_settings(*, cpu_only: bool = False) -> dict[str, str]:
    """The environment of a Python process that imports what this one does."""
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    return settings | ({"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"} if cpu_only else {})


def take_memory_on_demand(*libraries: str) -> None:
    """Left alone, each maps most of every GPU's memory at its first operation."""
    for library in libraries:
        os.environ.setdefault(*_ON_DEMAND[library])
