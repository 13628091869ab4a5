"""Which image files folders hold, and whether folders or a table give their classes."""

import collections
import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

from keras_plastic._base.text import counted, printable
from keras_plastic.data import _folders
from keras_plastic.data._account import Reading, option
from keras_plastic.data._folders import Listing
from keras_plastic.data._images import SUFFIXES, is_image
from keras_plastic.data._label_table import LabelTable, is_table, text_of
from keras_plastic.data._split_names import (
    CONTAINER,
    FILLER,
    HELD_OUT,
    choices_for,
    hinted_split,
    looks_held_out,
    splits_among,
    words,
)

_NO_LABEL = ": no label in "
_ROWS = {"rows"}
"""What every table that lists images holds, as `splits_among` sees it."""


def list_images(
    sources: Sequence[Path],
    reading: Reading,
    known: Collection[str] = (),
    labels: Sequence[str] | None = None,
) -> Listing:
    """The one reader of folders and tables of labels.

    Args:
        sources: Several may be splits by their names, like the folders inside one.
        reading: The user's options.
        known: A folder with one of these names is that class.
        labels: For each source, the class of all its files.
    """
    names = [source.stem if source.is_file() else source.resolve().name for source in sources]
    whole, met, roles, found = Listing(), set(names), {}, set[str]()
    if len(sources) > 1 and not labels:
        inside = [_folders.subfolders(s) if s.is_dir() else _ROWS for s in sources]
        roles = splits_among(dict(zip(names, inside, strict=True)), reading, whole.doubts)
    for number, (source, name) in enumerate(zip(sources, names, strict=True)):
        if labels:
            part = Listing(
                files=[("train", file, labels[number]) for file in _folders.files_of(source)]
            )
        elif roles.get(name) == "skip":
            part = Listing(notes=[f"{source} is skipped, as asked."])
        elif len(sources) > 1 and name not in roles and looks_held_out(name):
            raise ValueError(f"{source} may be held out, or be for training. {choices_for(name)}")
        else:
            part = _one_source(source, reading, known)
            if not part.files and roles.get(name, "train") == "train":
                part.unlabelled[source] = part.left_out
        if part.files and roles.get(name):
            part.files = [(roles[name] if s == "train" else s, p, c) for s, p, c in part.files]
            part.notes.append(f"{source} is the {roles[name]} split.")
        found |= {label for _, _, label in part.files}
        met |= _settle(part, source, name, reading)
        whole.include(part)
    if unknown := [name for name in reading.splits if name not in met | whole.split_cells]:
        raise ValueError(
            f"`splits` names {unknown[0]!r}, and no folder, table or cell is called so."
        )
    whole.doubts += reading.doubts_about(found)
    used = {*(str(path) for _, path, _ in whole.files), *map(str, whole.tables)}
    whole.left_out = [line for line in whole.left_out if line.rpartition(_NO_LABEL)[0] not in used]
    return whole


def _settle(listing: Listing, source: Path, name: str, reading: Reading) -> set[str]:
    """Apply `splits` at any depth and `relabel`, and doubt what is trained on and looks held out.

    Returns the names that `splits` could have meant.
    """
    root, files = source if source.is_dir() else source.parent, []
    moved, doubted = collections.Counter[tuple[str, str]](), collections.Counter[str]()
    has_splits = any(split != "train" for split, _, _ in listing.files)
    for split, path, label in listing.files:
        places = [] if listing.split_cells else [name, *path.relative_to(root).parts[:-1]]
        for place in places:
            role, own_class = reading.role(place), has_splits and place == label
            if role == "skip" or (split == "train" and role in HELD_OUT and not own_class):
                split = role
                moved[place, role] += 1
        if split == "train":
            unsaid = (p for p in places if not (reading.role(p) or (has_splits and p == label)))
            doubted.update(filter(looks_held_out, unsaid))
        if not reading.label(label):
            moved[label, "skip"] += 1
        elif split != "skip":
            files.append((split, path, reading.label(label)))
    listing.files = files
    listing.notes += [
        f"{counted(count, 'file')} in {place!r}: {role}, as asked."
        for (place, role), count in moved.items()
    ]
    listing.held_out += [
        f"{place!r} looks held out, and {counted(count, 'file')} in it went to the training split. "
        + choices_for(place)
        for place, count in doubted.items()
    ]
    inside = _folders.files_below(root) if reading.splits else []
    parts = {part for file in inside for part in file.relative_to(root).parts[:-1]}
    return {unicodedata.normalize("NFC", part) for part in parts | {file.stem for file in inside}}


