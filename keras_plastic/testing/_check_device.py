"""What `keras-plastic check` finds out."""

import importlib.metadata
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic._base.checks import install_command
from keras_plastic._base.hardware import child_environment, installed_gpus, visible_gpus
from keras_plastic._base.text import error_summary
from keras_plastic._base.types import Array
from keras_plastic._base.version import __version__
from keras_plastic._engine import backend_for
from keras_plastic._keras.devices import has_accelerator
from keras_plastic.testing import _device_trials
from keras_plastic.training.internal import choose_plan

_TOLERANCE = 1e-3
_PACKAGES = "keras", "tensorflow", "jax", "numpy", "keras-tuner", "tensorflow-datasets"
_ON_THE_CPU = """
import sys, keras_plastic_launcher
keras_plastic_launcher.prepare()
from keras_plastic.testing._check_device import write_results
write_results(sys.argv[1])
"""


def check_device(say: Callable[[str], None], *, needs_gpu: bool) -> bool:
    """Report on the install through `say`, line by line, and return whether all is well."""
    say(f"keras-plastic {__version__}, Python {platform.python_version()}")
    say(", ".join(f"{name} {_version(name)}" for name in _PACKAGES))
    say(f"NVIDIA GPUs: {', '.join(installed_gpus().values()) or 'none found'}")
    backend = keras.backend.backend()
    if backend not in ("tensorflow", "jax"):
        say(f"Training does not run on {backend}. Set KERAS_BACKEND to tensorflow or jax.")
        return False
    say(f"MLPs. {_default_plan(_device_trials.mlp())}")
    say(f"Others. {_default_plan(_device_trials.convolutional())}")
    if not has_accelerator() and (needs_gpu or installed_gpus()):
        say(_why_no_gpu(backend))
        if needs_gpu:
            return False

    say("Trying each kind of work here, and on the CPU in another process:")
    here, on_the_cpu = _here_and_on_the_cpu()
    all_passed = True
    for name in here:
        passed, verdict = _verdict(here[name], on_the_cpu[name])
        say(f"  {name:<24}{verdict}")
        all_passed &= passed
    if all_passed:
        say("All is well." if has_accelerator() else "All is well on the CPU. No GPU is used.")
    else:
        say("Run `pip check`, and upgrade the backend and Keras together.")
        if has_accelerator():
            say('Until then, CUDA_VISIBLE_DEVICES="" keeps the work on the CPU.')
    return all_passed


def _default_plan(model: keras.Model) -> str:
    """Describe the plan that `train` picks for such a model here."""
    plan = choose_plan(
        model,
        _device_trials.stream(),
        backend_for(model),
        requested="auto",
        steps_per_call=None,
        longest_stretch=1000,
    )
    return str(plan)


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _why_no_gpu(backend: str) -> str:
    if not installed_gpus():
        return "No GPU is used, and nvidia-smi lists none. Install NVIDIA's driver."
    if not visible_gpus():
        return "No GPU is used, since CUDA_VISIBLE_DEVICES hides them. Unset it."
    if backend == "jax" and os.environ.get("JAX_PLATFORMS") == "cpu":
        return "No GPU is used, since JAX_PLATFORMS is cpu. Unset it."
    extra = "cuda" if backend == "tensorflow" else "jax-cuda"
    return (
        f"No GPU is used, since {backend} cannot load CUDA. Run: {install_command(extra)}. "
        "If that is done, TF_CPP_MIN_LOG_LEVEL=0 shows what fails to load."
    )


def _results() -> dict[str, Array]:
    """Run every trial. One that fails gives the text of its error in place of numbers."""
    results = {}
    for name, trial in _device_trials.TRIALS.items():
        try:
            results[name] = trial()
        except Exception as error:  # a device's libraries raise classes of their own
            results[name] = np.array(f"{type(error).__name__}: {error_summary(error)}")
    return results


def write_results(path: str) -> None:
    """Save the trials' results. The CPU's process calls this."""
    arrays: dict[str, Any] = _results()
    np.savez(path, **arrays)


def _here_and_on_the_cpu() -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the trials' results from this process, and from one that sees no GPU."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as errors:
        path = Path(folder, "results.npz")
        command = [sys.executable, "-P", "-c", _ON_THE_CPU, str(path)]
        with subprocess.Popen(
            command, env=child_environment(cpu_only=True), stderr=errors
        ) as child:
            here = _results()
        if child.returncode:
            errors.seek(0)
            last = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise RuntimeError(f"The CPU's process ended with status {child.returncode}. {last}")
        with np.load(path) as on_the_cpu:
            return here, dict(on_the_cpu)


def _verdict(here: Array, on_the_cpu: Array) -> tuple[bool, str]:
    """Return whether a trial passed, and the words for that."""
    for place, result in ("here", here), ("on the CPU", on_the_cpu):
        if result.dtype.kind == "U":  # the text of an error
            return False, f"FAILS {place}: {result}"
    difference = float(abs(here - on_the_cpu).max())
    if difference <= _TOLERANCE:
        return True, f"agrees within {difference:.0e}" if difference else "agrees exactly"
    return False, f"DIFFERS by {difference:.1e}"
