"""What is black and what is white in grey images of more than 8 bits."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from keras_plastic._base.types import Array
from keras_plastic.data._account import Account

_USUAL_WHITES = {"floats": (1, 255), "32-bit integers": (65535,), "16-bit integers": (65535,)}
_DARKEST = 1 / 8
"""Of a usual range. Below, the values more likely have another."""
_ADVICE = "Pass `pixel_range=(BLACK, WHITE)` (--pixel-range BLACK WHITE) with their numbers"


class Extent(NamedTuple):
    """The kind of an image's values, and the lowest and highest of them."""

    kind: str
    low: float
    high: float


def kind_of(image: Image.Image) -> str:
    """Returns the kind of its values, or "" for 8 bits. Only a TIFF's integers can have 32."""
    if image.mode == "F":
        return "floats"
    if image.mode == "I" and image.format == "TIFF":
        return "32-bit integers"
    return "16-bit integers" if image.mode.startswith("I") else ""


def extent_of(image: Image.Image) -> Extent | None:
    """Returns None for 8 bits, and for an image with NaN or infinity."""
    kind = kind_of(image)
    if not kind:
        return None
    values = np.asarray(image)
    if not np.isfinite(values).all():
        return None
    return Extent(kind, float(values.min()), float(values.max()))


@dataclasses.dataclass(frozen=True)
class PixelRange:
    """Floats and 32-bit integers do not say what white is, so it is decided once for a source.

    Attributes:
        given: The user's (black, white).
        whites: By kind of value, what has been decided; 0 where no usual range fits.
    """

    given: tuple[float, float] | None = None
    whites: dict[str, int] = dataclasses.field(default_factory=dict)

    def decided(self, extents: Iterable[Extent | None], account: Account) -> Self:
        """Returns the range with a white for these images' kinds too. Those it has, it keeps."""
        images = [] if self.given else [extent for extent in extents if extent]
        whites = {kind: white for kind, white in self.whites.items() if white}
        for kind in sorted({image.kind for image in images} - set(whites)):
            low = min(image.low for image in images if image.kind == kind)
            high = max(image.high for image in images if image.kind == kind)
            white = _white(kind, low, high)
            if white:
                account.notes.append(f"In images of {kind}, white is {white:,}.")
            elif kind == "16-bit integers":
                account.doubts.append(
                    f"The 16-bit images reach only {high:g}, and white is taken to be "
                    f"65,535. If they have fewer bits: {_ADVICE}."
                )
            whites[kind] = white
        return dataclasses.replace(self, whites=whites)

    def to_bytes(self, values: Array, kind: str) -> Array:
        low, high = float(values.min()), float(values.max())
        if not np.isfinite([low, high]).all():
            raise ValueError("it holds NaN or infinity")
        usual = self.whites.get(kind, _white(kind, low, high))
        if kind == "16-bit integers":
            usual = 65535
        if not (self.given or (usual and low >= 0 and high <= usual)):
            raise ValueError(
                f"its values run from {low:g} to {high:g}, and it is not clear which is white. "
                + _ADVICE
            )
        black, white = self.given or (0, usual)
        scaled = (values.astype(np.float32) - black) * (255 / (white - black))
        return np.asarray(scaled.round().clip(0, 255), np.uint8)


def _white(kind: str, low: float, high: float) -> int:
    """Returns the usual white that fits values from `low` to `high`, or 0."""
    fitting = (w for w in _USUAL_WHITES[kind] if high == 0 or _DARKEST * w <= high <= w)
    return next(fitting, 0) if low >= 0 else 0
