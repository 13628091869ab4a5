"""Which image files some sources hold, and whether folders or a table give their classes."""

import collections
import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

from keras_plastic._base.text import counted, printable
from keras_plastic.data import _folders, _label_cells
from keras_plastic.data._folders import Label, LabelledFile, Listing
from keras_plastic.data._image_table import ImageTable, ListedImage
from keras_plastic.data._images import is_image
from keras_plastic.data._label_sets import USE_MULTI_LABEL, single_labels
from keras_plastic.data._options import ReadOptions, option
from keras_plastic.data._row_label_sets import LabelSetReader
from keras_plastic.data._split_names import (
    CONTAINER,
    FILLER,
    HELD_OUT,
    TABLE_CONTENT,
    check_splits_were_met,
    choices_for,
    hinted_split,
    looks_held_out,
    may_be_held_out,
    splits_among,
    words,
)
from keras_plastic.data._table_files import is_table, stem_of

_NO_LABEL = ": no label in "


def source_name(source: Path) -> str:
    return stem_of(source) if source.is_file() else source.resolve().name


def source_roles(sources: Sequence[Path], options: ReadOptions, doubts: list[str]) -> list[str]:
    """Returns each source's split, or "". Several are splits by name, like the folders in one."""
    names = [source_name(source) for source in sources]
    if len(sources) == 1:
        return [""]
    contents = {
        name: _folders.class_names_in(source) if source.is_dir() else TABLE_CONTENT
        for name, source in zip(names, sources, strict=True)
    }
    roles = splits_among(contents, options, doubts)
    for name, source in zip(names, sources, strict=True):
        if name not in roles and looks_held_out(name):
            raise may_be_held_out(source, name)
    return [roles.get(name, "") for name in names]


def list_images(
    sources: Sequence[Path],
    options: ReadOptions,
    known: Collection[str] = (),
    labels: Sequence[Label] | None = None,
    *,
    multi_label: bool = False,
) -> Listing:
    """Lists the images of folders and of tables of labels.

    Args:
        sources: Folders and tables. With `labels`, image files too.
        options: The user's.
        known: A folder with one of these names is that class.
        labels: For each source, the class of all its files.
        multi_label: Whether a table gives each image a label set.
    """
    set_reader = LabelSetReader(options, sorted(known)) if multi_label else None
    whole = Listing()
    roles = [""] * len(sources) if labels else source_roles(sources, options, whole.doubts)
    labels_met: set[str] = set()
    for number, (source, role) in enumerate(zip(sources, roles, strict=True)):
        if labels:
            paths = _folders.files_of(source)
            part = Listing(files=[LabelledFile("train", path, labels[number]) for path in paths])
        elif role == "skip":
            part = Listing(notes=[f"{source} is skipped, as asked."])
        else:
            part = _list_source(source, options, known, set_reader)
            if not part.files and role in ("", "train"):
                part.unlabelled[source] = part.left_out
        if part.files and role:
            part.files = [f._replace(split=role) if f.split == "train" else f for f in part.files]
            part.notes.append(f"{source} is the {role} split.")
        labels_met |= single_labels(file.labels for file in part.files)
        _apply_options(part, source, options)
        whole.include(part)
    if options.splits:
        check_splits_were_met(options, whole.split_cells.union(*map(_names_around, sources)))
    whole.doubts += options.doubts_about(labels_met, multi_label=multi_label and bool(whole.tables))
    if whole.tables:
        whole.doubts += _label_cells.doubts_about_joined(
            labels_met, sorted(known), options, multi_label=multi_label
        )
    # A file that one table does not list may be listed by another source.
    used = {str(file.path) for file in whole.files} | {str(table) for table in whole.tables}
    whole.left_out = [line for line in whole.left_out if line.rpartition(_NO_LABEL)[0] not in used]
    return whole


def _root_of(source: Path) -> Path:
    return source if source.is_dir() else source.parent


def _names_around(source: Path) -> set[str]:
    """Returns the names of folders and files that `splits` could mean."""
    root = _root_of(source)
    names = {source_name(source)}
    for file in _folders.files_below(root):
        names.update(file.relative_to(root).parts[:-1], [stem_of(file)])
    return {unicodedata.normalize("NFC", name) for name in names}


