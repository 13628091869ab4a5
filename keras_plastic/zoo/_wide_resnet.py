from collections.abc import Sequence

import keras

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.zoo._parts import Activation, Parts, Regularizers, for_convolutions, image_input


def wide_resnet(
    *,
    input_shape: Sequence[int | None] = (32, 32, 3),
    num_classes: int = 10,
    depth: int = 16,
    width_factor: int = 4,
    width: int = 16,
    activation: Activation = "relu",
    normalization: str | None = "batch",
    stem: str = "small",
    downsampling: str = "stride",
    dropout: float = 0.0,
    head: str = "linear",
    regularizer: Regularizers = None,
    seed: int | None = None,
) -> keras.Model:
    """A wide residual network, WRN-`depth`-`width_factor`.

    Its blocks activate before they convolve, so the shortcuts carry pre-activations and a
    concatenating activation needs no special design.

    Args:
        depth: 6n + 4, for n blocks in each of the three stages.
        width_factor: The stages have 1, 2 and 4 times `width * width_factor` channels.
        width: Channels of the stem.
        dropout: The rate between a block's two convolutions.
        input_shape, stem, downsampling, activation: As in `resnet18`.
        num_classes, normalization, head, regularizer, seed: As in `mlp`.

    Example:

    >>> kp.zoo.wide_resnet(depth=10, width_factor=1, activation="fourier").output_shape
    (None, 10)

    Reference: Zagoruyko and Komodakis, "Wide Residual Networks".
    """
    blocks, rest = divmod(checks.integer("depth", depth, minimum=10) - 4, 6)
    if rest:
        raise ValueError(f"`depth` must be 6n + 4, such as 10, 16 or 28. Received: depth={depth}")
    width = checks.integer("width", width)
    width_factor = checks.integer("width_factor", width_factor)
    dropout = checks.number("dropout", dropout, maximum=0.99)
    parts = Parts(for_convolutions(activation, normalization), normalization, seed)
    inputs = image_input(input_shape)
    z = parts.stem(inputs, width, stem)
    if stem == "imagenet":
        z = parts.stem_pool(z)
    for stage in range(3):
        units = parts.units(width * width_factor * 2**stage)
        for index in range(blocks):
            stride = 2 if stage > 0 and index == 0 else 1
            name = f"stage{stage + 1}_block{index + 1}"
            first = stage == 0 and index == 0
            z = _block(
                parts,
                z,
                units=units,
                stride=stride,
                downsampling=downsampling,
                dropout=dropout,
                name=name,
                first=first,
            )
    x = parts.activate(parts.normalize(z, "final"), "final")
    return parts.classifier(
        inputs, x, num_classes=num_classes, head=head, regularizer=regularizer, name="wide_resnet"
    )


def _block(
    parts: Parts,
    z: Tensor,
    *,
    units: int,
    stride: int,
    downsampling: str,
    dropout: float,
    name: str,
    first: bool,
) -> Tensor:
    """Applies a block to the pre-activation `z`, and returns the next pre-activation."""
    x = parts.activate(parts.normalize(z, name), name, first=first)
    residual = parts.first_conv(
        x, units, stride=stride, downsampling=downsampling, name=f"{name}_conv1"
    )
    residual = parts.dropout(parts.activate(residual, f"{name}_conv1"), dropout, name)
    residual = parts.conv(residual, units, size=3, name=f"{name}_conv2")
    if stride > 1 or z.shape[-1] != units:
        z = parts.conv(x, units, size=1, stride=stride, name=f"{name}_shortcut")
    return keras.layers.Add(name=f"{name}_add")([z, residual])
