"""The spaces "paper" and "layers", in which each decision adds a layer."""

import dataclasses
import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.search._space import Space
from keras_plastic.zoo.internal import LIMITS, POOLS, Cost, Layer

_FILTERS = (16, 32, 64, 128, 256, 512, 1024)
_KERNELS = (1, 3, 5, 7, 9, 11)
_STOP = Layer("stop")


@dataclasses.dataclass(frozen=True)
class Point:
    """A partly built architecture.

    Attributes:
        pending: A convolution whose style is the next decision.
    """

    cost: Cost
    layers: tuple[Layer, ...] = ()
    depth: int = 0
    pending: Layer | None = None
    finished: bool = False

    @property
    def state(self) -> Hashable:
        """What the learner sees: the last layer, the depth and the size of the feature map."""
        last = self.pending or (self.layers[-1] if self.layers else None)
        return last, self.pending is None, self.depth, self.cost.shape[:2]

    @property
    def place(self) -> Hashable:
        return len(self.layers), self.pending is None


class LayerSpace(Space[Point]):
    """An action is a layer, a convolution's style, or the stop.

    "layers" extends the paper's space, and settles a convolution in two decisions: its shape and
    then its style. One would have over 2,000 choices, too many for a table to learn.
    """

    def __init__(self, *settings: Any) -> None:
        super().__init__(*settings)
        self.start, self.extended = Point(Cost(self._shape)), self.settings["space"] == "layers"
        styles = list(_styles(self._calibrate)) * self.extended
        self.actions: list[Layer] = [_STOP, *_layers(self.extended), *styles]
        self._least_flops = functools.cache(self._least_flops_to_finish)
        if not self.allowed(self.start):
            self._refuse_budget()

    def allowed(self, point: Point) -> list[int]:
        return [i for i in range(len(self.actions)) if self._viable(self.after(point, i))]

    def after(self, point: Point, action: int) -> Point | None:
        layer, last = self.actions[action], point.layers[-1].kind if point.layers else ""
        if (layer.kind == "style") != bool(point.pending):
            return None
        if point.pending:
            style = {key: getattr(layer, key) for key in ("activation", "shaping", "bias", "norm")}
            if layer.shaping == "centred" and point.pending.window**2 * point.cost.shape[2] == 1:
                return None  # it would be all zeros
            return _extend(point, dataclasses.replace(point.pending, **style))
        if layer is _STOP:
            return dataclasses.replace(point, finished=True) if last else None
        if not _may_follow(layer, last, point.cost, self._depth - point.depth):
            return None
        if layer.kind == "conv" and self.extended:
            return dataclasses.replace(point, pending=layer)
        return _extend(point, layer)

    def path(self, layers: Sequence[Layer]) -> Iterator[tuple[Point, int]]:
        point = self.start
        for layer in [*layers, _STOP]:
            steps = [layer]
            if layer.kind == "conv" and self.extended:
                shape = Layer("conv", layer.filters, layer.window, layer.stride, layer.padding)
                steps = [shape, _style(layer.activation, layer.shaping, layer.bias, layer.norm)]
            for action in map(self.actions.index, steps):
                yield point, action
                following = self.after(point, action)
                assert following
                point = following

    def traits(self, point: Point, action: int) -> dict[Hashable, float]:
        """Each setting of a layer counts wherever it stands, and again for the layer's place."""
        layer = self.actions[action]
        usual = vars(Layer(""))
        own = [(layer.kind, *item) for item in vars(layer).items() if item[1] != usual[item[0]]]
        return {(place, *trait): 1.0 for place in (None, len(point.layers)) for trait in own}

    def any_of(self, actions: Array, random: np.random.RandomState) -> int:
        """The larger space draws a kind first: else most priors would use up the budget."""
        if self.extended:
            kinds = np.array([self.actions[action].kind for action in actions])
            actions = actions[kinds == random.choice(np.unique(kinds))]
        return super().any_of(actions, random)

    def _viable(self, point: Point | None) -> bool:
        if point is None:
            return False
        if point.pending:  # plain ReLU is its cheapest style
            point = _extend(point, point.pending)
        cost, last = point.cost, point.layers[-1]
        if point.finished or last.kind == "sqrt":
            return cost.features <= self._features
        # The narrowest layers get the second half of the memory, so no path ends in a dead end.
        share = 1 if last.filters <= _FILTERS[0] and last.activation == "relu" else 0.5
        if any(getattr(cost, key) > share * LIMITS[key] for key in ("parameters", "largest_map")):
            return False
        rest = self._least_flops(cost.shape, last.kind, self._depth - point.depth)
        return cost.flops + rest <= self._flops and cost.largest_patch <= LIMITS["largest_patch"]

    def _least_flops_to_finish(self, shape: tuple[int, int, int], last: str, left: int) -> float:
        """Fewer filters never cost more, so only the narrowest convolutions need to be tried."""
        here, least = Cost(shape), float("inf")
        if here.features <= self._features:
            return 0
        for layer in self.actions:
            cheap = layer.kind in POOLS or (layer.kind == "conv" and layer.filters == _FILTERS[0])
            if cheap and _may_follow(layer, last, here, left):
                cost = layer.after(here)
                if cost.flops < least:
                    rest = self._least_flops(cost.shape, layer.kind, left - layer.depth)
                    least = min(least, cost.flops + rest)
        return least


def _may_follow(layer: Layer, last: str, cost: Cost, depth_left: int) -> bool:
    if last == "sqrt" or layer.depth > depth_left or layer.window > min(cost.shape[:2]):
        return False
    if layer.kind in POOLS:
        return last in ("conv", "residual")
    return layer.kind != "sqrt" or bool(last)


def _extend(point: Point, layer: Layer) -> Point:
    return Point(layer.after(point.cost), (*point.layers, layer), point.depth + layer.depth)


def _layers(extended: bool) -> Iterator[Layer]:
    kernels = sorted([*_KERNELS, *[4] * extended])
    for filters, kernel, stride in itertools.product(_FILTERS, kernels, (1, 2)):
        for padding in ("valid", "same")[: 1 + (kernel > 1)]:
            yield Layer("conv", filters, kernel, stride, padding)
    yield from (Layer("residual", filters) for filters in _FILTERS)
    for kind, widest in (("maxpool", 4), ("avgpool", 8 * extended)):
        for window, stride in itertools.product(range(2, widest + 1), (2, 3, 4)):
            if stride <= window:
                yield Layer(kind, window=window, stride=stride)
    yield from [Layer("sqrt")] * extended


def _styles(calibrate: bool) -> Iterator[Layer]:
    for activation in ("relu", "crelu", "fourier"):
        yield _style(activation, "", 0, False)
        yield _style(activation, "centred", 0.1, False)
        if calibrate:
            yield _style(activation, "", 0, True)
            yield _style(activation, "whitened", 0, False)
            yield _style(activation, "whitened", 1, False)


def _style(activation: str, shaping: str, bias: float, norm: bool) -> Layer:
    return Layer("style", activation=activation, shaping=shaping, bias=bias, norm=norm)
