"""How one class's examples spread, for as long as that is small enough to keep."""

from typing import NamedTuple, Self

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.incremental._scatter import packed, unpacked


class Spread(NamedTuple):
    """Weighted sums over one class's examples.

    Attributes:
        scatter: About the class's own mean.
        nonzero: For each feature, the weight of the examples in which it is not 0.
        magnitudes: The sum of each feature's absolute values.
    """

    scatter: Array
    nonzero: Array
    magnitudes: Array

    @classmethod
    def empty(cls, features: int) -> Self:
        return cls(np.zeros((features, features)), np.zeros(features), np.zeros(features))

    @classmethod
    def of(cls, z: Array, weights: Array, centred: Array) -> Self:
        """Returns what these examples add, given the rows whose products their scatter is."""
        return cls(centred.T @ centred, weights @ (z != 0), weights @ abs(z))

    def plus(self, other: "Spread", sign: int = 1) -> "Spread":
        combine = np.add if sign > 0 else np.subtract
        return Spread(*map(combine, self, other))


def arrays_of(spreads: list[Spread], varies: Array) -> dict[str, Array]:
    return {
        "class_scatters": np.stack([packed(spread.scatter, varies) for spread in spreads]),
        "class_nonzero": np.stack([spread.nonzero for spread in spreads]),
        "class_magnitudes": np.stack([spread.magnitudes for spread in spreads]),
    }


def restored_spreads(arrays: dict[str, Array]) -> list[Spread] | None:
    if "class_scatters" not in arrays:
        return None
    parts = (arrays[f"class_{name}"] for name in ("scatters", "nonzero", "magnitudes"))
    return [
        Spread(unpacked(triangle, len(nonzero)), nonzero, magnitudes)
        for triangle, nonzero, magnitudes in zip(*parts, strict=True)
    ]
