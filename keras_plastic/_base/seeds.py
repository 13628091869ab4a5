"""Independent random streams, each named by a seed, a purpose and a position."""

import contextlib
import hashlib
import random
from collections.abc import Iterator

import numpy as np


def derive_seed(seed: int, *key: str | int) -> int:
    """A 30-bit seed for the stream `key`, which suits Keras on every backend."""
    return int(_words(seed, key)[0] >> 2)


def generator(seed: int, *key: str | int) -> np.random.RandomState:
    """The stream `key`. NumPy freezes `RandomState`, so its values never change."""
    return np.random.RandomState(_words(seed, key))


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keras seeds an unseeded layer from Python's generator. Both generators are put back."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _words(seed: int, key: tuple[str | int, ...]) -> np.typing.NDArray[np.uint32]:
    text = "/".join(str(part) for part in (seed, *key))
    return np.frombuffer(hashlib.sha256(text.encode()).digest(), "<u4")
