"""What is black and what is white in grey images of more than 8 bits."""

import dataclasses
from collections.abc import Iterable
from typing import Self

import numpy as np
from PIL import Image

from keras_plastic._base.types import Array
from keras_plastic.data._account import Account

_USUAL_WHITES = {"floats": (1, 255), "32-bit integers": (65535,), "16-bit integers": (65535,)}
_DARKEST = 1 / 8
"""Of a usual range. Below, the values more likely have another."""
_ADVICE = "Pass `pixel_range=(BLACK, WHITE)` (--pixel-range BLACK WHITE) with their numbers"
Extent = tuple[str, float, float]


def kind_of(image: Image.Image) -> str:
    """Empty for 8 bits. Only a TIFF's integers can have 32."""
    if image.mode == "F":
        return "floats"
    if image.mode == "I" and image.format == "TIFF":
        return "32-bit integers"
    return "16-bit integers" * image.mode.startswith("I")


def extent_of(image: Image.Image) -> Extent | None:
    values = np.asarray(image) if (kind := kind_of(image)) else np.array(np.nan)
    return (kind, float(values.min()), float(values.max())) if np.isfinite(values).all() else None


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
        """Also for the kinds of these images. Those that have been decided stay."""
        found = [] if self.given else [*filter(None, extents)]
        whites = {kind: white for kind, white in self.whites.items() if white}
        for kind in sorted({kind for kind, _, _ in found} - set(whites)):
            values = [value for own, *ends in found if own == kind for value in ends]
            if white := _white(kind, min(values), max(values)):
                account.notes.append(f"In images of {kind}, white is {white:,}.")
            elif kind == "16-bit integers":
                account.doubts.append(
                    f"The 16-bit images reach only {max(values):g}, and white is taken to be "
                    f"65,535. If they have fewer bits: {_ADVICE}."
                )
            whites[kind] = white
        return dataclasses.replace(self, whites=whites)

    def to_bytes(self, values: Array, kind: str) -> Array:
        low, high = float(values.min()), float(values.max())
        if not np.isfinite([low, high]).all():
            raise ValueError("it holds NaN or infinity")
        usual = (
            65535 if kind == "16-bit integers" else self.whites.get(kind, _white(kind, low, high))
        )
        if not (self.given or (usual and low >= 0 and high <= usual)):
            raise ValueError(
                f"its values run from {low:g} to {high:g}, and it is not clear which is white. "
                + _ADVICE
            )
        black, white = self.given or (0, usual)
        scaled = (values.astype(np.float32) - black) * (255 / (white - black))
        return np.asarray(scaled.round().clip(0, 255), np.uint8)


def _white(kind: str, low: float, high: float) -> int:
    fitting = (w for w in _USUAL_WHITES[kind] if high == 0 or _DARKEST * w <= high <= w)
    return next(fitting, 0) if low >= 0 else 0
