"""Making, building and reading optimizers."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import keras

from keras_plastic._base import checks
from keras_plastic._keras.internals import copy_decay_exclusions, rate_schedule

SPENT_SHARE = 0.05


def as_optimizer(
    optimizer: keras.Optimizer | str | Callable[[], keras.Optimizer] | None, model: keras.Model
) -> keras.Optimizer:
    if optimizer is None:
        optimizer = getattr(model, "optimizer", None) or "adam"
    if isinstance(optimizer, str):
        optimizer = optimizer_classes()[
            checks.choice("optimizer", optimizer.lower(), optimizer_classes())
        ]
    made = optimizer() if callable(optimizer) else optimizer
    if not isinstance(made, keras.Optimizer):
        raise TypeError(
            "`optimizer` must be a Keras optimizer, its name, or a function that returns one. "
            f"Received: optimizer={made!r}"
        )
    return made


def optimizer_classes() -> dict[str, type[keras.Optimizer]]:
    """Keras's optimizers by their lower-case names."""
    return {
        name.lower(): kind
        for name, kind in vars(keras.optimizers).items()
        if isinstance(kind, type)
        and issubclass(kind, keras.Optimizer)
        and not name.endswith("Optimizer")
    }


def inner_optimizer(optimizer: keras.Optimizer) -> keras.Optimizer:
    """The optimizer that makes the updates, without the loss scaling around it."""
    scales = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    return optimizer.inner_optimizer if scales else optimizer


def new_optimizer(
    like: keras.Optimizer,
    twins: Iterable[tuple[keras.Variable, keras.Variable]] = (),
    /,
    **changes: Any,
) -> keras.Optimizer:
    """One with the same settings, but for `changes`, and with no state.

    `twins` pairs the weights of a model with those of the copy that it is for.
    """
    inner = inner_optimizer(like)
    new = type(inner).from_config(inner.get_config() | changes)
    copy_decay_exclusions(inner, new, twins)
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
