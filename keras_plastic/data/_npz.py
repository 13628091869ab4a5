"""NumPy's `.npz` archives."""

import dataclasses
import re
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from keras_plastic._base.example_arrays import label_vector
from keras_plastic._base.types import Array
from keras_plastic.data._account import Account, Reading
from keras_plastic.data._arrays import Source, array_source
from keras_plastic.data._dataset import SPLITS
from keras_plastic.data._split_names import choices_for, exact_split, looks_held_out

_PAIRS = {"x": "y", "images": "labels"}
_FIRST = ["train", "val", "valid", "validation", "test", ""]
"""Where several pairs could be one split, those with these suffixes win, in this order."""


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file:
            zipfile.ZipFile(file).close()  # anything else NumPy would take for a pickle
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                return dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a whole .npz file of plain arrays: {error}") from None


def array_pairs(path: Path, names: Collection[str], reading: Reading) -> dict[str, tuple[str, str]]:
    """By split, the names of its inputs and of its labels."""
    parts = {
        (word, suffix.lower()): (name, suffix) for name in names for word, suffix in _parted(name)
    }
    if unknown := set(reading.splits) - {suffix for _, suffix in parts.values()}:
        raise ValueError(f"`splits` names {min(unknown)!r}, and {path} has no x_{min(unknown)}.")
    pairs: dict[str, tuple[str, str]] = {}
    for key in dict.fromkeys([*_FIRST, *(key for _, key in parts)]):
        for inputs, labels in (pair for pair in _PAIRS.items() if (pair[0], key) in parts):
            x, suffix = parts[inputs, key]
            split = reading.role(suffix) or (exact_split(suffix) if suffix else "train")
            if split in pairs and reading.role(suffix):
                raise ValueError(f"{path} has two {split} splits: {pairs[split][0]} and {x}.")
            if split in SPLITS and split not in pairs and (labels, key) in parts:
                pairs[split] = x, parts[labels, key][0]
    return pairs


def _parted(name: str) -> list[tuple[str, str]]:
    """[("x", "test")] for x_test, Xtest or test_x; empty for another kind of name."""
    for word in (*_PAIRS, *_PAIRS.values()):
        found = re.fullmatch(rf"{word}(_?)(.*)", name, re.IGNORECASE)
        found = found or re.fullmatch(rf"(?=.*?(_?){word}$)(.*?)_?{word}", name, re.IGNORECASE)
        if found and (
            found[1] or not found[2] or exact_split(found[2]) or looks_held_out(found[2])
        ):
            return [(word, found[2])]
    return []


def read_npz(path: Path, reading: Reading, *, regression: bool = False) -> Source:
    """x.NAME or x_train.NAME is one of several inputs."""
    reading.refuse(path, but=["splits", *["relabel"] * (not regression)])
    arrays: dict[str, Any] = read_arrays(path)
    stored = list(arrays)
    for key in stored:
        group, _, name = key.partition(".")
        if name and group not in stored:
            arrays.setdefault(group, {})[name] = arrays.pop(key)
    splits = array_pairs(path, arrays, reading)
    for name, (word, suffix) in ((key, part) for key in arrays for part in _parted(key)):
        usual = word in _PAIRS and suffix.lower() in _FIRST and not reading.role(suffix)
        if usual and (exact_split(suffix) or "train") not in splits:
            labels = "_".join(filter(None, [_PAIRS[word], suffix][:: 1 if word == "x" else -1]))
            raise ValueError(f"{path} has the array {name} but not {labels}.")
    if "train" not in splits:
        raise ValueError(
            f"{path} must hold the arrays x and y, or x_train and y_train. "
            f"It holds: {', '.join(stored) or 'nothing'}"
        )
    account, pairs = Account(), {}
    for split in filter(splits.__contains__, SPLITS):
        x, y = splits[split]
        pairs[split] = arrays.pop(x), arrays.pop(y)
        account.notes.append(f"{x} and {y} are the {split} split.")
    names = _class_names(arrays, path)
    for name, array in arrays.items():
        suffix = "".join(suffix for _, suffix in _parted(name))
        if reading.role(suffix) == "skip" or (np.size(array) == 1 and not isinstance(array, dict)):
            account.notes.append(f"The array {name} is not used.")
        else:
            advice = f" {choices_for(suffix)}" if suffix else ""
            account.left_out.append(f"the array {name}: no split takes it.{advice}")
    if not regression and names is None:
        found = [np.unique(label_vector(y, split)) for split, (_, y) in pairs.items()]
        account.doubts += reading.doubts_about({str(label) for own in found for label in own})
    if not regression:
        pairs = {split: _relabelled(*pair, reading, account) for split, pair in pairs.items()}
    source = array_source(pairs, names, regression=regression)
    return dataclasses.replace(source, account=account)


def _class_names(arrays: dict[str, Any], path: Path) -> list[str] | None:
    """It takes them out of `arrays`."""
    if not (key := next((key for key in arrays if key.lower() == "class_names"), None)):
        return None
    names = np.asarray(arrays.pop(key))
    names = names.ravel() if names.ndim == 2 and 1 in names.shape else names
    if names.ndim != 1:
        raise ValueError(
            f"{key} in {path} must list the classes. Found: {key}={names.tolist()!r:.60}"
        )
    try:
        return [name.decode() if isinstance(name, bytes) else str(name) for name in names.tolist()]
    except UnicodeDecodeError:
        raise ValueError(f"{key} in {path} holds bytes that are not UTF-8.") from None


def _relabelled(x: Any, y: Array, reading: Reading, account: Account) -> tuple[Any, Array]:
    if not reading.relabel:
        return x, y
    y = label_vector(y, "stored")
    if y.dtype.kind != "U" or isinstance(x, dict) or len(x) != len(y):
        raise ValueError("`relabel` needs one array of inputs, and a name as the label of each.")
    y = np.array([*map(reading.label, y.tolist())])
    if missing := int(np.sum(y == "")):
        account.notes.append(f"{missing:,} without a label: skip, as asked.")
    return x[y != ""], y[y != ""]
