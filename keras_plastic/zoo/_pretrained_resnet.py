"""The ResNets of timm and of Transformers, which differ in their weights' names."""

import dataclasses
from typing import Self

import keras
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic.zoo._checkpoint import Checkpoint, zero_padded
from keras_plastic.zoo._settings import Settings

_BASIC = (2, 1)
_BOTTLENECK = (1, 2, 1)
_EARLY_BOTTLENECK = (2, 1, 1)
"""The stride of each convolution in a block that halves the size."""
_TIMM_ARCHITECTURES = {
    "resnet18": (_BASIC, (2, 2, 2, 2)),
    "resnet26": (_BOTTLENECK, (2, 2, 2, 2)),
    "resnet34": (_BASIC, (3, 4, 6, 3)),
    "resnet50": (_BOTTLENECK, (3, 4, 6, 3)),
    "resnet101": (_BOTTLENECK, (3, 4, 23, 3)),
    "resnet152": (_BOTTLENECK, (3, 8, 36, 3)),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ResNet:
    """What config.json says of the network. The widths are those of the weights.

    Attributes:
        strides: Those of the convolutions in a block that halves the size.
        depths: The number of blocks in each stage.
    """

    is_from_timm: bool
    strides: tuple[int, ...]
    depths: tuple[int, ...]
    halves_in_first_stage: bool = False

    @classmethod
    def of_timm(cls, config: Settings) -> Self:
        config.require(global_pool="avg", model_args=None)
        strides, depths = _TIMM_ARCHITECTURES[config.choice("architecture", _TIMM_ARCHITECTURES)]
        return cls(is_from_timm=True, strides=strides, depths=depths)

    @classmethod
    def of_transformers(cls, config: Settings) -> Self:
        config = config.with_defaults({"layer_type": "bottleneck", "depths": [3, 4, 6, 3]})
        config.require(hidden_act="relu")
        strides: tuple[int, ...] = _BASIC
        if config.choice("layer_type", ["basic", "bottleneck"]) == "bottleneck":
            strides = _EARLY_BOTTLENECK if config.get("downsample_in_bottleneck") else _BOTTLENECK
        return cls(
            is_from_timm=False,
            strides=strides,
            depths=tuple(config["depths"]),
            halves_in_first_stage=config.get("downsample_in_first_stage", False),
        )

    def features(self, weights: Checkpoint, images: Tensor) -> Tensor:
        """Returns the mean of the last feature map of each normalized image."""
        name, norm = ("conv1", "bn1") if self.is_from_timm else _pair("embedder.embedder")
        x = weights.convolution(images, name, stride=2, batch_norm=norm, activation="relu")
        pooling = keras.layers.MaxPooling2D(3, 2, data_format="channels_last", dtype="float32")
        x = pooling(zero_padded(x, 1))  # after a ReLU, a zero is never above the maximum
        for stage, depth in enumerate(self.depths):
            for block in range(depth):
                x = self._block(weights, x, stage, block)
        return ops.mean(x, axis=(1, 2))

    def _block(self, weights: Checkpoint, x: Tensor, stage: int, block: int) -> Tensor:
        halves = block == 0 and (stage > 0 or self.halves_in_first_stage)
        *path, (projection, projection_norm) = self._names(stage, block)
        shortcut = x
        for (name, norm), stride in zip(path, self.strides, strict=True):
            activation = None if (name, norm) == path[-1] else "relu"
            x = weights.convolution(
                x, name, stride=stride if halves else 1, batch_norm=norm, activation=activation
            )
        if halves or x.shape[-1] != shortcut.shape[-1]:
            shortcut = weights.convolution(
                shortcut, projection, stride=2 if halves else 1, batch_norm=projection_norm
            )
        return ops.relu(x + shortcut)

    def _names(self, stage: int, block: int) -> list[tuple[str, str]]:
        """Returns the names of each convolution and its batch norm. The shortcut's come last."""
        numbers = range(len(self.strides))
        if self.is_from_timm:
            start = f"layer{stage + 1}.{block}"
            path = [(f"{start}.conv{i + 1}", f"{start}.bn{i + 1}") for i in numbers]
            return [*path, (f"{start}.downsample.0", f"{start}.downsample.1")]
        start = f"encoder.stages.{stage}.layers.{block}"
        return [*(_pair(f"{start}.layer.{i}") for i in numbers), _pair(f"{start}.shortcut")]


def _pair(name: str) -> tuple[str, str]:
    return f"{name}.convolution", f"{name}.normalization"
