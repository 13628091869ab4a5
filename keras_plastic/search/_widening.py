"""Making a prior as wide as a budget allows."""

import bisect
import dataclasses
from collections.abc import Sequence

from keras_plastic.zoo.internal import BESIDE, LIMITS, ImageShape, Layer, branches_of, cost_of


def widened(
    layers: Sequence[Layer], shape: ImageShape, max_features: int, max_flops: float
) -> tuple[Layer, ...]:
    """Each branch takes an equal share of the budget, through its last convolution's filters."""
    branches, result = branches_of(layers), list[Layer]()
    share = max_features // len(branches), max_flops / len(branches)
    for branch in branches:
        result += [BESIDE, *_widest([*branch.values()], shape, *share)]
    return tuple(result[1:])


def within(layers: Sequence[Layer], shape: ImageShape, features: int, flops: float) -> bool:
    cost = cost_of(layers, shape)
    limits = LIMITS | {"features": features, "flops": min(flops, LIMITS["flops"])}
    return all(getattr(cost, name) <= limit for name, limit in limits.items())


def with_filters(branch: Sequence[Layer], shape: ImageShape, filters: int) -> list[Layer]:
    """Random Fourier features on top are as many as their inputs."""
    layers = list(branch)
    last = max((i for i, layer in enumerate(layers) if layer.depth), default=len(layers))
    for i, layer in enumerate(layers[last:], last):
        if layer.filters:
            own = filters if i == last else max(1, cost_of(layers[:i], shape).features // 2)
            layers[i] = dataclasses.replace(layer, filters=own)
    return layers


def _widest(branch: list[Layer], shape: ImageShape, features: int, flops: float) -> list[Layer]:
    def too_large(filters: int) -> bool:
        return not within(with_filters(branch, shape, filters), shape, features, flops)

    if not (filters := bisect.bisect(range(1, features + 1), False, key=too_large)):
        raise ValueError(
            f"Even with one filter, a branch of this prior takes more than its {features:,} "
            f"features or {flops:,.0f} FLOPs."
        )
    return with_filters(branch, shape, filters)
