"""Independent random streams, each named by a seed, a purpose and a position."""

import contextlib
import hashlib
import random
from collections.abc import Iterator

import numpy as np


def derive_seed(seed: int, *key: str | int) -> int:
    """Return a seed for the stream `key`. It has 30 bits, which suits Keras on every backend."""
    return int(_words(seed, key)[0] >> 2)


def generator(seed: int, *key: str | int) -> np.random.RandomState:
    """Return the stream `key`. NumPy freezes `RandomState`, so its values never change."""
    return np.random.RandomState(_words(seed, key))


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed Python's and NumPy's global generators for the block, and restore them afterwards.

    Keras seeds a layer that has no seed from Python's generator.
    """
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _words(seed: int, key: tuple[str | int, ...]) -> np.typing.NDArray[np.uint32]:
    """Hash the seed and the key into eight 32-bit words."""
    text = "/".join(str(part) for part in (seed, *key))
    return np.frombuffer(hashlib.sha256(text.encode()).digest(), "<u4")
