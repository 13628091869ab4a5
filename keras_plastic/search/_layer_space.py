"""The spaces "paper" and "layers", in which each decision adds a layer."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.search._space import Budget, Space
from keras_plastic.zoo.internal import LIMITS, POOLS, Cost, ImageShape, LayerSpec

_FILTERS = (16, 32, 64, 128, 256, 512, 1024)
_FEWEST_FILTERS = min(_FILTERS)
_PAPER_KERNELS = (1, 3, 5, 7, 9, 11)
_ALL_KERNELS = (1, 3, 4, 5, 7, 9, 11)
_STOP = LayerSpec("stop")
_DEFAULT_FIELDS = dataclasses.asdict(LayerSpec(""))


@dataclasses.dataclass(frozen=True)
class LayerPoint:
    """A `Point` of a `LayerSpace`: the layers so far.

    Attributes:
        cost, depth: Those of `layers`.
        pending: A convolution that is not in `layers` yet, since its style is the next decision.
    """

    cost: Cost
    layers: tuple[LayerSpec, ...] = ()
    depth: int = 0
    pending: LayerSpec | None = None
    finished: bool = False

    @property
    def state(self) -> Hashable:
        """What the learner sees: the last layer, the depth and the size of the feature map."""
        last = self.pending
        if last is None and self.layers:
            last = self.layers[-1]
        return last, self.pending is None, self.depth, self.cost.shape[:2]

    @property
    def place(self) -> Hashable:
        return len(self.layers), self.pending is None

    def with_layer(self, layer: LayerSpec) -> "LayerPoint":
        """Returns the point with one more layer, and nothing pending."""
        return LayerPoint(
            cost=layer.cost_after(self.cost),
            layers=(*self.layers, layer),
            depth=self.depth + layer.depth,
        )


class LayerSpace(Space[LayerPoint]):
    """A space whose actions are layers, the styles of a convolution, and the stop.

    "layers" extends the paper's space, and settles a convolution in two decisions: its shape and
    then its style. One would have over 2,000 choices, too many for a table to learn. A style is a
    `LayerSpec` of the kind "style", with an activation, a shaping, a bias and a norm.
    """

    def __init__(self, name: str, budget: Budget) -> None:
        self._is_paper = name == "paper"
        if self._is_paper:
            budget = dataclasses.replace(budget, calibrate=False)
        super().__init__(name, budget)
        self.start = LayerPoint(Cost(budget.input_shape))
        # A seed draws indices into this list, so its order must stay.
        self.actions: list[LayerSpec] = [_STOP]
        if self._is_paper:
            self.actions += _paper_layers(_PAPER_KERNELS)
        else:
            self.actions += _paper_layers(_ALL_KERNELS)
            self.actions += _pools("avgpool", widest=8)
            self.actions.append(LayerSpec("sqrt"))
            self.actions += _styles(calibrate=budget.calibrate)
        self._least_flops = functools.cache(self._least_flops_to_finish)
        if not self.allowed(self.start):
            budget.refuse()

    def allowed(self, point: LayerPoint) -> list[int]:
        actions = []
        for action in range(len(self.actions)):
            following = self.after(point, action)
            if following is not None and self._can_finish(following):
                actions.append(action)
        return actions

    def after(self, point: LayerPoint, action: int) -> LayerPoint | None:
        layer = self.actions[action]
        if point.pending is not None:
            return _with_style(point, point.pending, layer) if layer.kind == "style" else None
        if layer.kind == "style":
            return None
        if layer is _STOP:
            return dataclasses.replace(point, finished=True) if point.layers else None
        last_kind = point.layers[-1].kind if point.layers else None
        if not _may_follow(layer, last_kind, point.cost.shape, self.budget.max_depth - point.depth):
            return None
        if self._takes_a_style(layer):
            return dataclasses.replace(point, pending=layer)
        return point.with_layer(layer)

    def path(self, layers: Sequence[LayerSpec]) -> Iterator[tuple[LayerPoint, int]]:
        point = self.start
        for layer in [*layers, _STOP]:
            decisions = _shape_and_style(layer) if self._takes_a_style(layer) else [layer]
            for decision in decisions:
                action = self.actions.index(decision)
                yield point, action
                following = self.after(point, action)
                assert following is not None
                point = following

    def traits(self, point: LayerPoint, action: int) -> dict[Hashable, float]:
        """Returns a trait for each setting of the layer, and another for it at this place."""
        layer = self.actions[action]
        traits: dict[Hashable, float] = {}
        for place in (None, len(point.layers)):
            for field, value in vars(layer).items():
                if value != _DEFAULT_FIELDS[field]:
                    traits[place, layer.kind, field, value] = 1.0
        return traits

    def random_action(self, actions: Array, random: np.random.RandomState) -> int:
        """Draws a kind first in the larger space. Else most priors would use up the budget."""
        if not self._is_paper:
            kinds = np.array([self.actions[action].kind for action in actions])
            actions = actions[kinds == random.choice(np.unique(kinds))]
        return super().random_action(actions, random)

    def _takes_a_style(self, layer: LayerSpec) -> bool:
        return layer.kind == "conv" and not self._is_paper

    def _can_finish(self, point: LayerPoint) -> bool:
        """Returns whether some architecture that starts like `point` is within the budget."""
        if point.pending is not None:  # plain ReLU is its cheapest style
            point = point.with_layer(point.pending)
        cost = point.cost
        last = point.layers[-1]
        if point.finished or last.kind == "sqrt":
            return cost.features <= self.budget.max_features
        # The narrowest layers get the second half of the memory, so no path ends in a dead end.
        is_narrowest = last.filters <= _FEWEST_FILTERS and last.activation == "relu"
        share = 1 if is_narrowest else 0.5
        if (
            cost.parameters > share * LIMITS["parameters"]
            or cost.largest_map > share * LIMITS["largest_map"]
            or cost.largest_patch > LIMITS["largest_patch"]
        ):
            return False
        rest = self._least_flops(cost.shape, last.kind, self.budget.max_depth - point.depth)
        return cost.flops + rest <= self.budget.flops_limit

    def _least_flops_to_finish(self, shape: ImageShape, last_kind: str, depth_left: int) -> float:
        """Returns the fewest FLOPs that shrink a map to `max_features`; infinity if none do."""
        if math.prod(shape) <= self.budget.max_features:
            return 0
        least = math.inf
        for layer in self.actions:
            # Fewer filters never cost more, so only the narrowest convolutions need to be tried.
            is_narrowest = layer.kind == "conv" and layer.filters == _FEWEST_FILTERS
            if not (is_narrowest or layer.kind in POOLS):
                continue
            if not _may_follow(layer, last_kind, shape, depth_left):
                continue
            cost = layer.cost_after(Cost(shape))
            if cost.flops < least:
                rest = self._least_flops(cost.shape, layer.kind, depth_left - layer.depth)
                least = min(least, cost.flops + rest)
        return least


def _may_follow(
    layer: LayerSpec, last_kind: str | None, shape: ImageShape, depth_left: int
) -> bool:
    """Returns whether `layer` may come next. `last_kind` is None before the first layer."""
    if last_kind == "sqrt" or layer.depth > depth_left or layer.window > min(shape[:2]):
        return False
    if layer.kind in POOLS:
        return last_kind in ("conv", "residual")
    if layer.kind == "sqrt":
        return last_kind is not None
    return True


def _with_style(point: LayerPoint, conv: LayerSpec, style: LayerSpec) -> LayerPoint | None:
    """Adds the pending convolution `conv` in that style, unless its filters would be all zeros."""
    if style.shaping == "centred" and conv.patch_size(point.cost.shape[2]) == 1:
        return None
    return point.with_layer(_restyled(conv, style))


def _shape_and_style(conv: LayerSpec) -> list[LayerSpec]:
    """Returns the two actions that give a convolution."""
    plain_style = LayerSpec("style")
    return [_restyled(conv, plain_style), _restyled(plain_style, conv)]


def _restyled(layer: LayerSpec, source: LayerSpec) -> LayerSpec:
    """Returns `layer` with the style of `source`."""
    return dataclasses.replace(
        layer,
        activation=source.activation,
        shaping=source.shaping,
        bias=source.bias,
        norm=source.norm,
    )


def _paper_layers(kernels: Sequence[int]) -> Iterator[LayerSpec]:
    """Yields the convolutions with those kernels, the residual blocks and the max pools."""
    for filters, kernel, stride in itertools.product(_FILTERS, kernels, (1, 2)):
        conv = LayerSpec("conv", filters=filters, window=kernel, stride=stride)
        yield conv
        if kernel > 1:
            yield dataclasses.replace(conv, padding="same")
    for filters in _FILTERS:
        yield LayerSpec("residual", filters=filters)
    yield from _pools("maxpool", widest=4)


def _pools(kind: str, *, widest: int) -> Iterator[LayerSpec]:
    for window, stride in itertools.product(range(2, widest + 1), (2, 3, 4)):
        if stride <= window:
            yield LayerSpec(kind, window=window, stride=stride)


def _styles(*, calibrate: bool) -> Iterator[LayerSpec]:
    for activation in ("relu", "crelu", "fourier"):
        yield LayerSpec("style", activation=activation)
        yield LayerSpec("style", activation=activation, shaping="centred", bias=0.1)
        if calibrate:
            yield LayerSpec("style", activation=activation, norm=True)
            yield LayerSpec("style", activation=activation, shaping="whitened")
            yield LayerSpec("style", activation=activation, shaping="whitened", bias=1.0)
