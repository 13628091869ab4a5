"""What a learner needs to know of a search space, and the budget that every space keeps to."""

import abc
import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Generic, NoReturn, Protocol, Self, TypeVar

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.zoo.internal import LIMITS, ImageShape, LayerSpec, image_shape

_LARGEST_MAX_DEPTH = 32


@dataclasses.dataclass(frozen=True, kw_only=True)
class Budget:
    """What a prior may take. The fields are the arguments of `DeepPriorOracle` of those names."""

    input_shape: ImageShape
    max_flops: float | None
    max_features: int
    max_depth: int
    calibrate: bool

    @classmethod
    def checked(
        cls,
        input_shape: Sequence[int],
        *,
        max_flops: float | None,
        max_features: int,
        max_depth: int,
        calibrate: bool,
    ) -> Self:
        """Returns the budget of a user's arguments, or refuses them."""
        budget = cls(
            input_shape=image_shape(input_shape),
            max_flops=None if max_flops is None else checks.number("max_flops", max_flops),
            max_features=checks.integer("max_features", max_features),
            max_depth=checks.integer("max_depth", max_depth),
            calibrate=checks.flag("calibrate", calibrate),
        )
        if budget.max_depth > _LARGEST_MAX_DEPTH:
            raise ValueError(
                f"`max_depth` must be at most {_LARGEST_MAX_DEPTH}. Received: {max_depth=}"
            )
        return budget

    @property
    def flops_limit(self) -> float:
        """`max_flops`, or the most that any prior may take if that is lower."""
        if self.max_flops is None:
            return LIMITS["flops"]
        return min(self.max_flops, LIMITS["flops"])

    def refuse(self) -> NoReturn:
        """Raises the error for a budget that no prior fits."""
        raise ValueError(
            f"No prior for images of shape {self.input_shape} fits the budget. Raise it. "
            f"Received: max_flops={self.max_flops}, max_features={self.max_features}, "
            f"max_depth={self.max_depth}"
        )


class Point(Protocol):
    """A partly built architecture."""

    @property
    def finished(self) -> bool:
        """Whether no decision is left."""

    @property
    def layers(self) -> tuple[LayerSpec, ...]:
        """The architecture, once it is finished."""

    @property
    def state(self) -> Hashable:
        """What a learner sees of it. No path meets one state twice."""

    @property
    def place(self) -> Hashable:
        """Names the next decision, alike in a prior and in one that is grown from it."""


PointT = TypeVar("PointT", bound=Point)


class Space(abc.ABC, Generic[PointT]):
    """The decisions that build an architecture.

    Attributes:
        name: The space's name, as users give it.
        budget: What its priors may take.
        start: The point before the first decision.
        actions: What can be decided. Everywhere else, an action is an index into this.
    """

    start: PointT
    actions: Sequence[Any]

    def __init__(self, name: str, budget: Budget) -> None:
        self.name = name
        self.budget = budget

    def settings(self) -> dict[str, Any]:
        """Returns what a search folder stores of it."""
        return {
            "input_shape": list(self.budget.input_shape),
            "space": self.name,
            "max_flops": self.budget.max_flops,
            "max_features": self.budget.max_features,
            "max_depth": self.budget.max_depth,
            "calibrate": self.budget.calibrate,
        }

    @abc.abstractmethod
    def allowed(self, point: PointT) -> list[int]:
        """Returns the actions after which some finished architecture is still within the budget."""

    @abc.abstractmethod
    def after(self, point: PointT, action: int) -> PointT | None:
        """Returns the point that an action leads to; None if it makes no sense there at all."""

    @abc.abstractmethod
    def path(self, layers: Sequence[LayerSpec]) -> Iterator[tuple[PointT, int]]:
        """Yields each point on the way to an architecture of this space, and the action taken."""

    @abc.abstractmethod
    def traits(self, point: PointT, action: int) -> dict[Hashable, float]:
        """Returns a decision's features, for a regression. Similar decisions share some."""

    def random_action(self, actions: Array, random: np.random.RandomState) -> int:
        """Draws one of `actions`, by default uniformly."""
        return int(random.choice(actions))
