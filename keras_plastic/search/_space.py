"""What a learner needs to know of a search space."""

import abc
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Generic, NoReturn, Protocol, TypeVar

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.zoo.internal import LIMITS, Layer, image_shape


class Point(Protocol):
    """A partly built architecture."""

    @property
    def finished(self) -> bool: ...

    @property
    def layers(self) -> tuple[Layer, ...]:
        """Whole once it is finished."""

    @property
    def state(self) -> Hashable:
        """What a learner sees. No path meets one state twice."""

    @property
    def place(self) -> Hashable:
        """The same for the decisions that correspond in a prior and in one grown from it."""


P = TypeVar("P", bound=Point)


class Space(abc.ABC, Generic[P]):
    """The decisions that build an architecture. An action is an index into `actions`."""

    start: P
    actions: Sequence[Any]

    def __init__(
        self,
        input_shape: Sequence[int],
        space: str,
        max_flops: float | None,
        max_features: int,
        max_depth: int,
        calibrate: bool,
    ) -> None:
        self._shape = image_shape(input_shape)
        flops = LIMITS["flops"] if max_flops is None else checks.number("max_flops", max_flops)
        self._flops = min(flops, LIMITS["flops"])
        self._features = checks.integer("max_features", max_features)
        self._depth = checks.integer("max_depth", max_depth)
        if self._depth > 32:
            raise ValueError(f"`max_depth` must be at most 32. Received: {max_depth=}")
        self._calibrate = checks.flag("calibrate", calibrate) and space != "paper"
        self.settings: dict[str, Any] = {
            "input_shape": list(self._shape),
            "space": space,
            "max_flops": None if max_flops is None else float(max_flops),
            "max_features": self._features,
            "max_depth": self._depth,
            "calibrate": self._calibrate,
        }

    @abc.abstractmethod
    def allowed(self, point: P) -> list[int]:
        """The actions after which some finished architecture is still within the budget."""

    @abc.abstractmethod
    def after(self, point: P, action: int) -> P | None:
        """None where the action makes no sense, whatever the budget."""

    @abc.abstractmethod
    def path(self, layers: Sequence[Layer]) -> Iterator[tuple[P, int]]:
        """Each decision on the way to a finished architecture of this space."""

    @abc.abstractmethod
    def traits(self, point: P, action: int) -> dict[Hashable, float]:
        """How much of each a decision has. Similar decisions share some."""

    def any_of(self, actions: Array, random: np.random.RandomState) -> int:
        return int(random.choice(actions))

    def _refuse_budget(self) -> NoReturn:
        given = (
            f"{key}={self.settings[key]}" for key in ("max_flops", "max_features", "max_depth")
        )
        raise ValueError(
            f"No prior for images of shape {self._shape} fits the budget. Raise it. "
            f"Received: {', '.join(given)}"
        )
