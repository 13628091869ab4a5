import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_plastic._base.checks import imported
from keras_plastic._base.types import Array, Shape, Tensor
from keras_plastic._keras.internals import all_layers


@keras.saving.register_keras_serializable(package="keras_plastic")
class Intake(keras.Layer):
    """Passes a pretrained encoder's input on, and stores how that input is made.

    Args:
        source: The name of the model.
        interpolation: How images are resized, "bilinear" or "bicubic".
        side: Of the images that the network sees, after any crop.
        tokenizer: For text, the content of a tokenizer.json that truncates and pads.
    """

    def __init__(
        self,
        source: str,
        interpolation: str = "bilinear",
        side: int | None = None,
        tokenizer: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.source, self.interpolation = source, interpolation
        self.side, self.tokenizer = side, tokenizer

    def call(self, inputs: Tensor) -> Tensor:
        return inputs

    def compute_output_spec(self, inputs: Tensor) -> Tensor:
        return keras.KerasTensor(inputs.shape, inputs.dtype)

    def build(self, input_shape: Shape) -> None:
        self.built = True

    def get_config(self) -> dict[str, Any]:
        own = {
            name: getattr(self, name) for name in ("source", "interpolation", "side", "tokenizer")
        }
        return {**super().get_config(), **own}


def intake_of(model: keras.Model) -> Intake | None:
    return next((layer for layer in all_layers(model) if isinstance(layer, Intake)), None)


def token_ids(tokenizer: str, texts: Sequence[str]) -> Array:
    return np.array([text.ids for text in _parsed(tokenizer).encode_batch(list(texts))], np.int32)


@functools.lru_cache(2)
def _parsed(description: str) -> Any:
    """From version 1 on, a tokenizer is compiled. Transformers still installs an earlier one."""
    parsed = imported("tokenizers", "pretrained", "A text encoder").Tokenizer.from_str(description)
    return parsed.compile() if hasattr(parsed, "compile") else parsed
