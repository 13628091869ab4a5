"""A deep prior's layers, and the shapes and cost that follow from them."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

ImageShape: TypeAlias = tuple[int, int, int]
POOLS = ("maxpool", "avgpool")
OUTPUTS_PER_FILTER = {"relu": 1, "linear": 1, "crelu": 2, "fourier": 2}
RESIDUAL_WINDOW = 3
LIMITS = {"flops": 10**12, "parameters": 2**29, "largest_map": 2**26, "largest_patch": 2**11}
"""The largest value of each field of `Cost`. A prior beyond any of them is refused."""


@dataclasses.dataclass(frozen=True)
class Cost:
    """What a deep prior takes for one image. Get one from `kp.zoo.prior_cost`.

    Attributes:
        shape: The shape of the last feature map; (1, 1, features) once that has been flattened.
        flops: Two for each multiply-add of the convolutions and the other matrix products.
        parameters: The number of entries in the kernels and biases.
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


class _Work(NamedTuple):
    """What one layer puts out and takes, without the layers before it."""

    shape: ImageShape
    multiply_adds: int = 0
    parameters: int = 0


@dataclasses.dataclass(frozen=True)
class LayerSpec:
    """One comma-separated part of an architecture string. docs/deep-priors.md has the grammar.

    Attributes:
        kind: Its first word, or "|" between two branches.
        filters: The number of filters or Fourier projections; 0 for a layer that has none.
        window: The side of a kernel or a pooling window. For "gridpool", the cells along a side.
        shaping: What the filters are: "" for He normal, "centred", "whitened" or "patches".
        bias: The standard deviation of random biases.
        norm: Whether each channel is standardized before the activation.
        contrast: Whether each whitened patch is divided by its root mean square.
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
        """Returns the layer's part of an architecture string, without the defaults."""
        words = [self.kind]
        if self.filters:
            words.append(str(self.filters))
        if self.kind in POOLS:
            words.append(f"{self.window}/{self.stride}")
        elif self.kind == "gridpool":
            words.append(str(self.window))
        elif self.kind == "conv":
            kernel = f"{self.window}x{self.window}"
            words.append(kernel if self.stride == 1 else f"{kernel}/{self.stride}")
        if self.padding == "same":
            words.append("same")
        if self.shaping:
            words.append(self.shaping)
        if self.contrast:
            words.append("contrast")
        if self.bias:
            words.append(f"bias={self.bias:.15g}")
        if self.norm:
            words.append("norm")
        if self.activation != "relu":
            words.append(self.activation)
        if self.threshold:
            words.append(f"threshold={self.threshold:.15g}")
        return " ".join(words)

    @property
    def depth(self) -> int:
        """The number of convolutions on the longest path through it."""
        return {"conv": 1, "residual": 2}.get(self.kind, 0)

    @property
    def whitens(self) -> bool:
        """Whether its filters act on whitened patches."""
        return self.shaping in ("whitened", "patches")

    @property
    def needs_calibration(self) -> bool:
        """Whether it takes statistics from images."""
        return self.norm or self.whitens or self.kind in ("norm", "fourier")

    @property
    def has_bias(self) -> bool:
        """Whether its convolution has a bias: a random one, or one that takes off the mean patch.

        With `contrast`, the mean patch is taken off by a whitening convolution of its own.
        """
        return self.bias != 0 or (self.whitens and not self.contrast)

    def fits(self, shape: ImageShape) -> bool:
        """Returns whether its window fits into a feature map of that shape."""
        return self.padding == "same" or self.window <= min(shape[:2])

    def patch_size(self, channels: int) -> int:
        """Returns the number of values under its window."""
        return self.window**2 * channels

    def cost_after(self, before: Cost) -> Cost:
        """Returns the cost of its branch up to and including this layer, which must fit."""
        work = self._work(before)
        whitened_patch = self.patch_size(before.shape[2]) if self.whitens else 0
        largest_map = max(before.largest_map, math.prod(work.shape))
        if self.contrast:  # the whitened patches are a feature map of their own
            largest_map = max(largest_map, work.shape[0] * work.shape[1] * whitened_patch)
        return Cost(
            shape=work.shape,
            flops=before.flops + 2 * work.multiply_adds,
            parameters=before.parameters + work.parameters,
            largest_map=largest_map,
            largest_patch=max(before.largest_patch, whitened_patch),
        )

    def _work(self, before: Cost) -> _Work:
        height, width, channels = before.shape
        if self.kind == "mirror":  # all the work so far is done again, on the mirror image
            return _Work(before.shape, multiply_adds=before.flops // 2)
        if self.kind == "gridpool":  # a matrix product along the height, and one along the width
            cells = self.window
            multiply_adds = cells * (height + cells) * width * channels
            return _Work((cells, cells, channels), multiply_adds=multiply_adds)
        if self.kind == "fourier":
            weights = before.features * self.filters
            return _Work((1, 1, 2 * self.filters), multiply_adds=weights, parameters=weights)

        height, width = self._output_side(height), self._output_side(width)
        if not self.filters:
            return _Work((height, width, channels))
        weights, biases = self._weights_and_biases(channels)
        return _Work(
            (height, width, self.filters * OUTPUTS_PER_FILTER[self.activation]),
            multiply_adds=height * width * weights,
            parameters=weights + biases,
        )

    def _output_side(self, side: int) -> int:
        positions = side if self.padding == "same" else side - self.window + 1
        return math.ceil(positions / self.stride)

    def _weights_and_biases(self, channels: int) -> tuple[int, int]:
        """Counts the entries of a convolution's or a residual block's kernels, and its biases."""
        if self.kind == "residual":
            weights = RESIDUAL_WINDOW**2 * (channels + self.filters) * self.filters
            if channels != self.filters:  # the 1×1 shortcut
                weights += channels * self.filters
            return weights, 0
        patch = self.patch_size(channels)
        weights = patch * self.filters
        biases = self.filters if self.has_bias else 0
        if self.contrast:  # the whitening convolution
            weights += patch * patch
            biases += patch
        return weights, biases


BRANCH_BAR = LayerSpec("|")
"""Stands between two branches in a sequence of layers, as it does in the string."""


def text_of(layers: Sequence[LayerSpec]) -> str:
    """Returns the architecture string of `layers`."""
    return ", ".join(str(layer) for layer in layers).replace(", |, ", " | ")


def branches_of(layers: Sequence[LayerSpec]) -> list[dict[int, LayerSpec]]:
    """Returns the layers of each branch, by their numbers in the whole string.

    Numbers start at 1, and a bar takes one too. They are in the names of the Keras layers, from
    which the weights are seeded.
    """
    branches: list[dict[int, LayerSpec]] = [{}]
    for number, layer in enumerate(layers, 1):
        if layer == BRANCH_BAR:
            branches.append({})
        else:
            branches[-1][number] = layer
    return branches


def join_branches(branches: Sequence[Sequence[LayerSpec]]) -> tuple[LayerSpec, ...]:
    """Returns the layers of all `branches`, with a bar between each and the next."""
    layers = list(branches[0])
    for branch in branches[1:]:
        layers += [BRANCH_BAR, *branch]
    return tuple(layers)


def cost_of(layers: Sequence[LayerSpec], input_shape: ImageShape) -> Cost:
    """Returns the cost of a prior. Raises a `ValueError` if a window does not fit its input."""
    costs = [_branch_cost(branch, input_shape) for branch in branches_of(layers)]
    if len(costs) == 1:
        return costs[0]
    return Cost(
        shape=(1, 1, sum(cost.features for cost in costs)),
        flops=sum(cost.flops for cost in costs),
        parameters=sum(cost.parameters for cost in costs),
        largest_map=max(cost.largest_map for cost in costs),
        largest_patch=max(cost.largest_patch for cost in costs),
    )


def _branch_cost(branch: dict[int, LayerSpec], input_shape: ImageShape) -> Cost:
    cost = Cost(input_shape)
    for number, layer in branch.items():
        if not layer.fits(cost.shape):
            raise ValueError(
                f"Layer {number}, '{layer}', has a window larger than its input, which is "
                f"{cost.shape[0]}×{cost.shape[1]} for images of shape {input_shape}."
            )
        cost = layer.cost_after(cost)
    return cost


def refuse_if_too_large(layers: Sequence[LayerSpec], input_shape: ImageShape) -> None:
    """Raises a `ValueError` if the prior is beyond one of the `LIMITS`."""
    cost = cost_of(layers, input_shape)
    for name, limit in LIMITS.items():
        value = getattr(cost, name)
        if value > limit:
            raise ValueError(
                f"This prior is too large for images of shape {input_shape}: {name}={value:,}, "
                f"and the limit is {limit:,}. Received: '{text_of(layers):.200}'"
            )
