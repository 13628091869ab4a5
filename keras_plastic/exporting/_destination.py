"""Where an export goes. It replaces nothing but an earlier export."""

import contextlib
import os
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from keras_plastic._base import file_io
from keras_plastic.exporting import _onnx
from keras_plastic.exporting._interface import METADATA_FILE

INT8_SUFFIXES = (".tflite", ".onnx")
_FILE_SUFFIXES = (".keras", *INT8_SUFFIXES)
_EXTRA_FOLDER = "assets.extra"
_SAVED_MODEL_ENTRIES = {
    "saved_model.pb",
    "fingerprint.pb",
    "variables",
    "assets",
    _EXTRA_FOLDER,
    ".DS_Store",
}


def checked_destination(given: str | os.PathLike[str], *, int8: bool = False) -> Path:
    """Returns the path to write an export to, or refuses it.

    A path that ends in .keras, .tflite or .onnx is a file, and any other is a SavedModel's folder.
    """
    text = os.fspath(given)
    path = Path(given).expanduser()
    is_folder = path.suffix == "" or text.endswith(("/", os.sep)) or path.is_dir()
    if not text or not (is_folder or path.suffix in _FILE_SUFFIXES):
        raise ValueError(
            "The path must end in .keras, .tflite or .onnx, or for a SavedModel have no suffix or "
            f"end in a slash. Received: {text!r}"
        )
    if int8 and path.suffix not in INT8_SUFFIXES:
        raise ValueError(f"Only a .tflite or .onnx file can be int8. Received: {text!r}")
    if path.exists() and not _is_replaceable(path):
        raise FileExistsError(f"{path} exists and is not an earlier export. Choose another name.")
    if path.resolve().suffix == path.suffix:  # a link is followed, unless that changes the format
        path = path.resolve()
    file_io.check_writable(path)
    return path


def _is_replaceable(path: Path) -> bool:
    """Returns whether `path` is an earlier export and nothing more, or an empty folder."""
    if path.suffix == ".onnx":
        return _onnx.has_attachment(path, METADATA_FILE)
    if path.suffix in _FILE_SUFFIXES:
        return file_io.zip_has(path, METADATA_FILE)
    if not path.is_dir() or path.samefile("."):
        return False
    entries = {entry.name for entry in path.iterdir()}
    if not entries:
        return True
    return entries <= _SAVED_MODEL_ENTRIES and (path / _EXTRA_FOLDER / METADATA_FILE).is_file()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, of a file or a folder, that becomes `path` if all goes well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix in _FILE_SUFFIXES:
        with file_io.replacing(path) as temporary:
            yield temporary
        return
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        new = Path(folder, "new")
        old = Path(folder, "old")
        yield new
        # A rename cannot replace a full folder, so the old one steps aside, and returns on failure.
        try:
            if path.exists():
                file_io.copy_access(path, new)
                path.rename(old)
            new.rename(path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)


def attach(path: Path, texts: dict[str, str]) -> None:
    """Adds text files, by their names, to a written export.

    A .keras file is a zip. A .tflite file gets one appended, as TFLite's own tools do it. An .onnx
    file has them in its metadata.
    """
    if path.suffix == ".onnx":
        _onnx.attach(path, texts)
        return
    for name, text in texts.items():
        if path.suffix in _FILE_SUFFIXES:
            with zipfile.ZipFile(path, "a") as archive:
                archive.writestr(name, text)
        else:
            (path / _EXTRA_FOLDER).mkdir(exist_ok=True)
            (path / _EXTRA_FOLDER / name).write_text(text, encoding="utf-8")
