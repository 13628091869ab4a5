"""The arguments of `diagnose`, from what the command is given."""

import runpy
import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.seeds import generator
from keras_plastic._base.text import listing, printable
from keras_plastic._base.types import Array
from keras_plastic._diagnose import loss_name
from keras_plastic._keras import models
from keras_plastic._keras.batches import ArrayDataset
from keras_plastic._keras.inputs import input_profile, takes_whole_numbers
from keras_plastic._keras.optimizers import as_optimizer, new_optimizer
from keras_plastic.data import load
from keras_plastic.data.internal import ReadOptions, array_pairs, read_arrays, stored_inputs

_RANGES = {"unit": (0, 1), "raw": (0, 255), "signed": (-1, 1)}
_MOST_BYTES = 2**30


def read_model(path: str, imports: list[str]) -> keras.Model:
    """`imports` are Python files whose classes and functions the model may name."""
    for file in (path, *imports):
        if not Path(file).exists():
            raise FileNotFoundError(f"There is no file {file}.")
    known = {k: v for file in imports for k, v in runpy.run_path(file).items() if callable(v)}
    remedy = " If it has custom objects, name the file that defines them with --import."
    return models.read_model(Path(path), remedy=remedy, compile=True, custom_objects=known)


def chosen_optimizer(model: keras.Model, name: str | None, rate: float | None) -> Any:
    """Returns the `optimizer` for `diagnose`, which is None if neither flag is given."""
    if rate is None:
        return name
    rate = checks.number("learning_rate", rate, minimum=1e-12)
    return new_optimizer(as_optimizer(name, model), learning_rate=rate)


def read_data(
    source: str, model: keras.Model, pixels: str | None, loss: str | None, options: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """Returns `x`, `y` and perhaps `sample_weight`, and notes on how they were read."""
    if source.lower().endswith(".npz"):
        data, notes = _from_npz(Path(source), model, ReadOptions(**options))
    else:
        loss = loss_name(loss or getattr(model, "loss", None))
        data, notes = _from_data_set(source, model, loss, options)
    parts = keras.tree.flatten(data["x"])
    for place, part in enumerate(parts):
        if part.dtype != np.uint8 or takes_whole_numbers(model, part.shape[1:], place):
            continue
        if part.ndim > 2 or pixels:
            usual = "raw" if input_profile(model, part.shape[1:], place).wants_raw else "unit"
            low, high = _RANGES[pixels or usual]
            parts[place] = part * np.float32((high - low) / 255) + low
            note = f"Pixels range from {low} to {high}. If the model expects others, use --pixels."
        else:
            note = "Rows of uint8 are not scaled. If they are flattened images, use --pixels."
        if note not in notes:
            notes.append(note)
    return data | {"x": keras.tree.pack_sequence_as(data["x"], parts)}, notes


def with_validation(data: dict[str, Any]) -> dict[str, Any]:
    """Returns the data, of which a random fifth has become `validation_data`."""
    examples = ArrayDataset.read(**data, most=sys.maxsize)
    count = len(examples) // 5
    if not count:
        raise ValueError(f"Ranking remedies takes 5 examples or more. Received: {len(examples)}")
    return vars(examples[count:]) | {"validation_data": tuple(vars(examples[:count]).values())}


def _from_npz(
    path: Path, model: keras.Model, reading: ReadOptions
) -> tuple[dict[str, Any], list[str]]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    reading.refuse(path, but=["splits"])
    arrays, used = read_arrays(path), ["sample_weight"]
    pair = array_pairs(path, arrays, reading).get("train", ("x", "y"))
    train = {key: name for key, name in zip("xy", pair, strict=True) if name in arrays}
    train = {key: f"{key}_train" for key in "xy" if f"{key}_train" in arrays} | train
    data: dict[str, Any] = {"sample_weight": arrays.get("sample_weight")}
    for key, side in (("x", "input"), ("y", "output")):
        structure = getattr(model, side, None)
        names = _names(model, side, structure)
        if key in train and len(names) < 2:
            whole = arrays[train[key]]
            used.append(train[key])
            data[key] = {names[0]: whole} if isinstance(structure, dict) else whole
        elif names and set(names) <= set(arrays):
            named = {name: arrays[name] for name in names}
            used += names
            data[key] = named if isinstance(structure, dict) else _one_or_all(list(named.values()))
        else:
            wanted = f"the arrays {', '.join(names)}" if len(names) > 1 else f"the array {key}"
            raise ValueError(
                f"{path} must hold {wanted}. It holds: {', '.join(arrays) or 'nothing'}"
            )
    notes = [f"The arrays used: {', '.join(name for name in arrays if name in used)}."]
    unused = [name for name in arrays if name not in used]
    if unused:
        notes.append(f"Not used: {', '.join(unused)}.")
    return data, [printable(note) for note in notes]


def _names(model: keras.Model, side: str, structure: Any) -> list[str]:
    """Returns the names of the model's inputs or outputs, or none if it has no graph."""
    if isinstance(structure, dict):
        return list(structure)
    if side == "output":
        return list(getattr(model, "output_names", []))
    return [tensor.name for tensor in getattr(model, "inputs", [])]


def _one_or_all(arrays: list[Array]) -> Array | list[Array]:
    return arrays[0] if len(arrays) == 1 else arrays


def _from_data_set(
    source: str, model: keras.Model, loss: str, options: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    inputs = getattr(model, "inputs", [])
    if len(inputs) > 1:
        raise ValueError(
            f"The model has {len(inputs)} inputs, so the data must be an .npz file with the arrays "
            f"{', '.join(_names(model, 'input', model.input))} and y. Received: {source}"
        )
    shape = tuple(inputs[0].shape[1:]) if inputs else ()
    image = (*shape, 1) if len(shape) == 2 else shape
    if len(image) == 3 and image[2] in (1, 3):
        options = options | {
            "channels": image[2],
            "image_size": None if None in image else image[:2],
        }
    data = load(source, validation=0, **options)
    notes = [printable(note) for note in data.account.notes]
    names = listing(data.class_names, "classes")
    notes.append(f"The classes, in the order of the model's outputs: {names}.")
    if len(data.validation) + len(data.test):
        notes.append("Only the training split is used.")
    most = _MOST_BYTES // (4 * int(np.prod(data.input_shape)))
    rows = np.sort(generator(0, "examples").permutation(len(data.train))[:most])
    x, y = stored_inputs(data.train, rows), data.train.labels[rows]
    if len(shape) == 1 and x.ndim > 2:
        x = x.reshape(len(x), -1, 1)  # still an image; Keras drops the last axis
    width = model.outputs[0].shape[-1] if inputs else data.num_classes
    if width == 1 and data.num_classes == 2:
        return {"x": x, "y": y[:, None].astype("float32")}, notes
    counts = f"The model has {width} outputs, but {source} has {data.num_classes} classes."
    if data.num_classes > width:
        raise ValueError(counts)
    if data.num_classes < width:
        raise ValueError(
            f"{counts} It cannot be told which outputs they are. Pass an .npz file, whose `y` has "
            "the index of each example's output."
        )
    one_hot = loss and "sparse" not in loss
    return {"x": x, "y": np.eye(width, dtype="float32")[y] if one_hot else y}, notes
