"""A classifier's file: an ordinary Keras model, with the head's state in extra zip entries."""

import contextlib
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic import _files
from keras_plastic._text import gist
from keras_plastic._types import Array

_VERSION = 1
_FOLDER = "keras_plastic/"
_HEADER = f"{_FOLDER}classifier.json"


def checked_target(path: Path) -> Path:
    """The file to write: for a link, the one that it points to."""
    if path.suffix != ".keras":
        raise ValueError(f"The file's name must end in .keras. Received: path={str(path)!r}")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent}.")
    return path.resolve() if path.resolve().suffix == ".keras" else path


def write(path: Path, model: keras.Model, header: dict[str, Any], state: dict[str, Array]) -> None:
    _files.check_writable(path := checked_target(path))
    with _files.replacing(path) as temporary:
        model.save(temporary)
        with zipfile.ZipFile(temporary, "a") as archive:
            stamp = {"format": "keras_plastic.classifier", "format_version": _VERSION}
            archive.writestr(_HEADER, json.dumps(stamp | header, indent=2))
            for name, array in state.items():
                with archive.open(f"{_FOLDER}{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, array, allow_pickle=False)


def read(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    """(the header, the head's state)."""
    _check_intact(path)
    with zipfile.ZipFile(path) as archive:
        if _HEADER not in archive.namelist():
            raise ValueError(
                f"{path} is not a classifier that can learn. If it is another Keras model, "
                "pass it as the encoder of a new one."
            )
        header = json.loads(archive.read(_HEADER))
        _files.check_version(path, header, _VERSION)
        state = {}
        for name in archive.namelist():
            if name.startswith(_FOLDER) and name.endswith(".npy"):
                with archive.open(name) as file:
                    state[Path(name).stem] = np.load(file, allow_pickle=False)
    return header, state


def is_classifier(path: Path) -> bool:
    return _files.zip_has(path, _HEADER)


def read_model(
    path: Path, custom_objects: dict[str, Any] | None = None, safe_mode: bool = True
) -> keras.Model:
    """Any .keras file. Keras's own error would print the model's whole config."""
    _check_intact(path)
    try:
        return keras.saving.load_model(path, custom_objects, compile=False, safe_mode=safe_mode)
    except (TypeError, ValueError, KeyError) as error:
        raise ValueError(f"Keras cannot load {path}: {gist(error)}") from error


def _check_intact(path: Path) -> None:
    """Keras may read the weights without looking at their checksum."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}." + " It is a folder." * path.is_dir())
    with (
        contextlib.suppress(zipfile.BadZipFile, zlib.error, EOFError),
        zipfile.ZipFile(path) as archive,
    ):
        if path.suffix == ".keras" and archive.testzip() is None:
            return
    raise ValueError(f"{path} is damaged, or is not a .keras file.")
