"""Checkpoints: `.npz` files of plain arrays, checked by their zip checksums."""

import dataclasses
import io
import warnings
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic import formats
from keras_plastic._base import file_io
from keras_plastic._base.types import Array
from keras_plastic._engine import NamedState

_CHECKPOINTS_KEPT = 2
_UNFINISHED = "unfinished/"
_SCALARS = ("step", "rows", "seconds", "format_version")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """The state after `step` steps, `rows` evaluations and `seconds` of work."""

    step: int
    rows: int
    seconds: float
    format_version: int
    arrays: dict[str, Array]

    @classmethod
    def of(
        cls,
        state: NamedState,
        *,
        step: int,
        rows: int,
        seconds: float,
        unfinished: dict[int, Array],
    ) -> "Checkpoint":
        """Copy the state, with the weights that `Trainer.finish` has replaced."""
        arrays = {name: _storable(variable.numpy()) for name, variable in state.named.items()}
        for index, value in unfinished.items():
            arrays[f"{_UNFINISHED}{index}"] = _storable(value)
        return cls(step, rows, seconds, formats.VERSIONS["checkpoint"], arrays)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Checkpoint":
        """Read the content of a file. Each array is read whole, so that its checksum is tested."""
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(name)))
                for name in archive.namelist()
            }
        arrays.setdefault("format_version", np.array(1))  # the first did not say
        step, rows, seconds, version = (arrays.pop(key).item() for key in _SCALARS)
        return cls(step, rows, seconds, version, arrays)

    def restore(self, state: NamedState) -> dict[int, Array]:
        """Assign the state, and return the `unfinished` weights that it was made with."""
        content: dict[str, Any] = {
            "format_version": self.format_version,
            "arrays": self.arrays,
            "state": state,
        }
        formats.upgrade("checkpoint", content, "The checkpoint")
        arrays = content["arrays"]
        variables = state.named
        saved = {
            name: array.shape for name, array in arrays.items() if not name.startswith(_UNFINISHED)
        }
        wanted = {name: tuple(variable.shape) for name, variable in variables.items()}
        for name in wanted | saved:
            if saved.get(name) != wanted.get(name):
                raise ValueError(
                    f"The checkpoint does not fit this run: the state {name!r} had the shape "
                    f"{saved.get(name)} and now has {wanted.get(name)}. Has the code changed?"
                )
        for name, variable in variables.items():
            variable.assign(arrays[name].astype(keras.backend.standardize_dtype(variable.dtype)))
        return {
            int(name.removeprefix(_UNFINISHED)): array
            for name, array in arrays.items()
            if name.startswith(_UNFINISHED)
        }

    def save(self, folder: Path) -> None:
        """Write it. Older checkpoints are deleted only once this one is safe."""
        path = folder / f"step-{self.step:012d}.npz"
        content: dict[str, Any] = self.arrays | {key: getattr(self, key) for key in _SCALARS}
        try:
            folder.mkdir(exist_ok=True)
            with file_io.replacing(path) as temporary:
                np.savez(temporary, allow_pickle=False, **content)
        except OSError as error:
            raise OSError(
                error.errno,
                f"Cannot write {path}: {error.strerror or error}. The previous checkpoint is "
                "intact; run again to resume from it.",
            ) from None
        for old in sorted(folder.glob("step-*.npz"))[:-_CHECKPOINTS_KEPT]:
            old.unlink()


def _storable(value: Array) -> Array:
    """Turn bfloat16 and float8, which NumPy cannot store, into float32, without any loss."""
    array = np.asarray(value)
    return array if array.dtype.isbuiltin == 1 else array.astype("float32")


def newest_usable(folder: Path, rows: int) -> bytes:
    """Return the newest whole checkpoint that needs at most `rows` rows; empty if there is none.

    Newer ones are deleted, so that they do not crowd out good ones.
    """
    paths = sorted(folder.glob("step-*.npz"), reverse=True)
    for position, path in enumerate(paths):
        content = path.read_bytes()
        try:
            if Checkpoint.from_bytes(content).rows > rows:
                raise ValueError("metrics.jsonl lacks rows that come before it")
        except Exception as error:  # zipfile has many ways to say that a file is damaged
            warnings.warn(f"Cannot use {path}: {error}", stacklevel=2)
            continue
        for unusable in paths[:position]:
            unusable.unlink()
        return content
    return b""
