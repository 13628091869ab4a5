"""Building a model's graph again from new layers, with changes."""

import dataclasses
from typing import Any

import keras

from keras_plastic._base.types import Tensor
from keras_plastic._keras.compiling import compile_on_logits
from keras_plastic._keras.internals import all_layers, graph_calls, learnable_weights, shadowed


@dataclasses.dataclass(frozen=True)
class Edit:
    """What becomes of one layer.

    Attributes:
        config: Changes to its config.
        instead: A layer to take its place.
        after: A layer to put after it.
    """

    config: dict[str, Any] = dataclasses.field(default_factory=dict)
    instead: keras.Layer | None = None
    after: keras.Layer | None = None


def rebuilt(model: keras.Model, edits: dict[int, Edit]) -> keras.Model:
    """An uncompiled model like `model`, with `edits` by the id of the layer. It must have a graph.

    Trainable weights are new, and frozen ones are copied. Lambda layers and adapted preprocessing
    layers, which learn nothing and which a config does not describe, are shared with `model`.
    """
    builder = _Builder(edits)
    twin = builder.model(model, model.inputs)
    for old, new in builder.pairs:
        copy_trainable(old, new)
        if graph_calls(old) is None and id(old) not in edits:
            _copy_frozen_weights(old, new)
    return compile_on_logits(twin)


def copy_trainable(old: keras.Layer, new: keras.Layer) -> None:
    """Freeze in `new` what is frozen in `old`. A nested graph's layers are left for later."""
    if graph_calls(old) is not None:
        new.trainable = old.trainable
        return
    for a, b in zip(all_layers(old), all_layers(new), strict=True):
        b.trainable = a.trainable
        for was, weight in zip(learnable_weights(a), learnable_weights(b), strict=True):
            weight.trainable = was.trainable


def _copy_frozen_weights(old: keras.Layer, new: keras.Layer) -> None:
    """Frozen weights, and the statistics or constants of layers that learn nothing."""
    for a, b in zip(all_layers(old), all_layers(new), strict=True):
        frozen = {id(weight) for weight in learnable_weights(a) if not weight.trainable}
        for was, weight in zip(a.weights, b.weights, strict=True):
            if (id(was) in frozen or not a.trainable_weights) and was.shape == weight.shape:
                weight.assign(was.numpy())


class _Builder:
    def __init__(self, edits: dict[int, Edit]) -> None:
        self._edits = edits
        self._parts: dict[int, list[Any]] = {}
        self.pairs: list[tuple[keras.Layer, keras.Layer]] = []
        """(old, new), with each model before its layers."""

    def model(self, model: keras.Model, given: list[Tensor]) -> keras.Model:
        """`given` are the tensors it will be called on, whose width an edit may have changed."""
        position = len(self.pairs)
        inputs = [_input_like(*pair) for pair in zip(model.inputs, given, strict=True)]
        if isinstance(model, keras.Sequential):
            twin = keras.Sequential(inputs, name=model.name)
            for layer in model.layers:
                for part in self._parts_for(layer, twin.outputs if twin.layers else inputs):
                    twin.add(part)
        else:
            with shadowed(model, "compiled", False):
                twin = keras.models.clone_model(
                    model,
                    keras.tree.pack_sequence_as(model.input, inputs),
                    clone_function=lambda layer: layer,
                    call_function=self._call,
                )
        twin.dtype_policy = model.dtype_policy
        self.pairs.insert(position, (model, twin))
        return twin

    def _call(self, layer: Any, *args: Any, **kwargs: Any) -> Any:
        first, *rest = self._parts_for(layer, keras.tree.flatten(args))
        outputs = first(*args, **kwargs)
        return rest[0](outputs) if rest else outputs

    def _parts_for(self, layer: Any, given: list[Tensor]) -> list[Any]:
        if id(layer) not in self._parts:
            edit = self._edits.get(id(layer), Edit())
            first = self._copy(layer, edit, given) if edit.instead is None else edit.instead
            self._parts[id(layer)] = [first] if edit.after is None else [first, edit.after]
        return self._parts[id(layer)]

    def _copy(self, layer: Any, edit: Edit, given: list[Tensor]) -> Any:
        if graph_calls(layer) is not None:
            return self.model(layer, given if len(given) == len(layer.inputs) else layer.inputs)
        is_operation = not isinstance(layer, keras.Layer)
        if is_operation or isinstance(layer, keras.layers.Lambda) or hasattr(layer, "adapt"):
            return layer
        try:
            new = from_own_config(layer, edit.config)
        except (NotImplementedError, TypeError, ValueError) as error:
            if not layer.variables:
                return layer
            raise ValueError(
                f"The layer {layer.name!r} cannot be made again from its config. Give "
                f"{type(layer).__name__} a `get_config` and a `from_config`. The error: {error}"
            ) from error
        self.pairs.append((layer, new))
        return new


def from_own_config(layer: keras.Layer, changes: dict[str, Any]) -> keras.Layer:
    """A new layer of the same kind, whether or not the classes inside it are registered."""
    parts = all_layers(layer)
    known = {type(part).__name__: type(part) for part in parts}
    for function in (getattr(part, "activation", None) for part in parts):
        if callable(function) and hasattr(function, "__name__"):
            known[function.__name__] = function
    with keras.saving.custom_object_scope(known):
        new = type(layer).from_config(layer.get_config() | changes)
    if set(map(id, parts)) & {id(part) for part in all_layers(new) if part.variables}:
        raise ValueError("the new layer would share weights with the old one")
    return new


def _input_like(tensor: Tensor, given: Tensor) -> Tensor:
    shape = tuple(tensor.shape)
    if len(shape) == len(given.shape) > 1 and None not in (shape[-1], given.shape[-1]):
        shape = (*shape[:-1], given.shape[-1])
    return keras.Input(
        batch_shape=shape, dtype=tensor.dtype, sparse=tensor.sparse, name=tensor.name
    )
