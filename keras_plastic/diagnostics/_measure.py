"""A model's diagnostics, per layer and as a whole."""

import functools
import sys
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_plastic._base import pixel_ranges
from keras_plastic._base.example_arrays import scaled
from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.batches import Examples
from keras_plastic._keras.inputs import front_of, takes_whole_numbers
from keras_plastic._keras.models import unchanged, whole_batch
from keras_plastic._keras.parameters import check_model, parameters
from keras_plastic._keras.taps import Taps
from keras_plastic.diagnostics._statistics import effective_rank, mean_entropy, rank_99
from keras_plastic.regularizers.internal import plain_model
from keras_plastic.units import Units, unit_map
from keras_plastic.units.internal import (
    channel_mean,
    dormancy_scores,
    linear_chain,
    share_of,
    with_observed,
)

_DORMANT = 0.1


def measure(model: keras.Model, x: ArrayLike) -> dict[str, Any]:
    """Measure a model's units and weights, without changing it.

    Args:
        model: Any model.
        x: Examples, which pass through it as one batch: an array, or a dict or list of arrays for
            a model with several inputs. Images are brought into the model's range, as in `train`.

    Returns:
        The figures of docs/diagnostics.md by name, and those of each layer under "layers".
        "coverage" is the share of the kernels' weights whose activations were not missed, and each
        of the other kernels has the key "unseen".

    Example:

    >>> x, _ = kp.data.load().test.arrays()
    >>> found = kp.diagnostics.measure(kp.zoo.mlp(activation="fourier", seed=0), x)
    >>> found["dead_fraction"], found["layers"]["hidden1_activation"]["dormant_fraction"]
    (0.0, 0.0)
    """
    check_model(model)
    for parameter in parameters(model):
        if not np.isfinite(parameter.variable.numpy()).all():
            raise ValueError(f"The weight {parameter.variable.path} holds NaN or infinity.")
    has_several_inputs = len(getattr(model, "inputs", None) or []) > 1
    given = np.asarray(x) if isinstance(x, list) and not has_several_inputs else x
    inputs = Examples.read(given, most=sys.maxsize).x
    parts = [_in_range(model, part, i) for i, part in enumerate(keras.tree.flatten(inputs))]
    inputs = keras.tree.pack_sequence_as(inputs, parts)
    return measure_unscaled(model, inputs)


def _in_range(model: keras.Model, x: Array, place: int) -> Any:
    if takes_whole_numbers(model, x.shape[1:], place):
        return x
    is_raw = pixel_ranges.are_unit_pixels(x) and front_of(model, x.shape[1:], place).wants_raw
    return 255 * scaled(x) if is_raw else scaled(x)


def measure_unscaled(model: keras.Model, inputs: Any) -> dict[str, Any]:
    """`measure`, on inputs that reach the model as they are, as in `fit`."""
    model = plain_model(model)
    if not model.built:
        model(inputs, training=False)
    inputs = whole_batch(model, inputs)
    with unchanged(model):
        probe = Probe(model, inputs)
        with probe.taps.installed():
            _, activations = probe.taps.during(lambda: model(inputs, training=False))
    return probe.report(probe.summaries(activations))


def unseen_kernels(figures: dict[str, Any]) -> list[str]:
    return [name for name, own in figures["layers"].items() if "unseen" in own]


class Probe:
    """Splits the work: `summaries` can be compiled, and leaves little for `report` to do."""

    def __init__(self, model: keras.Model, inputs: Any = None) -> None:
        """With `inputs`, it watches a pass for the activations that the graph does not show."""
        self._model, self.taps, found = model, Taps(), unit_map(model)
        self._units, self._unseen = found.layers, found._unseen
        if inputs is not None:
            self._units, self._unseen = with_observed(model, found, inputs)
        self._chain = linear_chain(model)
        for units in self._units:
            self.taps.add(units.activation)

    def summaries(self, activations: list[Tensor]) -> list[list[Tensor]]:
        return [_summary(units, h) for units, h in zip(self._units, activations, strict=True)]

    def report(self, summaries: list[list[Tensor]]) -> dict[str, Any]:
        layers = {
            units.name: _of_units(*map(ops.convert_to_numpy, summary))
            for units, summary in zip(self._units, summaries, strict=True)
        }
        whole: dict[str, Any] = {}
        if layers:
            counts = [units.count for units in self._units]
            for key in ("sign_entropy", "dead_fraction", "dormant_fraction"):
                whole[key] = float(
                    np.average([one[key] for one in layers.values()], weights=counts)
                )
            whole |= {
                key: layers[self._units[-1].name][key] for key in ("effective_rank", "rank_99")
            }
        sizes, kernels = [], []
        for parameter in parameters(self._model):
            if parameter.role == "kernel":
                sizes.append(np.prod(parameter.matrix_shape))
                kernels.append(
                    _of_kernel(parameter.variable.numpy().reshape(parameter.matrix_shape))
                )
                if any(weight is parameter.variable for weight in self._unseen):
                    kernels[-1]["unseen"] = 1.0
                name = parameter.variable.path
                layers[f"{name} {len(kernels)}" if name in layers else name] = kernels[-1]
        if kernels:
            magnitudes = [kernel["weight_magnitude"] for kernel in kernels]
            whole["weight_magnitude"] = float(np.average(magnitudes, weights=sizes))
            whole["spectral_norm"] = float(np.mean([kernel["spectral_norm"] for kernel in kernels]))
        if self._chain:
            product = functools.reduce(
                np.matmul, (d.kernel.numpy().astype(float) for d in self._chain)
            )
            whole["smallest_singular_value"] = float(np.linalg.svdvals(product)[-1])
        return whole | {"coverage": 1 - share_of(self._model, self._unseen), "layers": layers}


def _summary(units: Units, h: Tensor) -> list[Tensor]:
    positive = channel_mean(ops.cast(h > 0, "float32"))
    largest = ops.max(ops.reshape(ops.abs(h), (-1, units.count)), axis=0)
    features = ops.mean(h, axis=list(range(1, len(h.shape) - 1))) if len(h.shape) > 2 else h
    return [positive, largest, dormancy_scores(h, units.count), features]


def _of_units(positive: Array, largest: Array, scores: Array, features: Array) -> dict[str, float]:
    return {
        "sign_entropy": mean_entropy(positive.astype(float)),
        "dead_fraction": float(np.mean(largest == 0)),
        "dormant_fraction": float(np.mean(scores <= _DORMANT)),
        "effective_rank": effective_rank(features),
        "rank_99": rank_99(features),
    }


def _of_kernel(kernel: Array) -> dict[str, float]:
    tall = (kernel if kernel.shape[0] >= kernel.shape[1] else kernel.T).astype(float)
    largest = np.linalg.eigvalsh(tall.T @ tall)[-1]
    return {
        "weight_magnitude": float(np.abs(tall).mean()),
        "spectral_norm": float(max(largest, 0) ** 0.5),
    }
