"""Type names that the whole package shares."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Tensor: TypeAlias = Any
"""A tensor of whichever backend Keras runs on."""
Shape: TypeAlias = tuple[int | None, ...]
