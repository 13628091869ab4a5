"""What a backend must supply so that one step, written with Keras variables, runs on it."""

import abc
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import keras

from keras_plastic._types import Tensor

Forward: TypeAlias = Callable[[Tensor, Tensor], tuple[Tensor, "Observed"]]
"""From a batch to (the scalar to differentiate, what else was observed)."""


class Observed(NamedTuple):
    means: list[Tensor]
    per_example: list[Tensor]


class Backend(abc.ABC):
    """Runs functions that read and assign `variables`. By default, on one device."""

    distributed, replicas, has_workers, is_chief = False, 1, False, True

    def __init__(self) -> None:
        self.variables: list[keras.Variable] = []

    @abc.abstractmethod
    def device(self) -> str:
        """One of "CPU", "GPU" and "TPU"."""

    @abc.abstractmethod
    def compile(self, function: Callable[..., Any], mode: str) -> Callable[..., Any]:
        """`function` as "xla", as a "graph", or "eager"."""

    @abc.abstractmethod
    def loop(self, count: Tensor, body: Callable[[Tensor], None]) -> None:
        """`body(i)` for `i < count`, without compiling again for another `count`."""

    @abc.abstractmethod
    def when(self, condition: Tensor, action: Callable[[], None]) -> None: ...

    @abc.abstractmethod
    def gradients(
        self, forward: Forward, x: Tensor, y: Tensor, weights: Sequence[keras.Variable]
    ) -> tuple[list[Tensor], Observed]:
        """(a dense gradient for each weight, what was observed on the whole batch)."""

    def shortcuts(self, layer: keras.Layer, mode: str) -> dict[str, Callable[..., Any]]:
        """Faster stand-ins for the layer's methods, by name. They agree within rounding."""
        return {}

    def apply(
        self, optimizer: keras.Optimizer, gradients: list[Tensor], weights: list[keras.Variable]
    ) -> None:
        optimizer.apply(gradients, weights)

    def predict(self, model: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        return model(x)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Where variables must be created and compiled functions called."""
        return contextlib.nullcontext()

    def any_worker(self, flag: bool) -> bool:
        """Whether any process of the run passes True. All must call it together."""
        return flag

    def from_chief(self, content: bytes) -> bytes:
        """What the chief passes. All processes must call it together."""
        return content


def backend_for(model: keras.Model) -> Backend:
    name = keras.backend.backend()
    if name == "jax":
        from keras_plastic.training._jax import JaxBackend

        return JaxBackend()
    if name == "tensorflow":
        from keras_plastic.training._distributed import DistributedBackend, strategy_of
        from keras_plastic.training._tensorflow import TensorFlowBackend

        strategy = strategy_of(model)
        return TensorFlowBackend() if strategy is None else DistributedBackend(strategy, model)
    raise RuntimeError(f"`train` runs on tensorflow and jax. Received: KERAS_BACKEND={name}")
