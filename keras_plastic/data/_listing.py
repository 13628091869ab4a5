"""Which image files a folder holds, and whether folders or a table give their classes."""

import dataclasses
from collections.abc import Collection
from pathlib import Path

from keras_plastic._base._text import printable
from keras_plastic.data import _folders
from keras_plastic.data._folders import Listing
from keras_plastic.data._images import is_image
from keras_plastic.data._label_table import LabelTable, is_table


def list_images(source: Path, known: Collection[str] = ()) -> Listing:
    """From a folder or a table of labels. A folder named after a `known` class is that class."""
    if source.is_file():
        table = LabelTable(source, _images_below(source.parent))
        if not table.matches:
            raise ValueError(f"{source} names no image file in its folder or below it.")
        listing = _from_tables([table], source.parent)
        if any(split == "train" for split, _, _ in listing.files):
            return listing
        return dataclasses.replace(listing, files=[("train", *file[1:]) for file in listing.files])
    roots = _folders.wrappers(source, known)
    if (roots[-1] / "wnids.txt").is_file():
        return _folders.tiny_imagenet(roots[-1])
    by_folder = _folders.class_folders(roots[-1], known)
    has_classes = len({name for _, _, name in by_folder.files if not _folders.is_date(name)}) > 1
    for root in roots:
        if tables := _label_tables(root, has_classes):
            return _from_tables(tables, root)
    inside = [entry for entry in _folders.entries(roots[-1]) if entry.is_dir()]
    if len(inside) == 1 and (inner := inside[0]).name not in known:  # a class, or one more root
        doubled = inner.name == roots[-1].resolve().name
        if tables := _label_tables(inner, has_classes=not doubled):
            return _from_tables(tables, inner)
    return by_folder


def _images_below(folder: Path) -> list[Path]:
    return list(filter(is_image, _folders.files_below(folder)))


def _label_tables(root: Path, has_classes: bool) -> list[LabelTable]:
    """Class folders yield only to a table that is called "labels" and lists most of the images."""
    paths = [path for path in _folders.entries(root) if is_table(path)]
    paths = [path for path in paths if "label" in path.stem.lower() or not has_classes]
    images = _images_below(root) if paths else []
    least = max(1, has_classes * len(images) / 2)
    tables = [LabelTable(path, images) for path in paths if images]
    tables = [table for table in tables if table.matches >= least]
    if len(tables) < 2:
        return tables
    chosen = [table for table in tables if _folders.split_of(table.path.stem)] or [
        table for table in tables if "label" in table.path.stem.lower()
    ]
    if not chosen:
        names = ", ".join(printable(table.path.name) for table in tables)
        raise ValueError(f"Several tables in {root} list its images: {names}. Pass one's path.")
    return chosen


def _from_tables(tables: list[LabelTable], root: Path) -> Listing:
    listing = Listing([], tables=[table.path for table in tables])
    seen: dict[Path, tuple[str, str, str]] = {}
    for table in tables:
        for place, split, path, name in table.labelled(listing.skipped):
            first = seen.setdefault(path, (split, name, place))
            if first[:2] != (split, name):
                raise ValueError(
                    f"{printable(path)} is listed twice: as {first[1]!r} ({first[0]}) on "
                    f"{first[2]}, and as {name!r} ({split}) on {place}. Keep one."
                )
    listing.files = [(split, path, name) for path, (split, name, _) in seen.items() if name]
    listed = {*seen, *listing.tables}
    listing.skipped += [
        f"{path}: no label in {' or '.join(table.name for table in listing.tables)}"
        for path in _folders.files_below(root)
        if path not in listed or (path in seen and not seen[path][1])
    ]
    return listing
