"""The loss of a classifier on integer labels, or of a regressor."""

from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.compiling import loss_object
from keras_plastic._keras.internals import per_example
from keras_plastic._keras.logits import output_calls
from keras_plastic._keras.models import overrides

Loss: TypeAlias = str | keras.Loss | Callable[[Tensor, Tensor], Tensor] | None
_CATEGORICAL = [keras.losses.SparseCategoricalCrossentropy, keras.losses.CategoricalCrossentropy]


class Objective:
    """Turns the `loss` argument into a loss per example, and tells which are right.

    `groups` has the task of each class. If `masked`, an example has only the outputs of its task.
    """

    def __init__(
        self,
        loss: Loss,
        *,
        regression: bool = False,
        groups: Array | None = None,
        masked: bool = False,
    ) -> None:
        if masked and loss is not None:
            raise ValueError(
                "A task-incremental stream masks the logits of the default loss, so it takes no "
                f"other, given or compiled. Received: {loss=}"
            )
        self.regression, self.groups, self._given = regression, groups, loss
        self._masks = groups if masked else None
        self._squashed = self._bare_sigmoid = False
        loss = "mean_squared_error" if regression and loss is None else loss
        if isinstance(loss, str):
            try:
                loss = keras.losses.get(loss)
            except ValueError:
                hint = checks.suggestion(loss, dir(keras.losses))
                raise ValueError(f"Keras has no such loss. Received: {loss=}.{hint}") from None
        if isinstance(loss, type) or not (loss is None or callable(loss)):
            raise TypeError(
                f"`loss` must be a name, a loss object or a function. Received: {loss=}"
            )
        self.loss = loss
        self.sums = getattr(loss, "reduction", None) == "sum"
        """Whether a batch's loss is the sum over its examples, not the mean."""
        self._from_logits = True
        self._wants_logits = getattr(loss, "from_logits", False)
        if isinstance(loss, keras.losses.SparseCategoricalCrossentropy):  # it has no such attribute
            self._wants_logits = loss.get_config()["from_logits"]
        kind = type(loss) if isinstance(loss, keras.Loss) else loss
        own = getattr(kind, "__module__", "").startswith("keras.")
        self._keras_name = getattr(kind, "__name__", "").lower().replace("_", "") if own else ""

    def check_model(self, model: keras.Model) -> None:
        """Refuse an output that the loss would misread."""
        calls = output_calls(model).values()
        last = [getattr(layer, "activation", None) for layer, _ in calls]
        binary = not self.regression and _width(model) == 1
        self._bare_sigmoid = any(type(call[0]).__name__ == "Sigmoid" for call in calls)
        self._squashed = keras.activations.sigmoid in last or self._bare_sigmoid
        if self._squashed and self.loss is None and not binary:
            raise ValueError(
                "The model ends in a sigmoid, but the default loss needs logits or a softmax. "
                "Remove the sigmoid, or pass `loss='binary_crossentropy'`."
            )

    def adapt_to(self, outputs: Array) -> None:
        """Tell logits from probabilities by a batch of the model's outputs."""
        probabilities = outputs.min() >= 0 and np.allclose(outputs.sum(axis=-1), 1, atol=0.02)
        if outputs.shape[-1] == 1:  # one logit can be any number, so its values tell nothing
            probabilities = self._bare_sigmoid or (self._squashed and self.loss is not None)
            if "categorical" in self._keras_name:
                raise ValueError(
                    "One output needs a binary loss, or the default. "
                    f"Received: loss={self._given!r}"
                )
        self._from_logits = not probabilities
        # Keras's sparse loss finds the logits behind a softmax, and warns.
        if getattr(self.loss, "from_logits", False) and probabilities:
            raise ValueError(
                "The model outputs probabilities, but the loss has `from_logits=True`. "
                f"Leave `loss` out. Received: loss={self.loss!r}"
            )
        if "crossentropy" in self._keras_name and not self._wants_logits and outputs.min() < 0:
            raise ValueError(
                "The model outputs logits, but the loss expects probabilities. Leave `loss` out, "
                f"or pass a loss object with `from_logits=True`. Received: loss={self.loss!r}"
            )

    def __call__(self, labels: Tensor, outputs: Tensor) -> Tensor:
        if self.loss is None:
            logits = self._scores(labels, outputs, self._masks)
            return keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True)
        if self._keras_name and "sparse" not in self._keras_name and not self.regression:
            width = outputs.shape[-1]
            labels = ops.one_hot(labels, max(2, width), dtype=outputs.dtype)[:, -width:]
        values = getattr(self.loss, "call", self.loss)(labels, outputs)
        return per_example(ops.cast(values, outputs.dtype), outputs.shape[0], sums=self.sums)

    def correct(self, labels: Tensor, outputs: Tensor, masks: Array | None = None) -> Tensor:
        """Whether each example is classified rightly, by default with the masks of training."""
        if self.regression:
            return ops.zeros(ops.shape(outputs)[:1], "bool")
        scores = self._scores(labels, outputs, self._masks if masks is None else masks)
        return ops.equal(ops.argmax(scores, axis=-1), labels)

    def _scores(self, labels: Tensor, outputs: Tensor, masks: Array | None) -> Tensor:
        """A column for each class. For the default loss, they are logits."""
        if outputs.shape[-1] == 1:
            own = self.loss is not None and not self._wants_logits
            shares = not self._from_logits or (own and "hinge" not in self._keras_name)
            other = 1 - outputs if shares else ops.zeros_like(outputs)
            outputs = ops.concatenate([other, outputs], axis=-1)
        if self.loss is None and not self._from_logits:
            # Probabilities get here only from a softmax that is no layer's, such as a bare call.
            outputs = ops.log(ops.maximum(outputs, 1e-37))
        if masks is None:
            return outputs
        tasks = np.pad(masks, (0, max(0, outputs.shape[-1] - len(masks))), constant_values=-1)
        same = ops.equal(ops.take(tasks, labels)[:, None], tasks[: outputs.shape[-1]])
        return ops.where(same, outputs, -1e30)


def compiled_loss(model: keras.Model, *, regression: bool) -> Loss:
    """The loss that `fit` would train the model with. None if it is the default, or has none."""
    for name in ("train_step", "compute_loss"):
        if overrides(model, name):
            raise ValueError(
                f"{type(model).__name__} has its own `{name}`, which `train` cannot run. Pass the "
                "loss to train with as `loss=`, or use `fit`."
            )
    compiled: Loss = keras.tree.flatten(getattr(model, "loss", None))[0]
    loss = loss_object(compiled)
    if regression:
        usual = [keras.losses.MeanSquaredError]
    elif _width(model) in (1, None):  # a subclassed model does not say
        usual = [keras.losses.BinaryCrossentropy, *_CATEGORICAL]
    else:
        usual = _CATEGORICAL
    if regression and loss is keras.losses.mean_squared_error:
        return None
    if type(loss) in usual and _settings(loss) == _settings(type(loss)()):
        return None
    return compiled


def _settings(loss: keras.Loss) -> dict[str, Any]:
    """Those that change what is learned."""
    return {k: v for k, v in loss.get_config().items() if k not in ("name", "dtype", "from_logits")}


def _width(model: keras.Model) -> int | None:
    outputs = getattr(model, "outputs", None)
    return outputs[0].shape[-1] if outputs else None
