"""The header of a classifier's file, which says what it is and names its classes."""

import json
import shutil
import zipfile
from pathlib import Path
from typing import Any

from keras_plastic import formats
from keras_plastic._base import file_io

FOLDER = "keras_plastic/"
HEADER = f"{FOLDER}classifier.json"


def current_header(path: Path) -> dict[str, Any] | None:
    """Returns the header of an intact file in today's format. Any other must be loaded whole."""
    if path.suffix != ".keras" or not file_io.zip_has(path, HEADER):
        return None
    if not file_io.is_intact_zip(path):
        return None
    with zipfile.ZipFile(path) as archive:
        header: dict[str, Any] = json.loads(archive.read(HEADER))
    is_current = header.get("format_version") == formats.VERSIONS["classifier"]
    return header if is_current and "summary" in header else None


def replace_header(path: Path, header: dict[str, Any]) -> None:
    """Writes the file again, atomically, with another header and all else as it is."""
    with (
        file_io.replacing(path) as temporary,
        zipfile.ZipFile(path) as old,
        zipfile.ZipFile(temporary, "w") as new,
    ):
        for entry in old.infolist():
            if entry.filename == HEADER:
                new.writestr(HEADER, json.dumps(header, indent=2))
                continue
            with old.open(entry) as source, new.open(entry.filename, "w", force_zip64=True) as copy:
                shutil.copyfileobj(source, copy, 2**20)
