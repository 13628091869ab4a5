"""Networks that KerasHub loads, rewired from their plain Keras parts.

So a saved classifier or an export depends neither on KerasHub nor on its version.
"""

import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base.checks import imported
from keras_plastic._base.text import gist
from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.internals import all_layers, restore_mask_functions
from keras_plastic.layers.internal import ClassAndPositions


def library() -> Any:
    restore_mask_functions()
    return imported("keras_hub", "pretrained", "A pretrained encoder")


def for_images(folder: Path, kind: str, config: dict[str, Any], side: int) -> keras.Model:
    """From normalized images to a feature map, or to tokens of which the first is the class's."""
    options = {"layer_norm_epsilon": config["layer_norm_eps"]} if kind == "vit" else {}
    backbone = _loaded(folder, image_shape=(side, side, 3), **options)
    return _unfolded(keras.Model(backbone.inputs[0], backbone.outputs[0]))


def for_text(folder: Path, config: dict[str, Any]) -> keras.Model:
    """From [token ids, 1 where they are no padding] to a vector for each token."""
    backbone = _loaded(folder)
    ids, present = (keras.Input((None,), dtype="int32") for _ in range(2))
    first_segment = ops.convert_to_numpy(backbone.segment_embedding.embeddings)[0]
    places = ops.convert_to_numpy(backbone.position_embedding.position_embeddings) + first_segment
    x = _looked_up(ops.convert_to_numpy(backbone.token_embedding.embeddings), ids)
    x = backbone.embeddings_layer_norm(
        x + _looked_up(places, ops.cumsum(ops.cast(ids >= 0, "int32"), axis=1) - 1)
    )
    activation = keras.activations.get(config["hidden_act"])  # KerasHub approximates GELU
    for block in backbone.transformer_layers:
        block._feedforward_intermediate_dense.activation = activation
        x = block(x, attention_mask=ops.expand_dims(present, 1))
    return _unfolded(keras.Model([ids, present], x))


def _loaded(folder: Path, **options: Any) -> keras.Model:
    backbones = library().models.Backbone
    try:
        return backbones.from_preset(str(folder.resolve()), **options)
    except Exception as error:  # safetensors has a class of its own
        raise ValueError(f"KerasHub cannot load the model in {folder}: {gist(error)}") from error


def _looked_up(table: Array, ids: Tensor) -> Tensor:
    return keras.layers.Embedding(*table.shape, weights=[table])(ids)


def _unfolded(model: keras.Model) -> keras.Model:
    """Calling a layer's `call` on symbols records the layers and operations inside it."""
    for number, part in enumerate(all_layers(model)):  # the blocks' parts have the same names
        part.name = f"part{number}_{part.name}"

    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(layer, keras.layers.Identity | keras.layers.Dropout):
            return args[0]
        if not _is_theirs(layer):
            return layer(*args, **kwargs)
        name, values = type(layer).__name__, ops.convert_to_numpy
        if name == "DINOV2LayerScale":
            return ops.multiply(args[0], values(layer.lambda1))
        if name == "DINOV2Embedding":
            patches = layer.patch_embeddings.projection(args[0])
            places = _regridded(values(layer.position_embeddings)[0], patches.shape[1])
            return _tokens(patches, values(layer.cls_token), places)
        if name == "ViTPatchingAndEmbedding":
            places = values(layer.position_embedding.embeddings)
            return _tokens(layer.patch_embedding(args[0]), values(layer.class_token), places)
        return layer.call(*args, **kwargs)

    folded = True
    while folded:
        folded = any(map(_is_theirs, model.layers))
        model = keras.models.clone_model(model, clone_function=lambda x: x, call_function=call)
    return model


def _regridded(places: Array, side: int) -> Array:
    """DINOv2's positions for side × side patches, after the class token's.

    The publisher's cubic kernel has a = -0.75. Keras's has -0.5, which moves an embedding by 0.7%.
    """
    old = math.isqrt(len(places) - 1)
    centres = (np.arange(side)[:, None] + 0.5) * old / side - 0.5
    nearest = np.floor(centres) + np.arange(-1, 3)
    d = np.abs(nearest - centres)
    shares = np.where(d < 1, (1.25 * d - 2.25) * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    blend = np.einsum("nk,nko->no", shares, np.eye(old)[nearest.clip(0, old - 1).astype(int)])
    grid = np.einsum(
        "yi,xj,ijc->yxc", blend, blend, places[1:].reshape(old, old, -1), optimize=True
    )
    return np.vstack([places[:1], grid.reshape(side * side, -1)])


def _is_theirs(layer: Any) -> bool:
    return type(layer).__module__.startswith("keras_hub.")


def _tokens(patches: Tensor, first: Array, places: Array) -> Tensor:
    layer = ClassAndPositions()
    tokens = layer(keras.layers.Reshape((len(places) - 1, places.shape[1]))(patches))
    layer.set_weights([np.vstack([places[0] + first.ravel(), places[1:]])])
    return tokens
