"""What a backend must supply so that one step, written with Keras variables, runs on it."""

import abc
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import keras

from keras_plastic._base.types import Tensor


class Batch(NamedTuple):
    """Each part is a tensor, a nest of them, or None."""

    x: Any
    y: Any = None
    sample_weight: Any = None


class Observed(NamedTuple):
    """Beside the objective: scalars to average over replicas, and nests with a row per example."""

    means: list[Tensor]
    per_example: list[Any]


Forward: TypeAlias = Callable[[Batch], tuple[Tensor, Observed]]
"""From a batch to (the scalar to differentiate, what else was observed)."""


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
    def is_traced(self, value: Tensor) -> bool:
        """Whether the code that has a variable's `value` is being compiled, and not run."""

    @abc.abstractmethod
    def loop(self, count: Tensor, body: Callable[[Tensor], None]) -> None:
        """`body(i)` for `i < count`, without compiling again for another `count`."""

    @abc.abstractmethod
    def when(self, condition: Tensor, action: Callable[[], None]) -> None: ...

    @abc.abstractmethod
    def gradients(
        self, forward: Forward, batch: Batch, weights: Sequence[keras.Variable]
    ) -> tuple[list[Tensor], Observed]:
        """(a dense gradient for each weight, what was observed on the whole batch)."""

    @abc.abstractmethod
    def on_host(self, function: Callable[[Any, Any], Any], x: Any, seed: Tensor) -> Any:
        """From compiled code, `function(x, seed)` in NumPy. It returns a nest like `x`."""

    def update_in_place(self, compiled: Any, variables: Sequence[keras.Variable]) -> None:
        """Let what `compile` gave, before its first call, write into the variables' own memory.

        No tensor that they held before a call may be used after it.
        """
        return

    def tune_for_small_steps(self, compiled: Any) -> None:
        """Before its first call, say that what `compile` gave works within one core's cache."""
        return

    def shortcuts(self, part: Any, mode: str) -> dict[str, Callable[..., Any]]:
        """Faster stand-ins for a layer's or optimizer's methods. They agree within rounding."""
        return {}

    def apply(
        self, optimizer: keras.Optimizer, gradients: list[Tensor], weights: list[keras.Variable]
    ) -> None:
        optimizer.apply(gradients, weights)

    def whole_batch(self, step: Callable[[Batch], tuple[Any, Any]], own: Batch) -> tuple[Any, Any]:
        """From `train_step`, run `step` once for all replicas.

        It returns (anything, a nest with a row per example), of which each replica gets its rows.
        """
        return step(own)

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
