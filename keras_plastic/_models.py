"""What the functions that take a user's own model share."""

import textwrap
from collections.abc import Iterable
from typing import Any

import keras

_NAMES_SHOWN = 6


def check_built(model: object, purpose: str) -> None:
    """Refuse anything but a model with weights. `purpose` completes "before ..."."""
    if not isinstance(model, keras.Model):
        raise TypeError(f"`model` must be a Keras model. Received: model={model!r}")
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
