"""A publisher's safetensors files, and plain Keras layers that hold their weights."""

import contextlib
import hashlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic._base.checks import import_optional
from keras_plastic._base.text import error_summary
from keras_plastic._base.types import Array, Tensor
from keras_plastic.zoo._settings import Settings

_INDEX = "model.safetensors.index.json"
_BATCH_NORM_EPSILON = 1e-5
_VALUES_AT_ONCE = 2**21
_MOST_TABLE_PARTS = 8


class Checkpoint:
    """Reads one tensor at a time, in float32, so that the weights are never in memory twice.

    Args:
        folder: It holds model.safetensors, or the shards that an index lists.
        source: The model's name, for errors.
        prefix: What Transformers puts before each name if the model has a head, such as "bert.".
    """

    def __init__(self, folder: Path, source: str, prefix: str) -> None:
        self._source = source
        self._files = [folder / "model.safetensors"]
        if not self._files[0].is_file() and (folder / _INDEX).is_file():
            shards = Settings.read(folder, _INDEX, source)["weight_map"].values()
            self._files = [folder / shard for shard in sorted(set(shards))]
        self._places: dict[str, tuple[Path, str]] = {}
        for file in self._files:
            if not file.is_file():
                raise ValueError(f"{source} has no {file.name}, and no other weights are read.")
            with _opened(file) as tensors:
                stored_names = tensors.keys()
            for stored in stored_names:
                # The first BERTs have TensorFlow's names for a normalization's weights.
                name = stored.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
                self._places[name.removeprefix(prefix)] = file, stored

    def digest(self) -> str:
        """Returns the SHA-256 of the weights' file, or of its shards one after the other."""
        digest = hashlib.sha256()
        for path in self._files:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> Array:
        with self._stored(name) as tensor:
            return np.asarray(tensor[:], np.float32)

    @contextlib.contextmanager
    def _stored(self, name: str) -> Iterator[Any]:
        """Opens the file each time, since what is read of it stays in memory until it closes."""
        if name not in self._places:
            raise ValueError(f"The weights of {self._source} lack {name}, which its config needs.")
        file, stored = self._places[name]
        with _opened(file) as tensors:
            yield tensors.get_slice(stored)

    def dense(self, x: Tensor, name: str, *, scale: Array | float = 1.0) -> Tensor:
        """Applies PyTorch's linear layer `name`, with each output multiplied by `scale`."""
        kernel = self[f"{name}.weight"].T
        weights = [kernel * scale]
        if f"{name}.bias" in self:
            weights.append(self[f"{name}.bias"] * scale)
        layer = keras.layers.Dense(
            kernel.shape[1],
            use_bias=len(weights) == 2,
            kernel_initializer="zeros",
            **_layer_options(name),
        )
        return applied(layer, x, weights)

    def layer_norm(self, x: Tensor, name: str, epsilon: float) -> Tensor:
        """Applies the layer normalization `name`."""
        layer = keras.layers.LayerNormalization(epsilon=epsilon, **_layer_options(name))
        return applied(layer, x, [self[f"{name}.weight"], self[f"{name}.bias"]])

    def convolution(
        self,
        x: Tensor,
        name: str,
        *,
        stride: int,
        batch_norm: str | None = None,
        activation: str | None = None,
    ) -> Tensor:
        """Applies the convolution `name`.

        With a `batch_norm`, it is a ResNet's: that is folded into it, and it pads by half a kernel.
        """
        kernel = self[f"{name}.weight"].transpose(2, 3, 1, 0)
        size = len(kernel)
        padding = "valid"
        if batch_norm is None:
            bias = self[f"{name}.bias"]
        else:
            deviation = np.sqrt(self[f"{batch_norm}.running_var"] + _BATCH_NORM_EPSILON)
            scale = self[f"{batch_norm}.weight"] / deviation
            bias = self[f"{batch_norm}.bias"] - scale * self[f"{batch_norm}.running_mean"]
            kernel *= scale
            if stride == 1:
                padding = "same"
            elif size > 1:  # with a stride, Keras's "same" pads one side more than the other
                x = zero_padded(x, size // 2)
        layer = keras.layers.Conv2D(
            len(bias),
            size,
            strides=stride,
            padding=padding,
            data_format="channels_last",
            activation=activation,
            kernel_initializer="zeros",
            **_layer_options(name),
        )
        return applied(layer, x, [kernel, bias])

    def embedding(self, ids: Tensor, name: str) -> Tensor:
        """Looks `ids` up in the table `name`.

        A large table becomes several layers, each with some of its columns. It can be most of the
        weights, and Keras holds three copies of a variable while it sets or loads it.
        """
        with self._stored(f"{name}.weight") as table:
            rows, width = table.get_shape()
        count = min(math.ceil(rows * width / _VALUES_AT_ONCE), _MOST_TABLE_PARTS)
        step = math.ceil(width / count)
        parts = []
        for start in range(0, width, step):
            columns = self._columns(f"{name}.weight", start, min(start + step, width))
            parts.append(looked_up(ids, columns, f"{name}.{start}"))
        return parts[0] if len(parts) == 1 else keras.ops.concatenate(parts, axis=-1)

    def _columns(self, name: str, start: int, stop: int) -> Array:
        with self._stored(name) as table:
            rows, width = table.get_shape()
        columns = np.empty((rows, stop - start), np.float32)
        step = _VALUES_AT_ONCE // width
        for first in range(0, rows, step):
            last = min(first + step, rows)
            with self._stored(name) as table:
                columns[first:last] = table[first:last][:, start:stop]
        return columns


def applied(layer: keras.Layer, x: Tensor, weights: list[Array]) -> Tensor:
    """Applies a new layer to the symbol `x`, and gives it these weights."""
    outputs = layer(x)
    layer.set_weights(weights)
    return outputs


def looked_up(ids: Tensor, table: Array, name: str) -> Tensor:
    """Returns the row of `table` for each id."""
    options = _layer_options(name)
    layer = keras.layers.Embedding(*table.shape, embeddings_initializer="zeros", **options)
    return applied(layer, ids, [table])


def zero_padded(x: Tensor, margin: int) -> Tensor:
    """Returns feature maps with a margin of zeros on every side."""
    return keras.layers.ZeroPadding2D(margin, data_format="channels_last", dtype="float32")(x)


def _layer_options(name: str) -> dict[str, str]:
    """A layer has its publisher's name, and computes in float32 under any global policy."""
    return {"name": name.replace(".", "_"), "dtype": "float32"}


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Any]:
    safetensors = import_optional("safetensors", "pretrained", "A pretrained encoder")
    try:
        with safetensors.safe_open(file, framework="numpy") as tensors:
            yield tensors
    except safetensors.SafetensorError as error:
        raise ValueError(f"{file} is damaged: {error_summary(error)}") from None
