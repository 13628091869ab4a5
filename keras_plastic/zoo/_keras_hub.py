"""Networks that KerasHub loads, rewired from their plain Keras parts.

So a saved classifier or an export depends neither on KerasHub nor on its version.
"""

import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base.checks import import_optional
from keras_plastic._base.text import error_summary
from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.internals import all_layers, restore_mask_functions
from keras_plastic.layers.internal import ClassAndPositions


def import_keras_hub() -> Any:
    """Returns the module `keras_hub`, or says how to install it."""
    restore_mask_functions()
    return import_optional("keras_hub", "pretrained", "A pretrained encoder")


def image_backbone(folder: Path, kind: str, config: dict[str, Any], side: int) -> keras.Model:
    """Returns a model from normalized images to a feature map, or to tokens.

    The first token is the class token. `config` is the publisher's config.json.
    """
    options = {"layer_norm_epsilon": config["layer_norm_eps"]} if kind == "vit" else {}
    backbone = _load_backbone(folder, image_shape=(side, side, 3), **options)
    return _in_plain_layers(keras.Model(backbone.inputs[0], backbone.outputs[0]))


def text_backbone(folder: Path, config: dict[str, Any]) -> keras.Model:
    """Returns a model from [token ids, mask] to a vector for each token.

    The mask is 0 at padding, and 1 elsewhere. `config` is the publisher's config.json.
    """
    backbone = _load_backbone(folder)
    ids = keras.Input((None,), dtype="int32")
    mask = keras.Input((None,), dtype="int32")

    # Every token is in the first segment, so that segment's embedding folds into the positions'.
    first_segment = ops.convert_to_numpy(backbone.segment_embedding.embeddings)[0]
    position_table = ops.convert_to_numpy(backbone.position_embedding.position_embeddings)
    tokens = _embed(ops.convert_to_numpy(backbone.token_embedding.embeddings), ids)
    # This counts 0, 1, 2, ... along a text, whose length is not known yet.
    positions = ops.cumsum(ops.cast(ids >= 0, "int32"), axis=1) - 1
    x = backbone.embeddings_layer_norm(tokens + _embed(position_table + first_segment, positions))

    activation = keras.activations.get(config["hidden_act"])  # KerasHub approximates GELU
    for block in backbone.transformer_layers:
        parts = {part.name: part for part in all_layers(block)}
        parts["feedforward_intermediate_dense"].activation = activation
        x = block(x, attention_mask=ops.expand_dims(mask, 1))
    return _in_plain_layers(keras.Model([ids, mask], x))


def _load_backbone(folder: Path, **options: Any) -> keras.Model:
    keras_hub = import_keras_hub()
    try:
        return keras_hub.models.Backbone.from_preset(str(folder.resolve()), **options)
    except Exception as error:  # safetensors has a class of its own
        raise ValueError(
            f"KerasHub cannot load the model in {folder}: {error_summary(error)}"
        ) from error


def _embed(table: Array, ids: Tensor) -> Tensor:
    return keras.layers.Embedding(*table.shape, weights=[table])(ids)


def _in_plain_layers(model: keras.Model) -> keras.Model:
    """Returns the same function with each of KerasHub's layers replaced by what is inside it."""
    for number, part in enumerate(all_layers(model)):  # the blocks' parts have the same names
        part.name = f"part{number}_{part.name}"
    # A pass opens one level of nesting. The last finds nothing to open, and drops the dropout.
    while True:
        is_last_pass = not any(_is_from_keras_hub(layer) for layer in model.layers)
        model = keras.models.clone_model(
            model, clone_function=lambda layer: layer, call_function=_call_opened
        )
        if is_last_pass:
            return model


def _call_opened(layer: Any, *args: Any, **kwargs: Any) -> Any:
    """Applies `layer` to symbols. In place of one of KerasHub's, the graph records its parts."""
    if isinstance(layer, keras.layers.Identity | keras.layers.Dropout):
        return args[0]
    if not _is_from_keras_hub(layer):
        return layer(*args, **kwargs)
    match type(layer).__name__:
        # These three are written out, with the values of their own weights.
        case "DINOV2LayerScale":
            return ops.multiply(args[0], ops.convert_to_numpy(layer.lambda1))
        case "DINOV2Embedding":
            patches = layer.patch_embeddings.projection(args[0])
            positions = ops.convert_to_numpy(layer.position_embeddings)[0]
            positions = _resize_positions(positions, side=patches.shape[1])
            return _patches_to_tokens(patches, ops.convert_to_numpy(layer.cls_token), positions)
        case "ViTPatchingAndEmbedding":
            patches = layer.patch_embedding(args[0])
            positions = ops.convert_to_numpy(layer.position_embedding.embeddings)
            return _patches_to_tokens(patches, ops.convert_to_numpy(layer.class_token), positions)
        case _:
            # Unlike `layer(...)`, this records the layers and operations inside it.
            return layer.call(*args, **kwargs)


def _is_from_keras_hub(layer: Any) -> bool:
    return type(layer).__module__.startswith("keras_hub.")


def _patches_to_tokens(patches: Tensor, class_token: Array, positions: Array) -> Tensor:
    """Puts the class token before a grid of patches, and adds the position embeddings."""
    layer = ClassAndPositions()
    tokens = layer(keras.layers.Reshape((len(positions) - 1, positions.shape[1]))(patches))
    layer.set_weights([np.vstack([positions[0] + class_token.ravel(), positions[1:]])])
    return tokens


def _resize_positions(positions: Array, side: int) -> Array:
    """Returns DINOv2's position embeddings for side × side patches, after the class token's."""
    old_side = math.isqrt(len(positions) - 1)
    old_grid = positions[1:].reshape(old_side, old_side, -1)
    resize = _cubic_resize_matrix(old_side, side)
    grid = np.einsum("yi,xj,ijc->yxc", resize, resize, old_grid, optimize=True)
    return np.vstack([positions[:1], grid.reshape(side * side, -1)])


def _cubic_resize_matrix(old_side: int, side: int) -> Array:
    """Returns the (side, old_side) matrix of bicubic interpolation along one axis.

    The publisher's cubic kernel has a = -0.75. Keras's has -0.5, which moves an embedding by 0.7%.
    """
    centres = (np.arange(side)[:, None] + 0.5) * old_side / side - 0.5
    neighbours = np.floor(centres) + np.arange(-1, 3)
    distances = np.abs(neighbours - centres)
    weights = np.where(
        distances < 1,
        (1.25 * distances - 2.25) * distances**2 + 1,
        -0.75 * (distances - 1) * (distances - 2) ** 2,
    )
    one_hot = np.eye(old_side)[neighbours.clip(0, old_side - 1).astype(int)]
    matrix: Array = np.einsum("nk,nko->no", weights, one_hot)
    return matrix
