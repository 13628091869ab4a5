"""Layers that have a part of their own in a model's graph."""

import keras

from keras_plastic._keras.graph import flat_graph, is_hidden
from keras_plastic.units import _kinds


def head_layers(model: keras.Model) -> list[keras.Layer]:
    """The dense or convolutional layers after which no other comes."""
    calls = flat_graph(model) or []
    return [c.layer for c in calls if _kinds.is_projection(c.layer) and not is_hidden(c)]


def output_dense(model: keras.Model, user: str) -> keras.layers.Dense:
    """The one dense layer that makes the model's output. `user` is named if there is none."""
    heads = head_layers(model)
    if len(heads) != 1 or not isinstance(heads[0], keras.layers.Dense) or len(model.outputs) > 1:
        found = ", ".join(f"{type(head).__name__} {head.name!r}" for head in heads)
        raise ValueError(
            f"{user} needs a Sequential or functional model whose one output comes from a `Dense` "
            f"layer. The model {model.name!r} {f'ends in {found}' if found else 'shows no such'}."
        )
    return heads[0]


def normalized_layers(model: keras.Model) -> list[keras.Layer]:
    """The dense or convolutional layers whose output goes straight into normalizations alone."""
    return [
        call.layer
        for call in flat_graph(model) or []
        if _kinds.is_projection(call.layer) and not _kinds.is_activation(call.layer)
        if (value := call.outputs[0]).readers and not value.is_output
        if all(_kinds.is_normalization(reader.layer, len(value.shape)) for reader in value.readers)
    ]


def linear_chain(model: keras.Model) -> list[keras.Layer]:
    """The dense layers, in order, if the model is a deep linear network; otherwise none."""
    calls = flat_graph(model) or []
    for call in calls:
        layer = call.layer
        plain = isinstance(layer, keras.layers.Dense | keras.layers.Activation)
        linear = plain and layer.activation is keras.activations.linear
        if (
            not (linear or (_kinds.flattens(layer) and call is calls[0]))
            or len(call.outputs[0].readers) > 1
        ):
            return []
    return [call.layer for call in calls if isinstance(call.layer, keras.layers.Dense)]
