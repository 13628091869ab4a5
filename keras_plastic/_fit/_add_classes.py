"""`add_classes()`."""

import dataclasses
from typing import Any

import keras
import numpy as np

from keras_plastic._base import checks
from keras_plastic._engine import (
    copied_optimizer,
    remember_methods,
    remembered_methods,
    widened,
    widened_value,
)
from keras_plastic._fit._models import GraphWithMethods, WithMethods, runner_of
from keras_plastic._keras.compiling import compile_model
from keras_plastic._keras.internals import compile_arguments
from keras_plastic._keras.models import check_built
from keras_plastic.methods.internal import as_methods, fill_new_classes
from keras_plastic.regularizers import attach
from keras_plastic.regularizers.internal import RegularizedGraph, plain_model
from keras_plastic.units.internal import Edit, output_dense, rebuilt


def add_classes(model: keras.Model, count: int) -> keras.Model:
    """Return a copy of a classifier with `count` more outputs, after the old ones.

    The old logits are unchanged. Each new one starts as their mean, so no prediction changes. A
    compiled model's copy is compiled, with the optimizer's state. Its methods and regularizers keep
    theirs. After `train`, carry on with `train(copy, stream, after=result)`.

    Args:
        model: A Sequential or functional model whose output comes from a `Dense` layer.
        count: How many classes to add.

    Example:

    >>> kp.add_classes(kp.zoo.mlp(num_classes=8), 2).output_shape
    (None, 10)
    """
    check_built(model, "adding classes")
    count = checks.integer("count", count)
    head = output_dense(plain_model(model), "`add_classes`")
    if head.units == 1:
        raise ValueError(
            f"The layer {head.name!r} has one output, and not one for each class. Train a model "
            "with two outputs, to which more can be added."
        )
    old_count = head.units
    new_count = old_count + count
    wide = _wider_copy(model, head, new_count)
    _compile_alike(model, wide, old_count, new_count)
    if isinstance(model, WithMethods):
        _carry_methods(model, wide, old_count, new_count)
    remember_methods(wide, remembered_methods(model))
    return wide


def _wider_copy(model: keras.Model, head: keras.layers.Dense, units: int) -> keras.Model:
    """Return a copy whose `head` has `units` outputs, with the same methods and penalties."""
    if isinstance(model, WithMethods):
        runner = runner_of(model)
        methods = [type(method).from_config(method.get_config()) for method in model.methods]
        inner = _wider_copy(runner.model, head, units)
        return GraphWithMethods(inner, as_methods(methods), seed=runner.seed)
    if isinstance(model, RegularizedGraph):
        regularizers = [type(r).from_config(r.get_config()) for r in model.source.regularizers]
        wide = attach(_wider_copy(model.source.model, head, units), regularizers)
        for old, new in zip(_penalty_state(model), _penalty_state(wide), strict=True):
            new.assign(widened_value(old.numpy(), new, head.units, units))
        return wide
    wide = rebuilt(model, {id(head): Edit(config={"units": units})})
    for old, new in zip(model.weights, wide.weights, strict=True):
        value = old.numpy()
        if old.shape != new.shape:
            padding = [(0, wider - side) for side, wider in zip(old.shape, new.shape, strict=True)]
            value = fill_new_classes(head.units, np.pad(value, padding))
        new.assign(value)
    return wide


def _penalty_state(model: RegularizedGraph) -> list[keras.Variable]:
    return [variable for penalty in model.penalties for variable in penalty.variables]


def _compile_alike(model: keras.Model, wide: keras.Model, old_count: int, new_count: int) -> None:
    """Compile `wide` as `model` is, if it is, with a copy of its optimizer's state."""
    arguments = compile_arguments(model)
    if not arguments:
        return
    arguments["optimizer"] = None
    if model.optimizer is not None:
        arguments["optimizer"] = copied_optimizer(
            model.optimizer, source=model, target=wide, old_count=old_count, new_count=new_count
        )
    for key in ("metrics", "weighted_metrics"):  # a built one may have a column for each class
        arguments[key] = keras.tree.map_structure(_unbuilt, arguments[key])
    compile_model(wide, **arguments, auto_scale_loss=False)


def _unbuilt(metric: Any) -> Any:
    return metric.from_config(metric.get_config()) if isinstance(metric, keras.Metric) else metric


def _carry_methods(model: WithMethods, wide: WithMethods, old_count: int, new_count: int) -> None:
    """Give the methods of `wide` the state of those of `model`."""
    snapshot = runner_of(model).snapshot()
    runner = runner_of(wide)
    if snapshot.batch_spec:
        x, y = keras.saving.deserialize_keras_object(snapshot.batch_spec)
        if tuple(getattr(y, "shape", ())[1:]) == (old_count,):  # one-hot rows
            y = keras.KerasTensor((y.shape[0], new_count), y.dtype)
        runner.batch_spec = keras.saving.serialize_keras_object([x, y])
    optimizer = getattr(wide, "optimizer", None)
    runner.make_ready(keras.optimizers.SGD() if optimizer is None else optimizer, recompiled=True)
    wide_snapshot = dataclasses.replace(
        snapshot,
        values=widened(snapshot.values, runner.variables, old_count, new_count),
        unprepared=widened(snapshot.unprepared, runner.variables, old_count, new_count),
        replaced={},
        batch_spec=runner.batch_spec,
    )
    runner.restore(wide_snapshot)
    runner.engine.after_add_classes(old_count)
