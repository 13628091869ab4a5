"""Making, building and reading optimizers."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import keras

from keras_plastic._base import checks
from keras_plastic._keras.internals import copy_decay_exclusions, rate_schedule

SPENT_SHARE = 0.05
"""A learning rate below this share of its peak, or of the optimizer's default, counts as spent."""
_FALLBACK_RATE = 1e-3
_ROUNDING_MARGIN = 0.999
"""A rate is stored in float32, and one of exactly that share must not fall below it by rounding."""


def as_optimizer(
    optimizer: keras.Optimizer | str | Callable[[], keras.Optimizer] | None, model: keras.Model
) -> keras.Optimizer:
    """Return the optimizer for a user's argument. None means the compiled one, or else Adam."""
    if optimizer is None:
        optimizer = getattr(model, "optimizer", None)
    if optimizer is None:
        optimizer = "adam"
    if isinstance(optimizer, str):
        classes = optimizer_classes()
        optimizer = classes[checks.choice("optimizer", optimizer.lower(), classes)]
    instance = optimizer() if callable(optimizer) else optimizer
    if not isinstance(instance, keras.Optimizer):
        raise TypeError(
            "`optimizer` must be a Keras optimizer, its name, or a function that returns one. "
            f"Received: optimizer={instance!r}"
        )
    return instance


def optimizer_classes() -> dict[str, type[keras.Optimizer]]:
    """Return Keras's optimizers by their lower-case names, without base classes and wrappers."""
    return {
        name.lower(): kind
        for name, kind in vars(keras.optimizers).items()
        if isinstance(kind, type)
        and issubclass(kind, keras.Optimizer)
        and not name.endswith("Optimizer")
    }


def inner_optimizer(optimizer: keras.Optimizer) -> keras.Optimizer:
    """Return the optimizer that makes the updates, without the loss scaling around it."""
    scales = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    return optimizer.inner_optimizer if scales else optimizer


def new_optimizer(
    like: keras.Optimizer,
    twins: Iterable[tuple[keras.Variable, keras.Variable]] = (),
    /,
    **changes: Any,
) -> keras.Optimizer:
    """Return an optimizer with the same settings, except for `changes`, and with no state.

    `twins` pairs the weights of a model with those of the copy that it is for.
    """
    inner = inner_optimizer(like)
    new = type(inner).from_config(inner.get_config() | changes)
    copy_decay_exclusions(inner, new, twins)
    if inner is like:
        return new
    return keras.optimizers.LossScaleOptimizer(
        new, initial_scale=like.initial_scale, dynamic_growth_steps=like.dynamic_growth_steps
    )


def default_rate(optimizer: keras.Optimizer) -> float:
    """Return the default learning rate of the optimizer's class."""
    argument = inspect.signature(type(optimizer).__init__).parameters.get("learning_rate")
    if argument is not None and isinstance(argument.default, float):
        return argument.default
    return _FALLBACK_RATE


def has_low_rate(optimizer: keras.Optimizer) -> bool:
    """Return whether a plain rate is too low for fresh weights, as after `ReduceLROnPlateau`."""
    if rate_schedule(optimizer) is not None:
        return False
    rate = float(keras.ops.convert_to_numpy(optimizer.learning_rate))
    return rate < _ROUNDING_MARGIN * SPENT_SHARE * default_rate(optimizer)
