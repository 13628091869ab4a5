"""Finding the layers that play a certain role in a model's graph, such as its head."""

import keras

from keras_plastic._keras.graph import LayerCall, flat_graph, is_hidden
from keras_plastic.units import _kinds


def head_layers(model: keras.Model) -> list[keras.Layer]:
    """Return the dense or convolutional layers after which no other kernel comes."""
    calls = flat_graph(model) or []
    return [
        call.layer for call in calls if _kinds.is_projection(call.layer) and not is_hidden(call)
    ]


def output_dense(model: keras.Model, user: str) -> keras.layers.Dense:
    """Return the one dense layer that makes the model's output. The error names its `user`."""
    heads = head_layers(model)
    if len(heads) == 1 and isinstance(heads[0], keras.layers.Dense) and len(model.outputs) == 1:
        return heads[0]
    names = ", ".join(f"{type(head).__name__} {head.name!r}" for head in heads)
    finding = f"ends in {names}" if heads else "shows no such"
    raise ValueError(
        f"{user} needs a Sequential or functional model whose one output comes from a `Dense` "
        f"layer. The model {model.name!r} {finding}."
    )


def normalized_layers(model: keras.Model) -> list[keras.Layer]:
    """Return the dense or convolutional layers whose output goes only into normalizations."""
    return [call.layer for call in flat_graph(model) or [] if _is_normalized(call)]


def _is_normalized(call: LayerCall) -> bool:
    if not _kinds.is_projection(call.layer) or _kinds.is_activation(call.layer):
        return False
    output = call.outputs[0]
    if output.is_output or not output.readers:
        return False
    return all(_kinds.is_normalization(reader.layer, len(output.shape)) for reader in call.readers)


def linear_chain(model: keras.Model) -> list[keras.Layer]:
    """Return the dense layers in order if the model is a deep linear network, and else none."""
    calls = flat_graph(model) or []
    for call in calls:
        layer = call.layer
        is_linear = (
            isinstance(layer, keras.layers.Dense | keras.layers.Activation)
            and layer.activation is keras.activations.linear
        )
        flattens_the_input = call is calls[0] and _kinds.flattens(layer)
        if not (is_linear or flattens_the_input) or len(call.readers) > 1:
            return []
    return [call.layer for call in calls if isinstance(call.layer, keras.layers.Dense)]
