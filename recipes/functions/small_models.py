"""Models and data that are small enough to retrain hundreds of times on one core."""

import collections
import json
import re
from pathlib import Path
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import layers

import keras_plastic as kp
from keras_plastic._base.types import Array, Tensor

WORDS = 2000  # in the vocabulary
LENGTH = 12  # of a query, in words
WIDTH = 32  # of the transformer
PADDING, RARE_WORD = range(2)
Splits: TypeAlias = dict[str, tuple[Array, Array]]
"""(x, y) by "train", "val" and perhaps "test"."""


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


@keras.saving.register_keras_serializable(package="recipes")
class Block(keras.Layer):
    """A transformer block, written by hand as a user would."""

    def build(self, shape: Any) -> None:
        self.attention = layers.MultiHeadAttention(2, WIDTH // 2)
        self.up = layers.Dense(2 * WIDTH, "relu")
        self.down = layers.Dense(WIDTH)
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


def accuracy(model: keras.Model, x: Array, y: Array) -> float:
    return float(np.mean(np.array(model(x)).argmax(axis=1) == y))


def treated(model: keras.Model, remedy: dict[str, Any]) -> keras.Model:
    """Runs the code that `kp.diagnose` gives for a remedy, and returns the model to train."""
    names = {"kp": kp, "model": model}
    exec(remedy["code"], names)
    return names["model"]


def images(data: kp.data.Dataset) -> Splits:
    """Returns the training and validation images. Colour images are halved, from 32×32."""
    splits = {}
    for name, split in {"train": data.train, "val": data.validation}.items():
        x, y = split.arrays()
        if x.shape[3] == 3:
            x = x.reshape(-1, 16, 2, 16, 2, 3).mean((2, 4))
        splits[name] = x, y
    return splits


def intents(file: str) -> Splits:
    """Returns the queries of CLINC150's data_full.json, as numbered words."""
    data = json.loads(Path(file).read_bytes())
    names = sorted({name for _, name in data["train"]})
    words = {split: [re.findall(r"\w+", text) for text, _ in data[split]] for split in data}
    counts = collections.Counter(word for query in words["train"] for word in query)
    common = [word for word, _ in counts.most_common(WORDS - 2)]
    ids = {word: number for number, word in enumerate(common, start=2)}
    splits = {}
    for split in ("train", "val", "test"):
        x = np.full((len(words[split]), LENGTH), PADDING, "int32")
        for row, query in zip(x, words[split], strict=True):
            numbers = [ids.get(word, RARE_WORD) for word in query[:LENGTH]]
            row[: len(numbers)] = numbers
        splits[split] = x, np.searchsorted(names, [name for _, name in data[split]])
    return splits
