"""What a backend must supply so that one step, written with Keras variables, runs on it."""

import abc
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import keras

from keras_plastic._base.types import Tensor


class Batch(NamedTuple):
    """A batch of examples. Each part is a tensor, a nest of them, or None."""

    x: Any
    y: Any = None
    sample_weight: Any = None


class Observed(NamedTuple):
    """What a forward pass returns beside the scalar to differentiate."""

    means: list[Tensor]  # scalars, which are averaged over the replicas
    per_example: list[Any]  # nests with a row per example, which are joined over the replicas
    extra: Any = None  # any other tensors, which under a strategy are dropped


Forward: TypeAlias = Callable[[Batch], tuple[Tensor, Observed]]
"""A function from a batch to (the scalar to differentiate, what else was observed)."""


class Backend(abc.ABC):
    """Runs functions that read and assign `variables`. By default, on one device.

    Attributes:
        distributed: Whether it runs under a strategy.
        replicas: How many devices share each batch.
        has_workers: Whether those are in several processes.
        is_chief: Whether this process is the one that writes files.
    """

    distributed = False
    replicas = 1
    has_workers = False
    is_chief = True

    def __init__(self) -> None:
        self.variables: list[keras.Variable] = []

    @abc.abstractmethod
    def device(self) -> str:
        """Return "CPU", "GPU" or "TPU"."""

    @abc.abstractmethod
    def compile(self, function: Callable[..., Any], mode: str) -> Callable[..., Any]:
        """Return `function` compiled in that mode: "xla", "graph", or not at all for "eager"."""

    @abc.abstractmethod
    def compile_lean(self, function: Callable[[Tensor], Tensor], mode: str) -> Callable[[Any], Any]:
        """Like `compile`, for small work that is called often, from one NumPy array to another.

        It may write into the variables' own memory, so no other thread may read them meanwhile.
        """

    @abc.abstractmethod
    def is_traced(self, value: Tensor) -> bool:
        """Return whether the code that has a variable's `value` is being compiled, and not run."""

    @abc.abstractmethod
    def loop(self, count: Tensor, body: Callable[[Tensor], None]) -> None:
        """Call `body(i)` for each `i < count`, without compiling again for another `count`."""

    @abc.abstractmethod
    def scan(self, body: Callable[[Any], Any], stacks: Any) -> Any:
        """Call `body` on each row of a nest of tensors, and return its results, stacked."""

    @abc.abstractmethod
    def when(self, condition: Tensor, action: Callable[[], None]) -> None:
        """Call `action()`, which assigns to variables, if the scalar `condition` holds."""

    @abc.abstractmethod
    def gradients(
        self, forward: Forward, batch: Batch, weights: Sequence[keras.Variable]
    ) -> tuple[list[Tensor], Observed]:
        """Return a dense gradient for each weight, and what was observed on the whole batch."""

    @abc.abstractmethod
    def on_host(self, function: Callable[[Any, Any], Any], x: Any, seed: Tensor) -> Any:
        """From compiled code, call `function(x, seed)` in NumPy. It returns a nest like `x`."""

    def update_in_place(self, compiled: Any, variables: Sequence[keras.Variable]) -> None:
        """Let what `compile` gave, before its first call, write into the variables' own memory.

        No other thread may read them during a call.
        """
        return

    def allow_other_variables(self, compiled: Any) -> None:
        """Before its first call, let what `compile` gave assign to variables beside `variables`."""
        return

    def tune_for_small_steps(self, compiled: Any) -> None:
        """Before its first call, say that what `compile` gave works within one core's cache."""
        return

    def shortcuts(self, part: Any, mode: str) -> dict[str, Callable[..., Any]]:
        """Return faster forms of a layer's or optimizer's methods, equal within rounding."""
        return {}

    def apply(
        self, optimizer: keras.Optimizer, gradients: list[Tensor], weights: list[keras.Variable]
    ) -> None:
        """Update the weights."""
        optimizer.apply(gradients, weights)

    def whole_batch(
        self, step: Callable[[Batch], tuple[Any, Any]], share: Batch
    ) -> tuple[Any, Any]:
        """From a replica's `train_step`, run `step` once, on the shares of all replicas.

        `step` returns a pair. A replica gets all of the first part, and its own rows of the second.
        """
        return step(share)

    def predict(self, model: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Return `model(x)`, computed by all the replicas."""
        return model(x)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Return the scope in which variables must be made and compiled functions called."""
        return contextlib.nullcontext()

    def any_worker(self, flag: bool) -> bool:
        """Return whether any process of the run passes True. All must call it together."""
        return flag

    def from_chief(self, content: bytes) -> bytes:
        """Return what the chief passes. All processes must call it together."""
        return content
