"""A plain network on a real stream, for the leaderboard."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import stream_data
from keras import ops

import keras_plastic as kp
from keras_plastic.experiments import Run

PARTS = 12  # each is logged, and is a task to the methods that are told where tasks end
TUNING_PARTS = 4  # the first ones
MOST_DEVIATIONS = 6


def progressive(
    run: Run,
    *,
    folder: str,
    source: str,
    optimizer: keras.Optimizer,
    methods: Sequence[Any] = (),
    **model: Any,
) -> dict[str, float]:
    """Predicts each row and then takes one step on it. `model` has the arguments of `zoo.mlp`."""
    stream = stream_data.load(folder, source)
    rows = standardized(np.array([list(row.values()) for row in stream.rows]))
    classes, labels = np.unique(stream.labels, return_inverse=True)
    network = kp.zoo.mlp(
        input_shape=rows.shape[1:], num_classes=len(classes), seed=run.seed, **model
    )
    network = kp.with_methods(network, methods, seed=run.seed, verbose=False)
    network.compile(optimizer)

    def loss(logits: Any, label: Any) -> Any:
        entropy = ops.sparse_categorical_crossentropy(label, logits, from_logits=True)
        return ops.mean(entropy), ops.argmax(logits, axis=1)

    update = kp.compile_step(network, loss, seed=run.seed)
    size = len(rows) // PARTS  # so that one compiled call serves them all; a few rows are left over
    parts = [(rows[at : at + size], labels[at : at + size]) for at in range(0, size * PARTS, size)]
    accuracies = []
    for number, (x, y) in enumerate(parts, start=1):
        losses, predictions = update.many(x[:, None], y[:, None])
        accuracies.append(np.mean(predictions[:, 0] == y))
        row = {"online_accuracy": accuracies[-1], "online_loss": losses.mean(), **update.resets()}
        run.log(row, step=number * size)
        if number < PARTS:
            update.end_task(x, y, next_task=(x, y))  # the coming labels must stay unseen
    return {
        "val_accuracy": float(np.mean(accuracies[:TUNING_PARTS])),
        "test_accuracy": float(np.mean(accuracies[TUNING_PARTS:])),
    }


def standardized(rows: np.ndarray) -> np.ndarray:
    """Returns each row in standard deviations from the mean of itself and the rows before it."""
    counts = np.arange(1, len(rows) + 1)[:, None]
    rows = rows - rows[0]  # which keeps the sums small
    means = np.cumsum(rows, axis=0) / counts
    variances = np.maximum(np.cumsum(rows**2, axis=0) / counts - means**2, 0)
    deviations: np.ndarray = (rows - means) / (np.sqrt(variances) + 1e-8)
    return deviations.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS).astype("float32")
