"""Keeping what a method knows of each weight, while layers are frozen and unfrozen."""

import re
from collections.abc import Mapping
from typing import Any

import keras

from keras_plastic._base.types import Array
from keras_plastic._keras.parameters import parameters

_ENTRY = re.compile(r"(methods/[^/]+/[^/]+/)(\d+)(.*)")


def hand_on(
    model: keras.Model,
    was_trainable: list[bool],
    values: Mapping[str, Array],
    variables: Mapping[str, keras.Variable],
    put_aside: Mapping[str, Array],
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Renumber state that is lists with an entry for each trainable weight.

    Args:
        model: With the weights that are trainable now.
        was_trainable: For each of its parameters, whether it was when `values` were taken.
        values: The state from then, by name.
        variables: The state that has been built since.
        put_aside: What the last call put aside.

    Returns:
        (a value for each of `variables`, what is put aside for the weights that are frozen now).
    """
    weights = [parameter.variable for parameter in parameters(model)]
    before = _trainable_places(model, weights, was_trainable)
    now = _trainable_places(model, weights, [weight.trainable for weight in weights])
    known = dict(put_aside) | {_by_place(name, before): value for name, value in values.items()}
    renumbered: dict[str, Any] = {}
    for name, variable in variables.items():
        value = known.pop(_by_place(name, now), None)
        # A frozen head has another shape after `add_classes`.
        fits = value is not None and value.shape == tuple(variable.shape)
        renumbered[name] = value if fits else variable.numpy()
    return renumbered, known


def _trainable_places(
    model: keras.Model, weights: list[keras.Variable], trainable: list[bool]
) -> list[int]:
    """The places in `model.variables` of the trainable ones, which is the methods' order."""
    chosen = {id(weight) for weight, flag in zip(weights, trainable, strict=True) if flag}
    return [place for place, variable in enumerate(model.variables) if id(variable) in chosen]


def _by_place(name: str, places: list[int]) -> str:
    """The name with the weight's place in the model, which freezing does not change."""
    return _ENTRY.sub(lambda entry: f"{entry[1]}{places[int(entry[2])]}{entry[3]}", name)
