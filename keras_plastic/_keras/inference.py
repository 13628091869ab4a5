"""Running a frozen model from any number of threads, eagerly or as a compiled program.

On a GPU it runs at full precision. `forget` needs an example's embedding to be what it was in
another batch, or on another device.
"""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

import keras

from keras_plastic._base.types import Array, Shape
from keras_plastic._keras.devices import full_precision, has_accelerator
from keras_plastic._keras.lean_calls import with_lean_calls

Program: TypeAlias = Callable[[Array], Any]
"""A model's forward pass on a batch, with the weights that the model has at that time."""
Lock: TypeAlias = contextlib.AbstractContextManager[Any]

_XLA_OPTIONS_ON_CPU = {
    # YNNPACK's convolutions take twice as long over one image as XLA's own.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
}

# What is kept for a model goes with the model, so it must hold no strong reference to it.
_locks: weakref.WeakKeyDictionary[keras.Model, Lock] = weakref.WeakKeyDictionary()
_programs: weakref.WeakKeyDictionary[keras.Model, Program] = weakref.WeakKeyDictionary()
_new_lock = threading.Lock()


def lock_of(model: keras.Model) -> Lock:
    """Return the lock to hold while the model's Python code runs. A compiled program needs none.

    A first call builds the model, and a probe of it replaces its layers' `call` for a moment.
    """
    with _new_lock:
        return _locks.setdefault(model, threading.RLock())


def call_eagerly(model: keras.Model, x: Any) -> Any:
    """Return the model's outputs in inference mode."""
    with lock_of(model):
        return _repeatable(functools.partial(model, training=False))(x)


def _repeatable(program: Program) -> Program:
    def at_full_precision(batch: Array) -> Any:
        with full_precision():
            return program(batch)

    return at_full_precision if has_accelerator() else program


def can_compile() -> bool:
    """Return whether `compiled` knows the backend."""
    return keras.backend.backend() in ("tensorflow", "jax")


def compiles_each_shape() -> bool:
    """Return whether programs are XLA's, which takes seconds over each new shape of batch.

    On a CPU, TensorFlow's own graphs are faster than XLA's, and ready ten times sooner.
    """
    return keras.backend.backend() == "jax" or has_accelerator()


def kept_program(model: keras.Model) -> Program:
    """Return a pretrained encoder's one program for all batches. The first call compiles it."""
    if model not in _programs:
        with lock_of(model):
            if model not in _programs:
                _programs[model] = _compiled_to_serve(model)
    return _programs[model]


def compiled(model: keras.Model, shape: Shape) -> Program:
    """Compile the model's inference for batches of float32 with this `shape`."""
    if keras.backend.backend() == "jax":
        return _compiled_on_jax(model, options={})
    return _compiled_on_tensorflow(model, shape, "float32")


def _compiled_to_serve(model: keras.Model) -> Program:
    if keras.backend.backend() == "jax":
        return _compiled_on_jax(model, options={} if has_accelerator() else _known_xla_options())
    (inputs,) = model.inputs
    with contextlib.nullcontext() if has_accelerator() else with_lean_calls(model):
        return _compiled_on_tensorflow(model, inputs.shape, inputs.dtype)


@functools.cache
def _known_xla_options() -> dict[str, Any]:
    """Return those of the options for a CPU that this release of XLA has."""
    import jax

    known = {}
    for name, value in _XLA_OPTIONS_ON_CPU.items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda x: x, compiler_options={name: value}).lower(0.0).compile()
            known[name] = value
    return known


def _compiled_on_jax(model: keras.Model, options: dict[str, Any]) -> Program:
    import jax

    variables = model.variables
    weak_model = weakref.proxy(model)
    lock = lock_of(model)

    @functools.partial(jax.jit, compiler_options=options)
    def forward(values: list[Any], x: Any) -> Any:
        with lock, keras.StatelessScope(list(zip(variables, values, strict=True))):
            return weak_model(x, training=False)

    return _repeatable(lambda batch: forward([variable.value for variable in variables], batch))


def _compiled_on_tensorflow(model: keras.Model, shape: Shape, dtype: str) -> Program:
    import tensorflow as tf

    weak_model = weakref.proxy(model)
    function = tf.function(
        lambda x: weak_model(x, training=False), autograph=False, jit_compile=compiles_each_shape()
    )
    with lock_of(model):
        graph = function.get_concrete_function(tf.TensorSpec(shape, dtype))
    return _repeatable(lambda batch: graph(tf.constant(batch, dtype)))
