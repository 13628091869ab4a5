from typing import Any

import keras
from keras import ops

from keras_plastic._base.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_plastic")
class ClassAndPositions(keras.Layer):
    """Puts a class token before a sequence, and adds a learned vector to each position.

    The first position's vector is the class token itself.
    """

    def __init__(self, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed
        self.embeddings_initializer = keras.initializers.RandomNormal(stddev=0.02, seed=seed)

    def build(self, input_shape: Shape) -> None:
        shape = self.compute_output_shape(input_shape)[1:]
        self.embeddings = self.add_weight(shape, self.embeddings_initializer, name="embeddings")

    def call(self, inputs: Tensor) -> Tensor:
        return ops.pad(inputs, ((0, 0), (1, 0), (0, 0))) + self.embeddings

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, length, width = input_shape
        assert length is not None
        return batch, length + 1, width

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "seed": self.seed}
