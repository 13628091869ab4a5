"""NVIDIA's GPUs, seen from a process that must not claim their memory."""

import functools
import os
import shutil
import subprocess
import sys

_ASK_THE_BACKEND = """
import keras_plastic_launcher
keras_plastic_launcher.prepare()
from keras_plastic._keras._accelerator import has_accelerator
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
