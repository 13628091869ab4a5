"""The first layer of a pretrained encoder, and the tokenizer that it stores."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_plastic._base.checks import import_optional
from keras_plastic._base.text import error_summary
from keras_plastic._base.types import Array, Shape, Tensor
from keras_plastic._keras.internals import all_layers

_KEPT_TOKENIZERS = 8


@keras.saving.register_keras_serializable(package="keras_plastic")
class Intake(keras.Layer):
    """Passes a pretrained encoder's input on, and stores how that input is made.

    Args:
        source: The name of the model.
        interpolation: How images are resized, "bilinear" or "bicubic".
        side: The height and width of the images that the network sees, after any crop.
        tokenizer: For text, the content of a tokenizer.json that truncates and pads.
        squeezes: Whether an oblong image is squeezed into a square. Otherwise it is cropped.
        revision: The commit on Hugging Face that the model's files came from.
        digest: The SHA-256 of the publisher's file of weights.
    """

    def __init__(
        self,
        source: str,
        interpolation: str = "bilinear",
        side: int | None = None,
        tokenizer: str | None = None,
        *,
        squeezes: bool = False,
        revision: str | None = None,
        digest: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.source = source
        self.interpolation = interpolation
        self.side = side
        self.tokenizer = tokenizer
        self.squeezes = squeezes
        self.revision = revision
        self.digest = digest

    def call(self, inputs: Tensor) -> Tensor:
        return inputs

    def compute_output_spec(self, inputs: Tensor) -> Tensor:
        return keras.KerasTensor(inputs.shape, inputs.dtype)

    def build(self, input_shape: Shape) -> None:
        self.built = True

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "source": self.source,
            "interpolation": self.interpolation,
            "side": self.side,
            "tokenizer": self.tokenizer,
            "squeezes": self.squeezes,
            "revision": self.revision,
            "digest": self.digest,
        }


def intake_of(model: keras.Model) -> Intake | None:
    """Return the model's `Intake` layer, or None if it has none."""
    return next((layer for layer in all_layers(model) if isinstance(layer, Intake)), None)


def token_ids(tokenizer: str, texts: Sequence[str]) -> Array:
    """Return a row of ids for each text. `tokenizer` is the JSON that an `Intake` stores."""
    encodings = _kept_tokenizer(tokenizer).encode_batch(list(texts))
    return np.array([encoding.ids for encoding in encodings], np.int32)


@functools.lru_cache(maxsize=_KEPT_TOKENIZERS)
def pad_id_and_max_length(tokenizer: str) -> tuple[int, int]:
    """Return how the tokenizer of a pretrained encoder pads texts, and where it cuts them."""
    settings = json.loads(tokenizer)
    return settings["padding"]["pad_id"], settings["truncation"]["max_length"]


def load_tokenizer(description: str) -> Any:
    """Return a new tokenizer of the library `tokenizers`, from the content of a tokenizer.json."""
    tokenizers = import_optional("tokenizers", extra="pretrained", purpose="A text encoder")
    try:
        tokenizer = tokenizers.Tokenizer.from_str(description)
        # From version 1 on, a tokenizer is compiled. Transformers still installs an earlier one.
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    except Exception as error:  # the library raises this very class
        raise ValueError(f"The tokenizer.json cannot be used: {error_summary(error)}") from None


_kept_tokenizer = functools.lru_cache(maxsize=_KEPT_TOKENIZERS)(load_tokenizer)
