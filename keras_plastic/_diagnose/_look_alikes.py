"""Other reasons why a model seems to have stopped learning."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base.types import Array
from keras_plastic._diagnose._recipe import spent_rate
from keras_plastic._keras.graph import names_of
from keras_plastic._keras.models import listing
from keras_plastic._keras.parameters import parameters
from keras_plastic.regularizers.internal import plain_model
from keras_plastic.units.internal import observed_calls

_STALE_SHIFT = 0.5  # standard deviations
_STALE_RATIO = 2.0  # between standard deviations
_FEWEST_VALUES = 32  # per channel; with fewer, chance alone comes near those limits


def look_alikes(model: keras.Model, x: Any) -> dict[str, str]:
    """A description and a remedy for each that is found, by its name."""
    plain = plain_model(model)
    found = {
        "spent_learning_rate": spent_rate(model),
        "frozen_layers": _frozen(plain),
        "stale_normalization": _stale(plain, x),
    }
    return {name: text for name, text in found.items() if text}


def _frozen(model: keras.Model) -> str | None:
    every = parameters(model)
    frozen = [parameter for parameter in every if not parameter.variable.trainable]
    if not frozen:
        return None
    part, whole = (sum(math.prod(p.variable.shape) for p in ps) for ps in (frozen, every))
    return (
        f"Frozen layers hold {part:,} of the {whole:,} weights: "
        f"{listing(names_of(model, (p.layer for p in frozen)))}. The twin has them too, so "
        "the verdict is about the others. If new data needs new features, unfreeze some."
    )


def _stale(model: keras.Model, x: Any) -> str | None:
    kinds = keras.layers.BatchNormalization | keras.layers.Normalization
    calls = observed_calls(model, x, lambda layer: isinstance(layer, kinds), _is_stale)
    stale = [layer for layer, is_stale in calls if is_stale]
    if not stale:
        return None
    remedies = []
    for layer in stale:
        if isinstance(layer, keras.layers.Normalization):
            remedies.append("Call `adapt` again on a `Normalization` layer.")
        elif layer.trainable:
            remedies.append("Batch norm catches up in training, and sooner with a lower momentum.")
        else:
            remedies.append("A frozen batch norm never catches up.")
    return (
        "The stored means or variances are far from this data's in "
        f"{listing(names_of(model, stale))}. Check that the inputs are "
        f"scaled as they used to be. {' '.join(dict.fromkeys(remedies))}"
    )


def _is_stale(layer: keras.Layer, inputs: Any, outputs: Any) -> bool:
    """Whether the median channel of `inputs` is far from the layer's stored statistics."""
    values: Array = ops.convert_to_numpy(inputs).astype("float32")
    if isinstance(layer, keras.layers.Normalization):
        if layer.invert:
            return False
        stored, kept, floor = (layer.mean, layer.variance), layer.axis, 1e-7
    else:
        stored, kept, floor = (
            (layer.moving_mean, layer.moving_variance),
            [layer.axis],
            layer.epsilon,
        )
    axes = tuple(set(range(values.ndim)) - {axis % values.ndim for axis in kept})
    if math.prod(values.shape[axis] for axis in axes) < _FEWEST_VALUES:
        return False
    mean, variance = (ops.convert_to_numpy(v).astype(float).ravel() for v in stored)
    shift = np.abs(values.mean(axes).ravel() - mean) / np.sqrt(variance + floor)
    ratio = np.abs(np.log((values.var(axes).ravel() + floor) / (variance + floor))) / 2
    return bool(np.median(shift) > _STALE_SHIFT or np.median(ratio) > math.log(_STALE_RATIO))
