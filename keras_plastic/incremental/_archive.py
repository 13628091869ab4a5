"""A classifier's file: an ordinary Keras model, with the head's state in extra zip entries."""

import json
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic import formats
from keras_plastic._base import file_io
from keras_plastic._base.types import Array
from keras_plastic._keras.models import check_intact
from keras_plastic._stored.classifier_file import FOLDER, HEADER


def write(path: Path, model: keras.Model, header: dict[str, Any], state: dict[str, Array]) -> None:
    path = file_io.checked_target(path, ".keras")
    file_io.check_writable(path)
    with file_io.replacing(path) as temporary:
        model.save(temporary)
        with zipfile.ZipFile(temporary, "a") as archive:
            archive.writestr(HEADER, json.dumps(formats.stamp("classifier") | header, indent=2))
            for name, array in state.items():
                with archive.open(f"{FOLDER}{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, array, allow_pickle=False)


def read(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    """Returns the header and the arrays, in today's format."""
    check_intact(path)
    with zipfile.ZipFile(path) as archive:
        if HEADER not in archive.namelist():
            raise ValueError(
                f"{path} is a Keras model, and not a classifier that can learn. To add classes "
                "to it, use `kp.add_classes`. A new classifier can take its layers below the last "
                "as the encoder, `keras.Model(model.inputs[0], model.layers[-2].output)`, but must "
                "then learn the old classes too."
            )
        header = json.loads(archive.read(HEADER))
        formats.check_version("classifier", header, path)
        state = {}
        for name in archive.namelist():
            if name.startswith(FOLDER) and name.endswith(".npy"):
                with archive.open(name) as file:
                    state[Path(name).stem] = np.load(file, allow_pickle=False)
    header["arrays"] = state
    formats.upgrade("classifier", header, path)
    return header, header.pop("arrays")


def is_classifier(path: Path) -> bool:
    return file_io.zip_has(path, HEADER)
