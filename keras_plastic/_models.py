"""What the functions that take a user's own model share."""

import inspect
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np

from keras_plastic._keras_internals import all_layers, rate_schedule
from keras_plastic._parameters import check_model

SPENT_SHARE = 0.05
_NAMES_SHOWN = 6


def check_built(model: keras.Model, purpose: str) -> None:
    """Refuse anything but a model with weights. `purpose` completes "before ..."."""
    check_model(model)
    if not model.built:
        raise ValueError(
            f"The model {model.name!r} has no weights yet. Give it a `keras.Input`, or call it on "
            f"a batch, before {purpose}."
        )


def check_trainable(model: keras.Model) -> None:
    if not model.trainable_variables:
        raise ValueError(f"The model {model.name!r} has no trainable weights. Unfreeze a layer.")


def inner_optimizer(optimizer: keras.Optimizer) -> keras.Optimizer:
    """The optimizer that makes the updates, without the loss scaling around it."""
    scales = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    return optimizer.inner_optimizer if scales else optimizer


def new_optimizer(like: keras.Optimizer, **changes: Any) -> keras.Optimizer:
    """One with the same settings, but for `changes`, and with no state."""
    inner = inner_optimizer(like)
    new = type(inner).from_config(inner.get_config() | changes)
    if inner is like:
        return new
    return keras.optimizers.LossScaleOptimizer(new, like.initial_scale, like.dynamic_growth_steps)


def usual_rate(optimizer: keras.Optimizer) -> float:
    argument = inspect.signature(type(optimizer).__init__).parameters.get("learning_rate")
    return argument.default if argument and isinstance(argument.default, float) else 1e-3


def has_low_rate(optimizer: keras.Optimizer) -> bool:
    """Whether its plain rate is too low for fresh weights, as after `ReduceLROnPlateau`."""
    now = float(keras.ops.convert_to_numpy(optimizer.learning_rate))
    return rate_schedule(optimizer) is None and now < 0.999 * SPENT_SHARE * usual_rate(optimizer)


def takes_raw_pixels(model: keras.Model) -> bool:
    """Whether its first `Rescaling` layer is one for pixels from 0 to 255."""
    return bool(np.max(next(_scales(model), 1)) < 0.01)


def _scales(layer: keras.Layer) -> Iterator[Any]:
    """In the order of the graph. Keras's own walk reverses the layers of a nested model."""
    if isinstance(layer, keras.layers.Rescaling):
        yield layer.scale
    for inner in layer.layers if isinstance(layer, keras.Model) else all_layers(layer)[1:]:
        yield from _scales(inner)


def input_dtype(model: keras.Model) -> str:
    inputs = getattr(model, "inputs", None)
    return str(inputs[0].dtype) if inputs else "float32"


def listing(names: Iterable[str], kind: str = "layers") -> str:
    """Names for a message; of very many, the first few and the last."""
    names = list(names)
    if len(names) <= _NAMES_SHOWN:
        return ", ".join(names)
    first = names[: _NAMES_SHOWN - 2]
    return f"{', '.join(first)}, ... {names[-1]} ({len(names)} {kind})"


def wrapped(line: str) -> str:
    """One item of a printed report, with a hanging indent. Names are never broken."""
    return textwrap.fill(
        line, 100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
