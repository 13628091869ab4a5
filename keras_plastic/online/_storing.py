"""A learner as a header and named arrays, and those in a file. docs/formats.md describes it."""

import array
import collections
import copy
import dataclasses
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from keras_plastic import formats
from keras_plastic._base import file_io
from keras_plastic._base.types import Array
from keras_plastic.data.internal import Feature, RowCoder
from keras_plastic.online._answers import Answer, Units
from keras_plastic.online._ensemble import Ensemble
from keras_plastic.online._scale import Scale
from keras_plastic.online._schedule import Schedule
from keras_plastic.online._step import REMEMBERED

Stored = tuple[dict[str, Any], dict[str, Array]]


def stored(ensemble: Ensemble) -> Stored:
    """Returns all that it has learned, without its settings."""
    ensemble.flush()
    coder = ensemble.coder
    header = {
        "schedule": dataclasses.asdict(ensemble.schedule),
        "labels": dataclasses.asdict(ensemble.labels),
        "notes": copy.deepcopy(ensemble.notes),
        "features": list(coder.features),
        "last_seen": list(coder.last_seen),
        "conventions": {name: dict(shown) for name, shown in coder.cells.conventions.items()},
    }
    arrays = _under("template", dict(enumerate(ensemble.settings.model.get_weights())))
    if ensemble.schedule.learned:
        arrays |= {"rows": ensemble.rows(), "previous": np.array(ensemble.previous)}
        arrays |= _under("scale", dataclasses.asdict(ensemble.scale))
        arrays |= _under("program", ensemble.program.arrays())
        arrays |= _under("network", ensemble.network.read() if ensemble.network else {})
        arrays |= _under("unsent", ensemble.queue.arrays())
    arrays |= _under("waiting", _waiting_arrays(ensemble))
    return header, arrays


def restore(ensemble: Ensemble, header: dict[str, Any], arrays: dict[str, Array]) -> None:
    """Gives a new ensemble what `stored` returned for one with the same settings."""
    ensemble.notes = header["notes"]
    cells = ensemble.coder.cells
    cells.conventions = header["conventions"]
    features = [Feature(*feature) if feature else None for feature in header["features"]]
    ensemble.coder = RowCoder(cells, features, header["last_seen"])
    ensemble.labels = type(ensemble.labels)(**header["labels"])
    ensemble.schedule = Schedule(**header["schedule"])
    if "network" in ensemble.settings.voters:  # a wider copy takes its frozen weights from there
        ensemble.settings.model.set_weights(list(_below("template", arrays).values()))
    _restore_waiting(ensemble, _below("waiting", arrays))
    if not ensemble.schedule.learned:
        return
    ensemble.memory = collections.deque((row.tobytes() for row in arrays["rows"]), REMEMBERED)
    ensemble.previous = array.array("d", arrays["previous"])
    ensemble.build()
    ensemble.use_scale(Scale(**_below("scale", arrays)))
    ensemble.program.restore(_below("program", arrays))
    if ensemble.network:
        ensemble.network.write(_below("network", arrays))
    ensemble.queue.restore(_below("unsent", arrays))


def _under(group: str, arrays: dict[Any, Array]) -> dict[str, Array]:
    return {f"{group}/{name}": values for name, values in arrays.items()}


def _below(group: str, arrays: dict[str, Array]) -> dict[str, Array]:
    start = f"{group}/"
    return {name.removeprefix(start): arrays[name] for name in arrays if name.startswith(start)}


def _waiting_arrays(ensemble: Ensemble) -> dict[str, Array]:
    """Older answers may have fewer slots, so all are joined along that axis."""
    ensemble.waiting.settle()
    answers = list(ensemble.waiting.by_key.values())
    if not answers:
        return {}
    return {
        "keys": np.frombuffer(b"".join(ensemble.waiting.by_key), "uint8").reshape(len(answers), -1),
        "learned": np.array([answer.learned for answer in answers]),
        "slots": np.array([answer.rows.shape[1] for answer in answers]),
        "rows": np.concatenate([answer.rows for answer in answers], axis=1),
        "units": np.concatenate([answer.units for answer in answers], axis=1),
        "previous": np.concatenate([answer.previous for answer in answers]),  # empty for classes
    }


def _restore_waiting(ensemble: Ensemble, arrays: dict[str, Array]) -> None:
    if not arrays:
        return
    ends = np.cumsum(arrays["slots"]).tolist()
    for key, learned, start, end in zip(
        arrays["keys"], arrays["learned"].tolist(), [0, *ends], ends, strict=False
    ):
        ensemble.waiting.by_key[key.tobytes()] = Answer(
            features=b"",
            is_complete=False,
            learned=learned,
            previous=array.array("d", arrays["previous"][start:end].tobytes()),
            units=Units(*arrays["units"][:, start:end]),
            names=(),
            rows=arrays["rows"][:, start:end],
        )


def write(path: Path, header: dict[str, Any], arrays: dict[str, Array]) -> None:
    path = checked_target(path)
    text = json.dumps(formats.stamp("online") | header)
    content: dict[str, Any] = {"header": np.frombuffer(text.encode(), "uint8"), **arrays}
    with file_io.replacing(path) as temporary:
        np.savez(temporary, allow_pickle=False, **content)


def checked_target(path: Path) -> Path:
    """Returns the file to write, unless it holds other arrays or is read-only."""
    target = file_io.checked_target(path, ".npz")
    if zipfile.is_zipfile(path) and not file_io.zip_has(path, "header.npy"):
        raise FileExistsError(f"{path} exists, and holds no online learner. Choose another name.")
    file_io.check_writable(path)
    return target


def holds_regressor(header: dict[str, Any]) -> bool:
    return "coverage" in header["arguments"]


def read(path: Path) -> Stored:
    """Returns the header and the arrays, in today's format."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        header = json.loads(arrays.pop("header").tobytes())
        is_learner = header["format"] == formats.stamp("online")["format"]
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, KeyError, TypeError):
        is_learner = False
    if not is_learner:
        raise ValueError(f"{path} is damaged, or holds no online learner.")
    formats.upgrade("online", header, path)
    return header, arrays
