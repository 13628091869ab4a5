"""`add_classes()`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_plastic._base import checks
from keras_plastic._engine import copied_optimizer, widened
from keras_plastic._fit._models import GraphWithMethods, WithMethods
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
    count, head = checks.integer("count", count), output_dense(plain_model(model), "`add_classes`")
    if head.units == 1:
        raise ValueError(
            f"The layer {head.name!r} has one output, and not one for each class. Train a model "
            "with two outputs, to which more can be added."
        )
    old, new = head.units, head.units + count
    wide = _wide(model, head, new)
    if arguments := compile_arguments(model):
        arguments["optimizer"] = model.optimizer and copied_optimizer(
            model.optimizer, model, wide, old, new
        )
        for key in ("metrics", "weighted_metrics"):  # a built one may have a column for each class
            arguments[key] = keras.tree.map_structure(_unbuilt, arguments[key])
        compile_model(wide, **arguments, auto_scale_loss=False)
    if isinstance(model, WithMethods):
        _carry_methods(model, wide, old, new)
    return wide


def _unbuilt(metric: Any) -> Any:
    return metric.from_config(metric.get_config()) if isinstance(metric, keras.Metric) else metric


def _wide(model: keras.Model, head: keras.layers.Dense, units: int) -> keras.Model:
    """With the same methods and penalties around it."""
    if isinstance(model, WithMethods):
        methods = [type(method).from_config(method.get_config()) for method in model.methods]
        inner = _wide(model._source.model, head, units)
        return GraphWithMethods(inner, as_methods(methods), seed=model._runner.seed)
    if isinstance(model, RegularizedGraph):
        regularizers = [type(r).from_config(r.get_config()) for r in model._source.regularizers]
        wide = attach(_wide(model._source.model, head, units), regularizers)
        theirs, ours = (
            {str(i): v for i, v in enumerate(v for p in each.penalties for v in p.variables)}
            for each in (model, wide)
        )
        for name, value in widened(_values(theirs), ours, head.units, units).items():
            ours[name].assign(value)
        return wide
    wide = rebuilt(model, {id(head): Edit(config={"units": units})})
    for was, weight in zip(model.weights, wide.weights, strict=True):
        value = was.numpy()
        if was.shape != weight.shape:
            value = np.pad(value, [(0, 0)] * (value.ndim - 1) + [(0, units - head.units)])
            value = fill_new_classes(head.units, value)
        weight.assign(value)
    return wide


def _carry_methods(model: WithMethods, wide: WithMethods, old: int, new: int) -> None:
    snapshot, runner = model._runner.snapshot(), wide._runner
    if snapshot.batch_spec:
        x, y = keras.saving.deserialize_keras_object(snapshot.batch_spec)
        if tuple(getattr(y, "shape", ())[1:]) == (old,):  # one-hot rows
            y = keras.KerasTensor((y.shape[0], new), y.dtype)
        runner.batch_spec = keras.saving.serialize_keras_object([x, y])
    runner.make_ready(getattr(wide, "optimizer", None) or keras.optimizers.SGD(), recompiled=True)
    values, unprepared = (
        widened(part, runner.variables, old, new) for part in (snapshot.values, snapshot.unprepared)
    )
    changes: dict[str, Any] = {"values": values, "unprepared": unprepared, "replaced": {}}
    runner.restore(dataclasses.replace(snapshot, batch_spec=runner.batch_spec, **changes))
    for place, method in enumerate(runner.methods):
        if place not in runner.engine.unbuilt:
            method._added_classes(old)


def _values(variables: Mapping[str, keras.Variable]) -> dict[str, Any]:
    return {name: variable.numpy() for name, variable in variables.items()}
