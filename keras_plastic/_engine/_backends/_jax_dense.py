"""A dense layer with a faster gradient for JAX on a CPU.

XLA's best kernels do not take a transposed left operand, which the kernel's gradient xᵀg has.
Transposing x first costs little, and makes that product about three times as fast.
"""

from typing import Any

import jax
import keras

from keras_plastic._base.types import Tensor


def suits(layer: keras.Layer) -> bool:
    return (
        type(layer) is keras.layers.Dense
        and layer.dtype_policy.name == "float32"
        and not layer.lora_enabled
    )


def call(layer: Any, inputs: Tensor, training: Any = None) -> Tensor:
    """What `layer.call` does. With one example, XLA does better by itself."""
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
    (x, kernel), (dx, dkernel) = primals, tangents
    transposed = jax.lax.optimization_barrier(x.T)  # type: ignore[no-untyped-call]
    product = jax.lax.dot_general(transposed, dkernel, (((0,), (0,)), ((), ())))
    return x @ kernel, dx @ kernel + product
