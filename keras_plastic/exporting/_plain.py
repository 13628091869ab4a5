"""The same function as a model, in float32 and without this package's layers or regularizers."""

import itertools
from typing import Any

import keras
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import graph_calls
from keras_plastic.layers import LinearizedLayerNormalization
from keras_plastic.layers.internal import ClassAndPositions, Intake, PooledFilters, UnitActivation

HALF_PRECISION = ("float16", "bfloat16")


def plain_keras(model: keras.Model) -> keras.Model:
    """Returns a model that computes what `model` does, and that Keras alone can load.

    Layers that need no change are shared with `model`, whose weights stay as they are.
    """
    replacements: dict[int, Any] = {}  # by `id`, so that a layer that is used twice stays shared
    numbers = itertools.count(1)

    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(layer, Intake):  # it only describes the inputs, as export.json does
            return args[0]
        if isinstance(layer, UnitActivation | ClassAndPositions | PooledFilters):
            x = args[0] if args else kwargs["inputs"]
            return _as_ops(layer, x, name=f"{layer.name}_ops{next(numbers)}")(x)
        if id(layer) not in replacements:
            replacements[id(layer)] = _replacement(layer, args, kwargs)
        return replacements[id(layer)](*args, **kwargs)

    # `clone_model` takes a `call_function` only for a functional model.
    if isinstance(model, keras.Sequential):
        inputs = _unwrap_single(model.inputs)
        outputs = _unwrap_single(model.outputs)
    else:
        inputs = model.input
        outputs = model.output
    graph = keras.Model(inputs, outputs, name=model.name)
    return keras.models.clone_model(graph, clone_function=lambda layer: layer, call_function=call)


def _unwrap_single(tensors: list[Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tensors


def _as_ops(layer: Any, x: Tensor, name: str) -> keras.Model:
    """Returns a model of Keras's operations that does what one of our layers does to `x`."""
    inputs = keras.Input(x.shape[1:], dtype="float32")
    if isinstance(layer, ClassAndPositions):
        positions = ops.convert_to_numpy(layer.embeddings)
        outputs = ops.add(ops.pad(inputs, ((0, 0), (1, 0), (0, 0))), positions)
    elif isinstance(layer, PooledFilters):
        outputs = layer.spelled_out(inputs)
    else:
        copy = type(layer).from_config(layer.get_config() | {"dtype": "float32"})
        copy(inputs)  # builds it
        copy.set_weights(layer.get_weights())
        # Our activations are written with `keras.ops`, so `call` on a symbol records those.
        outputs = copy.call(inputs)
    return plain_keras(keras.Model(inputs, outputs, name=name))


def _replacement(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Returns `layer` in float32 and without regularizers: itself, if it is that already.

    `args` and `kwargs` are what it is called with, which builds a copy.
    """
    if graph_calls(layer) is not None:
        return plain_keras(layer)
    if not isinstance(layer, keras.Layer) or isinstance(layer, keras.Model):
        return layer  # an operation, or a subclassed model, which cannot be opened
    kind = type(layer)
    if kind is LinearizedLayerNormalization:  # it differs only in its gradient
        kind = keras.layers.LayerNormalization
    changes: dict[str, Any] = {
        name: None for name, value in vars(layer).items() if name.endswith("_regularizer") and value
    }
    if layer.compute_dtype in HALF_PRECISION and not layer.quantization_mode:
        changes["dtype"] = "float32"
    if kind is type(layer) and not changes:
        return layer
    config = {name: changes.get(name, value) for name, value in layer.get_config().items()}
    copy = kind.from_config(config)
    copy(*args, **kwargs)
    copy.set_weights(layer.get_weights())
    return copy
