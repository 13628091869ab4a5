"""Reading what goes into and out of layers, at any depth, during a forward pass."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import shadowed
from keras_plastic._keras.models import at_least_float32


class Derived:
    """Stands for a layer whose output is a function of what goes into or out of a real one.

    If that output is attention's heads side by side, each is `head_width` wide.
    """

    def __init__(
        self,
        name: str,
        layer: keras.Layer,
        function: Callable[[Tensor], Tensor],
        *,
        inputs: bool,
        head_width: int | None = None,
    ) -> None:
        self.name, self._layer, self._inputs = name, layer, inputs
        self.call, self.head_width = function, head_width

    def _from(self, values: dict[tuple[Any, bool], Tensor]) -> Tensor:
        return self.call(values[self._layer, self._inputs])


def _real(layer: Any) -> keras.Layer:
    return layer._layer if isinstance(layer, Derived) else layer


class Taps:
    def __init__(self) -> None:
        self._wanted: list[tuple[keras.Layer, bool]] = []
        self._pass = threading.local()  # each replica is traced in a thread of its own

    def add(self, layer: keras.Layer, *, inputs: bool = False) -> int:
        """Ask for a layer's output, or its input, and return its place among the values."""
        if (layer, inputs) not in self._wanted:
            self._wanted.append((layer, inputs))
        return self._wanted.index((layer, inputs))

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Route the layers' calls through here. They are left as they were afterwards."""
        with contextlib.ExitStack() as undo:
            for layer in dict.fromkeys(_real(layer) for layer, _ in self._wanted):
                name = "quantized_call" if getattr(layer, "quantization_mode", None) else "call"
                recording = self._recording(layer, getattr(layer, name))
                undo.enter_context(shadowed(layer, name, recording))
            yield

    def _recording(self, layer: keras.Layer, call: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def record(*args: Any, **kwargs: Any) -> Tensor:
            inputs, outputs = [*args, *kwargs.values()][0], call(*args, **kwargs)
            if hasattr(self._pass, "values"):  # any other pass goes untapped
                self._pass.values |= {(layer, True): inputs, (layer, False): outputs}
            return outputs

        return record

    def during(self, forward: Callable[[], Tensor]) -> tuple[Tensor, list[Tensor]]:
        """(`forward()`, the values asked for, in float32). The taps must be installed."""
        self._pass.values = {}
        try:
            result = forward()
        finally:
            values = vars(self._pass).pop("values")
        for layer, inputs in self._wanted:
            if (_real(layer), inputs) not in values:
                raise ValueError(f"The watched layer {layer.name!r} is not called by the model.")
            if isinstance(layer, Derived):
                values[layer, inputs] = layer._from(values)
        return result, [at_least_float32(values[key]) for key in self._wanted]
