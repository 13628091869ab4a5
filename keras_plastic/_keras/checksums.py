"""The checksum of a model's weights, which is computed again only if they have been assigned."""

import hashlib
import weakref
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_plastic._base.types import Array
from keras_plastic._keras.devices import has_accelerator


class _Hashed(NamedTuple):
    """A checksum, and the tensors that it was computed from. They share the variables' memory."""

    tensors: list[Any]
    checksum: str


_hashed: weakref.WeakKeyDictionary[keras.Model, _Hashed] = weakref.WeakKeyDictionary()


def weights_checksum(model: keras.Model | None) -> str:
    """Return the SHA-256 of the weights' bytes, one weight after the other."""
    if model is None:
        return hashlib.sha256().hexdigest()
    tensors = [_present_value(variable) for variable in model.weights]
    last = _hashed.get(model)
    if last and len(last.tensors) == len(tensors) and all(map(_is_same, last.tensors, tensors)):
        return last.checksum
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(_as_array(tensor).reshape(-1).view(np.uint8).data)
    _hashed[model] = _Hashed(tensors, digest.hexdigest())
    return digest.hexdigest()


def _present_value(variable: keras.Variable) -> Any:
    """Return the value as a tensor that later assignments leave as it is.

    JAX's arrays never change. TensorFlow gives a variable new memory if a tensor still has its old.
    """
    if keras.backend.backend() == "tensorflow":
        return variable.value.value()
    return variable.value


def _is_same(old: Any, new: Any) -> bool:
    """Return whether two values of a variable are known to be equal, without a copy of either."""
    if keras.backend.backend() != "tensorflow":
        return keras.backend.backend() == "jax" and old is new
    if has_accelerator():  # its memory has no address to compare
        return bool(keras.ops.all(old == new))
    old_array, new_array = _as_array(old), _as_array(new)  # two live copies differ in address
    return old_array.ctypes.data == new_array.ctypes.data


def _as_array(tensor: Any) -> Array:
    """Return the tensor's own memory if that is a CPU's and holds a usual type, or else a copy."""
    try:
        return np.ascontiguousarray(memoryview(tensor))
    except (BufferError, TypeError, ValueError):
        return np.ascontiguousarray(keras.ops.convert_to_numpy(tensor))
