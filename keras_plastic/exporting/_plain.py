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


def plain(model: keras.Model) -> keras.Model:
    """Layers that need no change are shared with `model`, whose weights stay as they are."""
    made: dict[int, Any] = {}
    numbers = itertools.count(1)

    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(layer, Intake):
            return args[0]
        if isinstance(layer, UnitActivation | ClassAndPositions | PooledFilters):
            (x,) = args or [kwargs["inputs"]]
            return _spelled_out(layer, x, f"{layer.name}_ops{next(numbers)}")(x)
        if id(layer) not in made:
            made[id(layer)] = _counterpart(layer, args, kwargs)
        return made[id(layer)](*args, **kwargs)

    if isinstance(model, keras.Sequential):
        inputs, outputs = (x[0] if len(x) == 1 else x for x in (model.inputs, model.outputs))
    else:
        inputs, outputs = model.input, model.output
    graph = keras.Model(inputs, outputs, name=model.name)
    return keras.models.clone_model(graph, clone_function=lambda layer: layer, call_function=call)


def _spelled_out(layer: Any, x: Tensor, name: str) -> keras.Model:
    """Our activations are written with `keras.ops`, so calling one on a symbol records its ops."""
    inputs = keras.Input(x.shape[1:], dtype="float32")
    if isinstance(layer, ClassAndPositions):
        positions = ops.convert_to_numpy(layer.embeddings)
        outputs = ops.add(ops.pad(inputs, ((0, 0), (1, 0), (0, 0))), positions)
    elif isinstance(layer, PooledFilters):
        outputs = layer.spelled_out(inputs)
    else:
        copy = type(layer).from_config(layer.get_config() | {"dtype": "float32"})
        copy(inputs)
        copy.set_weights(layer.get_weights())
        outputs = copy.call(inputs)
    return plain(keras.Model(inputs, outputs, name=name))


def _counterpart(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if graph_calls(layer) is not None:
        return plain(layer)
    if not isinstance(layer, keras.Layer) or isinstance(layer, keras.Model):
        return layer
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
    config = layer.get_config()
    copy = kind.from_config(config | {name: changes[name] for name in changes.keys() & config})
    copy(*args, **kwargs)
    copy.set_weights(layer.get_weights())
    return copy
