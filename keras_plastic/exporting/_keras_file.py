"""Running an exported .keras file, which Keras alone must be able to load."""

import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import keras
from keras import ops

from keras_plastic._keras.internals import all_layers


def run(model: keras.Model, path: Path, batches: list[Any]) -> list[Any]:
    """The file's outputs. It may hold layers of others than Keras, but none of ours."""
    with zipfile.ZipFile(path) as archive:
        ours = re.findall(r'"keras_plastic>(\w+)"', archive.read("config.json").decode())
    if ours:
        raise ValueError(
            f"{min(ours)} is used inside a custom layer or a subclassed model, where it cannot be "
            "replaced by plain Keras. Export to SavedModel or TFLite."
        )
    custom = {
        keras.saving.get_registered_name(type(layer)): type(layer)
        for layer in all_layers(model)
        if not type(layer).__module__.startswith("keras.")
    }
    loaded = keras.saving.load_model(path, custom, compile=False)
    if custom:
        warnings.warn(
            f"The .keras file needs the code of {', '.join(sorted(custom))} wherever it is loaded. "
            "SavedModel and TFLite do not.",
            stacklevel=4,
        )
    return [keras.tree.map_structure(ops.convert_to_numpy, loaded(tensors(x))) for x in batches]


def tensors(x: Any) -> Any:
    """Keras takes no NumPy array of strings, and no arrays beside tensors."""
    if all(part.dtype != object for part in keras.tree.flatten(x)):
        return x
    return keras.tree.map_structure(
        lambda part: ops.convert_to_tensor(
            *((part.tolist(), "string") if part.dtype == object else (part,))
        ),
        x,
    )
