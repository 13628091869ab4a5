"""Finding labelled images in folders: class folders, and Tiny ImageNet's layout."""

import dataclasses
import os
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from keras_plastic.data._images import is_image

_SPLITS = {
    "train": "train",
    "training": "train",
    "trainset": "train",
    "dev": "validation",
    "eval": "validation",
    "val": "validation",
    "valset": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
    "testset": "test",
}
_CLUTTER = (
    *("__macosx", "icon\r", "@eadir", "#recycle", "#snapshot"),
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
)
_YEAR, _MONTH, _DAY = r"(19|20)\d\d", r"(0?[1-9]|1[0-2])", r"(0?[1-9]|[12]\d|3[01])"
_MONTH_NAME = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)"
)
_DATE = re.compile(
    rf"{_YEAR}|({_YEAR}[-_. ]{_MONTH}([-_. ]{_DAY})?|{_YEAR}(0[1-9]|1[0-2])[0-3]\d"
    rf"|{_DAY}[-_.]{_DAY}[-_.](19|20)?\d\d|{_YEAR}[-_ ]{_MONTH_NAME}"
    rf"|({_DAY}\.?[-_ ])?{_MONTH_NAME}([-_ ]{_DAY},?)?[-_ ]{_YEAR})([-_ ].*)?",
    re.IGNORECASE,
)
_IN_A_YEAR = re.compile(f"{_DAY}|{_MONTH_NAME}", re.IGNORECASE)
File = tuple[str, Path, str]


@dataclasses.dataclass
class Listing:
    """What a folder holds.

    Attributes:
        files: (split, path, class name) of each file that may be an image.
        skipped: A line for each file or row that has no class.
        tables: The CSV files that gave the classes, if folders did not.
    """

    files: list[File]
    skipped: list[str] = dataclasses.field(default_factory=list)
    tables: list[Path] = dataclasses.field(default_factory=list)


def entries(folder: Path) -> list[Path]:
    """What is in `folder`, sorted, without hidden files and operating systems' clutter."""
    return sorted(
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and entry.name.lower() not in _CLUTTER
    )


def is_date(name: str) -> bool:
    """Such as "2024", "2024-05", "20240517", "17.05.24", "May 17, 2024" or "2024-05-17 Rome"."""
    return bool(_DATE.fullmatch(name))


def wrappers(folder: Path, known: Collection[str] = ()) -> list[Path]:
    """`folder`, and the extra roots inside it that unpacking an archive leaves, outermost first.

    A lone folder is a class instead if it holds images, directly or by date, or if it is `known`.
    """
    inside = entries(folder)
    folders = [entry for entry in inside if entry.is_dir()]
    if len(folders) != 1 or any(map(is_image, inside)):
        return [folder]
    (inner,) = folders
    doubled = inner.name == folder.resolve().name
    classes = [entry for entry in entries(inner) if entry.is_dir() and not is_date(entry.name)]
    is_root = doubled and len(classes) > 1  # even with a stray image beside them
    if (not is_root and _holds_images(inner, by_date=not doubled)) or _class_name(inner) in known:
        return [folder]
    return (
        [folder]
        if folder.resolve().is_relative_to(inner.resolve())
        else [folder, *wrappers(inner, known)]
    )


def _holds_images(folder: Path, *, by_date: bool) -> bool:
    inside = entries(folder)
    if any(map(is_image, inside)):
        return True
    folders = [entry for entry in inside if entry.is_dir()]
    dated = by_date and bool(folders) and all(is_date(entry.name) for entry in folders)
    return dated and not _classes_below_dates(folder)


def _classes_below_dates(root: Path) -> list[File]:
    """For `2024/05/cat/a.jpg`. Empty unless every image is in a folder that is not a date."""
    files = []
    for file in files_below(root):
        parts = file.relative_to(root).parts[:-1]
        names = [part for part in parts if not (is_date(part) or re.fullmatch(_IN_A_YEAR, part))]
        if names and is_date(parts[0]):
            files.append(("train", file, unicodedata.normalize("NFC", names[0])))
        elif is_image(file):
            return []
    return files


def _class_name(folder: Path) -> str:
    return unicodedata.normalize("NFC", folder.name)


def split_of(name: str) -> str:
    """The split that a name such as "val", "training_set" or "seg_test" stands for, or ""."""
    words = re.findall("[a-z]+", name.lower())
    return next((_SPLITS[word] for word in words if word in _SPLITS), "")


def class_folders(root: Path, known: Collection[str] = ()) -> Listing:
    splits = {entry: split_of(entry.name) for entry in entries(root) if entry.is_dir()}
    named = [folder for folder, split in splits.items() if split]
    nested = any(entry.is_dir() for folder in named for entry in entries(folder))
    only_splits = len(named) == len(splits)
    if "train" not in splits.values() or not (only_splits or (nested and len(named) > 1)):
        splits = {root: "train"}  # "train" may be a class, beside "bus"
    elif not nested:
        problem = "it is a split with no folders inside, so its images have no classes"
        return Listing([], [f"{folder}: {problem}" for folder in named])
    files: list[File] = []
    for folder, split in splits.items():
        inner = wrappers(folder, known)[-1] if folder != root else root
        classes = [entry for entry in entries(inner) if split and entry.is_dir()]
        dated = all(is_date(entry.name) and entry.name not in known for entry in classes)
        below_dates = _classes_below_dates(inner) if classes and dated else []
        files += [(split, file, name) for _, file, name in below_dates] or [
            (split, file, _class_name(entry)) for entry in classes for file in files_below(entry)
        ]
    labelled = {file for _, file, _ in files}
    others = [file for file in files_below(root) if file not in labelled]
    return Listing(files, [f"{file}: not in a class folder" for file in others])


def files_below(folder: Path, above: frozenset[str] = frozenset()) -> list[Path]:
    real = os.path.realpath(folder)
    if real in above:  # a link back up
        return []
    return [
        file
        for entry in entries(folder)
        for file in (files_below(entry, above | {real}) if entry.is_dir() else [entry])
    ]


def tiny_imagenet(root: Path) -> Listing:
    """Its test images have no labels, so `val/` is the test split."""
    classes = (root / "wnids.txt").read_text(encoding="utf-8-sig").split()
    files = [
        ("train", file, name)
        for name in classes
        for file in files_below(root / "train" / name)
        if file.suffix != ".txt"
    ]
    annotations = root / "val" / "val_annotations.txt"
    if any((root / "val" / name).is_dir() for name in classes):  # often sorted into class folders
        found = {file.name: file for file in files_below(root / "val")}
    else:
        found = {}
    for number, line in enumerate(annotations.read_text(encoding="utf-8-sig").splitlines(), 1):
        if not (fields := line.split()):
            continue
        if len(fields) < 2 or fields[1] not in classes:
            raise ValueError(
                f"Line {number} of {annotations} names no class of wnids.txt: {line!r}"
            )
        name = Path(fields[0]).name
        files.append(("test", found.get(name, root / "val" / "images" / name), fields[1]))
    return Listing(files)
