from collections.abc import Sequence

import keras

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.layers.internal import ClassAndPositions
from keras_plastic.zoo._parts import Activation, Parts, Regularizers, image_input


def vit_tiny(
    *,
    input_shape: Sequence[int] = (32, 32, 3),
    num_classes: int = 10,
    patch_size: int = 4,
    width: int = 192,
    depth: int = 12,
    heads: int = 3,
    activation: Activation = "relu",
    normalization: str | None = "layer",
    head: str = "linear",
    regularizer: Regularizers = None,
    seed: int | None = None,
) -> keras.Model:
    """ViT-Tiny: a pre-norm transformer on patches.

    Args:
        input_shape: (height, width, channels), in whole patches.
        patch_size: The side of a patch.
        width: The size of a token. Each block's MLP has four times as many outputs.
        depth: The number of blocks.
        heads: The number of attention heads, which must divide `width`.
        activation: In the blocks' MLPs, with the values of `mlp`. The original has "gelu".
        num_classes, normalization, head, regularizer, seed: As in `mlp`.

    Example:

    >>> kp.zoo.vit_tiny(depth=1, activation="fourier").output_shape
    (None, 10)

    Reference: Touvron et al., "Training Data-Efficient Image Transformers".
    """
    if checks.integer("width", width) % checks.integer("heads", heads):
        raise ValueError(f"`heads` must divide `width`. Received: {heads=}, {width=}")
    parts = Parts(activation, normalization, seed)
    inputs = image_input(input_shape)
    side = checks.integer("patch_size", patch_size)
    if any(size is None or size % side for size in inputs.shape[1:3]):
        raise ValueError(
            f"The image must be whole patches. Received: {input_shape=}, {patch_size=}"
        )
    x = parts.conv(inputs, width, size=side, stride=side, name="patches")
    x = keras.layers.Reshape((x.shape[1] * x.shape[2], width), name="patch_sequence")(x)
    x = ClassAndPositions(parts.seed_for("tokens"), name="tokens")(x)
    for index in range(checks.integer("depth", depth)):
        x = _block(parts, x, heads, f"block{index + 1}", first=index == 0)
    x = keras.layers.Cropping1D((0, x.shape[1] - 1), name="class_token")(x)
    x = parts.normalize(keras.layers.Flatten("channels_last", name="flatten")(x), "final")
    return parts.classifier(
        inputs, x, num_classes=num_classes, head=head, regularizer=regularizer, name="vit_tiny"
    )


def _block(parts: Parts, x: Tensor, heads: int, name: str, *, first: bool) -> Tensor:
    """Applies attention and then an MLP, each to a normalized input and with a shortcut."""
    width = x.shape[-1]
    normalized = parts.normalize(x, f"{name}_attention")
    attended = parts.self_attention(normalized, heads, f"{name}_attention")
    x = keras.layers.Add(name=f"{name}_add1")([x, attended])
    hidden = parts.normalize(x, f"{name}_mlp")
    hidden = parts.dense(hidden, parts.units(4 * width, first=first), f"{name}_mlp1")
    hidden = parts.activate(hidden, f"{name}_mlp1", first=first)
    residual = parts.dense(hidden, width, f"{name}_mlp2")
    return keras.layers.Add(name=f"{name}_add2")([x, residual])
