"""The loss and the optimizer that the copies train with."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base.example_arrays import is_one_hot
from keras_plastic._base.types import Array
from keras_plastic._diagnose._copy import outputs_of
from keras_plastic._keras.batches import Examples
from keras_plastic._keras.internals import compile_arguments, rate_schedule
from keras_plastic._keras.objective import Objective
from keras_plastic._keras.optimizers import (
    SPENT_SHARE,
    as_optimizer,
    has_low_rate,
    inner_optimizer,
    new_optimizer,
    usual_rate,
)
from keras_plastic.regularizers.internal import plain_model

_VANISHED_RATE = 1.001e-6


def loss_arguments(model: keras.Model, loss: Any, examples: Examples) -> dict[str, Any]:
    """For `compile`: `loss`, or the model's own, or cross-entropy for a plain classifier."""
    compiled = compile_arguments(model)
    arguments = {
        key: compiled[key] for key in ("loss_weights", "run_eagerly", "jit_compile") if compiled
    }
    outputs = outputs_of(model, examples[:8].x)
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
    return arguments | {"loss": loss}


def _cross_entropy(model: keras.Model, outputs: list[Array], y: Any) -> keras.Loss:
    """Names count as sparse labels here, so that `_check_labels` says what is wrong with them."""
    scores = outputs[0]
    if isinstance(y, np.ndarray) and len(outputs) == 1 and scores.ndim == 2 and scores.shape[1] > 1:
        logits = not (scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=0.02))
        if y.dtype.kind in "iuO" and y.size == len(y):
            return keras.losses.SparseCategoricalCrossentropy(from_logits=logits)
        if y.shape[1:] == scores.shape[1:] and is_one_hot(y):
            return keras.losses.CategoricalCrossentropy(from_logits=logits)
    raise ValueError(
        f"The model {model.name!r} has no loss, and it is not a classifier with integer or "
        "one-hot labels. Compile it, or pass a loss, such as 'mse'."
    )


def loss_name(loss: Any) -> str:
    """In lower case and without underscores; empty for none, or for several."""
    name = type(loss).__name__ if isinstance(loss, keras.Loss) else getattr(loss, "__name__", loss)
    return name.lower().replace("_", "") if isinstance(name, str) else ""


def _check_labels(loss: Any, y: Array, classes: int) -> None:
    """Compiled code does not refuse a label that is out of range."""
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
    """A new one like `given`, or else like the model's, at a rate that can still learn."""
    chosen = as_optimizer(given, model)
    if given is not None:
        return new_optimizer(chosen)
    _, peak = _rates(inner_optimizer(chosen), steps)
    if peak <= _VANISHED_RATE or has_low_rate(inner_optimizer(chosen)):
        peak = usual_rate(inner_optimizer(chosen))
    return new_optimizer(chosen, learning_rate=peak)


def spent_rate(model: keras.Model) -> str | None:
    """Says so if the model's own optimizer has all but stopped."""
    if getattr(model, "optimizer", None) is None:
        return None
    optimizer = inner_optimizer(model.optimizer)
    now, peak = _rates(optimizer, 0)
    remedy = "Compile the model with a new optimizer."
    if now < SPENT_SHARE * peak:
        return (
            f"The learning-rate schedule is spent: after {_steps_taken(optimizer):,} steps the "
            f"rate is {now:.2g}, down from {peak:.2g}. Saving and loading keeps it there. {remedy}"
        )
    if has_low_rate(optimizer):
        return (
            f"The learning rate is {now:.2g}, far below this optimizer's usual "
            f"{usual_rate(optimizer):.2g}, as a callback such as ReduceLROnPlateau leaves it. "
            "Unless you chose that, compile the model with a new optimizer."
        )
    return None


def _steps_taken(optimizer: keras.Optimizer) -> int:
    return int(ops.convert_to_numpy(optimizer.iterations))


def _rates(optimizer: keras.Optimizer, ahead: int) -> tuple[float, float]:
    """(the rate now, the highest that it has been or will be within `ahead` steps)."""
    now = float(ops.convert_to_numpy(optimizer.learning_rate))
    if (schedule := rate_schedule(optimizer)) is None:
        return now, now
    end = _steps_taken(optimizer) + ahead
    points = np.unique(np.geomspace(1, end + 1, 64).round().astype("int32") - 1)
    return now, max(now, *(float(schedule(ops.convert_to_tensor(step))) for step in points))
