"""Deciding, for each hidden activation, how one with two outputs per unit can take its place."""

import collections
import dataclasses
from typing import Any

import keras
import numpy as np

from keras_plastic._keras.graph import LayerCall, Value, is_hidden
from keras_plastic._keras.internals import all_layers, learnable_weights
from keras_plastic.layers.internal import (
    CappedFourierActivation,
    named_activation,
    outputs_per_unit,
)
from keras_plastic.units import _kinds
from keras_plastic.units._rebuild import Edit
from keras_plastic.units._walks import UnhandledError, plain_consumers, plain_source, unit_count

# fmt: off
_RECTIFIERS = {
    "relu", "relu6", "leakyrelu", "prelu", "elu", "celu", "selu", "gelu", "silu", "hardsilu",
    "mish", "softplus", "alphalinear",
}
# fmt: on


class ConversionPlan:
    """The edits that give one graph a new activation.

    The new activation doubles the channels. To make up for that, the layer before it gets half its
    units, or else the layers after it get twice the inputs. Each step raises `UnhandledError`
    before it edits anything, so an activation is either converted or left as it was.

    Attributes:
        edits: For `rebuilt`.
        touched: What happens to each activation that is replaced, by its name.
        skipped: Why each of the other hidden ones is not.
    """

    def __init__(self, calls: list[LayerCall], activation: str) -> None:
        self._activation = activation
        self._needs_cap = isinstance(named_activation(activation), CappedFourierActivation)
        self._uses = collections.Counter(id(call.layer) for call in calls)
        self._layer_names = {call.layer.name for call in calls}
        self._depths = _depths(calls)
        self.edits: dict[int, Edit] = {}
        self.touched: dict[str, str] = {}
        self.skipped: dict[str, str] = {}
        for call in calls:
            if _is_nonlinear(call.layer) and is_hidden(call):
                try:
                    self.touched[call.name] = self._convert(call)
                except UnhandledError as reason:
                    self.skipped[call.name] = str(reason)
            elif _hides_activations(call.layer):
                kind = type(call.layer).__name__
                self.skipped[call.name] = f"what is inside a {kind} is not converted"

    # The ways to convert an activation. Each returns its entry in `touched`.

    def _convert(self, call: LayerCall) -> str:
        self._check_editable(call.layer)
        if call.outputs[0].is_output:
            raise UnhandledError("it is also an output of the model")
        if self._needs_cap and unit_count(call) == 1:
            raise UnhandledError("it has a single unit")
        if outputs_per_unit(call.layer) == 2:  # no shape changes
            self._replace_activation(call)
            return "replaced"
        if _function_name(call.layer) not in _RECTIFIERS:
            # Anywhere but before plain layers, a sigmoid or a tanh is a gate or a bound.
            self._check_readers(call)
        producer = call.inputs[0].producer
        if (
            producer is not None
            and isinstance(producer.layer, keras.layers.Add)
            and not _kinds.is_fused(call.layer)
        ):
            return self._move_into_branch(call, add=producer)
        try:
            source = self._source_to_halve(call)
        except UnhandledError as reason:
            return self._widen_readers(call, reason)
        self._replace_activation(call)
        halving = self._halve(source)
        return f"replaced, and {halving}"

    def _move_into_branch(self, call: LayerCall, add: LayerCall) -> str:
        """Turn φ(x + r) into x + φ(r), as in the zoo's ResNet. The longest branch is r."""
        branch = max(add.inputs, key=lambda value: self._depths[value.producer])
        last = branch.producer
        if (
            last is None
            or _is_nonlinear(last.layer)
            or not _has_one_reader(branch)
            or not _has_one_reader(call.inputs[0])
        ):
            raise UnhandledError(f"{add.name} has no residual branch that could take it")
        self._check_editable(last.layer)
        # The walk starts at an activation, so it gets a stand-in for the one that is to come.
        stand_in = LayerCall(keras.layers.Identity(), call.name, inputs=[branch], outputs=[branch])
        source = self._source_to_halve(stand_in)
        self._edit(last.layer, after=self._added_activation(call))
        identity = keras.layers.Identity(name=call.layer.name, dtype=_dtype_policy(call.layer))
        self._edit(call.layer, instead=identity)
        halving = self._halve(source)
        return f"moved before the sum {add.name}, and {halving}"

    def _widen_readers(self, call: LayerCall, why_not_halved: UnhandledError) -> str:
        """Keep all the units, so that the layers that read them get twice the inputs."""
        origin = call
        while not getattr(origin.layer, "weights", None) and origin.inputs[0].producer is not None:
            origin = origin.inputs[0].producer
        self._check_editable(origin.layer)  # a frozen layer keeps its activation
        try:
            self._check_readers(call)
        except UnhandledError as why_not_widened:
            raise UnhandledError(f"{why_not_halved}, and {why_not_widened}") from None
        self._replace_activation(call)
        return f"replaced, with twice the outputs, because {why_not_halved}"

    # Checks

    def _source_to_halve(self, call: LayerCall) -> keras.Layer:
        """Return the layer to halve, so that the activation's output keeps its shape."""
        source, normalizations = plain_source(call)
        self._check_editable(source, *normalizations)
        width = source.kernel.shape[-1]
        if self._needs_cap and width == 2:
            raise UnhandledError(f"{source.name} would have a single unit")
        # A group normalization must divide the half too. Its -1 means a group for each channel.
        groups = [max(getattr(layer, "groups", 1), 1) for layer in normalizations]
        if width % 2 or any((width // 2) % count for count in groups):
            raise UnhandledError(f"the {width} units of {source.name} cannot be halved")
        return source

    def _check_readers(self, call: LayerCall) -> None:
        """Refuse units that go anywhere but into trainable layers that take any width."""
        output = call.outputs[0]
        width = output.shape[-1]
        if not _kinds.channels_last(call.layer) or not width:
            raise UnhandledError("its units are not on the last axis")
        consumers = [consumer.layer for consumer in plain_consumers(output, np.arange(width))]
        waiting = list(output.readers)
        while waiting:
            reader = waiting.pop()
            self._check_editable(reader.layer)
            if isinstance(reader.layer, keras.layers.Reshape):
                raise UnhandledError(f"{reader.name} has a fixed shape")
            if reader.layer not in consumers:
                waiting += reader.outputs[0].readers

    def _check_editable(self, *layers: Any) -> None:
        """Refuse a layer that is shared, or that has a frozen weight."""
        for layer in layers:
            if self._uses[id(layer)] > 1:
                raise UnhandledError(f"{layer.name} is used more than once")
            weights = learnable_weights(layer) if isinstance(layer, keras.Layer) else []
            if not all(weight.trainable for weight in weights):
                raise UnhandledError("it is frozen, or next to a frozen layer")

    # Edits

    def _replace_activation(self, call: LayerCall) -> None:
        """Put the new activation in place of the old, or after a layer that had it fused."""
        try:
            source, _ = plain_source(call)
            self._check_editable(source)
        except UnhandledError:
            pass  # there is no kernel to constrain
        else:
            had_cap = isinstance(call.layer, CappedFourierActivation)
            self._update_constraint(source, had_cap=had_cap)
        if _kinds.is_fused(call.layer):
            after = self._added_activation(call)
            self._edit(call.layer, config={"activation": "linear"}, after=after)
        else:
            dtype = _dtype_policy(call.layer)
            new = named_activation(self._activation, name=call.layer.name, dtype=dtype)
            self._edit(call.layer, instead=new)

    def _halve(self, source: keras.Layer) -> str:
        """Give `source` half its units, and return words that say so."""
        width = source.kernel.shape[-1]
        key = "units" if isinstance(source, keras.layers.Dense) else "filters"
        self._edit(source, config={key: width // 2})
        self._update_constraint(source, had_cap=False)
        return f"{source.name} goes from {width} to {width // 2} {key}"

    def _update_constraint(self, source: keras.Layer, *, had_cap: bool) -> None:
        """Let the cap come and go with the layers that need it. A user's own one stays."""
        cap = keras.constraints.serialize(CappedFourierActivation.constraint(source.kernel.ndim))
        if source.kernel_constraint is None:
            if self._needs_cap:
                self._edit(source, config={"kernel_constraint": cap})
        elif had_cap and not self._needs_cap:
            has_the_cap = keras.constraints.serialize(source.kernel_constraint) == cap
            if has_the_cap:
                self._edit(source, config={"kernel_constraint": None})

    def _added_activation(self, call: LayerCall) -> keras.Layer:
        """Return a new activation layer, with a free name that is based on that of the call's."""
        name = f"{call.layer.name}_{self._activation}"
        while name in self._layer_names:
            name += "_"
        return named_activation(self._activation, name=name, dtype=_dtype_policy(call.layer))

    def _edit(self, layer: Any, *, config: dict[str, Any] | None = None, **fields: Any) -> None:
        """Add changes of config, or other `fields` of `Edit`, to the layer's edit so far."""
        edit = self.edits.get(id(layer), Edit())
        merged = edit.config if config is None else edit.config | config
        self.edits[id(layer)] = dataclasses.replace(edit, config=merged, **fields)


def _depths(calls: list[LayerCall]) -> dict[LayerCall | None, int]:
    """Return the length of the longest path to each call. None stands for the model's inputs."""
    depths: dict[LayerCall | None, int] = {None: 0}
    for call in calls:
        depths[call] = 1 + max((depths[value.producer] for value in call.inputs), default=0)
    return depths


def _dtype_policy(layer: Any) -> str | None:
    """Return the name of the layer's policy. A bare operation has none."""
    return layer.dtype_policy.name if isinstance(layer, keras.Layer) else None


def _has_one_reader(value: Value) -> bool:
    return len(value.readers) == 1 and not value.is_output


def _function_name(layer: Any) -> str:
    """Return a name such as "leakyrelu", for a layer, a fused activation and an operation alike."""
    holds_a_function = _kinds.is_fused(layer) or isinstance(layer, keras.layers.Activation)
    function = layer.activation if holds_a_function else layer
    name = getattr(function, "__name__", type(function).__name__)
    return str(name).lower().replace("_", "")


def _is_nonlinear(layer: Any) -> bool:
    """Return whether it is an activation to convert. Of bare operations, only rectifiers are."""
    if not isinstance(layer, keras.Layer):
        return _function_name(layer) in _RECTIFIERS
    return _kinds.is_activation(layer) and _function_name(layer) != "linear"


def _hides_activations(layer: Any) -> bool:
    """Return whether it is recurrent, or has a recurrent layer or an activation inside it."""
    if not isinstance(layer, keras.Layer):
        return False
    parts = all_layers(layer)
    is_recurrent = any(isinstance(part, keras.layers.RNN) for part in parts)
    return is_recurrent or any(_is_nonlinear(part) for part in parts[1:])
