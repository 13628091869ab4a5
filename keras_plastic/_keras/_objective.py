"""The loss of a classifier on integer labels."""

import warnings
from collections.abc import Callable
from typing import TypeAlias

import keras
import numpy as np
from keras import ops

from keras_plastic._base import _checks
from keras_plastic._base._types import Array, Tensor
from keras_plastic._keras._internals import per_example
from keras_plastic._keras._logits import output_calls
from keras_plastic._keras._models import own_training_methods

Loss: TypeAlias = str | keras.Loss | Callable[[Tensor, Tensor], Tensor] | None


class Objective:
    """Turns the `loss` argument into a loss per example."""

    def __init__(self, loss: Loss) -> None:
        if isinstance(loss, str):
            try:
                loss = keras.losses.get(loss)
            except ValueError:
                hint = _checks.suggestion(loss, dir(keras.losses))
                raise ValueError(f"Keras has no such loss. Received: {loss=}.{hint}") from None
        if isinstance(loss, type) or not (loss is None or callable(loss)):
            raise TypeError(
                f"`loss` must be a name, a loss object or a function. Received: {loss=}"
            )
        self.loss = loss
        self.sums = getattr(loss, "reduction", None) == "sum"
        """Whether a batch's loss is the sum over its examples, not the mean."""
        self._from_logits = True
        kind = type(loss) if isinstance(loss, keras.Loss) else loss
        own = getattr(kind, "__module__", "").startswith("keras.")
        self._keras_name = getattr(kind, "__name__", "").lower().replace("_", "") if own else ""

    def check_model(self, model: keras.Model) -> None:
        """Refuse an output that the loss would misread, and name what of `fit`'s is not used."""
        last = [getattr(layer, "activation", None) for layer, _ in output_calls(model).values()]
        if keras.activations.sigmoid in last and self.loss is None:
            raise ValueError(
                "The model ends in a sigmoid, but the default loss needs logits or a softmax. "
                "Remove the sigmoid, or pass `loss='binary_crossentropy'`."
            )
        compiled = getattr(model, "loss", None)
        is_default = "categoricalcrossentropy" in repr(compiled).lower().replace("_", "")
        if self.loss is None and compiled is not None and not is_default:
            warnings.warn(
                f"`train` uses cross-entropy, not the compiled loss {compiled!r}. Pass `loss=`.",
                stacklevel=4,
            )
        if replaced := own_training_methods(model):
            warnings.warn(f"`train` does not use the model's own {replaced}.", stacklevel=4)

    def adapt_to(self, outputs: Array) -> None:
        """Tell logits from probabilities by a batch of the model's outputs."""
        probabilities = outputs.min() >= 0 and np.allclose(outputs.sum(axis=-1), 1, atol=0.02)
        self._from_logits = not probabilities
        wants_logits = getattr(self.loss, "from_logits", False)
        if wants_logits and probabilities:
            raise ValueError(
                "The model outputs probabilities, but the loss has `from_logits=True`. "
                f"Leave `loss` out. Received: loss={self.loss!r}"
            )
        if "crossentropy" in self._keras_name and not wants_logits and outputs.min() < 0:
            raise ValueError(
                "The model outputs logits, but the loss expects probabilities. Leave `loss` out, "
                f"or pass a loss object with `from_logits=True`. Received: loss={self.loss!r}"
            )

    def __call__(self, labels: Tensor, outputs: Tensor) -> Tensor:
        if self.loss is None:
            # Probabilities get here only from a softmax that is no layer's, such as a bare call.
            logits = outputs if self._from_logits else ops.log(ops.maximum(outputs, 1e-37))
            return keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True)
        if self._keras_name and "sparse" not in self._keras_name:
            labels = ops.one_hot(labels, outputs.shape[-1], dtype=outputs.dtype)
        values = getattr(self.loss, "call", self.loss)(labels, outputs)
        return per_example(ops.cast(values, outputs.dtype), outputs.shape[0], sums=self.sums)
