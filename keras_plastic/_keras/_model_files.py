"""Opening a user's .keras file."""

import contextlib
import zipfile
import zlib
from pathlib import Path
from typing import Any

import keras

from keras_plastic._base._text import gist


def read_model(
    path: Path, *, remedy: str = "", compile: bool = False, **options: Any
) -> keras.Model:
    """Any .keras file. Keras's own error would print the model's whole config."""
    check_intact(path)
    try:
        return keras.saving.load_model(path, compile=compile, **options)
    except (TypeError, ValueError, KeyError) as error:
        raise ValueError(f"Keras cannot load {path}: {gist(error)}{remedy}") from error


def check_intact(path: Path) -> None:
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
