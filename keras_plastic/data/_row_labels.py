"""The label and the split of each row, in a table of images and in one of features alike."""

from collections.abc import Collection, Iterable

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.data._account import Account, listed
from keras_plastic.data._cells import SPREADSHEET_ERRORS, heading_key, name_in
from keras_plastic.data._grid import Expected
from keras_plastic.data._label_cells import is_quoted, literals_in
from keras_plastic.data._label_sets import USE_MULTI_LABEL
from keras_plastic.data._options import ReadOptions, option
from keras_plastic.data._split_names import (
    HELD_OUT,
    choices_for,
    exact_split,
    hinted_split,
    looks_held_out,
    words,
)
from keras_plastic.data._table import Table

SURE_LABEL_HEADINGS = ("label", "labels", "classname")
LABEL_HEADINGS = (*SURE_LABEL_HEADINGS, "class", "category", "species", "target")
_MOST_SPLIT_NAMES = 9


def expected_headings(options: ReadOptions, others: Iterable[str | None] = ()) -> Expected:
    """Returns the headings that the options name, those of `others`, and the usual ones."""
    labels = options.label_column
    asked = [options.file_column, options.split_column, options.id_column]
    asked += labels if isinstance(labels, list) else [labels]
    asked += [*(options.columns or ()), *others]
    return Expected({heading_key(name) for name in asked if isinstance(name, str)}, LABEL_HEADINGS)


def label_like_columns(table: Table, taken: Collection[int | None]) -> list[int]:
    """Returns the columns with a usual heading for labels, the surest first."""
    places = [table.find(heading) for heading in LABEL_HEADINGS]
    return [place for place in places if place is not None and place not in taken]


def label_columns(
    table: Table, wanted: str | int | list[str | int] | None, taken: Collection[int | None]
) -> list[int]:
    """Returns the `wanted` columns, or else the one whose heading says so, or none."""
    if wanted:
        names = wanted if isinstance(wanted, list) else [wanted]
        return list(dict.fromkeys(table.column(name, "label_column") for name in names))
    candidates = label_like_columns(table, taken)
    if not candidates:
        return []
    is_sure = heading_key(table.headings[candidates[0]]) in SURE_LABEL_HEADINGS
    if len(candidates) > 1 and not is_sure:
        raise unclear_labels(table, sorted(candidates))
    return candidates[:1]


def unclear_labels(table: Table, candidates: list[int]) -> ValueError:
    shown = [table.headings[place] or table.columns[place][0] for place in candidates]
    example = table.headings[candidates[-1]] or candidates[-1] + 1
    return ValueError(
        f"Cannot tell which column of {table.name} holds the labels: {listed(shown)}. Choose with "
        f"{option('label_column', example)}."
    )


def labels_in(table: Table, column: int, options: ReadOptions) -> Array:
    """Returns each row's label before `relabel`, or "" if it has none."""
    cells, places = table.columns[column].distinct()
    if not options.keeps_spellings:
        _refuse_lists(table, cells, places)
    names = []
    for number, cell in enumerate(cells):
        if "\n" in cell.strip():
            raise ValueError(
                f"The label that ends on {table.where(int(np.argmax(places == number)))} runs over "
                f"several lines. Is a quotation mark left open? Found: {cell!r:.60}"
            )
        name = name_in(cell)
        is_error = name in SPREADSHEET_ERRORS and name not in options.relabel
        names.append("" if is_error else name)
    labels: Array = np.array(names, str)[places]
    return labels


def _refuse_lists(table: Table, cells: list[str], places: Array) -> None:
    """Refuses cells that are plainly lists. Beside "(10, 20]", a "[0, 10]" is a range."""
    bracketed = [cell for cell in cells if cell.startswith(("[", "{", "("))]
    lists = {cell: literals_in(cell) for cell in bracketed}
    are_all_lists = all(lists.get(cell) is not None for cell in cells if cell)
    for cell, items in lists.items():
        has_names = any(is_quoted(item) for item in items or ())
        if has_names or (are_all_lists and not cell.startswith("(")):
            where = table.where(int(np.argmax(places == cells.index(cell))))
            raise ValueError(
                f"The label on {where} is a list: {cell:.60}. {USE_MULTI_LABEL} To take each such "
                f"cell as one name, pass {option('relabel', {name_in(cell): name_in(cell)})}."
            )


def split_column(table: Table, options: ReadOptions, taken: Collection[int | None]) -> int | None:
    """Returns the column of splits. A "set" may be any collection, so it must name a split."""
    if options.split_column is not None:
        return table.column(options.split_column, "split_column") if options.split_column else None
    for heading in ("split", "set", "subset"):
        place = table.find(heading)
        if place is None or place in taken:
            continue
        cells = [name_in(cell) for cell in table.columns[place].distinct()[0]]
        if any(cells) and (heading == "split" or any(_split_of(cell, options) for cell in cells)):
            return place
    return None


def splits_in(table: Table, column: int, options: ReadOptions, account: Account) -> Array:
    """Returns "train", "validation", "test" or "skip" for each row."""
    cells, places = table.columns[column].distinct()
    splits = []
    for number, cell in enumerate(name_in(cell) for cell in cells):
        split = _split_of(cell, options)
        if not split:
            raise ValueError(
                f"The split on {table.where(int(np.argmax(places == number)))} must be train, val "
                f"or test. Found: {cell!r:.60}. {choices_for(cell[:60])}"
            )
        if cell != split:
            account.notes.append(f"Its rows of {cell!r}: {split}.")
        splits.append(split)
    every: Array = np.array(splits, object)[places]
    return every


def names_in(table: Table, column: int) -> set[str]:
    return {name_in(cell) for cell in table.columns[column].distinct()[0]}


def _split_of(cell: str, options: ReadOptions) -> str:
    """A "private_test" is held out, but "not_train" is not for training."""
    if options.role(cell) not in ("", "class"):
        return options.role(cell)
    hint = hinted_split(cell)
    return exact_split(cell) or (hint if hint in HELD_OUT else "")


def doubts_about_splits(table: Table, columns: Iterable[int]) -> list[str]:
    """Returns a doubt for each of these columns that seems to mark held-out rows."""
    doubts = []
    for place in columns:
        heading, cells = table.headings[place], table.columns[place]
        subject = " ".join(word for word in words(heading) if word != "is")
        is_flag = looks_held_out(subject) or bool(exact_split(subject))
        if not is_flag and (not cells.is_text or _varies_at_once(table, place)):
            continue
        texts = cells.distinct()[0]
        if not 1 < len(texts) <= _MOST_SPLIT_NAMES:
            continue
        if is_flag or any(looks_held_out(t) or hinted_split(t) == "train" for t in texts):
            doubts.append(
                f"{table.name} may have splits in {table.title(place)}, and all its rows went to "
                f"the training split. Pass {option('split_column', heading or place + 1)} to use "
                f"them, or {option('split_column', '')} not to."
            )
    return doubts


def _varies_at_once(table: Table, column: int) -> bool:
    """Whether the first rows already differ too much for splits. It spares a pass over numbers."""
    first = {table.columns[column][row] for row in range(min(len(table), 2 * _MOST_SPLIT_NAMES))}
    return len(first) > _MOST_SPLIT_NAMES
