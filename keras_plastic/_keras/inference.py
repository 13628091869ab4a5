"""Running a frozen model from any number of threads, eagerly or as a compiled program."""

import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import keras

from keras_plastic._base.types import Array, Shape
from keras_plastic._keras.devices import has_accelerator

Program: TypeAlias = Callable[[Array], Any]
"""A model's forward pass on a batch, with the weights that the model has at that time."""

# What is kept for a model goes with the model, so it must hold no strong reference to it.
_locks: weakref.WeakKeyDictionary[keras.Model, AbstractContextManager[Any]] = (
    weakref.WeakKeyDictionary()
)
_programs: weakref.WeakKeyDictionary[keras.Model, Program] = weakref.WeakKeyDictionary()
_new_lock = threading.Lock()


def lock_of(model: keras.Model) -> AbstractContextManager[Any]:
    """Return the lock to hold while the model's Python code runs. A compiled program needs none.

    A first call builds the model, and a probe of it replaces its layers' `call` for a moment.
    """
    with _new_lock:
        return _locks.setdefault(model, threading.RLock())


def call_eagerly(model: keras.Model, x: Any) -> Any:
    """Return the model's outputs in inference mode."""
    with lock_of(model):
        return model(x, training=False)


def can_compile() -> bool:
    """Return whether `compiled` knows the backend."""
    return keras.backend.backend() in ("tensorflow", "jax")


def compiles_each_shape() -> bool:
    """Return whether programs are XLA's, which takes seconds over each new shape of batch.

    On a CPU, TensorFlow's own graphs are faster than XLA's, and ready ten times sooner.
    """
    return keras.backend.backend() == "jax" or has_accelerator()


def kept_program(model: keras.Model) -> Program:
    """Return the model's one program for batches of all sizes. The first call compiles it."""
    if model not in _programs:
        with lock_of(model):
            if model not in _programs:
                _programs[model] = compiled(model, model.inputs[0].shape, model.inputs[0].dtype)
    return _programs[model]


def compiled(model: keras.Model, shape: Shape, dtype: str) -> Program:
    """Compile the model's inference for batches of `shape`, in which None is any size."""
    if keras.backend.backend() == "jax":
        return _compiled_on_jax(model)
    return _compiled_on_tensorflow(model, shape, dtype)


def _compiled_on_jax(model: keras.Model) -> Program:
    import jax

    groups = (model.trainable_variables, model.non_trainable_variables)
    variables = [variable for group in groups for variable in group]
    weak_model = weakref.proxy(model)
    lock = lock_of(model)

    @jax.jit
    def forward(values: list[Any], x: Any) -> Any:
        with lock, keras.StatelessScope(list(zip(variables, values, strict=True))):
            return weak_model(x, training=False)

    return lambda batch: forward([variable.value for variable in variables], batch)


def _compiled_on_tensorflow(model: keras.Model, shape: Shape, dtype: str) -> Program:
    import tensorflow as tf

    weak_model = weakref.proxy(model)
    function = tf.function(
        lambda x: weak_model(x, training=False), autograph=False, jit_compile=compiles_each_shape()
    )
    with lock_of(model):
        graph = function.get_concrete_function(tf.TensorSpec(shape, dtype))
    return lambda batch: graph(tf.constant(batch, dtype))