def _apply_options(listing: Listing, source: Path, options: ReadOptions) -> None:
    """Applies `splits` at any depth and `relabel`, and doubts training files that look held out."""
    root, name = _root_of(source), source_name(source)
    has_splits = any(file.split != "train" for file in listing.files)
    moved: collections.Counter[tuple[str, str]] = collections.Counter()
    doubted: collections.Counter[str] = collections.Counter()
    files = []
    for split, path, label in listing.files:
        # A column of splits overrules the folders.
        places = [] if listing.split_cells else [name, *path.relative_to(root).parts[:-1]]
        # Inside a split's folder, a class may be called "test".
        not_its_class = [place for place in places if not (has_splits and place == label)]
        for place in places:
            role = options.role(place)
            if role == "skip" or (split == "train" and role in HELD_OUT and place in not_its_class):
                split = role
                moved[place, role] += 1
        if split == "train":
            doubted.update(p for p in not_its_class if not options.role(p) and looks_held_out(p))
        if isinstance(label, str) and not options.label(label):
            moved[label, "skip"] += 1
        elif split != "skip":
            files.append(LabelledFile(split, path, _relabelled(label, options)))
    listing.files = files
    for (place, role), count in moved.items():
        listing.notes.append(f"{counted(count, 'file')} in {place!r}: {role}, as asked.")
    for place, count in doubted.items():
        listing.training_doubts.append(
            f"{place!r} looks held out, and {counted(count, 'file')} in it went to the training "
            f"split. {choices_for(place)}"
        )


def _relabelled(label: Label, options: ReadOptions) -> Label:
    if isinstance(label, str):
        return options.label(label)
    return tuple(sorted({options.label(name) for name in label} - {""}))


def _list_source(
    source: Path, options: ReadOptions, known: Collection[str], set_reader: LabelSetReader | None
) -> Listing:
    if source.is_dir():
        return _list_folder(source, options, known, set_reader)
    if options.classes_from == "folders":
        raise ValueError(f"`classes_from='folders'` needs a folder, and {source} is a table.")
    table = ImageTable(source, _images_below(source.parent), options)
    if not table.matches:
        raise ValueError(f"{source} names no image file in its folder or below it.")
    return _list_tables({table: ""}, source.parent, set_reader)


def _list_folder(
    folder: Path, options: ReadOptions, known: Collection[str], set_reader: LabelSetReader | None
) -> Listing:
    """Lists a folder by its tables of labels if it has such, and otherwise by its class folders."""
    roots = _folders.wrappers(folder, known)
    root = roots[-1]
    if (root / "wnids.txt").is_file():
        return _folders.tiny_imagenet(root)
    problem = None
    try:
        by_folders = _folders.class_folders(root, options, known)
    except ValueError as error:  # which matters only if no table gives the classes
        by_folders, problem = Listing(), error

    if options.classes_from != "folders":
        names = single_labels(file.labels for file in by_folders.files)
        classes = {name for name in names if not _folders.is_date(name)}
        classes.discard(root.resolve().name)  # a doubled root
        inner = _folders.folders_in(root)
        lone_folder = inner if len(inner) == 1 and inner[0].name not in known else []
        for place in roots + lone_folder:
            doubts: list[str] = []
            has_rival = len(classes) > 1 or (bool(classes) and place in lone_folder)
            tables = _tables_of_labels(place, classes, has_rival, options, doubts)
            if tables:
                listing = _list_tables(tables, place, set_reader)
                listing.doubts += doubts
                return listing
    if problem:
        raise problem
    if options.classes_from == "table":
        raise ValueError(f"No table in {folder} lists its images in such a column.")
    return by_folders


def _images_below(folder: Path) -> list[Path]:
    return [file for file in _folders.files_below(folder) if is_image(file)]


