"""Dense and convolutional layers with faster gradients, for JAX on a CPU.

Each `suits_` function says whether the function after it can replace a method of that layer.
"""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import keras

from keras_plastic._base.types import Tensor


def suits_dense(layer: keras.Layer) -> bool:
    return (
        type(layer) is keras.layers.Dense
        and layer.dtype_policy.name == "float32"
        and not layer.lora_enabled
    )


def dense(layer: Any, inputs: Tensor, training: Any = None) -> Tensor:
    """Do what `layer.call` does, with a faster gradient.

    XLA's best kernels do not take a transposed left operand, which the kernel's gradient xᵀg has.
    Transposing x first costs little, and makes that product about three times as fast. With one
    example, XLA does better by itself.
    """
    if not isinstance(inputs, jax.Array) or inputs.ndim != 2 or len(inputs) < 2:
        return type(layer).call(layer, inputs, training=training)
    z = _product(keras.ops.cast(inputs, "float32"), keras.ops.convert_to_tensor(layer.kernel))
    z = z if layer.bias is None else keras.ops.add(z, layer.bias)
    return z if layer.activation is None else layer.activation(z)


@jax.custom_jvp
def _product(x: Tensor, kernel: Tensor) -> Tensor:
    return x @ kernel


@_product.defjvp
def _with_tangent(primals: tuple[Tensor, Tensor], tangents: tuple[Tensor, Tensor]) -> Any:
    x, kernel = primals
    dx, dkernel = tangents
    transposed = jax.lax.optimization_barrier(x.T)  # type: ignore[no-untyped-call]
    product = jax.lax.dot_general(transposed, dkernel, (((0,), (0,)), ((), ())))
    return x @ kernel, dx @ kernel + product


_SMALL_WINDOW = 16  # up to so many output pixels, XLA's own gradient is used
_PIXELS_IN_CACHE = 2048  # the most that one product takes, unless a single image has more


def suits_convolution(layer: keras.Layer) -> bool:
    return (
        type(layer) is keras.layers.Conv2D
        and (layer.groups, tuple(layer.dilation_rate)) == (1, (1, 1))
        and (layer.data_format, layer.compute_dtype) == ("channels_last", "float32")
    )


def convolve(layer: keras.Layer, x: Tensor, kernel: Tensor) -> Tensor:
    """Return what `layer.convolution_op` does, with a faster gradient.

    XLA takes a kernel's gradient as a convolution with a window as large as the image, which is up
    to twenty times slower than the forward pass. Here it is a matrix product, a few images at a
    time.
    """
    x = keras.ops.convert_to_tensor(x)
    kernel = keras.ops.convert_to_tensor(kernel)
    window = kernel.shape[:2]
    strides = tuple(layer.strides)
    padding = jax.lax.padtype_to_pads(x.shape[1:3], window, strides, layer.padding.upper())
    if strides == (1, 1) and window != (1, 1):
        return _unstrided(x, kernel, tuple(padding))
    return _as_product(x, kernel, strides, padding)


def _as_product(x: Tensor, kernel: Tensor, strides: tuple[int, int], padding: Any) -> Tensor:
    """Multiply the patches, side by side, by the kernel. With a stride there are few enough."""
    x = jnp.pad(x, [(0, 0), *padding, (0, 0)])
    rows, columns, _, filters = kernel.shape
    count, height, width, channels = x.shape
    patches = [
        jax.lax.slice(
            x,
            (0, i, j, 0),
            (count, height - rows + i + 1, width - columns + j + 1, channels),
            (1, *strides, 1),
        )
        for i, j in itertools.product(range(rows), range(columns))
    ]
    return jnp.concatenate(patches, -1) @ kernel.reshape(-1, filters)


def _native(x: Tensor, kernel: Tensor, padding: Any) -> Tensor:
    layouts = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), padding, dimension_numbers=layouts)


def _forward(x: Tensor, kernel: Tensor, padding: Any) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    return _native(x, kernel, padding), (x, kernel)


def _backward(padding: Any, saved: tuple[Tensor, Tensor], g: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradients for x and for the kernel, from the gradient `g` for the outputs."""
    x, kernel = saved
    count, height, width, _ = g.shape
    for_x, for_kernel = jax.vjp(functools.partial(_native, padding=padding), x, kernel)[1](g)
    if height * width <= _SMALL_WINDOW:
        return for_x, for_kernel
    most = max(1, _PIXELS_IN_CACHE // (height * width))
    size = max(size for size in range(1, most + 1) if count % size == 0)

    def add(total: Tensor, part: list[Tensor]) -> tuple[Tensor, None]:
        return total + _kernel_gradient(part[0], part[1], kernel.shape, padding), None

    parts = [whole.reshape(-1, size, *whole.shape[1:]) for whole in (x, g)]
    return for_x, jax.lax.scan(add, jnp.zeros_like(kernel), parts)[0]


def _kernel_gradient(x: Tensor, g: Tensor, shape: tuple[int, ...], padding: Any) -> Tensor:
    """Return Σ x[r + i, c + j] · g[r, c], from x shifted by each j and g shifted back by each i.

    For a 3×3 kernel that takes three copies of each, where the patches would be nine of x.
    """
    rows, columns, channels, filters = shape
    (top, _), sides = padding
    height = x.shape[1]
    width = g.shape[2]
    x = jnp.pad(x, [(0, 0), (0, 0), sides, (0, 0)])
    g = jnp.pad(g, [(0, 0), (rows - 1, rows - 1), (0, 0), (0, 0)])
    starts = [rows - 1 + top - i for i in range(rows)]
    xs = jnp.concatenate([x[:, :, j : j + width] for j in range(columns)], -1)
    gs = jnp.concatenate([g[:, start : start + height] for start in starts], -1)
    product = xs.reshape(-1, xs.shape[-1]).T @ gs.reshape(-1, gs.shape[-1])
    return product.reshape(columns, channels, rows, filters).transpose(2, 0, 1, 3)


_unstrided = jax.custom_vjp(_native, nondiff_argnums=(2,))
_unstrided.defvjp(_forward, _backward)
