"""A deep prior's layers, and the shapes and cost that follow from them."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import TypeAlias

ImageShape: TypeAlias = tuple[int, int, int]
POOLS = ("maxpool", "avgpool")
OUTPUTS_PER_FILTER = {"relu": 1, "linear": 1, "crelu": 2, "fourier": 2}


@dataclasses.dataclass(frozen=True)
class Cost:
    """What a deep prior takes for one image. Get one from `kp.zoo.prior_cost`.

    Attributes:
        shape: Of the last feature map; (1, 1, features) once that has been flattened.
        flops: Two for each multiply-add of the convolutions and the other matrix products.
        parameters: The kernels' and biases' entries.
        largest_map: The most values that a layer puts out.
        largest_patch: The most values in a patch that is whitened.
    """

    shape: ImageShape
    flops: int = 0
    parameters: int = 0
    largest_map: int = 0
    largest_patch: int = 0

    @property
    def features(self) -> int:
        """The size of the embedding."""
        return math.prod(self.shape)


LIMITS = {"flops": 10**12, "parameters": 2**29, "largest_map": 2**26, "largest_patch": 2**11}
"""Beyond any of these a prior is refused."""


@dataclasses.dataclass(frozen=True)
class Layer:
    """One comma-separated part of an architecture string.

    Attributes:
        kind: Its first word, or "|" between two branches.
        window: For "gridpool", the cells along a side.
        shaping: What the filters are: "", "centred", "whitened" or "patches".
        bias: The standard deviation of random biases.
        contrast: Each whitened patch is divided by its root mean square.
        threshold: What a ReLU's input must exceed.
    """

    kind: str
    filters: int = 0
    window: int = 1
    stride: int = 1
    padding: str = "valid"
    activation: str = "relu"
    shaping: str = ""
    bias: float = 0.0
    norm: bool = False
    contrast: bool = False
    threshold: float = 0.0

    def __str__(self) -> str:
        words = [self.kind, str(self.filters or "")]
        if self.kind in POOLS:
            words.append(f"{self.window}/{self.stride}")
        elif self.kind == "gridpool":
            words.append(str(self.window))
        elif self.kind == "conv":
            words.append(f"{self.window}x{self.window}" + f"/{self.stride}" * (self.stride > 1))
        words += ["same" * (self.padding == "same"), self.shaping, "contrast" * self.contrast]
        words += [f"bias={self.bias:.15g}" * bool(self.bias), "norm" * self.norm]
        words.append(self.activation * (self.activation != "relu"))
        words.append(f"threshold={self.threshold:.15g}" * bool(self.threshold))
        return " ".join(filter(None, words))

    @property
    def depth(self) -> int:
        """Convolutions on the longest path."""
        return {"conv": 1, "residual": 2}.get(self.kind, 0)

    @property
    def whitens(self) -> bool:
        return self.shaping in ("whitened", "patches")

    @property
    def calibrated(self) -> bool:
        return self.norm or self.whitens or self.kind in ("norm", "fourier")

    @property
    def has_bias(self) -> bool:
        """With `contrast`, the mean patch is taken off by a convolution of its own."""
        return bool(self.bias) or (self.whitens and not self.contrast)

    def fits(self, shape: ImageShape) -> bool:
        return self.padding == "same" or self.window <= min(shape[:2])

    def after(self, before: Cost) -> Cost:
        """The cost of what came before in its branch and of this layer, which must fit."""
        shape, products, parameters = self._work(before)
        patch = self.window**2 * before.shape[2] * self.whitens
        white = shape[0] * shape[1] * patch * self.contrast
        return Cost(
            shape,
            before.flops + 2 * products,
            before.parameters + parameters,
            max(before.largest_map, math.prod(shape), white),
            max(before.largest_patch, patch),
        )

    def _work(self, before: Cost) -> tuple[ImageShape, int, int]:
        """(the shape that it puts out, its multiply-adds, its parameters)."""
        height, width, channels = before.shape
        if self.kind == "mirror":
            return before.shape, before.flops // 2, 0
        if self.kind == "gridpool":
            cells = self.window
            return (cells, cells, channels), cells * (height + cells) * width * channels, 0
        if self.kind == "fourier":
            weights = before.features * self.filters
            return (1, 1, 2 * self.filters), weights, weights
        lost = (self.window - 1) * (self.padding == "valid")
        height, width = (-((lost - side) // self.stride) for side in (height, width))
        patch = self.window**2 * channels
        if self.kind == "residual":
            patch = 9 * (channels + self.filters) + channels * (channels != self.filters)
        weights = patch * (self.filters + patch * self.contrast)
        biases = self.filters * self.has_bias + patch * self.contrast
        shape = height, width, self.filters * OUTPUTS_PER_FILTER[self.activation] or channels
        return shape, height * width * weights, weights + biases


BESIDE = Layer("|")


def text_of(layers: Sequence[Layer]) -> str:
    return ", ".join(map(str, layers)).replace(", |, ", " | ")


def branches_of(layers: Sequence[Layer]) -> list[dict[int, Layer]]:
    """The layers of each, by their numbers in the whole string. A bar takes a number too."""
    runs = itertools.groupby(enumerate(layers, 1), key=lambda pair: pair[1] == BESIDE)
    return [dict(run) for is_bar, run in runs if not is_bar]


def cost_of(layers: Sequence[Layer], input_shape: ImageShape) -> Cost:
    costs = []
    for branch in branches_of(layers):
        cost = Cost(input_shape)
        for number, layer in branch.items():
            if not layer.fits(cost.shape):
                raise ValueError(
                    f"Layer {number}, '{layer}', has a window larger than its input, which is "
                    f"{cost.shape[0]}×{cost.shape[1]} for images of shape {input_shape}."
                )
            cost = layer.after(cost)
        costs.append(cost)
    return Cost(
        costs[0].shape if len(costs) == 1 else (1, 1, sum(cost.features for cost in costs)),
        sum(cost.flops for cost in costs),
        sum(cost.parameters for cost in costs),
        max(cost.largest_map for cost in costs),
        max(cost.largest_patch for cost in costs),
    )


def refuse_if_too_large(layers: Sequence[Layer], input_shape: ImageShape) -> None:
    cost = cost_of(layers, input_shape)
    for name, limit in LIMITS.items():
        if (value := getattr(cost, name)) > limit:
            raise ValueError(
                f"This prior is too large for images of shape {input_shape}: {name}={value:,}, "
                f"and the limit is {limit:,}. Received: '{text_of(layers):.200}'"
            )
