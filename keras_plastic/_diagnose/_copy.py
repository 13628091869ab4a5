"""A model to experiment on."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base.types import Array
from keras_plastic._fit import ModelWithMethods
from keras_plastic._keras.internals import all_layers, graph_calls
from keras_plastic._keras.models import own_training_methods
from keras_plastic.units.internal import copy_trainable, from_own_config, rebuilt


@dataclasses.dataclass(frozen=True)
class Copy:
    """An uncompiled model that computes what the original does.

    Attributes:
        model: The model.
        born_with: The values that its variables were created with, by their id. None if the
            original could not be copied, so that `model` is a shell around its very layers.
    """

    model: keras.Model
    born_with: dict[int, Array] | None


@contextlib.contextmanager
def working_copy(model: keras.Model, x: Any) -> Iterator[Copy]:
    """Whatever is done to the copy, `model` has the same values afterwards. `x` is a batch."""
    variables = [*model.variables, *model.metrics_variables]
    values = [variable.numpy() for variable in variables]
    try:
        yield _real_copy(model, x) or _shell(model)
    finally:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)


def _shell(model: keras.Model) -> Copy:
    if type(model).train_step is not keras.Model.train_step:
        raise ValueError(
            f"{type(model).__name__} has a `train_step` of its own, so it must be copied, but "
            "`from_config(model.get_config())` does not give an equal model. Define those two."
        )
    return Copy(ModelWithMethods(model, []), None)


def _real_copy(model: keras.Model, x: Any) -> Copy | None:
    expected = outputs_of(model, x)
    for from_graph in (True, False) if graph_calls(model) is not None else (False,):
        try:
            copy = rebuilt(model, {}) if from_graph else from_own_config(model, {})
            if not from_graph:
                _copy_names(model, copy)  # weights take their paths from them
                outputs_of(copy, x)  # builds it, which may add layers
                _copy_names(model, copy)
                copy_trainable(model, copy)
            born_with = {id(variable): variable.numpy() for variable in copy.variables}
            for old, new in zip(model.variables, copy.variables, strict=True):
                new.assign(old.numpy())
            pairs = list(zip(expected, outputs_of(copy, x), strict=True))
        except Exception:  # from a user's constructor or config, so of any kind
            continue
        same_steps = own_training_methods(copy) == own_training_methods(model)
        if same_steps and all(np.allclose(a, b, rtol=1e-3, atol=1e-5) for a, b in pairs):
            return Copy(copy, born_with)
    return None


def _copy_names(model: keras.Model, copy: keras.Model) -> None:
    """A constructor numbers its layers anew, and the report must have the user's names."""
    if len(old := all_layers(model)) == len(new := all_layers(copy)):
        for was, layer in zip(old, new, strict=True):
            layer.name = was.name


def outputs_of(model: keras.Model, x: Any) -> list[Array]:
    try:
        outputs = keras.tree.flatten(model(x, training=False))
    except Exception as error:
        shapes = keras.tree.map_structure(lambda v: v.shape[1:], x)
        raise ValueError(
            f"The model {model.name!r} cannot be called on `x`, whose examples have the shape "
            f"{shapes}: {error}"
        ) from error
    return [ops.convert_to_numpy(output).astype(float) for output in outputs]
