"""What an exported model takes and gives."""

import dataclasses
import json
from typing import Any

import numpy as np

from keras_plastic._base._examples import scaled
from keras_plastic._base._types import Array, Shape

ABOUT = "export.json"
_PROBES, _ANY_SIDE, _MARGIN = 6, 96, 4


@dataclasses.dataclass(frozen=True)
class Interface:
    """Of an export.

    Attributes:
        shape, dtype: Of one input of the original model.
        preprocess: Whether the export takes uint8 images of any size instead.
    """

    shape: Shape
    dtype: str
    preprocess: bool
    class_names: list[Any] | None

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

    def about(self) -> str:
        """The text of export.json."""
        stamp = {"format": "keras_plastic.export", "format_version": 1}
        taken = {"input_shape": self.input_shape, "input_dtype": self.input_dtype}
        about = stamp | taken | {"resized_to": self.size, "class_names": self.class_names}
        return json.dumps(about, indent=2)

    def probes(self) -> tuple[Array, list[Array]]:
        """(inputs of the original, batches that must give its outputs in the export).

        The images of one batch have margins, which the export has to crop away.
        """
        random, shape = np.random.RandomState(0), [side or _ANY_SIDE for side in self.shape]
        if not self.preprocess:
            top = {"uint8": 256}.get(self.dtype, 1 if self.dtype.startswith("float") else 2)
            x = (top * random.rand(_PROBES, *shape)).astype(self.dtype)
            return x, [x[:-2], x[-2:]]
        colours = random.rand(_PROBES, 3, 3, shape[2])
        rows, columns = (np.arange(side) * 3 // side for side in shape[:2])
        blocks = colours[:, rows[:, None], columns]
        x = (224 * blocks + 32 * random.rand(_PROBES, *shape)).astype(np.uint8)
        margins = (_MARGIN, _MARGIN) if self.size else (0, 0)
        wider = np.pad(x[-2:], [(0, 0), (0, 0), margins, (0, 0)])
        return x if self.dtype == "uint8" else scaled(x), [x[:-2], wider]
