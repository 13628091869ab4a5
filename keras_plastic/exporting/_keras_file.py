"""Running an exported .keras file, which Keras alone must be able to load."""

import re
import warnings
import zipfile
from pathlib import Path

import keras
from keras import ops

from keras_plastic._base._types import Array
from keras_plastic._keras._internals import all_layers


def run(model: keras.Model, path: Path, batches: list[Array]) -> list[Array]:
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
    return [ops.convert_to_numpy(loaded(batch)) for batch in batches]
