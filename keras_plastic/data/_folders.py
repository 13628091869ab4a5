"""Finding labelled images in folders: class folders, and Tiny ImageNet's layout."""

import dataclasses
import os
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from keras_plastic._base.text import counted
from keras_plastic.data._account import Account
from keras_plastic.data._images import is_image
from keras_plastic.data._options import ReadOptions, option
from keras_plastic.data._split_names import (
    choices_for,
    exact_split,
    hinted_split,
    looks_held_out,
    splits_among,
)

_CLUTTER = {
    "#recycle",
    "#snapshot",
    "$recycle.bin",
    "@eadir",
    "__macosx",
    "desktop.ini",
    "ehthumbs.db",
    "icon\r",
    "system volume information",
    "thumbs.db",
}
_YEAR = r"(19|20)\d\d"
_MONTH = r"(0?[1-9]|1[0-2])"
_DAY = r"(0?[1-9]|[12]\d|3[01])"
_MONTH_NAME = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)"
)
_DATE_FORMS = (
    rf"{_YEAR}[-_. ]{_MONTH}([-_. ]{_DAY})?",  # 2024-05, 2024-05-17
    rf"{_YEAR}(0[1-9]|1[0-2])[0-3]\d",  # 20240517
    rf"{_DAY}[-_.]{_DAY}[-_.](19|20)?\d\d",  # 17.05.24
    rf"{_YEAR}[-_ ]{_MONTH_NAME}",  # 2024 May
    rf"({_DAY}\.?[-_ ])?{_MONTH_NAME}([-_ ]{_DAY},?)?[-_ ]{_YEAR}",  # May 17, 2024
)
_DATE = re.compile(rf"{_YEAR}|({'|'.join(_DATE_FORMS)})([-_ ].*)?", re.IGNORECASE)
_PART_OF_A_YEAR = re.compile(f"{_DAY}|{_MONTH_NAME}", re.IGNORECASE)


Label = str | tuple[str, ...]
"""One name, or the label set that a table or the user has given a file."""


class LabelledFile(NamedTuple):
    split: str
    path: Path
    label: Label

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label


@dataclasses.dataclass
class Listing(Account):
    """The files that folders hold, with the account of how they got their splits and classes.

    Attributes:
        files: Each file that may be an image.
        tables: The tables that gave the classes, if folders did not.
        split_cells: The values in their columns of splits.
        unlabelled: The sources that gave no file a class, each with its `left_out`.
        training_doubts: Doubts that matter only if the files are trained on.
        groupings: Why a new class may be a mere grouping, and whether that is for being a date.
    """

    files: list[LabelledFile] = dataclasses.field(default_factory=list)
    tables: list[Path] = dataclasses.field(default_factory=list)
    split_cells: set[str] = dataclasses.field(default_factory=set)
    unlabelled: dict[Path, list[str]] = dataclasses.field(default_factory=dict)
    training_doubts: list[str] = dataclasses.field(default_factory=list)
    groupings: dict[str, bool] = dataclasses.field(default_factory=dict)

    def include(self, other: "Listing") -> None:
        for name, collection in vars(self).items():
            if isinstance(collection, list):
                collection.extend(getattr(other, name))
            else:
                collection.update(getattr(other, name))


def entries(folder: Path) -> list[Path]:
    """Returns what is in `folder`, sorted, without hidden files and operating systems' clutter."""
    return sorted(
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and entry.name.lower() not in _CLUTTER
    )


def folders_in(folder: Path) -> list[Path]:
    return [entry for entry in entries(folder) if entry.is_dir()]


def files_of(source: Path) -> list[Path]:
    return files_below(source) if source.is_dir() else [source]


def files_below(folder: Path, above: frozenset[str] = frozenset()) -> list[Path]:
    real = os.path.realpath(folder)
    if real in above:  # a link back up
        return []
    files = []
    for entry in entries(folder):
        files += files_below(entry, above | {real}) if entry.is_dir() else [entry]
    return files


def is_date(name: str) -> bool:
    """Whether a folder is named by a year or a date, which words may follow."""
    return bool(_DATE.fullmatch(name))


def _class_name(folder: Path) -> str:
    return unicodedata.normalize("NFC", folder.name)


