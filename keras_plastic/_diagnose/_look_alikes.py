"""Other reasons why a model seems to have stopped learning."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base.text import listing
from keras_plastic._base.types import Array, Tensor
from keras_plastic._diagnose._compiling import learning_rates, steps_taken
from keras_plastic._keras.graph import names_of
from keras_plastic._keras.optimizers import SPENT_SHARE, default_rate, has_low_rate, inner_optimizer
from keras_plastic._keras.parameters import parameters
from keras_plastic._keras.taps import observed_calls
from keras_plastic.regularizers.internal import plain_model

_STALE_SHIFT = 0.5  # standard deviations
_STALE_RATIO = 2.0  # between standard deviations
_FEWEST_VALUES = 32  # per channel; with fewer, chance alone comes near those limits


def find_look_alikes(model: keras.Model, x: Any) -> dict[str, str]:
    """Returns a description and a remedy for each look-alike that the model has, by its name."""
    plain = plain_model(model)
    descriptions = {
        "spent_learning_rate": _spent_learning_rate(model),
        "frozen_layers": _frozen_layers(plain),
        "stale_normalization": _stale_normalization(plain, x),
    }
    return {name: text for name, text in descriptions.items() if text is not None}


def _spent_learning_rate(model: keras.Model) -> str | None:
    if getattr(model, "optimizer", None) is None:
        return None
    optimizer = inner_optimizer(model.optimizer)
    now, peak = learning_rates(optimizer, steps_ahead=0)
    if now < SPENT_SHARE * peak:
        return (
            f"The learning-rate schedule is spent: after {steps_taken(optimizer):,} steps the "
            f"rate is {now:.2g}, down from {peak:.2g}. Saving and loading keeps it there. "
            "Compile the model with a new optimizer."
        )
    if has_low_rate(optimizer):
        return (
            f"The learning rate is {now:.2g}, far below this optimizer's usual "
            f"{default_rate(optimizer):.2g}, as a callback such as ReduceLROnPlateau leaves it. "
            "Unless you chose that, compile the model with a new optimizer."
        )
    return None


def _frozen_layers(model: keras.Model) -> str | None:
    everything = parameters(model)
    frozen = [parameter for parameter in everything if not parameter.variable.trainable]
    if not frozen:
        return None
    frozen_size = sum(math.prod(parameter.variable.shape) for parameter in frozen)
    total_size = sum(math.prod(parameter.variable.shape) for parameter in everything)
    names = names_of(model, [parameter.layer for parameter in frozen])
    return (
        f"Frozen layers hold {frozen_size:,} of the {total_size:,} weights: {listing(names)}. "
        "The twin has them too, so the verdict is about the others. If new data needs new "
        "features, unfreeze some."
    )


def _stale_normalization(model: keras.Model, x: Any) -> str | None:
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
    """Returns whether the median channel of `inputs` is far from the layer's stored statistics."""
    if isinstance(layer, keras.layers.Normalization):
        if layer.invert:
            return False
        mean = _flat(layer.mean)
        variance = _flat(layer.variance)
        channel_axes = layer.axis
        epsilon = 1e-7
    else:
        mean = _flat(layer.moving_mean)
        variance = _flat(layer.moving_variance)
        channel_axes = [layer.axis]
        epsilon = layer.epsilon
    values: Array = ops.convert_to_numpy(inputs).astype("float32")
    axes = tuple(set(range(values.ndim)) - {axis % values.ndim for axis in channel_axes})
    if math.prod(values.shape[axis] for axis in axes) < _FEWEST_VALUES:
        return False
    shift = np.abs(values.mean(axes).ravel() - mean) / np.sqrt(variance + epsilon)
    # Half the log of the variances' ratio is that of the standard deviations'.
    log_ratio = np.abs(np.log((values.var(axes).ravel() + epsilon) / (variance + epsilon))) / 2
    return bool(np.median(shift) > _STALE_SHIFT or np.median(log_ratio) > math.log(_STALE_RATIO))


def _flat(statistic: Tensor) -> Array:
    values: Array = ops.convert_to_numpy(statistic)
    return values.astype(float).ravel()
