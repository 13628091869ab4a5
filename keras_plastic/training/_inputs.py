"""Turning `train`'s arguments into objects, and refusing those that do not fit the data."""

import warnings
from collections.abc import Callable

import keras

from keras_plastic._base import _checks
from keras_plastic._base._random import derive_seed, seeded
from keras_plastic._keras._models import check_trainable, input_dtype, takes_raw_pixels
from keras_plastic.data import Dataset
from keras_plastic.streams import Stream


def as_model(
    model: keras.Model | Callable[[], keras.Model], stream: Stream, seed: int
) -> keras.Model:
    with seeded(derive_seed(seed, "model")):
        made = model() if callable(model) and not isinstance(model, keras.Layer) else model
        if not isinstance(made, keras.Model):
            raise TypeError(
                "`model` must be a Keras model, or a function that returns one. "
                f"Received: model={_checks.shown(made)}"
            )
        _check_fit(made, stream.data, stream.num_classes)
    return made


def _check_fit(model: keras.Model, data: Dataset, classes: int) -> None:
    """Also builds a model that is not built."""
    x, _ = data.train.arrays([0])
    if inputs := getattr(model, "inputs", None):
        if len(inputs) != 1 or not _compatible(inputs[0].shape[1:], data.input_shape):
            expected = " and ".join(str(tensor.shape[1:]) for tensor in inputs)
            raise ValueError(
                f"The model takes inputs of shape {expected}, but the data has the shape "
                f"{data.input_shape}. A zoo model takes `input_shape=data.input_shape`."
            )
        outputs = model.outputs
    else:
        try:
            outputs = keras.tree.flatten(model(keras.KerasTensor((2, *x.shape[1:]), x.dtype.name)))
        except Exception as error:
            raise ValueError(
                f"The model cannot be called on data of the shape {data.input_shape}: {error}"
            ) from error
    if len(outputs) != 1 or len(outputs[0].shape) != 2:
        raise ValueError(
            "The model must have one output, of shape (batch, classes). "
            f"Received: {' and '.join(str(output.shape) for output in outputs)}"
        )
    if (width := outputs[0].shape[1]) is not None and width < classes:
        raise ValueError(
            f"The model has {width} outputs, but the data has labels up to {classes - 1}, "
            f"which need {classes}. A zoo model takes `num_classes=stream.num_classes`."
        )
    if classes < 2:
        raise ValueError(f"Training needs two classes or more. The data has {data.class_names}.")
    check_trainable(model)
    eight_bits = data.train._rows.dtype == "uint8"
    if eight_bits and "int" in input_dtype(model):
        raise ValueError(
            f"The model {model.name!r} takes {input_dtype(model)}, but 8-bit images reach it "
            "scaled to [0, 1], which would round them to black. Give it a float input."
        )
    if eight_bits and takes_raw_pixels(model):
        warnings.warn(
            f"The model {model.name!r} has a `Rescaling` layer for pixels from 0 to 255, but "
            "8-bit images reach it scaled to [0, 1]. Remove the layer, or pass float images.",
            stacklevel=5,
        )


def _compatible(expected: tuple[int | None, ...], given: tuple[int, ...]) -> bool:
    """Keras adds or drops a last axis of size 1 by itself."""
    return any(
        len(expected) == len(shape)
        and all(size in (None, other) for size, other in zip(expected, shape, strict=True))
        for shape in (given, (*given, 1), given[:-1] if given[-1] == 1 else given)
    )
