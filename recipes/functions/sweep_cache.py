"""Work that several runs of a sweep need, and that only the first of them does."""

from collections.abc import Callable, Mapping
from typing import Any

import filelock
import numpy as np

import keras_plastic as kp


def lock(run: kp.experiments.Run, name: str) -> filelock.BaseFileLock:
    """Returns the lock at which the sweep's runs wait for each other."""
    return filelock.FileLock(run.sweep_folder / f"{name}.lock")


def cached(
    run: kp.experiments.Run, name: str, compute: Callable[[], Mapping[str, Any]]
) -> dict[str, Any]:
    """Returns the arrays that `compute` gives, from NAME.npz in the sweep's folder."""
    path = run.sweep_folder / f"{name}.npz"
    with lock(run, name):
        if not path.exists():
            partial = path.with_suffix(".partial.npz")  # so that a kill leaves no broken file
            np.savez(partial, **compute())
            partial.replace(path)
    with np.load(path) as arrays:
        return dict(arrays)
