"""Finding labelled images in folders: class folders, and Tiny ImageNet's layout."""

import dataclasses
import os
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from keras_plastic._base.text import counted
from keras_plastic.data._account import Account, Reading, option
from keras_plastic.data._images import is_image
from keras_plastic.data._split_names import (
    choices_for,
    exact_split,
    hinted_split,
    looks_held_out,
    splits_among,
)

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
class Listing(Account):
    """What folders hold.

    Attributes:
        files: (split, path, class name) of each file that may be an image.
        tables: The CSV files that gave the classes, if folders did not.
        split_cells: The values in their columns of splits.
        unlabelled: The sources that gave no file a class, each with its `left_out`.
        held_out: Doubts that matter only for training.
        groupings: Why a new class may be a mere grouping, and whether that is for being a date.
    """

    files: list[File] = dataclasses.field(default_factory=list)
    tables: list[Path] = dataclasses.field(default_factory=list)
    split_cells: set[str] = dataclasses.field(default_factory=set)
    unlabelled: dict[Path, list[str]] = dataclasses.field(default_factory=dict)
    held_out: list[str] = dataclasses.field(default_factory=list)
    groupings: dict[str, bool] = dataclasses.field(default_factory=dict)

    def include(self, other: "Listing") -> None:
        for name, own in vars(self).items():
            (own.extend if isinstance(own, list) else own.update)(getattr(other, name))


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


def class_folders(root: Path, reading: Reading, known: Collection[str] = ()) -> Listing:
    folders, listing = [entry for entry in entries(root) if entry.is_dir()], Listing()
    roles = _roles(folders, reading, known, listing)
    rest = [folder for folder in folders if folder not in roles]
    if "train" not in roles.values() and rest:
        roles, rest = roles | {root: "train"}, []
    for folder, split in roles.items():
        inner = wrappers(folder, known)[-1] if folder != root else root
        classes = [entry for entry in entries(inner) if entry.is_dir() and entry not in roles]
        if split == "skip" or not classes:
            continue
        dated = all(is_date(entry.name) and entry.name not in known for entry in classes)
        below_dates = _classes_below_dates(inner) if dated else []
        listing.files += [(split, file, name) for _, file, name in below_dates] or [
            (split, file, _class_name(entry)) for entry in classes for file in files_below(entry)
        ]
        which = "the classes" if len(roles) == 1 and folder == root else f"the {split} classes"
        listing.notes.append(
            f"The folders in {inner}{', by date,' * bool(below_dates)} are {which}."
        )
        if below_dates:
            classes = sorted({p for _, file, c in below_dates for p in file.parents if p.name == c})
        if not reading.classes_from:
            _doubt_groupings(classes, known, listing)
    skipped = [folder for folder, split in roles.items() if split == "skip"]
    listing.notes += [f"{folder} is skipped, as asked." for folder in skipped]
    listing.left_out += [
        f"{folder}: no split has its {counted(len(files), 'file')}. {choices_for(folder.name)}"
        for folder in rest
        if (files := files_below(folder))
    ]
    placed = {*(file for _, file, _ in listing.files)}
    placed |= {file for folder in [*skipped, *rest] for file in files_below(folder)}
    problem = "not in a class folder"
    if roles and not listing.files:
        problem = "its split has no folders inside, so the images have no classes"
    listing.left_out += [f"{file}: {problem}" for file in files_below(root) if file not in placed]
    return listing


def subfolders(folder: Path) -> set[str]:
    """The names of those that could be classes."""
    inside = (entry for entry in entries(wrappers(folder)[-1]) if entry.is_dir())
    return {name for name in map(_class_name, inside) if not is_date(name)}


def _roles(
    folders: list[Path], reading: Reading, known: Collection[str], listing: Listing
) -> dict[Path, str]:
    """The folders that are splits, and not classes. "train" may be a class, beside "bus"."""
    names = [folder.name for folder in folders]
    if not (reading.splits or any(hinted_split(n) or looks_held_out(n) for n in names)):
        return {}
    inside = {folder: subfolders(folder) for folder in folders}
    alike = {f for f in folders if any(inside[f] & inside[o] for o in folders if o != f)}
    doubts: list[str] = []
    found = splits_among({f.name: inside[f] for f in folders}, reading, doubts)
    roles = {f: found[f.name] for f in folders if f.name in found and f.name not in known}
    nested = any(entry.is_dir() for folder in roles for entry in entries(folder))
    given = {folder: role for folder, role in roles.items() if reading.role(folder.name)}
    if len(roles) == len(folders) or ("train" in roles.values() and nested and len(roles) > 1):
        listing.doubts += doubts
        return roles
    for folder in folders:
        others = [other for other in folders if other != folder]
        mirrors = inside[folder] & {*names, *known} and hinted_split(folder.name)
        suspect = mirrors or folder in roles or looks_held_out(folder.name)
        if suspect and others and inside[folder] and not reading.role(folder.name):
            open_ = [f for f in others if f not in roles and not reading.role(f.name)]
            aside = [f for f in open_ if looks_held_out(f.name) or (f in alike and others == [f])]
            advice = choices_for([*aside, folder][0].name)
            message = (
                f"{folder} can be read as a split with the classes {sorted(inside[folder])[:3]}, "
                f"or as one class beside {others[0].name!r}. {advice}"
            )
            if aside or inside[folder] & {*names, *known}:
                raise ValueError(message)
            listing.doubts.append(f"{message} It is read as a class.")
    return given


def _doubt_groupings(classes: list[Path], known: Collection[str], listing: Listing) -> None:
    below = {
        folder: {_class_name(e) for e in entries(folder) if e.is_dir() and not is_date(e.name)}
        for folder in classes
        if _class_name(folder) not in known
    }
    for folder, inner in below.items():
        twice = len(inner) > 1 and len({f.name for f in below if below[f] == inner}) > 1
        if is_date(folder.name):
            reason = "are dates"
        elif (twice and not any(map(exact_split, inner))) or inner & {*known}:
            reason = f"seem to hold classes themselves, such as {min(inner & {*known} or inner)!r}"
        else:
            continue
        doubt = (
            f"The folders in {folder.parent}, such as {folder.name!r}, {reason}. If they are the "
            f"classes, pass {option('classes_from', 'folders')}; if not, pass the inner folders."
        )
        listing.groupings[doubt] = is_date(folder.name)
        return


def files_of(source: Path) -> list[Path]:
    return files_below(source) if source.is_dir() else [source]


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
    return Listing([f"{root} is Tiny ImageNet, and its val/ is the test split."], files=files)
