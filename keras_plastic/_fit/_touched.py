"""Which layers each method acts on."""

import keras

from keras_plastic._base.text import listing
from keras_plastic._fit._runner import Runner
from keras_plastic._keras.graph import names_of
from keras_plastic._keras.parameters import parameters
from keras_plastic.methods import Method, Setup, WeightCap
from keras_plastic.methods.internal import Regularize, has_hook, units_acted_on
from keras_plastic.units.internal import slices_of


def touched_layers(runner: Runner) -> dict[str, list[str]]:
    """Return the names of the methods, by the name of each layer that any acts on."""
    touched: dict[str, list[str]] = {}
    for method, layers in _by_method(runner).items():
        for layer in layers:
            touched.setdefault(layer, []).append(method)
    return touched


def report(runner: Runner) -> list[str]:
    """Return the lines that `with_methods` prints."""
    lines = [
        f"{method} acts on {listing(layers) or 'no layer'}."
        for method, layers in _by_method(runner).items()
    ]
    weights = parameters(runner.model)
    # A LoRA layer has a frozen kernel, but trains.
    training = {id(p.layer) for p in weights if p.variable.trainable}
    frozen = [p.layer for p in weights if id(p.layer) not in training]
    if frozen:
        lines.append(f"Frozen, and left alone: {listing(names_of(runner.model, frozen))}.")
    for name, method in runner.named_methods():
        if method.uses_task_boundaries:
            lines.append(f"{name} acts when `fit` starts on a model that has trained before.")
    return lines + runner.engine.notes


def _by_method(runner: Runner) -> dict[str, list[str]]:
    """Return the names of the layers that each method acts on, by the method's name."""
    return {
        name: names_of(runner.model, _layers(method, setup))
        for (name, method), setup in zip(runner.named_methods(), runner.engine.setups, strict=True)
    }


def _layers(method: Method, setup: Setup) -> list[keras.Layer]:
    """Return the layers that it acts on, by what it took from `setup`, so none has to be listed."""
    if isinstance(method, Regularize):
        return method.penalized_layers()
    if isinstance(method, WeightCap):  # it has the hook `gradients` only to look at the weights
        return [kernel.layer for kernel in method.kernels]
    its_units = units_acted_on(setup)
    if its_units is not None:
        return [slices.layer for units in its_units for slices in slices_of(units)]
    if has_hook(method, "gradients") or has_hook(method, "loss"):
        return [parameter.layer for parameter in setup.parameters]
    held = {id(variable) for variable in method.variables}
    return [parameter.layer for parameter in setup.parameters if id(parameter.variable) in held]
