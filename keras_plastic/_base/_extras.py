"""Packages that only an optional extra installs."""

import importlib
from typing import Any


def imported(module: str, extra: str, purpose: str) -> Any:
    """`purpose` completes "... needs"."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {error.name}: pip install 'keras-plastic[{extra}]'", name=error.name
        ) from None
