"""Building a model's graph again from new layers, with changes."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import keras

from keras_plastic._base.types import Tensor
from keras_plastic._keras.compiling import compile_on_logits
from keras_plastic._keras.internals import all_layers, has_graph, learnable_weights, shadowed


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


def rebuilt(
    model: keras.Model, edits: dict[int, Edit], *, inputs: list[Tensor] | None = None
) -> keras.Model:
    """Return an uncompiled copy of a model that has a graph, with `edits` by the id of the layer.

    Trainable weights are new, and frozen ones are copied. Lambda layers and adapted preprocessing
    layers, which learn nothing and which a config does not describe, are shared with `model`.
    With `inputs`, the copy's inputs are as wide as those.
    """
    builder = _Builder(edits)
    twin = builder.copy_model(model, inputs or model.inputs)
    for old, new in builder.copies:
        copy_trainable(old, new)
        if not has_graph(old) and id(old) not in edits:
            _copy_frozen_weights(old, new)
    return compile_on_logits(twin)


def from_own_config(layer: keras.Layer, changes: dict[str, Any]) -> keras.Layer:
    """Return a new layer from the layer's config with `changes`, even of unregistered classes."""
    parts = all_layers(layer)
    custom_objects = {type(part).__name__: type(part) for part in parts}
    for part in parts:
        function = getattr(part, "activation", None)
        if callable(function) and hasattr(function, "__name__"):
            custom_objects[function.__name__] = function
    with keras.saving.custom_object_scope(custom_objects):
        new = type(layer).from_config(layer.get_config() | changes)
    old_ids = {id(part) for part in parts}
    if any(id(part) in old_ids and part.variables for part in all_layers(new)):
        raise ValueError("the new layer would share weights with the old one")
    return new


def copy_trainable(old: keras.Layer, new: keras.Layer) -> None:
    """Freeze in `new` what is frozen in `old`. A graph's layers need calls of their own."""
    if has_graph(old):
        new.trainable = old.trainable
        return
    for old_part, new_part in _paired_layers(old, new):
        new_part.trainable = old_part.trainable
        weights = zip(learnable_weights(old_part), learnable_weights(new_part), strict=True)
        for old_weight, new_weight in weights:
            new_weight.trainable = old_weight.trainable


def _copy_frozen_weights(old: keras.Layer, new: keras.Layer) -> None:
    """Copy the frozen weights, and the statistics or constants of layers that learn nothing."""
    for old_part, new_part in _paired_layers(old, new):
        frozen = {id(weight) for weight in learnable_weights(old_part) if not weight.trainable}
        learns_nothing = not old_part.trainable_weights
        for old_weight, new_weight in zip(old_part.weights, new_part.weights, strict=True):
            stays = learns_nothing or id(old_weight) in frozen
            if stays and old_weight.shape == new_weight.shape:
                new_weight.assign(old_weight.numpy())


def _paired_layers(old: keras.Layer, new: keras.Layer) -> Iterator[tuple[keras.Layer, keras.Layer]]:
    return zip(all_layers(old), all_layers(new), strict=True)


class _Builder:
    """Copies models and layers with the edits. A layer that is used twice is copied once.

    Attributes:
        copies: (old, new) of all that it has copied. A model comes before its layers, since setting
            its `trainable` overwrites theirs.
    """

    def __init__(self, edits: dict[int, Edit]) -> None:
        self._edits = edits
        self._replacements: dict[int, list[Any]] = {}
        self.copies: list[tuple[keras.Layer, keras.Layer]] = []

    def copy_model(self, model: keras.Model, arguments: list[Tensor]) -> keras.Model:
        """Copy a model that will be called on `arguments`, whose width an edit may have changed."""
        position = len(self.copies)
        inputs = [
            _input_like(original, argument)
            for original, argument in zip(model.inputs, arguments, strict=True)
        ]
        if isinstance(model, keras.Sequential):
            twin = keras.Sequential(inputs, name=model.name)
            for layer in model.layers:
                for part in self._replacement(layer, twin.outputs if twin.layers else inputs):
                    twin.add(part)
        else:
            with shadowed(model, "compiled", False):  # or Keras would compile the clone
                twin = keras.models.clone_model(
                    model,
                    input_tensors=keras.tree.pack_sequence_as(model.input, inputs),
                    clone_function=lambda layer: layer,  # it is copied once its inputs are known
                    call_function=self._call_replacement,
                )
        twin.dtype_policy = model.dtype_policy
        self.copies.insert(position, (model, twin))
        return twin

    def _call_replacement(self, layer: Any, *args: Any, **kwargs: Any) -> Any:
        first, *following = self._replacement(layer, keras.tree.flatten(args))
        outputs = first(*args, **kwargs)
        for part in following:
            outputs = part(outputs)
        return outputs

    def _replacement(self, layer: Any, arguments: list[Tensor]) -> list[Any]:
        """Return the one or two layers that take the place of `layer`."""
        if id(layer) not in self._replacements:
            edit = self._edits.get(id(layer), Edit())
            first = self._copy(layer, edit, arguments) if edit.instead is None else edit.instead
            self._replacements[id(layer)] = [first] if edit.after is None else [first, edit.after]
        return self._replacements[id(layer)]

    def _copy(self, layer: Any, edit: Edit, arguments: list[Tensor]) -> Any:
        """Return a copy of the layer, or the layer itself where the two models can share it."""
        if has_graph(layer):
            if len(arguments) != len(layer.inputs):
                arguments = layer.inputs
            return self.copy_model(layer, arguments)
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
        self.copies.append((layer, new))
        return new


def _input_like(original: Tensor, argument: Tensor) -> Tensor:
    """Return a new input like `original`, but as wide as the `argument` that it will be given."""
    shape = tuple(original.shape)
    if len(shape) == len(argument.shape) > 1 and None not in (shape[-1], argument.shape[-1]):
        shape = (*shape[:-1], argument.shape[-1])
    return keras.Input(
        batch_shape=shape, dtype=original.dtype, sparse=original.sparse, name=original.name
    )
