"""The loss and the optimizer that the copies train with."""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_plastic._base.example_arrays import is_one_hot
from keras_plastic._base.types import Array
from keras_plastic._diagnose._copy import CALLED_EXAMPLES, outputs_of
from keras_plastic._keras.batches import ArrayDataset
from keras_plastic._keras.internals import compile_arguments, rate_schedule
from keras_plastic._keras.objective import Objective
from keras_plastic._keras.optimizers import (
    as_optimizer,
    default_rate,
    has_low_rate,
    inner_optimizer,
    new_optimizer,
)
from keras_plastic.regularizers.internal import plain_model

_VANISHED_RATE = 1.001e-6
"""A peak of 1e-6 or less, give or take float32's rounding, is too low to learn with."""
_SCHEDULE_SAMPLES = 64


def loss_arguments(model: keras.Model, loss: Any, examples: ArrayDataset) -> dict[str, Any]:
    """Returns the arguments of `compile`, apart from the optimizer.

    The loss is `loss`, or else the model's own, or else cross-entropy for a plain classifier.
    """
    compiled = compile_arguments(model)
    outputs = outputs_of(model, examples[:CALLED_EXAMPLES].x)
    if isinstance(loss, str):
        objective = Objective(loss)
        if len(outputs) == 1:
            objective.adapt_to(outputs[0])  # refuses logits for a loss of probabilities
        loss = objective.loss
    elif loss is None:
        loss = compiled.get("loss")
    if loss is None and type(plain_model(model)).compute_loss is keras.Model.compute_loss:
        loss = _cross_entropy(model, outputs, examples.y)
    if loss is not None and examples.y is None:
        raise ValueError("The loss needs targets. Pass `y`, or batches of (x, y). Received: y=None")
    if len(outputs) == 1 and isinstance(examples.y, np.ndarray):
        _check_labels(loss, examples.y, outputs[0].shape[-1])
    arguments = {"loss": loss}
    if compiled:
        for key in ("loss_weights", "run_eagerly", "jit_compile"):
            arguments[key] = compiled[key]
    return arguments


def _cross_entropy(model: keras.Model, outputs: list[Array], y: Any) -> keras.Loss:
    """Returns the cross-entropy that suits the outputs and the labels, or refuses them."""
    scores = outputs[0]
    if isinstance(y, np.ndarray) and len(outputs) == 1 and scores.ndim == 2 and scores.shape[1] > 1:
        are_probabilities = scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=0.02)
        # Names count as sparse labels here, so that `_check_labels` says what is wrong with them.
        if y.dtype.kind in "iuO" and y.size == len(y):
            return keras.losses.SparseCategoricalCrossentropy(from_logits=not are_probabilities)
        if y.shape[1:] == scores.shape[1:] and is_one_hot(y):
            return keras.losses.CategoricalCrossentropy(from_logits=not are_probabilities)
    raise ValueError(
        f"The model {model.name!r} has no loss, and it is not a classifier with integer or "
        "one-hot labels. Compile it, or pass a loss, such as 'mse'."
    )


def loss_name(loss: Any) -> str:
    """Returns a loss's name in lower case, without underscores; empty for none or several."""
    name = type(loss).__name__ if isinstance(loss, keras.Loss) else getattr(loss, "__name__", loss)
    return name.lower().replace("_", "") if isinstance(name, str) else ""


def _check_labels(loss: Any, y: Array, classes: int) -> None:
    """Refuses sparse labels that are out of range, since compiled code would not."""
    if "sparsecategorical" not in loss_name(loss):
        return
    if y.dtype.kind not in "biuf":
        raise ValueError(f"The labels must be class indices. Received: {y.flat[0]!r}")
    labels = y[y != getattr(loss, "ignore_class", None)]
    if labels.size and not 0 <= labels.min() <= labels.max() < classes:
        raise ValueError(
            f"The model has {classes} outputs, so labels must be from 0 to {classes - 1}. "
            f"Received: labels from {labels.min()} to {labels.max()}"
        )


def trial_optimizer(model: keras.Model, given: Any, steps: int) -> keras.Optimizer:
    """Returns a new optimizer like `given`, or else like the model's at a rate that can learn."""
    optimizer = as_optimizer(given, model)
    if given is not None:
        return new_optimizer(optimizer)
    inner = inner_optimizer(optimizer)
    rate = learning_rates(inner, steps_ahead=steps).peak
    if rate <= _VANISHED_RATE or has_low_rate(inner):
        rate = default_rate(inner)
    return new_optimizer(optimizer, learning_rate=rate)


def steps_taken(optimizer: keras.Optimizer) -> int:
    return int(ops.convert_to_numpy(optimizer.iterations))


class LearningRates(NamedTuple):
    """An optimizer's present learning rate, and the highest of its schedule."""

    now: float
    peak: float


def learning_rates(optimizer: keras.Optimizer, *, steps_ahead: int) -> LearningRates:
    """Returns the rate now, and the highest that it has been or will be within `steps_ahead`."""
    now = float(ops.convert_to_numpy(optimizer.learning_rate))
    schedule = rate_schedule(optimizer)
    if schedule is None:
        return LearningRates(now, peak=now)
    end = steps_taken(optimizer) + steps_ahead
    # The samples are densest at the start, where a warm-up would peak.
    steps = np.unique(np.geomspace(1, end + 1, _SCHEDULE_SAMPLES).round().astype("int32") - 1)
    rates = [float(schedule(ops.convert_to_tensor(step))) for step in steps]
    return LearningRates(now, peak=max(now, *rates))
