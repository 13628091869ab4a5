"""Handing state, by its names, from one engine to the next."""

import collections
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import keras
import numpy as np

from keras_plastic._base.types import Array
from keras_plastic._engine._state import NamedState
from keras_plastic._keras.optimizers import inner_optimizer, new_optimizer
from keras_plastic.methods.internal import fill_new_classes

CARRIED_PREFIXES = "loop/step", "loop/seeds", "noise/", "methods/"
"""How the names start of the state that is neither the model's nor the optimizer's."""


def method_of(name: str) -> str:
    """The method that a variable's name is of; empty for the loop."""
    return "" if name.startswith("loop/") else name.split("/")[1]


def assign_state(
    variables: Mapping[str, Any], values: Mapping[str, Array], outdated: Collection[str] = ()
) -> set[str]:
    """Assign each method's values if all of them fit, and return their names.

    `outdated` are the methods whose state is for other trainable weights.
    """
    theirs, taken = _by_method(values), set[str]()
    for name, own in _by_method(variables).items():
        if (given := theirs.get(name)) is None:
            continue
        if _kinds(given) != _kinds(own):  # another batch size must not cost a memory
            given, own = (
                {k: v for k, v in named.items() if "/memory/ahead/" not in k}
                for named in (given, own)
            )
        if (fits := _kinds(given) == _kinds(own)) and name not in outdated:
            for key, value in given.items():
                own[key].assign(value)
            taken |= set(given)
        else:
            cause = "other trainable weights" if fits else "other weights, settings or inputs"
            warnings.warn(
                f"{name} starts anew, because its state is for {cause}. The step count carries on.",
                stacklevel=3,
            )
    return taken


def widened(
    values: Mapping[str, Array], variables: Mapping[str, Any], old: int, new: int
) -> dict[str, Array]:
    """`values` for a model that has gone from `old` to `new` outputs.

    What a value lacks comes from the variable of its name. So does all of one that has no axis for
    the outputs, such as a kernel's sorted entries.
    """
    result = dict(values)
    for name, value in values.items():
        if name in variables and value.shape != tuple(variables[name].shape):
            fresh = np.array(variables[name].numpy())
            changes = {(a, b) for a, b in zip(value.shape, fresh.shape, strict=False) if a != b}
            if changes == {(old, new)}:
                fresh[tuple(map(slice, value.shape))] = value
            if changes and all(a * new == b * old for a, b in changes):
                result[name] = fresh
    return result


def copied_optimizer(
    optimizer: keras.Optimizer, source: keras.Model, target: keras.Model, old: int, new: int
) -> keras.Optimizer:
    """The optimizer of `source` with its state, for a copy that has `new` outputs for `old`."""
    copy = new_optimizer(optimizer, zip(source.weights, target.weights, strict=True))
    if not optimizer.built:
        return copy
    copy.build(target.trainable_variables)
    theirs, ours = (
        NamedState(model, inner_optimizer(each), [], []).named
        for model, each in ((source, optimizer), (target, copy))
    )
    values = {k: v.numpy() for k, v in theirs.items() if k.startswith("optimizer/") and k in ours}
    for name, value in widened(values, ours, old, new).items():
        if name.endswith("/average") and value.shape != values[name].shape:
            value = fill_new_classes(old, value)  # a moving average of the weight, and no moment
        ours[name].assign(value)
    return copy


def _by_method(named: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    groups: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for name, value in named.items():
        groups[method_of(name)][name] = value
    return groups


def _kinds(named: dict[str, Any]) -> dict[str, Any]:
    return {name: (tuple(v.shape), "float" in str(v.dtype)) for name, v in named.items()}
