"""What an exported model takes and gives."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_plastic import formats
from keras_plastic._base.example_arrays import scaled
from keras_plastic._base.types import Array, Shape
from keras_plastic.data.internal import resize
from keras_plastic.layers.internal import token_ids

ABOUT = "export.json"
_PROBES, _ANY_SIDE, _MARGIN = 6, 96, 4
_TEXTS = "Hello", "Where is my parcel?", "Set an alarm for 7, and tell me if it will rain", "No."


@dataclasses.dataclass(frozen=True)
class Interface:
    """Of an export.

    Attributes:
        shape, dtype: Of one input of the original model.
        preprocess: Whether the export takes uint8 images of any size instead.
        columns: The names of a table's features.
        tokenizer: For text, the content of a tokenizer.json.
        inputs: With several, (shape, dtype) of each by its name. They are not preprocessed.
        outputs: With several, their names.
    """

    shape: Shape
    dtype: str
    preprocess: bool
    class_names: list[Any] | None
    columns: list[str] | None = None
    interpolation: str = "bilinear"
    tokenizer: str | None = None
    inputs: dict[str, tuple[Shape, str]] | None = None
    outputs: list[str] | None = None

    @property
    def taken(self) -> dict[str, tuple[Shape, str]]:
        return self.inputs or {"inputs": (self.input_shape, self.input_dtype)}

    @property
    def size(self) -> tuple[int, int] | None:
        """What images are cropped and resized to."""
        if not self.preprocess:
            return None
        height, width, _ = self.shape
        return (height, width) if height and width else None

    @property
    def input_shape(self) -> Shape:
        return (None, None, self.shape[2]) if self.size else tuple(self.shape)

    @property
    def input_dtype(self) -> str:
        return "uint8" if self.preprocess else self.dtype

    def attachments(self) -> dict[str, str]:
        """The text of export.json, and of the tokenizer."""
        stamp: dict[str, Any] = formats.stamp("export")
        taken = {"input_shape": self.input_shape, "input_dtype": self.input_dtype}
        about = stamp | ({"inputs": self.inputs} if self.inputs else taken)
        about |= {"outputs": self.outputs} if self.outputs else {}
        about |= {"resized_to": self.size, "class_names": self.class_names}
        about |= {"columns": self.columns} if self.columns else {}
        tokenizer = {"tokenizer.json": self.tokenizer} if self.tokenizer else {}
        return {ABOUT: json.dumps(about, indent=2)} | tokenizer

    def probes(self, words: Sequence[str] = ()) -> tuple[Any, list[Any]]:
        """(inputs of the original, batches that must give its outputs in the export).

        Images come at the model's size, with margins to crop, and smaller and larger. Strings
        are made of `words`.
        """
        random, shape = np.random.RandomState(0), [side or _ANY_SIDE for side in self.shape]
        if self.tokenizer:
            x = token_ids(self.tokenizer, _TEXTS)
            return x, [x[:-2], x[-2:]]
        if self.inputs:
            named = {name: _drawn(random, *own, words) for name, own in self.inputs.items()}
            halves = slice(-2), slice(-2, None)
            return named, [{name: x[rows] for name, x in named.items()} for rows in halves]
        if not self.preprocess:
            x = _drawn(random, self.shape, self.dtype, words)
            return x, [x[:-2], x[-2:]]
        height, width, channels = shape

        def images(count: int, *sides: int) -> Array:
            rows, columns = (np.arange(side) * 3 // side for side in sides)
            blocks = random.rand(count, 3, 3, channels)[:, rows[:, None], columns]
            return (224 * blocks + 32 * random.rand(*blocks.shape)).astype(np.uint8)

        x = images(_PROBES, height, width)
        margins = (_MARGIN, _MARGIN) if self.size else (0, 0)
        batches = [x[:-2], np.pad(x[-2:], [(0, 0), (0, 0), margins, (0, 0)])]
        for sides in [(height // 7 + 2, width // 7 + 2), (2 * height + 5, 3 * width)] * bool(
            self.size
        ):
            batches.append(images(2, *sides))
            fitted = [
                resize(one, (height, width, channels), self.interpolation) for one in batches[-1]
            ]
            x = np.concatenate([x, fitted])
        return x if self.dtype == "uint8" else scaled(x), batches


def _drawn(random: np.random.RandomState, shape: Shape, dtype: str, words: Sequence[str]) -> Array:
    sides = _PROBES, *(side or _ANY_SIDE for side in shape)
    if dtype != "string":
        top = {"uint8": 256}.get(dtype, 1 if dtype.startswith("float") else 2)
        return (top * random.rand(*sides)).astype(dtype)
    choices = np.array([*words, _TEXTS[0]] if words else _TEXTS, object)
    texts = random.choice(choices, sides)
    texts[::3] += " " + random.choice(choices, texts[::3].shape)
    return texts
