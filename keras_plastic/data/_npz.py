"""NumPy's `.npz` archives."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from keras_plastic._base._types import Array
from keras_plastic.data._arrays import Pair, array_source
from keras_plastic.data._splits import Source

_SUFFIXES = {"train": ["train"], "validation": ["val", "valid", "validation"], "test": ["test"]}
_PAIRS = [("x", "y"), ("images", "labels")]


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file:
            zipfile.ZipFile(file).close()  # anything else NumPy would take for a pickle
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                return dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a whole .npz file of plain arrays: {error}") from None


def read_npz(path: Path, *, regression: bool = False) -> Source:
    """Read x and y, or x_train, y_train, x_test, ...; also images and labels, or train_images.

    x.NAME or x_train.NAME is one of several inputs.
    """
    stored = read_arrays(path)
    arrays: dict[str, Any] = {key.lower(): array for key, array in stored.items()}
    whole = set(arrays)
    for key, array in stored.items():
        group, _, name = key.partition(".")
        if name and group.lower() not in whole:
            arrays.setdefault(group.lower(), {})[name] = array
    pairs: dict[str, Pair] = {}
    for split, suffixes in _SUFFIXES.items():
        forms = [form for s in suffixes for form in (f"{{}}_{s}", f"{s}_{{}}")]
        for form in [*forms, "{}"] if split == "train" else forms:
            for x, y in ((form.format(x), form.format(y)) for x, y in _PAIRS):
                if x in arrays and y not in arrays:
                    raise ValueError(f"{path} has the array {x} but not {y}.")
                if x in arrays:
                    pairs.setdefault(split, (arrays[x], arrays[y]))
    if "train" not in pairs:
        raise ValueError(
            f"{path} must hold the arrays x and y, or x_train and y_train. "
            f"It holds: {', '.join(stored) or 'nothing'}"
        )
    names = arrays["class_names"].astype(str).tolist() if "class_names" in arrays else None
    return array_source(pairs, names, regression=regression)
