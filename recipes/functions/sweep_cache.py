"""Work that several runs of a sweep need, and that only the first of them does."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

import keras_plastic as kp


def lock(run: kp.experiments.Run, name: str) -> filelock.BaseFileLock:
    """Returns the lock at which the sweep's runs wait for each other."""
    return filelock.FileLock(run.sweep_folder / f"{name}.lock")


def cached(
    run: kp.experiments.Run, name: str, compute: Callable[[], Mapping[str, Any]], *inputs: object
) -> dict[str, Any]:
    """Returns the arrays that `compute` gives, from a file in the sweep's folder.

    They are computed anew if `inputs`, the run's data or the code in this folder has changed.
    """
    data_checksum = json.loads((run.folder / "config.json").read_bytes())["data_checksum"]
    code = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
    digest = hashlib.sha256(repr((inputs, data_checksum, code)).encode()).hexdigest()[:12]
    path = run.sweep_folder / f"{name}-{digest}.npz"
    with lock(run, name):
        if not path.exists():
            partial = path.with_suffix(".partial.npz")  # so that a kill leaves no broken file
            np.savez(partial, **compute())
            partial.replace(path)
    with np.load(path) as arrays:
        return dict(arrays)