def _one_source(source: Path, reading: Reading, known: Collection[str]) -> Listing:
    if source.is_file():
        if reading.classes_from == "folders":
            raise ValueError(f"`classes_from='folders'` needs a folder, and {source} is a table.")
        table = LabelTable(source, _images_below(source.parent), reading)
        if not table.matches:
            raise ValueError(f"{source} names no image file in its folder or below it.")
        listing = _from_tables({table: ""}, source.parent)
        if listing.files and not any(split == "train" for split, _, _ in listing.files):
            listing.held_out.append(
                f"{source} has no training rows, so all its rows went to that split."
            )
            listing.files = [("train", path, name) for _, path, name in listing.files]
        return listing
    roots = _folders.wrappers(source, known)
    if (roots[-1] / "wnids.txt").is_file():
        return _folders.tiny_imagenet(roots[-1])
    inside = [entry for entry in _folders.entries(roots[-1]) if entry.is_dir()]
    lone = inside if len(inside) == 1 and inside[0].name not in known else []
    problem: ValueError | None = None
    try:
        by_folder = _folders.class_folders(roots[-1], reading, known)
    except ValueError as error:  # which matters only if no table gives the classes
        by_folder, problem = Listing(), error
    classes = {name for _, _, name in by_folder.files if not _folders.is_date(name)}
    classes.discard(roots[-1].resolve().name)  # a doubled root
    for root in [*roots, *lone] if reading.classes_from != "folders" else ():
        doubts: list[str] = []
        if tables := _label_tables(root, classes, reading, root in lone, doubts):
            listing = _from_tables(tables, root)
            listing.doubts += doubts
            return listing
    if problem or reading.classes_from == "table":
        raise problem or ValueError(f"No table in {source} lists its images in such a column.")
    return by_folder


def lists_images(source: Path) -> bool:
    """False only for a table in which no cell is an image's name, with or without its suffix."""
    if not is_table(source):
        return True
    suffixes = "|".join(map(re.escape, SUFFIXES))
    if re.search(rf"({suffixes})[\"\s]*([,;\t]|$)", text_of(source), re.I | re.M):
        return True
    images = _images_below(source.parent)
    return bool(images and LabelTable(source, images, Reading()).matches)


def _images_below(folder: Path) -> list[Path]:
    return list(filter(is_image, _folders.files_below(folder)))


def _label_tables(
    root: Path, classes: set[str], reading: Reading, in_a_class: bool, doubts: list[str]
) -> dict[LabelTable, str]:
    """With the split of each. Class folders yield only to "labels" that list most of the images."""
    paths = [p for p in _folders.entries(root) if is_table(p) and reading.role(p.stem) != "skip"]
    free = not reading.classes_from
    rivals = free and (len(classes) > 1 or bool(classes and in_a_class))
    paths = [path for path in paths if _is_called_labels(path) or not rivals]
    images = _images_below(root) if paths else []
    tables = [LabelTable(path, images, reading) for path in paths if images]
    tables = [table for table in tables if table.matches >= max(1, rivals * len(images) / 2)]
    roles = splits_among({table.path.stem: _ROWS for table in tables}, reading, doubts)
    if len(tables) > 1:
        tables = _chosen(tables, roles)
    for table, folder in ((table, name) for table in tables for name in classes if free):
        plain = re.fullmatch(rf"(all|raw|\d|{CONTAINER})+", "".join(words(folder)))
        if not (plain or hinted_split(folder) or _is_called_labels(table.path) or roles):
            message = (
                f"{root} can be read as the class {folder!r}, or with the classes in "
                f"{table.path.name}. Pass {option('classes_from', 'folders')}, or 'table'."
            )
            if not (heading := table.label_heading()):
                raise ValueError(message)
            doubts += [f"{message} The table is used."] * (heading in ("category", "target"))
    return {table: roles.get(table.path.stem, "") for table in tables}


def _is_called_labels(path: Path) -> bool:
    own = words(path.stem)
    joined = re.fullmatch(rf"{FILLER}(train|test|val)?labels?{FILLER}", "".join(own))
    return bool(joined or {"label", "labels", "labeled", "labelled"} & set(own))


def _chosen(tables: list[LabelTable], roles: dict[str, str]) -> list[LabelTable]:
    """The splits; and if none of those is for training, the tables that are called "labels"."""
    for table in tables:
        name = table.path.stem
        if name not in roles and (looks_held_out(name) or hinted_split(name) in HELD_OUT):
            raise ValueError(
                f"{table.path} may be held out, or be for training. {choices_for(name)}"
            )
    rest = "train" not in roles.values()
    chosen = [t for t in tables if t.path.stem in roles or (rest and _is_called_labels(t.path))]
    if not chosen:
        names = ", ".join(printable(table.path.name) for table in tables)
        raise ValueError(
            f"Several tables in {table.path.parent} list its images: {names}. Pass one's path."
        )
    return chosen


def _from_tables(tables: dict[LabelTable, str], root: Path) -> Listing:
    listing = Listing(tables=[table.path for table in tables])
    seen: dict[Path, tuple[str, str, str]] = {}
    for table, own_split in tables.items():
        for place, split, path, name in table.labelled(own_split, listing):
            first = seen.setdefault(path, (split, name, place))
            if first[:2] != (split, name):
                raise ValueError(
                    f"{printable(path)} is listed twice: as {first[1]!r} ({first[0]}) on "
                    f"{first[2]}, and as {name!r} ({split}) on {place}. Keep one."
                )
    labelled = [(split, path, name) for path, (split, name, _) in seen.items() if name]
    listing.files = [file for file in labelled if file[0] != "skip"]
    listed = {*(path for _, path, _ in labelled), *listing.tables}
    listing.left_out += [
        f"{path}{_NO_LABEL}{' or '.join(table.name for table in listing.tables)}"
        for path in _folders.files_below(root)
        if path not in listed
    ]
    return listing
