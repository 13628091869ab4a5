"""Export to a .keras file that Keras alone can load."""

import re
import warnings
import zipfile
from pathlib import Path

import keras
from keras import ops

from keras_plastic._base._types import Array
from keras_plastic._keras._internals import all_layers
from keras_plastic.exporting._interface import Interface


def write(model: keras.Model, path: Path, interface: Interface) -> None:
    x = inputs = keras.Input(interface.input_shape, dtype=interface.input_dtype, name="inputs")
    if interface.preprocess:
        x = ops.cast(x, "float32")
        if size := interface.size:
            options = {
                "data_format": "channels_last",
                "dtype": "float32",
                "name": "crop_and_resize",
            }
            resizing = keras.layers.Resizing(
                *size, crop_to_aspect_ratio=True, antialias=True, **options
            )
            x = ops.round(resizing(x))
        x = ops.cast(x, "uint8") if interface.dtype == "uint8" else x / 255
    keras.Model(inputs, model(x, training=False), name="exported").save(path)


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
