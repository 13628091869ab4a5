"""Reading pickled arrays without running anything that the pickle names."""

import io
import pickle
from typing import Any

import numpy as np

from keras_plastic._base.types import Array


class _Dtype:
    """Stands in for `numpy.dtype`; integers only, so no array can hold objects."""

    def __init__(self, code: str | bytes, *_: object) -> None:
        self.dtype = np.dtype(_text(code))
        if self.dtype.kind not in "ui":
            raise pickle.UnpicklingError(f"it holds an array of {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(_text(state[1]))


class _Array:
    """Stands in for `numpy.ndarray` until `load_plain` takes its value."""

    def __init__(self, *_: object) -> None:
        self.value: Array = np.zeros(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, content = state[-4:]
        self.value = _from_buffer(content, dtype, shape, "F" if fortran else "C").value


def _from_buffer(content: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> _Array:
    array = _Array()
    array.value = np.frombuffer(content, dtype.dtype).reshape(shape, order=order)
    return array


def _text(value: str | bytes) -> Any:
    return value.decode() if isinstance(value, bytes) else value


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {
            ("numpy", "dtype"): _Dtype,
            ("numpy", "ndarray"): _Array,
            ("numpy", "_reconstruct"): _Array,
            ("numpy", "_frombuffer"): lambda *args: _from_buffer(*args),
            ("numpy", "scalar"): lambda dtype, content: np.frombuffer(content, dtype.dtype).item(),
            ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),
        }
        if (key := (module.partition(".")[0], name)) not in stand_ins:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return stand_ins[key]


def load_plain(content: bytes, origin: str) -> dict[str, Any]:
    """A pickled dict of lists, text and integer arrays, from Python 2 or 3."""
    try:
        loaded = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        return {_text(k): v.value if isinstance(v, _Array) else v for k, v in loaded.items()}
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ValueError(f"{origin} is damaged, or is not plain data: {error}") from None
