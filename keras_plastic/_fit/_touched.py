"""Which layers each method acts on."""

import keras

from keras_plastic._fit._runner import Runner
from keras_plastic._keras.graph import names_of
from keras_plastic._keras.models import listing
from keras_plastic._keras.parameters import parameters
from keras_plastic.methods import Method, Setup
from keras_plastic.methods.internal import Regularize, has_hook


def touched_layers(runner: Runner) -> dict[str, list[str]]:
    """The names of the methods, by the name of each layer that any acts on."""
    found: dict[str, list[str]] = {}
    for method, layers in _by_method(runner).items():
        for layer in layers:
            found.setdefault(layer, []).append(method)
    return found


def report(runner: Runner) -> list[str]:
    lines = [
        f"{method} acts on {listing(layers) or 'no layer'}."
        for method, layers in _by_method(runner).items()
    ]
    found = parameters(runner.model)
    # A LoRA layer has a frozen kernel, but trains.
    training = {id(p.layer) for p in found if p.variable.trainable}
    frozen = [p.layer for p in found if id(p.layer) not in training]
    if frozen:
        lines.append(f"Frozen, and left alone: {listing(names_of(runner.model, frozen))}.")
    for name, method in zip(runner.engine.state.method_names, runner.methods, strict=True):
        if method.uses_task_boundaries:
            lines.append(f"{name} acts when `fit` starts on a model that has trained before.")
    return lines + runner.engine.notes


def _by_method(runner: Runner) -> dict[str, list[str]]:
    methods = zip(
        runner.engine.state.method_names, runner.methods, runner.engine.setups, strict=True
    )
    return {name: names_of(runner.model, _layers(method, setup)) for name, method, setup in methods}


def _layers(method: Method, setup: Setup) -> list[keras.Layer]:
    """Told by what the method took from `setup`, so that a user's own needs to declare nothing."""
    if isinstance(method, Regularize):
        return [term.parameter.layer for term in method._penalty._active()]
    if "units" in vars(setup):  # a cached property, so it was asked for
        found = setup._reset or setup.units.reachable
        return [slices.layer for units in found for slices in units._slices]
    held = set(map(id, method.variables))
    every = has_hook(method, "gradients") or has_hook(method, "loss")
    return [p.layer for p in setup.parameters if every or id(p.variable) in held]
