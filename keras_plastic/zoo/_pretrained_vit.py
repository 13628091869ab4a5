"""ViT and DINOv2, which scales each block's outputs and takes images of other sizes too."""

import dataclasses
import math
from typing import Self

import keras
import numpy as np

from keras_plastic._base.types import Array, Tensor
from keras_plastic.layers.internal import ClassAndPositions
from keras_plastic.zoo._attention import activated, attention, checked_activation
from keras_plastic.zoo._checkpoint import Checkpoint, applied
from keras_plastic.zoo._settings import Settings

_ATTENTION = ("attention.query", "attention.key", "attention.value", "output.dense")
_BLOCK_NAMES = {
    "vit": ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"),
    "dinov2": ("norm1", "norm2", "mlp.fc1", "mlp.fc2"),
}
_DEFAULTS = {
    "vit": {"patch_size": 16, "layer_norm_eps": 1e-12},
    "dinov2": {"patch_size": 14, "layer_norm_eps": 1e-6},
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class VisionTransformer:
    """What config.json says of the network. The widths are those of the weights.

    Attributes:
        kind: "vit" or "dinov2".
    """

    kind: str
    depth: int
    heads: int
    patch_size: int
    activation: str
    epsilon: float

    @classmethod
    def of(cls, config: Settings, side: int) -> Self:
        """Reads the config of a network that is to see images of this `side`."""
        kind = config["model_type"]
        config = config.with_defaults(_DEFAULTS[kind])
        config.require(use_swiglu_ffn=False)
        for key in ("patch_size", "image_size"):
            if not isinstance(config.get(key, 0), int):
                raise config.refusal(key, "Supported: one number, for a square.")
        own_side = config.get("image_size", 224)
        if kind == "vit" and side != own_side:
            raise ValueError(
                f"{config.source} sees only images of side {own_side}, its `image_size`. "
                f"Received: {side}"
            )
        if side % config["patch_size"]:
            raise ValueError(
                f"The image size of {config.source} must be a multiple of {config['patch_size']}, "
                f"its `patch_size`. Received: {side}"
            )
        return cls(
            kind=kind,
            depth=config.get("num_hidden_layers", 12),
            heads=config.get("num_attention_heads", 12),
            patch_size=config["patch_size"],
            activation=checked_activation(config, "hidden_act"),
            epsilon=config["layer_norm_eps"],
        )

    def features(self, weights: Checkpoint, images: Tensor) -> Tensor:
        """Returns the class token of each normalized image."""
        x = self._tokens(weights, images)
        for number in range(self.depth):
            x = self._block(weights, x, number)
        return weights.layer_norm(x, "layernorm", self.epsilon)[:, 0]

    def _tokens(self, weights: Checkpoint, images: Tensor) -> Tensor:
        """Returns the class token and the patches, with their positions."""
        projection = "embeddings.patch_embeddings.projection"
        patches = weights.convolution(images, projection, stride=self.patch_size)
        _, side, _, width = patches.shape
        positions = _resized_positions(weights["embeddings.position_embeddings"][0], side)
        positions[0] += weights["embeddings.cls_token"].ravel()
        sequence = keras.layers.Reshape((side * side, width), dtype="float32")(patches)
        return applied(ClassAndPositions(dtype="float32"), sequence, [positions])

    def _block(self, weights: Checkpoint, x: Tensor, number: int) -> Tensor:
        block = f"encoder.layer.{number}"
        norm1, norm2, linear1, linear2 = (f"{block}.{name}" for name in _BLOCK_NAMES[self.kind])
        scale1, scale2 = (
            weights[f"{block}.layer_scale{i}.lambda1"] if self.kind == "dinov2" else 1.0
            for i in (1, 2)
        )
        queries = tokens = weights.layer_norm(x, norm1, self.epsilon)
        if number == self.depth - 1:  # nothing reads the patches after the last block
            x, queries = x[:, :1], queries[:, :1]
        linears = [f"{block}.attention.{name}" for name in _ATTENTION]
        x = x + attention(weights, linears, queries, tokens, heads=self.heads, scale=scale1)
        hidden = weights.dense(weights.layer_norm(x, norm2, self.epsilon), linear1)
        return x + weights.dense(activated(hidden, self.activation), linear2, scale=scale2)


def _resized_positions(positions: Array, side: int) -> Array:
    """Returns the position embeddings for side × side patches, after the class token's."""
    old_side = math.isqrt(len(positions) - 1)
    old_grid = positions[1:].reshape(old_side, old_side, -1)
    resize = _cubic_resize_matrix(old_side, side)
    # Without `optimize`, NumPy sums in one order on every machine, so the weights are the same.
    grid = np.einsum("xj,yjc->yxc", resize, np.einsum("yi,ijc->yjc", resize, old_grid))
    return np.vstack([positions[:1], grid.reshape(side * side, -1)]).astype(np.float32)


def _cubic_resize_matrix(old_side: int, side: int) -> Array:
    """Returns the (side, old_side) matrix of bicubic interpolation along one axis.

    The publisher's cubic kernel has a = -0.75. Keras's has -0.5, which moves an embedding by 0.7%.
    """
    centres = (np.arange(side)[:, None] + 0.5) * old_side / side - 0.5
    neighbours = np.floor(centres) + np.arange(-1, 3)
    distances = np.abs(neighbours - centres)
    weights = np.where(
        distances < 1,
        (1.25 * distances - 2.25) * distances**2 + 1,
        -0.75 * (distances - 1) * (distances - 2) ** 2,
    )
    one_hot = np.eye(old_side)[neighbours.clip(0, old_side - 1).astype(int)]
    matrix: Array = np.einsum("nk,nko->no", weights, one_hot)
    return matrix
