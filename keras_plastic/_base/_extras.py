"""Packages that only an optional extra installs."""

import importlib
import importlib.metadata
from typing import Any


def install_command(extra: str) -> str:
    """The command that adds an extra, however this package was installed.

    It names the extra's own packages. This one is on no index, so pip cannot find it by name.
    """
    try:
        requirements = importlib.metadata.requires("keras-plastic") or []
    except importlib.metadata.PackageNotFoundError:  # a clone on the import path
        return f'pip install ".[{extra}]"'
    marker = f"; extra == '{extra}'"
    packages = [line.removesuffix(marker) for line in requirements if line.endswith(marker)]
    return "pip install " + " ".join(f'"{package}"' for package in packages)


def imported(module: str, extra: str, purpose: str) -> Any:
    """`purpose` completes "... needs"."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {error.name}: {install_command(extra)}", name=error.name
        ) from None
