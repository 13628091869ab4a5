"""What the pretrained transformers for texts and for images share."""

import keras
from keras import ops

from keras_plastic._base.types import Array, Tensor
from keras_plastic.zoo._checkpoint import Checkpoint
from keras_plastic.zoo._settings import Settings

_ACTIVATIONS = {"gelu": "gelu", "relu": "relu", "silu": "silu", "swish": "silu"}
"""Keras's name for each of Transformers'."""
_TANH_GELUS = ("gelu_new", "gelu_fast", "gelu_pytorch_tanh")


def checked_activation(config: Settings, key: str) -> str:
    """Returns the activation that `key` names, which `activated` must know."""
    return str(config.with_defaults({key: "gelu"}).choice(key, [*_ACTIVATIONS, *_TANH_GELUS]))


def activated(x: Tensor, activation: str) -> Tensor:
    """Applies the activation that has this name in Transformers."""
    if activation in _TANH_GELUS:
        return ops.gelu(x, approximate=True)
    return keras.layers.Activation(_ACTIVATIONS[activation], dtype="float32")(x)


def attention(
    weights: Checkpoint,
    names: list[str],
    queries: Tensor,
    tokens: Tensor,
    *,
    heads: int,
    bias: Tensor | None = None,
    scale: Array | float = 1.0,
) -> Tensor:
    """Applies multi-head attention.

    Args:
        weights: The model's.
        names: Those of the linear layers for queries, keys, values and outputs.
        queries: The tokens that attend.
        tokens: The tokens that they attend to.
        heads: Their number.
        bias: It is added to the scores, which have the axes (example, head, query, key).
        scale: A factor for each output.
    """
    query, key, value, output = names
    width = tokens.shape[-1]
    head_width = width // heads

    def by_head(x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return ops.transpose(_reshaped(x, heads, head_width), axes)

    scores = ops.matmul(
        by_head(weights.dense(queries, query, scale=head_width**-0.5), (0, 2, 1, 3)),
        by_head(weights.dense(tokens, key), (0, 2, 3, 1)),
    )
    if bias is not None:
        scores = scores + bias
    values = by_head(weights.dense(tokens, value), (0, 2, 1, 3))
    mixed = ops.transpose(ops.matmul(ops.softmax(scores), values), (0, 2, 1, 3))
    return weights.dense(_reshaped(mixed, width), output, scale=scale)


def _reshaped(x: Tensor, *token_shape: int) -> Tensor:
    """Gives each token another shape. The number of tokens need not be known."""
    return keras.layers.Reshape((x.shape[1] or -1, *token_shape), dtype="float32")(x)
