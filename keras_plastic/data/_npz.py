"""NumPy's `.npz` archives."""

import dataclasses
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from keras_plastic._base._examples import label_vector
from keras_plastic._base._types import Array
from keras_plastic.data._account import Account, Reading, option
from keras_plastic.data._arrays import array_source
from keras_plastic.data._split_names import exact_split, looks_held_out
from keras_plastic.data._splits import Source

_SIDES = {"x": "x|images", "y": "y|labels"}


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file:
            zipfile.ZipFile(file).close()  # anything else NumPy would take for a pickle
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                return dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a whole .npz file of plain arrays: {error}") from None


def array_names(names: list[str], reading: Reading) -> dict[str, dict[str, str]]:
    """By split, the name of its "x" and of its "y". x_train comes before x, and x before images."""
    found: dict[str, dict[str, str]] = {}
    for name in sorted(names, key=lambda n: (n.lower() in ("x", "y", "images", "labels"), len(n))):
        side, rest = _parted(name)
        split = reading.role(rest) or (exact_split(rest) if rest else "train")
        if side and split in ("train", "validation", "test"):
            own = found.setdefault(split, {})
            if all(_parted(other)[1].lower() == rest.lower() for other in own.values()):
                own.setdefault(side, name)
    return found


def _parted(name: str) -> tuple[str, str]:
    """("x", "test") for x_test, Xtest or test_images; ("", "") for another kind of name."""
    for side, pattern in _SIDES.items():
        found = re.fullmatch(rf"(?:{pattern})_?(.*)|(.*?)_?(?:{pattern})", name, re.IGNORECASE)
        rest = (found[1] or found[2] or "") if found else ""
        if found and ("_" in name or not rest or exact_split(rest) or looks_held_out(rest)):
            return side, rest
    return "", ""


def read_npz(path: Path, reading: Reading, *, regression: bool = False) -> Source:
    """x.NAME or x_train.NAME is one of several inputs."""
    reading.refuse(path, but=["splits", *["relabel"] * (not regression)])
    arrays: dict[str, Any] = read_arrays(path)
    stored = list(arrays)
    for key in stored:
        group, _, name = key.partition(".")
        if name and group not in stored:
            arrays.setdefault(group, {})[name] = arrays.pop(key)
    if unknown := set(reading.splits) - {_parted(name)[1] for name in arrays}:
        raise ValueError(f"`splits` names {min(unknown)!r}, and {path} has no x_{min(unknown)}.")
    splits = {s: own for s, own in array_names(list(arrays), reading).items() if "x" in own}
    if "train" not in splits:
        raise ValueError(
            f"{path} must hold the arrays x and y, or x_train and y_train. "
            f"It holds: {', '.join(stored) or 'nothing'}"
        )
    account, pairs = Account(), {}
    for split, own in sorted(splits.items(), key=lambda item: item[0] != "train"):
        if "y" not in own:
            labels = re.sub("(?i)images", "labels", own["x"]).replace("x", "y").replace("X", "y")
            raise ValueError(f"{path} has the array {own['x']} but not {labels}.")
        pairs[split] = arrays.pop(own["x"]), arrays.pop(own["y"])
        account.notes.append(f"{own['x']} and {own['y']} are the {split} split.")
    names = _class_names(arrays, path)
    for name, array in arrays.items():
        side, rest = _parted(name)
        if reading.role(rest) == "skip" or (np.size(array) == 1 and not isinstance(array, dict)):
            account.notes.append(f"The array {name} is not used.")
        else:
            hint = f" For a split, pass {option('splits', {rest: 'test'})}, or 'skip'."
            account.left_out.append(
                f"the array {name}: no split takes it." + hint * bool(side and rest)
            )
    if not regression:
        pairs = {split: _relabelled(*pair, reading, account) for split, pair in pairs.items()}
    source = array_source(pairs, names, regression=regression)
    account.doubts += reading.doubts_about(source.class_names) if names is None else []
    return dataclasses.replace(source, account=account)


def _class_names(arrays: dict[str, Any], path: Path) -> list[str] | None:
    """It takes them out of `arrays`."""
    if not (key := next((key for key in arrays if key.lower() == "class_names"), None)):
        return None
    names = arrays.pop(key)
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
