"""Keras's layers, in the forms that ONNX Runtime and TFLite have fast kernels for.

Keras traces a product of tokens and weights to an einsum or a tensordot, which the converters wrap
in reshapes, and a layer norm to a formula that no runtime recognizes. This needs TensorFlow.
"""

import math
from typing import Any

import keras
from keras import layers, ops

from keras_plastic._base.types import Shape, Tensor
from keras_plastic._keras.internals import graph_calls

_MASKED_SCORE = -1e9


def fusable(model: keras.Model) -> keras.Model:
    """Returns a model that computes what `model`, which is in plain Keras, does."""
    return keras.models.clone_model(model, clone_function=lambda layer: layer, call_function=_call)


def _call(layer: Any, *args: Any, **kwargs: Any) -> Any:
    """Applies `layer` to symbols, or its replacement if it has one."""
    if graph_calls(layer) is not None and not isinstance(layer, keras.Sequential):
        return fusable(layer)(*args, **kwargs)
    if getattr(layer, "quantization_mode", None):
        return layer(*args, **kwargs)
    if type(layer) is layers.MultiHeadAttention and len(args) <= 3:
        given = dict(zip(("query", "value", "key"), args, strict=False)) | kwargs
        if _Attention.can_replace(layer, given):
            key = given["value"] if given.get("key") is None else given["key"]
            mask = given.get("attention_mask")
            return _Attention(layer)(given["query"], key, given["value"], visible=mask)
    replacement = _REPLACEMENTS.get(type(layer))
    if replacement and len(args) == 1 and replacement.can_replace(layer, args[0]):
        return replacement(layer)(args[0])
    return layer(*args, **kwargs)


class _Replacement(keras.Layer):
    """Computes what `original` does, from that layer's own weights."""

    def __init__(self, original: keras.Layer) -> None:
        super().__init__(dtype=original.dtype_policy)
        self.original = original
        self.supports_masking = original.supports_masking
        self.built = True

    @staticmethod
    def can_replace(layer: keras.Layer, x: Tensor) -> bool:
        return True

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.original.compute_output_spec(args[0])


class _Dense(_Replacement):
    def call(self, inputs: Tensor) -> Tensor:
        x = ops.cast(inputs, self.compute_dtype)
        return self.original.activation(_affine(x, self.original))


class _Embedding(_Replacement):
    """A bare look-up. Keras's has eight more operations, for negative indices."""

    @staticmethod
    def can_replace(layer: keras.Layer, x: Tensor) -> bool:
        return not layer.mask_zero and x.dtype in ("int32", "int64")

    def call(self, inputs: Tensor) -> Tensor:
        import tensorflow as tf

        return tf.gather(ops.convert_to_tensor(self.original.embeddings), inputs)


class _GroupedConvolution(_Replacement):
    """A bare convolution. Keras wraps a grouped one in a compiled function, which hides it."""

    @staticmethod
    def can_replace(layer: keras.Layer, x: Tensor) -> bool:
        return bool(layer.groups > 1 and layer.data_format == "channels_last")

    def call(self, inputs: Tensor) -> Tensor:
        import tensorflow as tf

        layer = self.original
        kernel = ops.convert_to_tensor(layer.kernel)
        padding = layer.padding.upper()
        y = tf.nn.conv2d(inputs, kernel, layer.strides, padding, dilations=layer.dilation_rate)
        return layer.activation(y if layer.bias is None else y + layer.bias)


class _LayerNorm(_Replacement):
    @staticmethod
    def can_replace(layer: keras.Layer, x: Tensor) -> bool:
        is_over_last_axis = list(layer.axis) in ([-1], [len(x.shape) - 1])
        return is_over_last_axis and layer.scale and layer.center and not layer.rms_scaling

    def call(self, inputs: Tensor) -> Tensor:
        import tensorflow as tf

        # ONNX Runtime makes one node of exactly these steps.
        centred = inputs - tf.reduce_mean(inputs, -1, keepdims=True)
        variance = tf.reduce_mean(tf.pow(centred, 2.0), -1, keepdims=True)
        normalized = centred / tf.sqrt(variance + self.original.epsilon)
        return normalized * self.original.gamma + self.original.beta


