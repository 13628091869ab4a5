import dataclasses

import keras
import numpy as np

from keras_plastic._base.types import Array, Tensor


@dataclasses.dataclass(frozen=True, eq=False)
class Linear:
    """logits = z @ kernel + bias, for the class indices in `classes`."""

    kernel: Array
    bias: Array
    classes: Array

    def logits(self, z: Array) -> Array:
        scores: Array = z @ self.kernel + self.bias
        return scores

    def layer(self, name: str, z: Tensor) -> Tensor:
        """`logits` of a symbol."""
        dense = keras.layers.Dense(len(self.bias), name=name, dtype="float32")
        logits = dense(z)
        dense.set_weights([self.kernel, self.bias])
        return logits

    def arrays(self, prefix: str) -> dict[str, Array]:
        return {f"{prefix}.{name}": value for name, value in vars(self).items()}

    @classmethod
    def restored(cls, arrays: dict[str, Array], prefix: str) -> "Linear":
        return cls(*(arrays[f"{prefix}.{field.name}"] for field in dataclasses.fields(cls)))


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities: Array = powers / powers.sum(axis=1, keepdims=True)
    return probabilities
