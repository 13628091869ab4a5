"""What a method holds in its attributes."""

import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any, TypeAlias

import keras

Path: TypeAlias = tuple[str, ...]


def held_by(owner: object, *, skipping: tuple[type, ...] = ()) -> Iterator[tuple[Path, Any]]:
    """Every value in `owner`'s attributes, at any depth, with the way to it, in a stable order.

    A dict's entries go by their position, since a key such as a layer's name may differ from one
    process to the next.
    """
    seen = {id(owner)}

    def walk(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
        if id(value) in seen or isinstance(value, skipping):
            return
        if not isinstance(value, int | float | str | None):  # equal ones may be one object
            seen.add(id(value))
        yield path, value
        for name, part in _parts(value):
            yield from walk((*path, str(name)), part)

    for name, value in vars(owner).items():
        yield from walk((name,), value)


def _parts(value: Any) -> Iterator[tuple[object, Any]]:
    if isinstance(value, keras.Layer | keras.Optimizer):
        yield from enumerate(value.variables)
    elif isinstance(value, dict | list | tuple):
        yield from enumerate(value.values() if isinstance(value, dict) else value)
    elif dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):
        yield from ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    elif not (callable(value) or inspect.ismodule(value) or isinstance(value, keras.Variable)):
        yield from getattr(value, "__dict__", {}).items()