class _TokenReshape(_Replacement):
    """Another shape for each of an unknown number of tokens."""

    @staticmethod
    def can_replace(layer: keras.Layer, x: Tensor) -> bool:
        if len(x.shape) < 3 or None in x.shape[2:] or layer.target_shape[:1] != (-1,):
            return False
        return bool(math.prod(x.shape[2:]) == math.prod(layer.target_shape[1:]))

    def call(self, inputs: Tensor) -> Tensor:
        return _with_token_shape(inputs, self.original.target_shape[1:])


_REPLACEMENTS: dict[type, type[_Replacement]] = {
    layers.Conv2D: _GroupedConvolution,
    layers.Dense: _Dense,
    layers.Embedding: _Embedding,
    layers.LayerNormalization: _LayerNorm,
    layers.Reshape: _TokenReshape,
}


class _Attention(_Replacement):
    @staticmethod
    def can_replace(layer: keras.Layer, given: dict[str, Any]) -> bool:
        """Returns whether the call is plain attention over sequences, with at most one mask."""
        config = layer.get_config()
        if any(config.get(name) for name in ("output_shape", "use_gate", "sliding_window")):
            return False
        plain = ("query", "value", "key", "attention_mask", "training")
        others = [value for name, value in given.items() if name not in plain]
        if not all(value is None or value is False for value in others):
            return False
        mask = given.get("attention_mask")
        return len(given["query"].shape) == 3 and (mask is None or len(mask.shape) in (3, 4))

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Tensor:
        return keras.KerasTensor(args[0].shape, self.compute_dtype)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        return None  # where there is one, `original` has set it

    def call(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        visible: Tensor = None,
        query_mask: Tensor = None,
        key_mask: Tensor = None,
        value_mask: Tensor = None,
    ) -> Tensor:
        """Keras fills in the last three masks from the inputs. With any, `original` does it all."""
        import tensorflow as tf

        layer = self.original
        if any(mask is not None for mask in (query_mask, key_mask, value_mask)):
            return layer(query, value, key, attention_mask=visible)
        queries = _heads(query, layer.query_dense, order=(0, 2, 1, 3))
        keys = _heads(key, layer.key_dense, order=(0, 2, 3, 1))
        values = _heads(value, layer.value_dense, order=(0, 2, 1, 3))
        scores = tf.matmul(queries, keys) * (1 / math.sqrt(layer.key_dim))
        if visible is not None:
            visible = tf.cast(tf.cast(visible, tf.bool), scores.dtype)
            visible = tf.expand_dims(visible, 1) if len(visible.shape) == 3 else visible
            scores += (1 - visible) * _MASKED_SCORE
        weights = tf.nn.softmax(scores)
        if visible is not None and layer.dropout:  # then Keras gives 0 to a query that sees nothing
            weights *= visible
        mixed = tf.transpose(tf.matmul(weights, values), (0, 2, 1, 3))
        joined = _with_token_shape(mixed, (layer.num_heads * layer.value_dim,))
        return _affine(joined, layer.output_dense)


def _affine(x: Tensor, layer: keras.Layer) -> Tensor:
    """Returns x @ kernel + bias, with the kernel of a Dense or EinsumDense layer as a matrix."""
    import tensorflow as tf

    y = tf.matmul(x, tf.reshape(layer.kernel, (x.shape[-1], -1)))
    return y if layer.bias is None else y + tf.reshape(layer.bias, (-1,))


def _heads(x: Tensor, projection: keras.Layer, order: tuple[int, ...]) -> Tensor:
    """Projects `x` to (batch, token, head, feature), and puts those axes in `order`."""
    heads = _with_token_shape(_affine(x, projection), projection.kernel.shape[1:])
    return ops.transpose(heads, order)


def _with_token_shape(x: Tensor, shape: Shape) -> Tensor:
    """Reshapes all but the first two axes, in a way that ONNX Runtime folds to a constant."""
    import tensorflow as tf

    if x.shape[1] is not None:
        return tf.reshape(x, (-1, x.shape[1], *shape))
    sides = tf.shape(x, tf.int64)
    return tf.reshape(x, (tf.gather(sides, 0), tf.gather(sides, 1), *shape))
