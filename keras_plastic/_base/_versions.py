"""JSON files that name their format and its version."""

import json
import numbers
from pathlib import Path
from typing import Any

from keras_plastic._base import _files


def write_versioned(path: Path, kind: str, version: int, content: dict[str, Any]) -> None:
    header = {"format": f"keras_plastic.{kind}", "format_version": version}
    _files.write_text(path, json.dumps(header | content, indent=2, ensure_ascii=False) + "\n")


def read_versioned(path: Path, kind: str, version: int) -> dict[str, Any] | None:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    if not isinstance(content, dict) or content.get("format") != f"keras_plastic.{kind}":
        raise FileExistsError(f"{path} does not describe a keras-plastic {kind}.")
    check_version(path, content, version)
    return content


def check_version(path: Path, header: object, version: int) -> None:
    """Refuse what a later release has stored, and what has no version."""
    found = header.get("format_version") if isinstance(header, dict) else None
    if not isinstance(found, numbers.Integral):
        raise ValueError(f"{path} is damaged: its format version is {found!r:.40}.")
    if int(found) > version:
        raise ValueError(
            f"{path} has format version {found}, and this release reads up to {version}. Upgrade "
            "keras-plastic."
        )
