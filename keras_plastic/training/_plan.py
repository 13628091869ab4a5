"""Choosing how the step is executed."""

import dataclasses
import math
import os
import platform
import warnings

import keras

from keras_plastic._base import checks
from keras_plastic._base.hardware import lacks_bfloat16
from keras_plastic._engine import Backend
from keras_plastic._keras.internals import all_layers, ops_are_deterministic
from keras_plastic.streams import Stream
from keras_plastic.streams.internal import Augment

PLANS = ("xla_loop", "xla_step", "graph", "eager")
_MOST_STEPS = 1000
_MOST_SMALL = 2**18  # values, which fit a core's own cache
_BLOCK_BYTES = {"CPU": 2**22, "GPU": 2**24, "TPU": 2**24}  # small blocks reuse warm memory
_BLOCK_OPERATIONS = {"CPU": 1e11, "GPU": 1e13, "TPU": 1e13}  # a call should last about a second


@dataclasses.dataclass(frozen=True)
class Plan:
    name: str
    steps_per_call: int
    device: str
    reason: str
    hint: str = ""
    float32_for_bfloat16: bool = False
    small_steps: bool = False

    @property
    def mode(self) -> str:
        """How the backend compiles: "xla", "graph" or "eager"."""
        return self.name.partition("_")[0]

    def __str__(self) -> str:
        steps = f"up to {self.steps_per_call} steps" if self.name == "xla_loop" else "one step"
        return (
            f"Plan: {self.name}, {steps} per call, {keras.backend.backend()} on {self.device} "
            f"({self.reason}).{self.hint}"
        )


def choose_plan(
    model: keras.Model,
    stream: Stream,
    backend: Backend,
    requested: str,
    steps_per_call: int | None,
    longest_stretch: int,
    augment: Augment = False,
) -> Plan:
    """`longest_stretch` is the most steps without an evaluation. `augment` runs in the step."""
    device, replicas = backend.device(), backend.replicas
    if stream.batch_size % replicas:
        raise ValueError(
            f"The {replicas} replicas must get equal parts of each batch. "
            f"Received: batch_size={stream.batch_size}"
        )
    if steps_per_call is not None:
        steps_per_call = checks.integer("steps_per_call", steps_per_call)
    tensorflow = keras.backend.backend() == "tensorflow"
    layers = all_layers(model)
    convolutional = any("Conv" in type(layer).__name__ for layer in layers) or any(
        weight.ndim >= 4 for weight in model.weights
    )
    cpu_convolutions = convolutional and device == "CPU"
    if checks.choice("plan", requested, ["auto", *PLANS]) != "auto":
        name, reason = requested, "as requested"
    elif backend.distributed:
        name, reason = "graph", f"{replicas} replicas"
    elif steps_per_call is not None and steps_per_call > 1:
        name, reason = "xla_loop", "for steps_per_call"
    elif tensorflow and device == "GPU" and ops_are_deterministic():
        name, reason = "graph", "XLA lacks some deterministic kernels"
    elif not all(layer.supports_jit for layer in layers):
        name, reason = "graph" if tensorflow else "eager", "a layer does not support XLA"
    elif tensorflow and not _has_xla(augment):
        name, reason = "graph", "the augmentation of replayed examples does not support XLA"
    elif cpu_convolutions and tensorflow:
        name, reason = "graph", "convolutions on a CPU are faster without XLA"
    elif convolutional:
        name, reason = "xla_step", "the model is convolutional"
    else:
        name, reason = "xla_loop", "the model has no convolutions"

    if name == "graph" and not tensorflow:
        raise ValueError("JAX always compiles with XLA; use 'xla_step'. Received: plan='graph'")
    if tensorflow and name.startswith("xla") and not _has_xla(augment):
        raise ValueError(
            "XLA cannot compile this augmentation, which replay needs inside the step. "
            f"Use the plan 'graph'. Received: plan={name!r}"
        )
    if backend.distributed and name != "graph":
        raise ValueError(f"Under a strategy the plan must be 'graph'. Received: plan={name!r}")
    if name == "xla_loop" and cpu_convolutions:
        warnings.warn("Convolutions inside an XLA loop on a CPU are extremely slow.", stacklevel=4)
    if steps_per_call is None:
        steps_per_call = _block_steps(model, stream, device) if name == "xla_loop" else 1
    elif steps_per_call > 1 and name != "xla_loop":
        raise ValueError(f"The plan {name!r} runs one step per call. Received: {steps_per_call=}")
    hint = _onednn_hint() if cpu_convolutions and name == "graph" else ""
    halved = any(layer.dtype_policy.name == "mixed_bfloat16" for layer in layers)
    if emulated := halved and device == "CPU" and name != "eager" and lacks_bfloat16():
        warnings.warn(
            "This processor has no bfloat16, and imitating it is slow, so training stays in "
            "float32. The model keeps its policy.",
            stacklevel=4,
        )
    small = not tensorflow and device == "CPU" and _is_small_mlp(model, stream.batch_size)
    return Plan(name, min(steps_per_call, longest_stretch), device, reason, hint, emulated, small)


def _is_small_mlp(model: keras.Model, batch_size: int) -> bool:
    """Whether every matrix is a dense layer's, and is small, as are its inputs and outputs."""
    small = {
        id(layer.kernel)
        for layer in all_layers(model)
        if isinstance(layer, keras.layers.Dense) and layer.built
        if len((layer.get_build_config() or {}).get("input_shape", ())) == 2
        if max(math.prod(layer.kernel.shape), batch_size * max(layer.kernel.shape)) <= _MOST_SMALL
    }
    return all(id(weight) in small for weight in model.weights if weight.ndim > 1)


def _has_xla(augment: Augment) -> bool:
    if isinstance(augment, keras.Layer):
        return all(layer.supports_jit for layer in all_layers(augment))
    return not callable(augment)


def _block_steps(model: keras.Model, stream: Stream, device: str) -> int:
    batch_bytes = stream.batch_size * stream.data.train._read(slice(1)).nbytes
    operations = model.count_params() * (6 * stream.batch_size + 100)
    limits = _BLOCK_BYTES[device] / batch_bytes, _BLOCK_OPERATIONS[device] / operations
    return max(1, int(min(_MOST_STEPS, *limits)))


def _onednn_hint() -> str:
    if "TF_ENABLE_ONEDNN_OPTS" in os.environ or platform.machine().lower() != "x86_64":
        return ""
    return " Setting TF_ENABLE_ONEDNN_OPTS=1 before Keras is imported can make it much faster."
