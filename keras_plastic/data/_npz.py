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
from keras_plastic.data._account import Account
from keras_plastic.data._arrays import Source, array_source
from keras_plastic.data._dataset import SPLITS
from keras_plastic.data._options import ReadOptions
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


def array_pairs(
    path: Path, names: Collection[str], options: ReadOptions
) -> dict[str, tuple[str, str]]:
    """Returns, for each split, the names of the arrays with its inputs and its labels."""
    arrays: dict[tuple[str, str], tuple[str, str]] = {}
    for name in names:
        word, suffix = _word_and_suffix(name)
        if word:
            arrays[word, suffix.lower()] = (name, suffix)
    unknown = set(options.splits) - {suffix for _, suffix in arrays.values()}
    if unknown:
        raise ValueError(f"`splits` names {min(unknown)!r}, and {path} has no x_{min(unknown)}.")
    pairs: dict[str, tuple[str, str]] = {}
    for key in dict.fromkeys(_FIRST + [key for _, key in arrays]):
        for input_word, label_word in _PAIRS.items():
            if (input_word, key) not in arrays:
                continue
            inputs, suffix = arrays[input_word, key]
            split = options.role(suffix) or (exact_split(suffix) if suffix else "train")
            if split in pairs and options.role(suffix):
                raise ValueError(f"{path} has two {split} splits: {pairs[split][0]} and {inputs}.")
            if split in SPLITS and split not in pairs and (label_word, key) in arrays:
                pairs[split] = (inputs, arrays[label_word, key][0])
    return pairs


def _word_and_suffix(name: str) -> tuple[str, str]:
    """Returns ("x", "test") for x_test, Xtest or test_x, and ("", "") for another kind of name."""
    for word in (*_PAIRS, *_PAIRS.values()):
        word_first = re.fullmatch(rf"{word}(_?)(.*)", name, re.IGNORECASE)
        word_last = re.fullmatch(rf"(?=.*?(_?){word}$)(.*?)_?{word}", name, re.IGNORECASE)
        match = word_first or word_last
        if match:
            underscore, suffix = match.groups()
            # Without an underscore, "xmas" is not the inputs of a split "mas".
            if underscore or not suffix or exact_split(suffix) or looks_held_out(suffix):
                return word, suffix
    return "", ""


def read_npz(path: Path, options: ReadOptions, *, regression: bool = False) -> Source:
    options.refuse(path, but=["splits"] if regression else ["splits", "relabel"])
    stored = read_arrays(path)
    arrays = _with_inputs_grouped(stored)
    splits = array_pairs(path, arrays, options)
    _refuse_inputs_without_labels(path, arrays, splits, options)
    if "train" not in splits:
        raise ValueError(
            f"{path} must hold the arrays x and y, or x_train and y_train. "
            f"It holds: {', '.join(stored) or 'nothing'}"
        )
    account = Account()
    pairs = {}
    for split in SPLITS:
        if split in splits:
            inputs, labels = splits[split]
            pairs[split] = (arrays.pop(inputs), arrays.pop(labels))
            account.notes.append(f"{inputs} and {labels} are the {split} split.")
    class_names = _class_names(arrays, path)
    for name, array in arrays.items():
        _, suffix = _word_and_suffix(name)
        if options.role(suffix) == "skip" or (np.size(array) == 1 and not isinstance(array, dict)):
            account.notes.append(f"The array {name} is not used.")
        else:
            advice = f" {choices_for(suffix)}" if suffix else ""
            account.left_out.append(f"the array {name}: no split takes it.{advice}")
    if not regression:
        if class_names is None:
            vectors = [np.unique(label_vector(y, split)) for split, (_, y) in pairs.items()]
            account.doubts += options.doubts_about({str(one) for y in vectors for one in y})
        pairs = {split: _relabelled(x, y, options, account) for split, (x, y) in pairs.items()}
    source = array_source(pairs, class_names, regression=regression)
    return dataclasses.replace(source, account=account)


def _with_inputs_grouped(stored: dict[str, Array]) -> dict[str, Any]:
    """Gathers x.NAME or x_train.NAME, each one of several inputs, into a dict."""
    arrays: dict[str, Any] = {}
    for key, array in stored.items():
        group, _, name = key.partition(".")
        if name and group not in stored:
            arrays.setdefault(group, {})[name] = array
        else:
            arrays[key] = array
    return arrays


def _refuse_inputs_without_labels(
    path: Path, names: Collection[str], splits: Collection[str], options: ReadOptions
) -> None:
    for name in names:
        word, suffix = _word_and_suffix(name)
        is_usual = word in _PAIRS and suffix.lower() in _FIRST and not options.role(suffix)
        if is_usual and (exact_split(suffix) or "train") not in splits:
            labels = f"y_{suffix}" if word == "x" else f"{suffix}_labels"
            raise ValueError(f"{path} has the array {name} but not {labels.strip('_')}.")


def _class_names(arrays: dict[str, Any], path: Path) -> list[str] | None:
    """Takes the class names out of `arrays`, if they are there."""
    key = next((key for key in arrays if key.lower() == "class_names"), None)
    if key is None:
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


def _relabelled(x: Any, y: Array, options: ReadOptions, account: Account) -> tuple[Any, Array]:
    if not options.relabel:
        return x, y
    y = label_vector(y, "stored")
    if y.dtype.kind != "U" or isinstance(x, dict) or len(x) != len(y):
        raise ValueError("`relabel` needs one array of inputs, and a name as the label of each.")
    y = np.array([options.label(name) for name in y.tolist()])
    missing = int(np.sum(y == ""))
    if missing:
        account.notes.append(f"{missing:,} without a label: skip, as asked.")
    return x[y != ""], y[y != ""]
