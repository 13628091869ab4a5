"""Running an exported .keras file, which Keras alone must be able to load."""

import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import keras
from keras import ops

from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.internals import all_layers


def run(model: keras.Model, path: Path, batches: list[Any]) -> list[Any]:
    """Loads the file that `model` was saved to, and returns its outputs for each batch.

    The user's own layers in it get a warning, and this package's an error.
    """
    with zipfile.ZipFile(path) as archive:
        our_classes = re.findall(r'"keras_plastic>(\w+)"', archive.read("config.json").decode())
    if our_classes:
        raise ValueError(
            f"{min(our_classes)} is used inside a custom layer or a subclassed model, where it "
            "cannot be replaced by plain Keras. Export to SavedModel, TFLite or ONNX."
        )
    custom = {
        keras.saving.get_registered_name(type(layer)): type(layer)
        for layer in all_layers(model)
        if not type(layer).__module__.startswith("keras.")
    }
    loaded = keras.saving.load_model(path, custom_objects=custom, compile=False)
    if custom:
        warnings.warn(
            f"The .keras file needs the code of {', '.join(sorted(custom))} wherever it is loaded. "
            "The other formats do not.",
            stacklevel=5,  # the caller of `export`
        )
    outputs = [loaded(as_keras_input(batch)) for batch in batches]
    return [keras.tree.map_structure(ops.convert_to_numpy, output) for output in outputs]


def as_keras_input(x: Any) -> Any:
    """Returns NumPy inputs in a form that a model takes: as tensors, if any are strings.

    Keras takes no NumPy array of strings, and no arrays beside tensors.
    """
    if all(part.dtype != object for part in keras.tree.flatten(x)):
        return x
    return keras.tree.map_structure(_as_tensor, x)


def _as_tensor(array: Array) -> Tensor:
    if array.dtype == object:
        return ops.convert_to_tensor(array.tolist(), dtype="string")
    return ops.convert_to_tensor(array)