def _tables_of_labels(
    root: Path, classes: set[str], has_rival: bool, options: ReadOptions, doubts: list[str]
) -> dict[ImageTable, str]:
    """Returns the tables in `root` that give its images their classes, each with its split or "".

    Args:
        root: The folder.
        classes: Those that folders would give.
        has_rival: Whether those are plausible. They then yield only to a table that is called
            "labels" and lists half of the images.
        options: The user's.
        doubts: The list to which doubts are added.
    """
    has_rival = has_rival and not options.classes_from
    paths = [
        path
        for path in _folders.entries(root)
        if is_table(path)
        and options.role(stem_of(path)) != "skip"
        and (not has_rival or _is_called_labels(path))
    ]
    images = _images_below(root) if paths else []
    if not images:
        return {}
    fewest = max(1, len(images) / 2) if has_rival else 1
    tables = [ImageTable(path, images, options) for path in paths]
    tables = [table for table in tables if table.matches >= fewest]
    roles = splits_among({stem_of(table.path): TABLE_CONTENT for table in tables}, options, doubts)
    if len(tables) > 1:
        tables = _choose_tables(tables, roles)
    if not options.classes_from and not roles:
        for table in tables:
            if not _is_called_labels(table.path):
                doubts += _doubts_beside_a_class(table, classes)
    return {table: roles.get(stem_of(table.path), "") for table in tables}


def _doubts_beside_a_class(table: ImageTable, classes: set[str]) -> list[str]:
    """Questions a table beside a folder whose name could be the class of all its images."""
    doubts = []
    for name in classes:
        says_nothing = re.fullmatch(rf"(all|raw|\d|{CONTAINER})+", "".join(words(name)))
        if says_nothing or hinted_split(name):
            continue
        message = (
            f"{table.path.parent} can be read as the class {name!r}, or with the classes in "
            f"{table.path.name}. Pass {option('classes_from', 'folders')}, or 'table'."
        )
        if not table.label_heading():
            raise ValueError(message)
        if table.label_heading() in ("category", "target"):
            doubts.append(f"{message} The table is used.")
    return doubts


def _is_called_labels(path: Path) -> bool:
    parts = words(stem_of(path))
    if {"label", "labels", "labeled", "labelled"} & set(parts):
        return True
    return bool(re.fullmatch(rf"{FILLER}(train|test|val)?labels?{FILLER}", "".join(parts)))


def _choose_tables(tables: list[ImageTable], roles: dict[str, str]) -> list[ImageTable]:
    """Returns the splits; and if none of those is for training, the tables called "labels"."""
    lacks_training = "train" not in roles.values()
    chosen = []
    for table in tables:
        name = stem_of(table.path)
        if name not in roles and (looks_held_out(name) or hinted_split(name) in HELD_OUT):
            raise may_be_held_out(table.path, name)
        if name in roles or (lacks_training and _is_called_labels(table.path)):
            chosen.append(table)
    if not chosen:
        names = ", ".join(printable(table.path.name) for table in tables)
        raise ValueError(
            f"Several tables in {tables[0].path.parent} list its images: {names}. Pass one's path."
        )
    return chosen


def _joined(first: ListedImage, second: ListedImage) -> ListedImage:
    """Returns one row for two that list the same image. Only their label sets may differ."""
    advice = ""
    if first.split == second.split:
        if first.label == second.label:
            return first
        if isinstance(first.label, tuple) and isinstance(second.label, tuple):
            return first._replace(label=tuple(sorted({*first.label, *second.label})))
        if first.label != "" and second.label != "":
            advice = f" {USE_MULTI_LABEL}"
    raise ValueError(
        f"{printable(first.path)} is listed twice: as {first.label!r} ({first.split}) on "
        f"{first.place}, and as {second.label!r} ({second.split}) on {second.place}. Keep one."
        + advice
    )


def _list_tables(
    tables: dict[ImageTable, str], root: Path, set_reader: LabelSetReader | None
) -> Listing:
    listing = Listing(tables=[table.path for table in tables])
    rows: dict[Path, ListedImage] = {}
    for table, split in tables.items():
        for row in table.rows(split, listing, set_reader):
            rows[row.path] = _joined(rows[row.path], row) if row.path in rows else row
    labelled = [LabelledFile(r.split, r.path, r.label) for r in rows.values() if r.label != ""]
    listing.files = [file for file in labelled if file.split != "skip"]
    accounted = {file.path for file in labelled} | set(listing.tables)
    names = " or ".join(table.name for table in listing.tables)
    listing.left_out += [
        f"{path}{_NO_LABEL}{names}" for path in _folders.files_below(root) if path not in accounted
    ]
    return listing
