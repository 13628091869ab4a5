"""Reading what goes into and out of layers, at any depth, during a forward pass."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import keras

from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import all_layers, shadowed
from keras_plastic._keras.models import at_least_float32

_Summary = TypeVar("_Summary")


class CallRecord(NamedTuple):
    """One recorded call: `outputs = function(inputs, ...)`, where the function is the layer's."""

    layer: keras.Layer
    function: Callable[..., Tensor]
    inputs: Tensor
    outputs: Tensor


class Recorder:
    """Reports the calls of layers' functions to a listener.

    Installing changes the layers, which all threads share, while each thread has its own listener.
    A strategy traces each replica in a thread of its own, and those may interleave. So install it
    once around all of them, and listen in each.
    """

    def __init__(self) -> None:
        self._thread = threading.local()

    @contextlib.contextmanager
    def installed(self, attributes: Mapping[keras.Layer, str]) -> Iterator[None]:
        """Wrap the function that each layer has under the given name, until the block ends."""
        with contextlib.ExitStack() as undo:
            for layer, name in attributes.items():
                undo.enter_context(shadowed(layer, name, self._wrap(layer, getattr(layer, name))))
            yield

    @contextlib.contextmanager
    def listening(self, listener: Callable[[CallRecord], None]) -> Iterator[None]:
        """Pass this thread's calls within the block to `listener`. Others go unrecorded."""
        self._thread.listener = listener
        try:
            yield
        finally:
            self._thread.listener = None

    def _wrap(self, layer: keras.Layer, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def recorded(*args: Any, **kwargs: Any) -> Tensor:
            outputs = function(*args, **kwargs)
            listener = getattr(self._thread, "listener", None)
            if listener is not None:
                first_argument = args[0] if args else next(iter(kwargs.values()))
                listener(CallRecord(layer, function, inputs=first_argument, outputs=outputs))
            return outputs

        return recorded


def _call_attribute(layer: keras.Layer) -> str:
    """Name the method that Keras runs when the layer is called."""
    return "quantized_call" if getattr(layer, "quantization_mode", None) else "call"


def observed_calls(
    model: keras.Model,
    inputs: Any,
    wanted: Callable[[keras.Layer], bool],
    summarize: Callable[[keras.Layer, Tensor, Tensor], _Summary],
) -> list[tuple[keras.Layer, _Summary]]:
    """Run the model in inference mode, and return (layer, summary) for each call of a wanted layer.

    `summarize(layer, input, output)` runs at once, so the tensors need not be kept.
    """
    calls = []

    def note(record: CallRecord) -> None:
        calls.append((record.layer, summarize(record.layer, record.inputs, record.outputs)))

    recorder = Recorder()
    attributes = {layer: _call_attribute(layer) for layer in all_layers(model) if wanted(layer)}
    with recorder.installed(attributes), recorder.listening(note):
        model(inputs, training=False)
    return calls


class VirtualLayer:
    """A stand-in for a layer, whose output is computed from what goes into or out of a real one.

    With it, `Taps` can watch a bare operation, one use of a shared layer, or attention's heads.

    Attributes:
        name: For messages.
        source: The real layer.
        function: Computes the output from that layer's output, or from its input if `from_input`.
        head_width: If the output is attention's heads side by side, the width of each.
    """

    def __init__(
        self,
        name: str,
        source: keras.Layer,
        function: Callable[[Tensor], Tensor],
        *,
        from_input: bool,
        head_width: int | None = None,
    ) -> None:
        self.name = name
        self.source = source
        self.function = function
        self.from_input = from_input
        self.head_width = head_width


class _Tap(NamedTuple):
    """A value that was asked for: the input or the output of a layer, or a `VirtualLayer`'s."""

    layer: Any
    is_input: bool

    @property
    def real_layer(self) -> keras.Layer:
        return self.layer.source if isinstance(self.layer, VirtualLayer) else self.layer

    def value(self, records: Mapping[keras.Layer, CallRecord]) -> Tensor:
        if self.real_layer not in records:
            raise ValueError(f"The watched layer {self.layer.name!r} is not called by the model.")
        record = records[self.real_layer]
        if isinstance(self.layer, VirtualLayer):
            return self.layer.function(record.inputs if self.layer.from_input else record.outputs)
        return record.inputs if self.is_input else record.outputs


class Taps:
    """The inputs and outputs of chosen layers, collected during a forward pass."""

    def __init__(self) -> None:
        self._taps: list[_Tap] = []
        self._recorder = Recorder()

    def add(self, layer: keras.Layer, *, inputs: bool = False) -> int:
        """Ask for a layer's output, or its input, and return its index among `during`'s values."""
        tap = _Tap(layer, is_input=inputs)
        if tap not in self._taps:
            self._taps.append(tap)
        return self._taps.index(tap)

    def installed(self) -> contextlib.AbstractContextManager[None]:
        """Wrap the layers' calls for the block. The layers are left as they were afterwards."""
        layers = [tap.real_layer for tap in self._taps]
        return self._recorder.installed({layer: _call_attribute(layer) for layer in layers})

    def during(self, forward: Callable[[], Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Return `forward()` and the values asked for, in float32. The taps must be installed.

        Of a layer that is called several times, the last call counts.
        """
        records: dict[keras.Layer, CallRecord] = {}

        def keep(record: CallRecord) -> None:
            records[record.layer] = record

        with self._recorder.listening(keep):
            result = forward()
        return result, [at_least_float32(tap.value(records)) for tap in self._taps]
