"""Models and data that are small enough to retrain hundreds of times on one core."""

import collections
import json
import re
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

import keras_plastic as kp
from keras_plastic._base.types import Array, Tensor

WORDS, LENGTH, WIDTH = 2000, 12, 32


def mlp(kind: str) -> keras.Model:
    hidden = [layers.Dense(64, activation="relu") for _ in range(3)]
    if kind == "batch norm":
        hidden.insert(1, layers.BatchNormalization())
    model = keras.Sequential(
        [keras.Input((28, 28, 1)), layers.Flatten(), *hidden, layers.Dense(10)]
    )
    return kp.convert(model, kind, verbose=False) if kind in ("crelu", "fourier") else model


def resnet(kind: str) -> keras.Model:
    """Three residual blocks, for 16×16 images."""
    normalization = None if kind == "no normalization" else "batch"
    return kp.zoo.wide_resnet(
        input_shape=(16, 16, 3), depth=10, width_factor=1, width=8, normalization=normalization
    )


@keras.saving.register_keras_serializable(package="benchmarks")
class Block(keras.Layer):
    """A transformer block, written by hand as a user would."""

    def build(self, shape: Any) -> None:
        self.attention = layers.MultiHeadAttention(2, WIDTH // 2)
        self.up, self.down = layers.Dense(2 * WIDTH, "relu"), layers.Dense(WIDTH)
        self.norms = [layers.LayerNormalization() for _ in range(2)]
        self.call(keras.KerasTensor(shape))

    def call(self, x: Tensor) -> Tensor:
        x = self.norms[0](x + self.attention(x, x))
        return self.norms[1](x + self.down(self.up(x)))


def transformer(kind: str = "") -> keras.Model:
    """Two blocks, on words without their positions."""
    words = [keras.Input((LENGTH,), dtype="int32"), layers.Embedding(WORDS, WIDTH)]
    return keras.Sequential(
        [*words, Block(), Block(), layers.GlobalAveragePooling1D(), layers.Dense(150)]
    )


def images(source: str) -> dict[str, tuple[Array, Array]]:
    """Colour images are halved."""
    data, found = kp.data.load(source), {}
    for name, split in ("train", data.train), ("val", data.validation):
        x, y = split.arrays()
        found[name] = x.reshape(-1, 16, 2, 16, 2, 3).mean((2, 4)) if x.shape[3] == 3 else x, y
    return found


def intents(source: str) -> dict[str, tuple[Array, Array]]:
    """CLINC150's data_full.json. Word 0 pads, and word 1 stands for the rare ones."""
    data = json.loads(Path(source).read_bytes())
    names = sorted({name for _, name in data["train"]})
    words = {key: [re.findall(r"\w+", text) for text, _ in data[key]] for key in data}
    counts = collections.Counter(word for text in words["train"] for word in text)
    ids = {word: n for n, (word, _) in enumerate(counts.most_common(WORDS - 2), 2)}
    found = {}
    for key in ("train", "val", "test"):
        rows = [
            ([ids.get(word, 1) for word in text] + [0] * LENGTH)[:LENGTH] for text in words[key]
        ]
        found[key] = np.array(rows, "int32"), np.searchsorted(names, [n for _, n in data[key]])
    return found
