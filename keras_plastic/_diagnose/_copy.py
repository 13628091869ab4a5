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

CALLED_EXAMPLES = 8
"""So many are enough to build a model, and to see what it puts out."""


@dataclasses.dataclass(frozen=True)
class WorkingCopy:
    """An uncompiled model that computes what the original does.

    Attributes:
        model: The model.
        initial_values: The values that its variables were created with, by their id. None if the
            original could not be copied, so that `model` is a shell around its very layers.
    """

    model: keras.Model
    initial_values: dict[int, Array] | None


@contextlib.contextmanager
def working_copy(model: keras.Model, x: Any) -> Iterator[WorkingCopy]:
    """Yields a copy of `model`, which is checked on the batch `x`.

    Whatever is done to the copy, `model` has the same values afterwards.
    """
    variables = [*model.variables, *model.metrics_variables]
    values = [variable.numpy() for variable in variables]
    try:
        copy = _real_copy(model, x)
        yield _shell(model) if copy is None else copy
    finally:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)


def _shell(model: keras.Model) -> WorkingCopy:
    """Returns a model around `model` itself, which can be compiled without touching that."""
    if type(model).train_step is not keras.Model.train_step:
        raise ValueError(
            f"{type(model).__name__} has a `train_step` of its own, so it must be copied, but "
            "`from_config(model.get_config())` does not give an equal model. Define those two."
        )
    return WorkingCopy(ModelWithMethods(model, []), initial_values=None)


def _real_copy(model: keras.Model, x: Any) -> WorkingCopy | None:
    """Returns a copy with variables of its own, or None if no way of copying gives an equal one."""
    expected = outputs_of(model, x)
    ways = [_from_config] if graph_calls(model) is None else [_from_graph, _from_config]
    for make_copy in ways:
        try:
            copy = make_copy(model, x)
            initial_values = {id(variable): variable.numpy() for variable in copy.variables}
            for old, new in zip(model.variables, copy.variables, strict=True):
                new.assign(old.numpy())
            pairs = list(zip(expected, outputs_of(copy, x), strict=True))
        except Exception:  # from a user's constructor or config, so of any kind
            continue
        same_steps = own_training_methods(copy) == own_training_methods(model)
        if same_steps and all(np.allclose(a, b, rtol=1e-3, atol=1e-5) for a, b in pairs):
            return WorkingCopy(copy, initial_values)
    return None


def _from_graph(model: keras.Model, x: Any) -> keras.Model:
    return rebuilt(model, {})


def _from_config(model: keras.Model, x: Any) -> keras.Model:
    copy = from_own_config(model, {})
    _copy_names(model, copy)  # weights take their paths from them
    outputs_of(copy, x)  # builds it, which may add layers
    _copy_names(model, copy)
    copy_trainable(model, copy)
    return copy


def _copy_names(model: keras.Model, copy: keras.Model) -> None:
    """Gives the copy's layers the user's names, for the report. A constructor numbers them anew."""
    originals = all_layers(model)
    copies = all_layers(copy)
    if len(originals) == len(copies):
        for original, layer in zip(originals, copies, strict=True):
            layer.name = original.name


def outputs_of(model: keras.Model, x: Any) -> list[Array]:
    """Returns the model's outputs for the batch `x`, as a flat list of arrays."""
    try:
        outputs = keras.tree.flatten(model(x, training=False))
    except Exception as error:
        shapes = keras.tree.map_structure(lambda v: v.shape[1:], x)
        raise ValueError(
            f"The model {model.name!r} cannot be called on `x`, whose examples have the shape "
            f"{shapes}: {error}"
        ) from error
    return [ops.convert_to_numpy(output).astype(float) for output in outputs]
