"""Deciding, for each hidden activation, how one with two outputs per unit can take its place."""

import collections
import contextlib
import dataclasses
from typing import Any

import keras
import numpy as np

from keras_plastic._keras.graph import LayerCall, Value, is_hidden
from keras_plastic._keras.internals import all_layers, learnable_weights
from keras_plastic.layers import StableFourier
from keras_plastic.layers.internal import named_activation, outputs_per_unit
from keras_plastic.units import _kinds
from keras_plastic.units._rebuild import Edit
from keras_plastic.units._walks import UnhandledError, consumers_of, source_of

_RECTIFIERS = {
    *("relu", "relu6", "leakyrelu", "prelu", "elu", "celu", "selu", "gelu"),
    *("silu", "hardsilu", "mish", "softplus", "alphalinear"),
}


class Conversion:
    """The plan for one graph.

    Attributes:
        edits: For `rebuilt`.
        touched: What happens to each activation that is replaced, by its name.
        skipped: Why each of the other hidden ones is not.
    """

    def __init__(self, calls: list[LayerCall], activation: str) -> None:
        self._activation = activation
        self._uses = collections.Counter(id(call.layer) for call in calls)
        self._names = {call.layer.name for call in calls}
        self._depths: dict[LayerCall | None, int] = {None: 0}
        for call in calls:
            self._depths[call] = 1 + max((self._depths[v.producer] for v in call.inputs), default=0)
        self.edits: dict[int, Edit] = {}
        self.touched: dict[str, str] = {}
        self.skipped: dict[str, str] = {}
        for call in calls:
            if _activates(call.layer) and is_hidden(call):
                try:
                    self.touched[call.name] = self._replace(call)
                except UnhandledError as reason:
                    self.skipped[call.name] = str(reason)
            elif _hides_activations(call.layer):
                kind = type(call.layer).__name__
                self.skipped[call.name] = f"what is inside a {kind} is not converted"

    def _replace(self, call: LayerCall) -> str:
        self._check_free([call.layer])
        if call.outputs[0].is_output:
            raise UnhandledError("it is also an output of the model")
        units = (call.outputs[0].shape[-1] or 0) // outputs_per_unit(call.layer)
        if self._activation == "stable_fourier" and units == 1:
            raise UnhandledError("it has a single unit")
        if outputs_per_unit(call.layer) == 2:
            self._swap(call)
            return "replaced"
        if _function_name(call.layer) not in _RECTIFIERS:
            self._readers(call)  # anywhere else a sigmoid or a tanh is a gate or a bound
        before = call.inputs[0].producer
        if before and isinstance(before.layer, keras.layers.Add) and not _is_fused(call.layer):
            return self._move_into_branch(call, before)
        try:
            source = self._source(call)
        except UnhandledError as reason:
            return self._widen(call, reason)
        self._swap(call)
        return f"replaced, and {self._halve(source)}"

    def _move_into_branch(self, call: LayerCall, add: LayerCall) -> str:
        """φ(x + r) becomes x + φ(r), as in the zoo's ResNet. The longest branch is r."""
        branch = max(add.inputs, key=lambda value: self._depths[value.producer])
        last = branch.producer
        if (
            last is None
            or _activates(last.layer)
            or not all(map(_has_one_reader, (branch, *call.inputs)))
        ):
            raise UnhandledError(f"{add.name} has no residual branch that could take it")
        self._check_free([last.layer])
        source = self._source(LayerCall(keras.layers.Identity(), call.name, [branch], [branch]))
        self._edit(last.layer, after=self._new(call, f"{call.layer.name}_{self._activation}"))
        self._edit(call.layer, instead=keras.layers.Identity(**_like(call, call.layer.name)))
        return f"moved before the sum {add.name}, and {self._halve(source)}"

    def _widen(self, call: LayerCall, reason: UnhandledError) -> str:
        """Where the units cannot be halved, the layers that read them get twice the inputs."""
        origin = call
        while not getattr(origin.layer, "weights", None) and origin.inputs[0].producer:
            origin = origin.inputs[0].producer
        self._check_free([origin.layer])
        try:
            self._readers(call)
        except UnhandledError as other:
            raise UnhandledError(f"{reason}, and {other}") from None
        self._swap(call)
        return f"replaced, with twice the outputs, because {reason}"

    def _source(self, call: LayerCall) -> keras.Layer:
        """The layer whose width can be halved so that the activation's output keeps its shape."""
        source, normalizations = source_of(call)
        self._check_free([source, *normalizations])
        width = source.kernel.shape[-1]
        if self._activation == "stable_fourier" and width == 2:
            raise UnhandledError(f"{source.name} would have a single unit")
        groups = [max(getattr(layer, "groups", 1), 1) for layer in normalizations]
        if any(width % (2 * count) for count in [1, *groups]):
            raise UnhandledError(f"the {width} units of {source.name} cannot be halved")
        return source

    def _readers(self, call: LayerCall) -> None:
        """Refuse units that go anywhere but into trainable layers that take any width."""
        output = call.outputs[0]
        if getattr(call.layer, "data_format", None) == "channels_first" or not output.shape[-1]:
            raise UnhandledError("its units are not on the last axis")
        consumers = [
            consumer.layer for consumer in consumers_of(output, np.arange(output.shape[-1]))
        ]
        waiting = list(output.readers)
        while waiting:
            reader = waiting.pop()
            self._check_free([reader.layer])
            if isinstance(reader.layer, keras.layers.Reshape):
                raise UnhandledError(f"{reader.name} has a fixed shape")
            if reader.layer not in consumers:
                waiting += reader.outputs[0].readers

    def _check_free(self, layers: list[Any]) -> None:
        for layer in layers:
            if self._uses[id(layer)] > 1:
                raise UnhandledError(f"{layer.name} is used more than once")
            weights = learnable_weights(layer) if isinstance(layer, keras.Layer) else []
            if not all(weight.trainable for weight in weights):
                raise UnhandledError("it is frozen, or next to a frozen layer")

    def _halve(self, source: keras.Layer) -> str:
        width = source.kernel.shape[-1]
        key = "units" if isinstance(source, keras.layers.Dense) else "filters"
        self._edit(source, config={key: width // 2})
        self._cap(source)
        return f"{source.name} goes from {width} to {width // 2} {key}"

    def _cap(self, source: keras.Layer, replaced: Any = None) -> None:
        """Stable Fourier features' limit on a kernel comes and goes with them."""
        if self._activation != "stable_fourier" and not isinstance(replaced, StableFourier):
            return
        cap = keras.constraints.serialize(StableFourier.constraint(source.kernel.ndim))
        own = source.kernel_constraint and keras.constraints.serialize(source.kernel_constraint)
        if self._activation == "stable_fourier":
            if own is None:
                self._edit(source, config={"kernel_constraint": cap})
        elif own == cap:
            self._edit(source, config={"kernel_constraint": None})

    def _swap(self, call: LayerCall) -> None:
        with contextlib.suppress(UnhandledError):
            self._check_free([source := source_of(call)[0]])
            self._cap(source, call.layer)
        if _is_fused(call.layer):
            after = self._new(call, f"{call.layer.name}_{self._activation}")
            self._edit(call.layer, config={"activation": "linear"}, after=after)
        else:
            new = named_activation(self._activation, **_like(call, call.layer.name))
            self._edit(call.layer, instead=new)

    def _new(self, call: LayerCall, name: str) -> keras.Layer:
        while name in self._names:
            name += "_"
        return named_activation(self._activation, **_like(call, name))

    def _edit(self, layer: Any, *, config: dict[str, Any] | None = None, **parts: Any) -> None:
        edit = self.edits.get(id(layer), Edit())
        config = edit.config | (config or {})
        self.edits[id(layer)] = dataclasses.replace(edit, config=config, **parts)


def _like(call: LayerCall, name: str) -> dict[str, Any]:
    is_layer = isinstance(call.layer, keras.Layer)
    return {"name": name, "dtype": call.layer.dtype_policy.name if is_layer else None}


def _has_one_reader(value: Value) -> bool:
    return len(value.readers) == 1 and not value.is_output


def _is_fused(layer: Any) -> bool:
    return hasattr(layer, "use_bias")


def _function_name(layer: Any) -> str:
    """Such as "leakyrelu", for a layer, a fused activation and a bare operation alike."""
    names_it = _is_fused(layer) or isinstance(layer, keras.layers.Activation)
    function = layer.activation if names_it else layer
    return str(getattr(function, "__name__", type(function).__name__)).lower().replace("_", "")


def _activates(layer: Any) -> bool:
    if not isinstance(layer, keras.Layer):
        return _function_name(layer) in _RECTIFIERS
    return _kinds.is_activation(layer) and _function_name(layer) != "linear"


def _hides_activations(layer: Any) -> bool:
    """A recurrent layer, or a subclassed one with activations of its own."""
    parts = all_layers(layer)[1:] if isinstance(layer, keras.Layer) else []
    return any(isinstance(p, keras.layers.RNN) for p in [layer, *parts]) or any(
        map(_activates, parts)
    )