def wrappers(folder: Path, known: Collection[str] = ()) -> list[Path]:
    """Returns `folder`, and the extra roots that unpacking left in it, outermost first.

    A lone folder is a class instead if it holds images, directly or by date, or if it is `known`.
    """
    folders = folders_in(folder)
    if len(folders) != 1 or any(map(is_image, entries(folder))):
        return [folder]
    (inner,) = folders
    is_doubled = inner.name == folder.resolve().name
    classes = [entry for entry in folders_in(inner) if not is_date(entry.name)]
    is_root = is_doubled and len(classes) > 1  # even with a stray image beside them
    is_class = not is_root and _holds_images(inner, by_date=not is_doubled)
    links_back_up = folder.resolve().is_relative_to(inner.resolve())
    if is_class or _class_name(inner) in known or links_back_up:
        return [folder]
    return [folder, *wrappers(inner, known)]


def _holds_images(folder: Path, *, by_date: bool) -> bool:
    if any(map(is_image, entries(folder))):
        return True
    folders = folders_in(folder)
    is_dated = by_date and bool(folders) and all(is_date(entry.name) for entry in folders)
    return is_dated and not _classes_below_dates(folder)


def _classes_below_dates(root: Path) -> dict[Path, str]:
    """Returns each file's class in a layout like `2024/05/cat/a.jpg`, and otherwise none."""
    classes = {}
    for file in files_below(root):
        parts = file.relative_to(root).parts[:-1]
        names = [part for part in parts if not (is_date(part) or _PART_OF_A_YEAR.fullmatch(part))]
        if names and is_date(parts[0]):
            classes[file] = unicodedata.normalize("NFC", names[0])
        elif is_image(file):
            return {}
    return classes


def class_names_in(folder: Path) -> set[str]:
    """Returns the names of its folders that could be classes."""
    names = {_class_name(entry) for entry in folders_in(wrappers(folder)[-1])}
    return {name for name in names if not is_date(name)}


def class_folders(root: Path, options: ReadOptions, known: Collection[str] = ()) -> Listing:
    """Lists a folder of class folders, or of split folders that hold such."""
    listing = Listing()
    folders = folders_in(root)
    roles = _split_folders(folders, options, known, listing)
    strays = [folder for folder in folders if folder not in roles]
    if strays and "train" not in roles.values():
        roles[root] = "train"  # the folders that are no splits are the training classes
        strays = []
    skipped = [folder for folder, split in roles.items() if split == "skip"]
    for folder, split in roles.items():
        inner = root if folder == root else wrappers(folder, known)[-1]
        classes = [entry for entry in folders_in(inner) if entry not in roles]
        if classes and split != "skip":
            title = "the classes" if list(roles) == [root] else f"the {split} classes"
            classes = _list_classes(inner, classes, split, title, known, listing)
            if not options.classes_from:
                _doubt_groupings(classes, known, listing)

    listing.notes += [f"{folder} is skipped, as asked." for folder in skipped]
    for folder in strays:
        count = len(files_below(folder))
        if count:
            listing.left_out.append(
                f"{folder}: no split has its {counted(count, 'file')}. {choices_for(folder.name)}"
            )
    accounted = {file.path for file in listing.files}
    accounted |= {file for folder in skipped + strays for file in files_below(folder)}
    problem = "not in a class folder"
    if roles and not listing.files:
        problem = "its split has no folders inside, so the images have no classes"
    listing.left_out += [
        f"{file}: {problem}" for file in files_below(root) if file not in accounted
    ]
    return listing


def _list_classes(
    parent: Path,
    folders: list[Path],
    split: str,
    title: str,
    known: Collection[str],
    listing: Listing,
) -> list[Path]:
    """Adds one split's files to the listing, and returns the folders that named their classes."""
    are_dates = all(is_date(folder.name) and folder.name not in known for folder in folders)
    below_dates = _classes_below_dates(parent) if are_dates else {}
    if below_dates:
        listing.notes.append(f"The folders in {parent}, by date, are {title}.")
        listing.files += [LabelledFile(split, file, name) for file, name in below_dates.items()]
        return sorted(
            {up for file, name in below_dates.items() for up in file.parents if up.name == name}
        )
    listing.notes.append(f"The folders in {parent} are {title}.")
    for folder in folders:
        name = _class_name(folder)
        listing.files += [LabelledFile(split, file, name) for file in files_below(folder)]
    return folders


