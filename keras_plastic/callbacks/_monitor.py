import math
import os
import warnings
from typing import Any

import keras
import numpy as np

from keras_plastic._base.text import listing
from keras_plastic._keras.batches import ArrayDataset
from keras_plastic._keras.models import resized_to_fixed_batch
from keras_plastic.diagnostics.internal import measure_unscaled, unseen_kernels
from keras_plastic.units.internal import percent

_NOT_LOGGED = "layers", "coverage"
_MOST_EXAMPLES = 256


class Monitor(keras.callbacks.Callback):
    """Adds the diagnostics, such as `dead_fraction` and `sign_entropy`, to each epoch's logs.

    They reach the history and the progress bar, and every callback that is listed after this one,
    such as `TensorBoard`, `CSVLogger` and `EarlyStopping`. Training is not affected.

    Args:
        x: Inputs as `fit` takes them: an array, a dict or list of arrays, or a data set of batches.
            At most 256 examples are used, the same ones every time.
        log_dir: Also write the figures, and those of each layer, to this folder for TensorBoard.
            They are plotted against the optimizer's steps, so one curve runs on through many fits.

    Attributes:
        diagnostics: The latest figures. Under "layers" it has those of each layer that is measured.

    Example:

    >>> model = kp.zoo.mlp(input_shape=(4,), num_classes=3, width=8, activation="fourier")
    >>> model.compile("adam", "mse")
    >>> x, y = np.ones((8, 4)), np.ones((8, 3))
    >>> model.fit(x, y, callbacks=[kp.callbacks.Monitor(x)], verbose=0).history["dead_fraction"]
    [0.0]
    """

    def __init__(self, x: Any, *, log_dir: str | os.PathLike[str] | None = None) -> None:
        super().__init__()
        self._x = ArrayDataset.read(x, most=_MOST_EXAMPLES).x
        self._log_dir = None if log_dir is None else os.fspath(log_dir)
        self._writer: Any = None
        self.diagnostics: dict[str, Any] = {}

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        """Refuse inputs that do not fit the model now, and not an epoch later."""
        self._measure()
        if self.diagnostics.get("coverage", 1) < 1:
            warnings.warn(
                f"Monitor sees {percent(self.diagnostics['coverage'])} of the kernels' weights. It "
                f"may miss dead units of {listing(unseen_kernels(self.diagnostics))}.",
                stacklevel=2,
            )
        elif "weight_magnitude" in self.diagnostics and "dead_fraction" not in self.diagnostics:
            warnings.warn(
                f"Monitor finds no hidden activation in {self.model.name!r}, so it logs only the "
                "figures of weights.",
                stacklevel=2,
            )
        if self._log_dir is not None:
            from tensorboard.summary import Writer

            self._writer = Writer(self._log_dir)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        """Measure, and add the figures to `logs`."""
        self._measure()
        figures = {key: float(v) for key, v in self.diagnostics.items() if key not in _NOT_LOGGED}
        if logs is not None:
            logs.update(figures)
        if self._writer is not None:
            for layer, of_layer in self.diagnostics.get("layers", {}).items():
                for key, value in of_layer.items():
                    figures[f"{key}/{layer}"] = value
            for tag, value in figures.items():
                self._writer.add_scalar(tag, value, step=self._step())
            self._writer.flush()

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        """Close the file for TensorBoard."""
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    def _step(self) -> int:
        """Return the steps so far. A model with methods has a count that outlasts its optimizer."""
        iterations = int(keras.ops.convert_to_numpy(self.model.optimizer.iterations))
        return max(iterations, getattr(self.model, "method_steps", 0))

    def _measure(self) -> None:
        """Set `diagnostics`. They are all NaN if training has diverged."""
        try:
            self.diagnostics = measure_unscaled(self.model, self._x)
        except ValueError:
            x = resized_to_fixed_batch(self.model, self._x)
            outputs = keras.tree.flatten(self.model(x, training=False))
            tensors = [*outputs, *self.model.trainable_weights]
            if all(np.isfinite(keras.ops.convert_to_numpy(tensor)).all() for tensor in tensors):
                raise
            # Training has diverged. Whether it stops is for other callbacks to say.
            self.diagnostics = dict.fromkeys(self.diagnostics, math.nan)
            self.diagnostics["layers"] = {}
