from collections.abc import Sequence

import keras

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.zoo._parts import Activation, Parts, Regularizers, for_convolutions, image_input


def resnet18(
    *,
    input_shape: Sequence[int | None] = (32, 32, 3),
    num_classes: int = 10,
    width: int = 64,
    activation: Activation = "relu",
    normalization: str | None = "batch",
    stem: str = "small",
    downsampling: str = "stride",
    shortcut: str = "identity",
    head: str = "linear",
    regularizer: Regularizers = None,
    seed: int | None = None,
) -> keras.Model:
    """ResNet-18: four stages of two basic blocks.

    Args:
        input_shape: (height, width, channels).
        width: Channels of the first stage; each later stage doubles them. A concatenating
            activation gets half as many filters, and so about half the parameters.
        stem: "small" is one 3×3 convolution. "imagenet" is a 7×7 one and max pooling, each with
            stride 2. "prior" is a frozen layer that whitens the 2×2 patches of pixels in [0, 1],
            then a 3×3 convolution and 2×2 max pooling. It learns small photos much sooner.
        downsampling: How a stage halves its maps. "stride" is the usual strided convolution.
            "pool" is a plain one and max pooling, which costs more and learns more in each epoch.
        shortcut: How a block with a concatenating activation φ joins its input x, which has twice
            the channels of its residual r. "identity": `x + φ(r)`. "preactivation": `φ(z + r)`,
            where `x = φ(z)`. "projection": `φ(conv1×1(x) + r)`. Every other activation has the
            usual `φ(x + r)`. Where the size changes, a 1×1 convolution of x stands in for x or z.
        activation: As in `mlp`. With batch norm, "running_fourier" and "stable_fourier" are both
            `BalancedFourier`.
        num_classes, normalization, head, regularizer, seed: As in `mlp`.

    Example:

    >>> kp.zoo.resnet18(activation="fourier", width=8).output_shape
    (None, 10)

    Reference: He et al., "Deep Residual Learning for Image Recognition".
    """
    width = checks.integer("width", width)
    checks.choice("shortcut", shortcut, ["identity", "preactivation", "projection"])
    parts = Parts(for_convolutions(activation, normalization), normalization, seed)
    inputs = image_input(input_shape)
    # Throughout, x is an activation's output and z its input.
    z = parts.normalize(parts.stem(inputs, width, stem), "stem")
    x = parts.activate(z, "stem", first=True)
    if stem == "imagenet":
        x = parts.stem_pool(x)
        z = None  # the pooled x has no pre-activation
    if not parts.concatenates():
        shortcut = "usual"
    for stage in range(4):
        for index in range(2):
            stride = 2 if stage > 0 and index == 0 else 1
            name = f"stage{stage + 1}_block{index + 1}"
            x, z = _block(
                parts,
                x,
                z,
                width=width * 2**stage,
                stride=stride,
                downsampling=downsampling,
                shortcut=shortcut,
                name=name,
            )
    return parts.classifier(
        inputs, x, num_classes=num_classes, head=head, regularizer=regularizer, name="resnet18"
    )


def _block(
    parts: Parts,
    x: Tensor,
    z: Tensor | None,
    *,
    width: int,
    stride: int,
    downsampling: str,
    shortcut: str,
    name: str,
) -> tuple[Tensor, Tensor | None]:
    """Applies a basic block to `x = φ(z)`. Returns its output, and its pre-activation or None."""
    units = parts.units(width)
    residual = parts.first_conv(
        x, units, stride=stride, downsampling=downsampling, name=f"{name}_conv1"
    )
    residual = parts.activate(residual, f"{name}_conv1")
    residual = parts.normalized_conv(residual, units, size=3, name=f"{name}_conv2")
    if shortcut == "identity":
        residual = parts.activate(residual, name)
    skip = z if shortcut == "preactivation" else x
    if skip is None or shortcut == "projection" or stride > 1:
        filters = residual.shape[-1]
        skip = parts.normalized_conv(x, filters, size=1, stride=stride, name=f"{name}_shortcut")
    total = keras.layers.Add(name=f"{name}_add")([skip, residual])
    if shortcut == "identity":
        return total, None
    return parts.activate(total, name), total