def _split_folders(
    folders: list[Path], options: ReadOptions, known: Collection[str], listing: Listing
) -> dict[Path, str]:
    """Returns the folders that are splits. "train" may also be a class, beside "bus"."""
    names = [folder.name for folder in folders]
    if not options.splits and not any(hinted_split(n) or looks_held_out(n) for n in names):
        return {}
    contents = {folder: class_names_in(folder) for folder in folders}
    doubts: list[str] = []
    by_name = splits_among({folder.name: contents[folder] for folder in folders}, options, doubts)
    roles = {f: by_name[f.name] for f in folders if f.name in by_name and f.name not in known}
    has_train_and_more = "train" in roles.values() and len(roles) > 1
    if len(roles) == len(folders) or (has_train_and_more and any(map(folders_in, roles))):
        listing.doubts += doubts
        return roles
    for folder in folders:
        if contents[folder] and len(folders) > 1 and not options.role(folder.name):
            _question_lone_split(folder, contents, roles, options, known, listing)
    return {folder: role for folder, role in roles.items() if options.role(folder.name)}


def _question_lone_split(
    folder: Path,
    contents: dict[Path, set[str]],
    roles: dict[Path, str],
    options: ReadOptions,
    known: Collection[str],
    listing: Listing,
) -> None:
    """Doubts a folder with a split's name among classes. Refuses it if a wrong guess leaks."""
    class_names = {other.name for other in contents} | set(known)
    holds_the_classes = bool(contents[folder] & class_names)
    is_suspect = folder in roles or looks_held_out(folder.name)
    if not is_suspect and not (holds_the_classes and hinted_split(folder.name)):
        return
    others = [other for other in contents if other != folder]
    set_aside = [
        other
        for other in others
        if other not in roles
        and not options.role(other.name)
        and (
            looks_held_out(other.name) or (len(others) == 1 and contents[other] & contents[folder])
        )
    ]
    to_ask_about = set_aside[0] if set_aside else folder
    message = (
        f"{folder} can be read as a split with the classes {sorted(contents[folder])[:3]}, or as "
        f"one class beside {others[0].name!r}. {choices_for(to_ask_about.name)}"
    )
    if set_aside or holds_the_classes:
        raise ValueError(message)
    listing.doubts.append(f"{message} It is read as a class.")


def _doubt_groupings(classes: list[Path], known: Collection[str], listing: Listing) -> None:
    """Notes the first new class that may only group others, as batch1/cat and batch2/cat do."""
    contents = {
        folder: {_class_name(entry) for entry in folders_in(folder) if not is_date(entry.name)}
        for folder in classes
        if _class_name(folder) not in known
    }
    for folder, inner in contents.items():
        alike = {other.name for other in contents if contents[other] == inner}
        is_repeated = len(inner) > 1 and len(alike) > 1 and not any(map(exact_split, inner))
        known_inside = inner & set(known)
        if is_date(folder.name):
            reason = "are dates"
        elif is_repeated or known_inside:
            reason = f"seem to hold classes themselves, such as {min(known_inside or inner)!r}"
        else:
            continue
        doubt = (
            f"The folders in {folder.parent}, such as {folder.name!r}, {reason}. If they are the "
            f"classes, pass {option('classes_from', 'folders')}; if not, pass the inner folders."
        )
        listing.groupings[doubt] = is_date(folder.name)
        return


def tiny_imagenet(root: Path) -> Listing:
    """Lists Tiny ImageNet. Its test images have no labels, so `val/` is the test split."""
    classes = (root / "wnids.txt").read_text(encoding="utf-8-sig").split()
    files = [
        LabelledFile("train", file, name)
        for name in classes
        for file in files_below(root / "train" / name)
        if file.suffix != ".txt"
    ]
    sorted_copies = {}
    if any((root / "val" / name).is_dir() for name in classes):  # often sorted into class folders
        sorted_copies = {file.name: file for file in files_below(root / "val")}
    annotations = root / "val" / "val_annotations.txt"
    for number, line in enumerate(annotations.read_text(encoding="utf-8-sig").splitlines(), 1):
        fields = line.split()
        if not fields:
            continue
        if len(fields) < 2 or fields[1] not in classes:
            raise ValueError(
                f"Line {number} of {annotations} names no class of wnids.txt: {line!r}"
            )
        name = Path(fields[0]).name
        path = sorted_copies.get(name, root / "val" / "images" / name)
        files.append(LabelledFile("test", path, fields[1]))
    note = f"{root} is Tiny ImageNet, and its val/ is the test split."
    return Listing(notes=[note], files=files)
