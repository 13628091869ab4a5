"""Making a prior as wide as a budget allows."""

import bisect
import dataclasses
from collections.abc import Sequence

from keras_plastic.zoo.internal import (
    LIMITS,
    ImageShape,
    LayerSpec,
    branches_of,
    cost_of,
    join_branches,
)


def widened(
    layers: Sequence[LayerSpec], shape: ImageShape, *, max_features: int, max_flops: float
) -> tuple[LayerSpec, ...]:
    """Returns the prior with the most filters that fit in the last convolution of each branch.

    The branches get equal shares of the budget.
    """
    branches = [list(branch.values()) for branch in branches_of(layers)]
    features_each = max_features // len(branches)
    flops_each = max_flops / len(branches)
    return join_branches(
        [
            _widest(branch, shape, max_features=features_each, max_flops=flops_each)
            for branch in branches
        ]
    )


def is_within(
    layers: Sequence[LayerSpec], shape: ImageShape, *, max_features: int, max_flops: float
) -> bool:
    """Returns whether a prior keeps to a budget, and to the limits of all priors."""
    cost = cost_of(layers, shape)
    if cost.features > max_features or cost.flops > max_flops:
        return False
    return all(getattr(cost, name) <= limit for name, limit in LIMITS.items())


def with_filters(branch: Sequence[LayerSpec], shape: ImageShape, filters: int) -> list[LayerSpec]:
    """Returns the branch with so many filters in its last convolution or residual block.

    Random Fourier features after that are resized, to be as many as their inputs.
    """
    layers = list(branch)
    convolutions = [index for index, layer in enumerate(layers) if layer.depth > 0]
    if not convolutions:
        return layers
    last = convolutions[-1]
    layers[last] = dataclasses.replace(layers[last], filters=filters)
    for index in range(last + 1, len(layers)):
        if layers[index].kind == "fourier":  # each of its filters gives a sine and a cosine
            inputs = cost_of(layers[:index], shape).features
            layers[index] = dataclasses.replace(layers[index], filters=max(1, inputs // 2))
    return layers


def _widest(
    branch: list[LayerSpec], shape: ImageShape, *, max_features: int, max_flops: float
) -> list[LayerSpec]:
    def is_too_large(filters: int) -> bool:
        layers = with_filters(branch, shape, filters)
        return not is_within(layers, shape, max_features=max_features, max_flops=max_flops)

    # The cost grows with the filters, so the number of counts that fit is also the largest of them.
    filters = bisect.bisect_left(range(1, max_features + 1), True, key=is_too_large)
    if filters == 0:
        raise ValueError(
            f"Even with one filter, a branch of this prior takes more than its {max_features:,} "
            f"features or {max_flops:,.0f} FLOPs."
        )
    return with_filters(branch, shape, filters)
