"""Turning `train`'s arguments into objects, and refusing those that do not fit the data."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_plastic._base import checks, pixel_ranges
from keras_plastic._base.example_arrays import by_name
from keras_plastic._base.seeds import derive_seed, seeded
from keras_plastic._base.types import Array
from keras_plastic._fit import WithMethods
from keras_plastic._keras.inputs import (
    Front,
    front_of,
    looks_up,
    takes_whole_numbers,
)
from keras_plastic._keras.internals import all_layers
from keras_plastic._keras.models import check_trainable
from keras_plastic.data import Dataset
from keras_plastic.streams import Stream

_SAMPLED = 1024


def model_and_stream(
    model: keras.Model | Callable[[], keras.Model], stream: Stream, seed: int
) -> tuple[keras.Model, Stream]:
    """In that stream, uint8 inputs that the model takes for whole numbers are not scaled."""
    with seeded(derive_seed(seed, "model")):
        made = model() if callable(model) and not isinstance(model, keras.Layer) else model
        if not isinstance(made, keras.Model):
            raise TypeError(
                "`model` must be a Keras model, or a function that returns one. "
                f"Received: model={checks.shown(made)}"
            )
        if isinstance(made, WithMethods):
            raise ValueError(
                "The model comes from `with_methods`, whose methods run only in its `fit`. Pass "
                "`kp.with_methods(model, [])`, and `methods=model.methods`."
            )
        stream = _with_whole_numbers(made, stream)
        _check_fit(made, stream.data, stream.num_classes)
    if stream.batch_size == 1:
        _refuse_batch_norm(made)
    return made, stream


def _with_whole_numbers(model: keras.Model, stream: Stream) -> Stream:
    """Images for an input that is only declared as an integer are left to `_check_fit`."""
    whole = []
    for name, (place, part) in _samples(model, stream.data, 1).items():
        check = looks_up if part.ndim > 3 else takes_whole_numbers
        if part.dtype == "uint8" and check(model, part.shape[1:], place):
            whole.append(name)
    return stream._on(stream.data._unscaled(whole)) if whole else stream


def _samples(model: keras.Model, data: Dataset, count: int) -> dict[str, tuple[int, Array]]:
    """By each input's name, or "" for the only one: (its place in the model's, some examples)."""
    rows = np.unique(np.linspace(0, len(data.train) - 1, count, dtype=int))
    stored = by_name(data.train._read(rows))
    inputs = getattr(model, "inputs", None) or []
    named = _named_inputs(model) if inputs else {}
    return {
        name: (next((i for i, tensor in enumerate(inputs) if tensor is named.get(name)), 0), part)
        for name, part in (stored if isinstance(stored, dict) else {"": stored}).items()
    }


def input_scale(model: keras.Model, data: Dataset) -> Any:
    """For each input, what takes it from a stream's range to the model's. None if all agree.

    A stream gives pixels in [0, 1], so that is 255 where the model scales them itself.
    """
    is_uint8 = all(part.dtype == "uint8" for _, part in _samples(model, data, 1).values())
    factors = {}
    for name, (place, x) in _samples(model, data, 1 if is_uint8 else _SAMPLED).items():
        is_unit, is_unscaled = pixel_ranges.are_unit_pixels(x), pixel_ranges.are_unscaled(x)
        front = front_of(model, x.shape[1:], place) if is_unit or is_unscaled else Front()
        factors[name] = 255 if is_unit and front.wants_raw else 1
        if is_unscaled and front.leaves_large and not front.normalizes:
            raise pixel_ranges.unknown_range(
                x,
                "training",
                f"the model {model.name!r} does not scale them",
                " Or start the model with a `Rescaling` layer; with a scale of 1, it keeps them.",
            )
    if set(factors.values()) == {1}:
        return None
    return factors.get("", factors)


def _refuse_batch_norm(model: keras.Model) -> None:
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable:
            shape: Any = (layer.get_build_config() or {}).get("input_shape") or (None, None, None)
            if len(shape) == 2 or (
                None not in shape[1:] and math.prod(shape[1:]) == shape[layer.axis]
            ):
                raise ValueError(
                    f"With batch_size=1, the batch normalization {layer.name!r} sees one value of "
                    "each unit, so it puts out a constant and nothing before it can learn. Use "
                    'larger batches, or layer normalization (`normalization="layer"`).'
                )


def _check_fit(model: keras.Model, data: Dataset, classes: int) -> None:
    """Also builds a model that is not built."""
    x, _ = data.train.arrays([0])
    if inputs := getattr(model, "inputs", None):
        _check_inputs(model, inputs, data.input_shape)
        outputs = model.outputs
    else:
        try:
            outputs = keras.tree.flatten(model(specs_of(x, 2)))
        except Exception as error:
            raise ValueError(
                f"The model cannot be called on data of the shape {data.input_shape}: {error}"
            ) from error
    if len(outputs) != 1 or len(outputs[0].shape) != 2:
        raise ValueError(
            "The model must have one output, of shape (batch, classes). "
            f"Received: {' and '.join(str(output.shape) for output in outputs)}"
        )
    width = outputs[0].shape[1]
    if data.regression and width not in (None, classes):
        raise ValueError(
            f"The model has {width} outputs, but each example has {classes} targets. A zoo model "
            "takes `num_classes=stream.num_classes`."
        )
    if width is not None and width < classes and (width, classes) != (1, 2):
        raise ValueError(
            f"The model has {width} outputs, but the data has labels up to {classes - 1}, "
            f"which need {classes}. A zoo model takes `num_classes=stream.num_classes`."
        )
    if classes < 2 and not data.regression:
        raise ValueError(f"Training needs two classes or more. The data has {data.class_names}.")
    check_trainable(model)
    stored = keras.tree.flatten(by_name(data.train._read(slice(1))))
    takers = _in_order_of(model, data.input_shape) if inputs else []
    for part, taker in zip(stored, takers, strict=False):
        if part.dtype == "uint8" and "int" in taker.dtype:
            raise ValueError(
                f"The model {model.name!r} takes {taker.dtype}, but 8-bit images reach it "
                "scaled to [0, 1], which would round them to black. Give it a float input."
            )


def specs_of(x: Any, count: int) -> Any:
    """The shapes and types of a batch of `count` examples like those of `x`."""
    return keras.tree.map_structure(
        lambda part: keras.KerasTensor((count, *part.shape[1:]), part.dtype.name), x
    )


def _in_order_of(model: keras.Model, shape: Any) -> list[Any]:
    """The model's inputs, in the order of the data's."""
    named = _named_inputs(model)
    return [named[name] for name in shape] if isinstance(shape, dict) else list(model.inputs)


def _named_inputs(model: keras.Model) -> dict[str, Any]:
    given = None if isinstance(model, keras.Sequential) else model.input
    return given if isinstance(given, dict) else {tensor.name: tensor for tensor in model.inputs}


def _check_inputs(model: keras.Model, inputs: list[Any], shape: Any) -> None:
    if isinstance(shape, dict) or len(inputs) > 1:
        wanted = {name: tensor.shape[1:] for name, tensor in _named_inputs(model).items()}
        alike = isinstance(shape, dict) and wanted.keys() == shape.keys()
        if not (alike and all(_compatible(wanted[name], shape[name]) for name in shape)):
            raise ValueError(
                f"The model takes inputs of shape {wanted}, but the data has the shape {shape}. "
                "Give `kp.data.from_arrays` a dict with the names of the model's inputs."
            )
    elif not _compatible(inputs[0].shape[1:], shape):
        raise ValueError(
            f"The model takes inputs of shape {inputs[0].shape[1:]}, but the data has the shape "
            f"{shape}. A zoo model takes `input_shape=data.input_shape`."
        )


def _compatible(expected: tuple[int | None, ...], given: tuple[int, ...]) -> bool:
    """Keras adds or drops a last axis of size 1 by itself."""
    return any(
        len(expected) == len(shape)
        and all(size in (None, other) for size, other in zip(expected, shape, strict=True))
        for shape in (given, (*given, 1), given[:-1] if given[-1] == 1 else given)
    )
