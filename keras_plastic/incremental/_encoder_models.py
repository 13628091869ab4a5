"""Changes to a user's Keras model that make it a good encoder."""

import math
import warnings
from typing import Any

import keras

from keras_plastic._base.types import Shape
from keras_plastic._keras.embedding import PRIOR_NAME
from keras_plastic._keras.internals import graph_calls
from keras_plastic._keras.models import input_dtype

MOST_UNPOOLED = 16384
_MOST_POOLED = 4096


def without_its_classes(encoder: keras.Model) -> keras.Model:
    """Returns what a classifier's head reads, since probabilities make poor features."""
    if not _ends_in_softmax(encoder):
        return encoder
    weighted = [call for call in graph_calls(encoder) or [] if getattr(call[0], "weights", None)]
    if not weighted or (len(weighted) == 1 and not isinstance(weighted[0][0], keras.Model)):
        raise ValueError(
            f"The encoder {encoder.name!r} ends in a softmax, whose probabilities make poor "
            "features. Pass the model below its last layer, or use `kp.add_classes`."
        )
    head, (features, *_), _ = weighted[-1]
    if isinstance(head, keras.Model):
        features = without_its_classes(head)(features)
    return keras.Model(encoder.inputs[0], features, name=encoder.name)


def _ends_in_softmax(layer: Any) -> bool:
    if isinstance(layer, keras.Model):
        return bool(layer.layers) and _ends_in_softmax(layer.layers[-1])
    is_fused = getattr(layer, "activation", None) is keras.activations.softmax
    return is_fused or isinstance(layer, keras.layers.Softmax)


def pooled(model: keras.Model, shape: Shape) -> keras.Model | None:
    """Returns the model with a huge feature map averaged to a coarser grid, or None."""
    has_graph = isinstance(model, keras.Sequential) or graph_calls(model) is not None
    if model.name == PRIOR_NAME or not has_graph:
        return None
    inputs = keras.Input(shape, dtype=input_dtype(model))
    z, *other_outputs = keras.tree.flatten(model(inputs, training=False))
    ends_flat = not other_outputs and isinstance(model.layers[-1], keras.layers.Flatten)
    if ends_flat and z.shape[1] > MOST_UNPOOLED:
        _, (feature_map,), _ = (graph_calls(model) or [])[-1]
        z = keras.Model(model.inputs[0], feature_map)(inputs, training=False)
    map_shape = z.shape[1:]
    if len(map_shape) not in (2, 3) or None in map_shape or math.prod(map_shape) <= MOST_UNPOOLED:
        return None
    *sides, channels = map_shape
    cells = max(1, int((_MOST_POOLED // channels) ** (1 / len(sides))))
    pooling = keras.layers.AveragePooling2D if len(sides) == 2 else keras.layers.AveragePooling1D
    averages = pooling([math.ceil(side / cells) for side in sides], padding="same")(z)
    warnings.warn(
        f"The encoder puts out a map of {map_shape}, for which the exact head would take "
        f"{4 * math.prod(map_shape) ** 2 / 1e9:.1f} GB. It is averaged to {averages.shape[1:]}.",
        stacklevel=5,
    )
    return keras.Model(inputs, averages, name=f"{model.name}_pooled")
