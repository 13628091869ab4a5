"""Where an export goes. It replaces nothing but an earlier export."""

import contextlib
import os
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from keras_plastic._base import file_io
from keras_plastic.exporting._interface import ABOUT

_FILES = (".keras", ".tflite")
_EXTRA = "assets.extra"
_SAVED_MODEL = {"saved_model.pb", "fingerprint.pb", "variables", "assets", _EXTRA, ".DS_Store"}


def checked_destination(given: str | os.PathLike[str]) -> Path:
    """A path that ends in .keras or .tflite is a file, and any other a SavedModel's folder."""
    path = Path(given).expanduser()
    folder = os.fspath(given).endswith(("/", os.sep)) or path.is_dir()
    if not os.fspath(given) or not (path.suffix in ("", *_FILES) or folder):
        raise ValueError(
            "The path must end in .keras or .tflite, or for a SavedModel have no suffix or end in "
            f"a slash. Received: {os.fspath(given)!r}"
        )
    if path.exists() and not _replaceable(path):
        raise FileExistsError(f"{path} exists and is not an earlier export. Choose another name.")
    path = path.resolve() if path.resolve().suffix == path.suffix else path
    file_io.check_writable(path)
    return path


def _replaceable(path: Path) -> bool:
    if path.suffix in _FILES:
        return file_io.zip_has(path, ABOUT)
    if not path.is_dir() or path.samefile("."):
        return False
    inside = {entry.name for entry in path.iterdir()}
    return not inside or (inside <= _SAVED_MODEL and (path / _EXTRA / ABOUT).is_file())


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, of a file or a folder, that becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix in _FILES:
        with file_io.replacing(path) as temporary:
            yield temporary
        return
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        new, old = Path(folder, "new"), Path(folder, "old")
        yield new
        try:
            if path.exists():
                file_io.copy_access(path, new)
                path.rename(old)
            new.rename(path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)


def attach(path: Path, texts: dict[str, str]) -> None:
    """TFLite's own tools also append their files to the model as a zip."""
    for name, text in texts.items():
        if path.suffix in _FILES:
            with zipfile.ZipFile(path, "a") as archive:
                archive.writestr(name, text)
        else:
            (path / _EXTRA).mkdir(exist_ok=True)
            (path / _EXTRA / name).write_text(text, encoding="utf-8")
