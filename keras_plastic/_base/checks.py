"""Checks of arguments, and of the optional packages that a call needs."""

import difflib
import importlib
import importlib.metadata
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

_LONGEST_SHOWN = 80


def integer(name: str, value: object, *, minimum: int = 1) -> int:
    """Return `value` as an int, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(
            f"`{name}` must be an integer of at least {minimum}. Received: {name}={shown(value)}"
        )
    return int(value)


def number(name: str, value: object, *, minimum: float = 0, maximum: float = math.inf) -> float:
    """Return `value` as a finite float within the bounds, or refuse it."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        result = float(value)
        if math.isfinite(result) and minimum <= result <= maximum:
            return result
    bounds = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
    raise ValueError(f"`{name}` must be a finite number {bounds}. Received: {name}={shown(value)}")


def decay(name: str, value: object) -> float:
    """Return `value` as the decay of a moving average, which must be below 1."""
    return number(name, value, maximum=0.9999999)


def flag(name: str, value: object) -> bool:
    """Return `value` if it is a bool. The text "false" would otherwise count as true."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"`{name}` must be True or False. Received: {name}={shown(value)}")
    return bool(value)


def choice(name: str, value: object, options: Iterable[str]) -> str:
    """Return `value` if it is one of `options`, or refuse it and name the nearest."""
    options = list(options)
    if isinstance(value, str) and value in options:
        return value
    raise ValueError(
        f"`{name}` must be one of {', '.join(options)}. "
        f"Received: {name}={shown(value)}.{suggestion(value, options)}"
    )


def as_list(name: str, value: object) -> list[Any]:
    """Return `value` as a list. Text, dicts and sets would become one that was not meant."""
    if isinstance(value, str | bytes | Mapping | set | frozenset) or not np.iterable(value):
        raise ValueError(f"`{name}` must be a list. Received: {name}={shown(value)}")
    return list(value)


def shown(value: object) -> str:
    """Return `value` as text that fits into one line of an error message."""
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    text = " ".join(line.strip() for line in repr(value).splitlines())
    if len(text) <= _LONGEST_SHOWN:
        return text
    return text[: _LONGEST_SHOWN - len("...")] + "..."


def suggestion(value: object, options: Iterable[str]) -> str:
    """Return a sentence that names the option nearest to `value`, or "" if none is near."""
    by_lower_case = {option.lower(): option for option in options}
    nearest = difflib.get_close_matches(str(value).lower(), by_lower_case, n=1, cutoff=0.5)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def import_optional(module: str, extra: str, purpose: str) -> Any:
    """Import an optional `module`, or raise an error that says how to install its `extra`.

    `purpose` is the subject of that error's sentence, as in "A text encoder needs tokenizers".
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {error.name}: {install_command(extra)}", name=error.name
        ) from None


def install_command(extra: str) -> str:
    """Return the command that adds an extra, however this package was installed.

    It names the extra's own packages. This one is on no index, so pip cannot find it by name.
    """
    try:
        requirements = importlib.metadata.requires("keras-plastic") or []
    except importlib.metadata.PackageNotFoundError:  # a clone on the import path
        return f'pip install ".[{extra}]"'
    marker = f"; extra == '{extra}'"
    packages = [line.removesuffix(marker) for line in requirements if line.endswith(marker)]
    return "pip install " + " ".join(f'"{package}"' for package in packages)
