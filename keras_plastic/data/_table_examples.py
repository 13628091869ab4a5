"""The rows of tables as examples: which column is what, and each row's values, label and split."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from keras_plastic._base.text import counted
from keras_plastic._base.types import Array
from keras_plastic.data import _label_cells, _row_label_sets, _row_labels
from keras_plastic.data._account import Account, listed
from keras_plastic.data._cells import hash_of, heading_key, name_in, numbers_in
from keras_plastic.data._column_types import ColumnReader, NotAFeatureError
from keras_plastic.data._examples import ArrayInputs, Examples, TableSource
from keras_plastic.data._label_sets import converted, given_label_sets, single_labels
from keras_plastic.data._listing import source_name, source_roles
from keras_plastic.data._options import ReadOptions, option
from keras_plastic.data._schema import Column, Schema
from keras_plastic.data._split_names import (
    HELD_OUT,
    check_splits_were_met,
    choices_for,
    exact_split,
)
from keras_plastic.data._table import Table, column_keys

_CHOOSE_COLUMNS = "`columns=[...]` (--columns)"
_MOST_CLASSES_WITHOUT_DOUBT = 20


@dataclasses.dataclass(frozen=True)
class TableRequest:
    """What is wanted of the tables.

    Attributes:
        takes: "texts", "numbers" without gaps, or "features" of any type.
        labels: Whether to read a column of labels: "required", "optional" or "none".
        has_splits: Whether to read a column of splits.
        schema: That of the tables that have been learned.
        weight_column: Its heading.
        given_labels: Those that were passed apart. A column that repeats them is no input.
        reads_ids: Whether to read the column of IDs, if the table has it.
        ids_suffice: Whether rows that have an ID need no inputs, as in a correction.
        multi_label: Whether a row has any number of labels.
        classes: Those that have been learned.
    """

    takes: Literal["texts", "numbers", "features"]
    labels: Literal["required", "optional", "none"]
    has_splits: bool
    schema: Schema | None = None
    weight_column: str | None = None
    given_labels: Any = None
    reads_ids: bool = False
    ids_suffice: bool = False
    multi_label: bool = False
    classes: Sequence[Any] = ()


def table_examples(
    tables: Sequence[Table], request: TableRequest, options: ReadOptions, account: Account
) -> Examples:
    """Returns the rows of all the tables. Without a schema, the first for training decides it."""
    reader = _Reader(request, options, account)
    paths = [table.path for table in tables if table.path]
    file_splits = [""] * len(tables)
    if paths and request.has_splits:
        file_splits = source_roles(paths, options, account.doubts)
    parts = {}
    for number in sorted(range(len(tables)), key=lambda number: file_splits[number] in HELD_OUT):
        parts[number] = reader.read(tables[number], file_splits[number])
    if request.has_splits:
        check_splits_were_met(options, reader.names_met)
    if reader.labels_met:
        account.doubts += options.doubts_about(reader.labels_met, multi_label=request.multi_label)
        account.doubts += _label_cells.doubts_about_joined(
            reader.labels_met, request.classes, options, multi_label=request.multi_label
        )

    rows = {number: part for number, part in sorted(parts.items()) if part is not None}
    if not rows or reader.schema is None:
        raise ValueError(f"No row of {tables[0].name} is left to use.\n{account}")

    def joined(name: str) -> Any:
        arrays = [getattr(part, name) for part in rows.values()]
        if any(array is None for array in arrays):
            return None
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    values = joined("values")
    files = np.repeat(list(rows), [len(part.lines) for part in rows.values()])
    return Examples(
        inputs=ArrayInputs(values),
        rows=np.arange(len(values)),
        labels=joined("labels"),
        splits=joined("splits"),
        weights=joined("weights"),
        ids=joined("ids"),
        files=files if paths else None,
        lines=joined("lines"),
        labels_are_text=True,
        table=TableSource(reader.schema, reader.categories, paths),
        account=account,
        training_doubts=reader.training_doubts,
    )


@dataclasses.dataclass
class _Rows:
    """What one table gives. Each array has an entry for each row that is used."""

    values: Array
    labels: Array | None
    splits: Array | None
    weights: Array | None
    ids: Array | None
    lines: Array


class _Roles(NamedTuple):
    """The places of a table's columns that are no inputs.

    Attributes:
        labels: None, one, or if `are_marks` one of 0 and 1 for each label.
    """

    labels: list[int]
    are_marks: bool
    splits: int | None
    weights: int | None
    ids: int | None

    def by_title(self) -> dict[str, list[int]]:
        """Returns the columns of each role that the table has."""
        others = {"splits": self.splits, "weights": self.weights, "IDs": self.ids}
        titles = {"labels": self.labels} if self.labels else {}
        return titles | {title: [place] for title, place in others.items() if place is not None}


class _Reader:
    """Reads tables in turn, and keeps the schema that they share.

    Reading the inputs gives the schema its columns. `_remember` then adds the other headings.
    """

    def __init__(self, request: TableRequest, options: ReadOptions, account: Account) -> None:
        self._request = request
        self._options = options
        self._account = account
        self.schema = request.schema
        self.categories: dict[float, str] = {}
        self.labels_met: set[str] = set()
        self.names_met: set[str] = set()
        self.training_doubts: list[str] = []

    @functools.cached_property
    def _label_sets(self) -> _row_label_sets.LabelSetReader:
        learned = self.schema.label_separator if self.schema else None
        return _row_label_sets.LabelSetReader(self._options, self._request.classes, learned)

    def read(self, table: Table, file_split: str) -> _Rows | None:
        """Returns the usable rows, if it has any. `file_split` is what its name says, or ""."""
        check_has_headings(table)
        roles = self._find_roles(table)
        splits = self._splits(table, roles.splits, file_split)
        is_used = np.ones(len(table), bool) if splits is None else splits != "skip"
        labels = None
        if roles.labels and self._request.multi_label:
            labels, is_used = self._several_labels(table, roles, is_used)
        elif roles.labels:
            labels = self._labels(table, roles.labels[0], is_used)
            is_used &= labels != ""
        if not is_used.any():
            return None
        table = table.take(is_used)

        if self._request.ids_suffice and roles.ids is not None:
            values = np.empty((len(table), 0))
        else:
            values = self._inputs(table, roles)
        self._remember(table, roles)
        return _Rows(
            values=values,
            labels=None if labels is None else labels[is_used],
            splits=None if splits is None else splits[is_used],
            weights=None if roles.weights is None else self._weights(table, roles.weights),
            ids=None if roles.ids is None else _ids(table, roles.ids),
            lines=table.lines,
        )

    # The columns that are no inputs.

    def _find_roles(self, table: Table) -> _Roles:
        request, options, schema = self._request, self._options, self.schema
        input_names = schema.names if schema else options.columns
        inputs = {table.find(name) for name in input_names or ()}

        labels = []
        wanted = options.label_column
        is_expected = request.labels != "none"
        if schema and not wanted:
            wanted = list(schema.label_columns) or schema.label_column
            if wanted and request.labels == "optional":
                is_expected = any(table.find(name) is not None for name in schema.label_headings)
        if is_expected:
            labels = _row_labels.label_columns(table, wanted, inputs)
        if not labels and request.labels == "required":
            if request.multi_label:
                _row_label_sets.refuse_unnamed_marks(table)
            raise _row_labels.unclear_labels(table, list(range(len(table.headings))))

        split = None
        if request.has_splits:
            split = _row_labels.split_column(table, options, inputs.union(labels))
        weight = None
        if request.weight_column is not None:
            weight = table.column(request.weight_column, "column of weights")
        elif schema and schema.weight_column and request.labels == "required":
            weight = table.find(schema.weight_column)
        roles = _Roles(
            labels=labels,
            are_marks=isinstance(wanted, list),
            splits=split,
            weights=weight,
            ids=self._id_column(table),
        )
        for role, places in roles.by_title().items():
            both = [table.headings[place] for place in places if place in inputs]
            if both and role != "IDs":
                raise ValueError(f"The column {both[0]!r} cannot be an input, and the {role} too.")
        return roles

    def _id_column(self, table: Table) -> int | None:
        asked = self._options.id_column
        place = table.column(asked, "id_column") if asked else None
        if self.schema is None:
            return place
        learned = self.schema.id_column
        if asked and (learned is None or table.find(learned) != place):
            raise ValueError(
                f"The examples so far were learned with id_column={learned!r}, and that cannot "
                "change. Start a new classifier."
            )
        return table.find(learned) if learned and self._request.reads_ids else None

    def _splits(self, table: Table, column: int | None, file_split: str) -> Array | None:
        if not self._request.has_splits:
            return None
        if table.path:
            name = source_name(table.path)
            self.names_met.add(name)
            file_split = file_split or self._options.role(name)
            if not file_split and column is None and exact_split(name) in HELD_OUT:
                self.training_doubts.append(
                    f"{table.path} looks held out, and is learned. {choices_for(name)}"
                )
        if file_split in ("", "class"):
            file_split = "train"
        else:
            self._account.notes.append(f"{table.path} is the {file_split} split.")
        if column is None:
            return np.array([file_split], object).repeat(len(table))
        self.names_met |= _row_labels.names_in(table, column)
        splits = _row_labels.splits_in(table, column, self._options, self._account)
        splits[splits == "train"] = file_split
        return splits

    def _labels(self, table: Table, column: int, is_used: Array) -> Array:
        """Returns each row's label after `relabel`, or "" if the row is not to be used."""
        written = _row_labels.labels_in(table, column, self._options)
        names, places = np.unique(written, return_inverse=True)
        self._check_labels(table, column, set(names.tolist()), len(table))
        labels: Array = np.array([self._options.label(name) for name in names.tolist()])[places]
        self._note_left_out(
            table,
            lacks_label=is_used & (written == "") & (labels == ""),
            is_skipped=~is_used | ((written != "") & (labels == "")),
        )
        return labels

    def _several_labels(self, table: Table, roles: _Roles, is_used: Array) -> tuple[Array, Array]:
        """Returns each row's label set after `relabel`, and which rows are still to be used."""
        if roles.are_marks:
            names = self._names_of_marks(table, roles)
            sets = _row_label_sets.marked_labels(table, roles.labels, names)
            is_readable = np.ones(len(table), bool)
            self.labels_met.update(names)
        else:
            (column,) = roles.labels
            sets, is_readable = self._label_sets.from_cells(table, column, self._account)
            count = sum(len(labels) or 1 for labels in sets)
            self._check_labels(table, column, single_labels(sets), count)
        if self._options.relabel:
            sets = converted(sets, self._options.label)
        self._note_left_out(table, lacks_label=is_used & ~is_readable, is_skipped=~is_used)
        is_used = is_used & is_readable
        _row_label_sets.note_rows_without_labels(sets[is_used], table, self._account)
        return sets, is_used

    def _names_of_marks(self, table: Table, roles: _Roles) -> list[str]:
        learned = self.schema.label_columns if self.schema else ()
        return _row_label_sets.names_of_columns(table, roles.labels, learned)

    def _note_left_out(self, table: Table, *, lacks_label: Array, is_skipped: Array) -> None:
        for row in np.flatnonzero(lacks_label).tolist():
            self._account.left_out.append(f"{table.where(row)}: no label")
        skipped = int(is_skipped.sum())
        if skipped:
            self._account.notes.append(
                f"{counted(skipped, 'row')} of {table.name}: skipped, as asked."
            )

    def _check_labels(self, table: Table, column: int, names: set[str], count: int) -> None:
        """Notes the different `names` among a column's `count` labels, and doubts the column."""
        if isinstance(self._options.label_column, int) and table.headings[column] in names - {""}:
            raise ValueError(
                f"The first line of {table.name} has the label {table.headings[column]!r}, so it "
                "seems to be a row. Put a line of headings above it."
            )
        self.labels_met |= names - {""}
        if len(names) > max(_MOST_CLASSES_WITHOUT_DOUBT, count / 2):
            self._account.doubts.append(
                f"{table.headings[column]!r} has {len(names):,} different labels in "
                f"{len(table):,} rows of {table.name}. Is it the column of classes?"
            )

    def _weights(self, table: Table, place: int) -> Array:
        reader = ColumnReader(table, [place], self._options, self._decimal, numbers_only=True)
        weights = reader.read(place, Column(table.headings[place], "number"))
        is_bad = ~(weights >= 0)
        if is_bad.any():
            row = int(is_bad.argmax())
            raise ValueError(
                f"A weight must be finite and not negative, and {table.where(row)} has "
                f"{table.columns[place][row]!r:.40}."
            )
        return weights.astype(np.float32)

    def _remember(self, table: Table, roles: _Roles) -> None:
        """Puts the headings that are no inputs into the schema, and the roles into the account."""
        assert self.schema
        titles = roles.by_title()
        headings = {role: table.headings[places[0]] for role, places in titles.items()}
        id_column = self.schema.id_column or headings.get("IDs")
        weight_column = headings.get("weights") if id_column else None
        known = {heading_key(name) for name in [*self.schema.names, *self.schema.ignored]}
        others = [name for name in table.headings if name and heading_key(name) not in known]
        self.schema = dataclasses.replace(
            self.schema,
            ignored=(*self.schema.ignored, *others),
            id_column=id_column,
            weight_column=weight_column or self.schema.weight_column,
        )
        if roles.labels:
            self.schema = self._with_label_columns(self.schema, table, roles)
        parts = [self.schema.describe()]
        for role, places in titles.items():
            parts.append(f"{role} in {listed([table.headings[place] for place in places])}")
        self._account.notes.append(f"{table.name} has {'; '.join(parts)}.")

    def _with_label_columns(self, schema: Schema, table: Table, roles: _Roles) -> Schema:
        """Returns the schema with where and how this table has its labels."""
        if roles.are_marks:
            names = tuple(self._names_of_marks(table, roles))
            return dataclasses.replace(schema, label_column=None, label_columns=names)
        return dataclasses.replace(
            schema,
            label_column=table.headings[roles.labels[0]] or schema.label_column,
            label_columns=(),
            label_separator=self._label_sets.separator if self._request.multi_label else None,
        )

    # The inputs.

    @property
    def _decimal(self) -> str | None:
        return self.schema.decimal if self.schema else None

    def _inputs(self, table: Table, roles: _Roles) -> Array:
        taken: set[int | None] = {*roles.labels, roles.splits, roles.weights, roles.ids}
        is_first = self.schema is None
        if table.has_keys and self._request.takes != "texts":
            table = self._with_absent_keys(table, taken)
        places = self._first_inputs(table, taken) if is_first else self._learned_inputs(table)
        if self._request.takes == "texts":
            values = self._texts(table, places)
        else:
            values = self._values(table, places)
        assert self.schema

        used = taken | {table.find(name) for name in self.schema.names}
        unused = [place for place in range(len(table.headings)) if place not in used]
        self._note_unused(table, unused, is_first)
        may_have_splits = self._request.has_splits and self._options.split_column is None
        if may_have_splits and roles.splits is None:
            others = [place for place in range(len(table.headings)) if place not in taken]
            self.training_doubts += _row_labels.doubts_about_splits(table, others)
        return values

    def _with_absent_keys(self, table: Table, taken: set[int | None]) -> Table:
        """Makes a gap of a key that no row has.

        Beside an unknown key, it may be misspelt instead.
        """
        if self.schema is None:
            return table
        known = [*self.schema.names, *self.schema.ignored, *self.schema.label_headings]
        places = taken | {table.find(name) for name in [*known, self.schema.id_column or ""]}
        absent = [name for name in self.schema.names if table.find(name) is None]
        if len(absent) == len(self.schema.names) or set(range(len(table.headings))) - places:
            return table
        return table.with_empty_columns(absent)

    def _first_inputs(self, table: Table, taken: set[int | None]) -> list[int]:
        """Returns the columns that may be inputs, before their cells have been looked at."""
        options = self._options
        kinds = {table.column(name, "column"): kind for name, kind in options.column_types.items()}
        if options.columns:
            places = [table.column(name, "column") for name in options.columns]
            return [place for place in places if kinds.get(place) != "ignore"]
        places = [
            table.column(heading, "column")  # which refuses a heading that two columns have
            for place, heading in enumerate(table.headings)
            if heading and place not in taken and kinds.get(place) != "ignore"
        ]
        if self._request.given_labels is not None:
            find = _copies_of_label_sets if self._request.multi_label else _copies_of_labels
            copies = find(table, self._request.given_labels) - set(kinds)
            for place in sorted(copies):
                self._account.notes.append(
                    f"{table.headings[place]!r} is no feature: it holds the labels."
                )
            return [place for place in places if place not in copies]
        if self._request.labels != "required" or options.label_column:
            return places
        # Beside "label", a "target" is often the same in numbers, which would give it away.
        rivals = [p for p in _row_labels.label_like_columns(table, taken) if p not in kinds]
        for place in rivals:
            self._doubt_left_out(table, place, "it may hold the labels too")
        return [place for place in places if place not in rivals]

    def _learned_inputs(self, table: Table) -> list[int]:
        assert self.schema
        names = self.schema.names
        asked = self._options.columns
        if asked and sorted(map(heading_key, asked)) != sorted(map(heading_key, names)):
            raise ValueError(
                f"The classifier takes {listed(names)}, and that cannot change. Leave "
                f"{_CHOOSE_COLUMNS} out."
            )
        kinds = {heading_key(column.name): column.kind for column in self.schema.columns}
        for name, kind in self._options.column_types.items():
            learned = kinds.get(heading_key(name), "ignore")
            if kind != "ignore" and learned not in (kind, "empty"):
                raise ValueError(
                    f"The column {name!r} was first learned as {learned!r}, and that cannot "
                    "change. Start a new classifier."
                )
        places = []
        for name in names:
            place = table.find(name)
            # Of two columns that differ only in case, one cannot stand for the other.
            if place is None or (table.headings[place] != name and table.headings[place] in names):
                raise ValueError(
                    f"There is no column {name!r} in {table.name}, which has "
                    f"{listed(table.headings)}. The classifier takes {listed(names)}."
                )
            places.append(place)
        return places

    def _texts(self, table: Table, places: list[int]) -> Array:
        if len(places) > 1 and not self._options.columns:
            reader = ColumnReader(table, places, self._options, None, numbers_only=False)
            headed = [place for place in places if heading_key(table.headings[place]) == "text"]
            places = headed or [place for place in places if not reader.is_an_id(place)]
        if len(places) != 1:
            raise ValueError(
                f"Cannot tell which one column of {table.name} to learn from: "
                f"{listed(table.headings)}. Choose with {_CHOOSE_COLUMNS}."
            )
        self.schema = self.schema or Schema((Column(table.headings[places[0]], "text"),))
        return table.columns[places[0]].texts()

    def _values(self, table: Table, places: list[int]) -> Array:
        numbers_only = self._request.takes == "numbers"
        reader = ColumnReader(
            table, places, self._options, self._decimal, numbers_only=numbers_only
        )
        earlier = dict(zip(places, self.schema.columns, strict=True)) if self.schema else {}
        kinds = self._options.column_types
        given_up = {table.find(name) for name in kinds if kinds[name] == "ignore"}
        columns: dict[int, Column] = {}
        values = np.empty((len(table), len(places)), order="F")  # so it is filled column by column
        for place in places:
            column = earlier.get(place)
            if column and place in given_up:
                if numbers_only:
                    raise ValueError(f"This model cannot do without its input {column.name!r}.")
                column = dataclasses.replace(column, is_dropped=True)
            elif column is None or column.kind == "empty":
                column = self._decide(table, reader, place, column)
            if column is not None:
                if table.delimiter:
                    refuse_short_lines(table, place)
                values[:, len(columns)] = reader.read(place, column)
                columns[place] = column
        values = values[:, : len(columns)]
        if not any(column.kind != "empty" for column in columns.values()):
            raise ValueError(
                f"No column of {table.name} can be a feature: {listed(table.headings)}. Text needs "
                "an encoder: --encoder sentence-transformers/all-MiniLM-L6-v2. Names of images "
                f"without their suffix need {option('file_column', table.headings[0] or 1)}."
            )
        if numbers_only:
            _refuse_gaps(table, values, list(columns))
        self.categories |= reader.categories
        self.schema = dataclasses.replace(
            self.schema or Schema(()),
            columns=tuple(columns.values()),
            decimal=reader.decimal or self._decimal,
        )
        return values

    def _decide(
        self, table: Table, reader: ColumnReader, place: int, empty: Column | None
    ) -> Column | None:
        """Returns a column with its type. One that is no feature goes, or stays `empty`."""
        try:
            column = reader.decide(place, may_leave_out=not self._options.columns)
        except NotAFeatureError as error:
            if error.is_certain:
                note = f"{table.headings[place]!r} of {table.name} is no feature: {error}."
                self._account.notes.append(note)
            else:
                self._doubt_left_out(table, place, str(error), reader.holds_free_text(place))
            return empty
        return dataclasses.replace(column, name=empty.name) if empty else column

    def _doubt_left_out(self, table: Table, place: int, reason: str, is_text: bool = False) -> None:
        heading = table.headings[place]
        kind = "number" if numbers_in(table.columns[place][0]) else "category"
        doubt = (
            f"The column {heading!r} of {table.name} is left out, since {reason}. To learn from "
            f"it, pass {option('column_types', {heading: kind})}; to confirm, "
            f"{option('column_types', {heading: 'ignore'})}."
        )
        if is_text:
            doubt += (
                " Categories tell nothing of a new text: for that, start a classifier with a text "
                f"encoder and {option('columns', heading)}."
            )
        self.training_doubts.append(doubt)

    def _note_unused(self, table: Table, places: list[int], is_first: bool) -> None:
        assert self.schema
        filled = [place for place in places if not table.columns[place].equal("").all()]
        if filled:
            names = [table.headings[place] or f"column {place + 1}" for place in filled]
            self._account.notes.append(f"Not used of {table.name}: {listed(names)}.")
        known = {heading_key(name) for name in self.schema.ignored}
        headings = [table.headings[place] for place in places]
        new = [heading for heading in headings if heading and heading_key(heading) not in known]
        if new and not is_first:
            self.training_doubts.append(f"The first `learn` did not have {listed(new)}: left out.")


def check_has_headings(table: Table) -> None:
    if not len(table) or not table.headings:
        raise ValueError(f"{table.name} needs a line of headings, and rows below it.")
    if table.heading_line is None:  # the format has headings of its own
        return
    fractions = [any(value % 1 for value in numbers_in(cell).values()) for cell in table.headings]
    if sum(fractions) > len(fractions) / 2:
        raise ValueError(
            f"The first line of {table.name} holds numbers. Put a line of headings above it."
        )


def _copies_of_labels(table: Table, labels: Any) -> set[int]:
    """Returns the columns that are headed like the labels, and match them value for value."""
    candidates = set(_row_labels.label_like_columns(table, ()))
    name = getattr(labels, "name", None)  # as in `learn(frame, frame["kind"])`
    named = table.find(name) if isinstance(name, str) else None
    try:
        vector = np.asarray(labels).astype(str)
    except ValueError:  # lists of labels, which are refused when the labels are checked
        return set()
    if vector.shape != (len(table),):
        return set()
    classes, indices = np.unique(vector, return_inverse=True)
    copies = set()
    for place in candidates | ({named} if named is not None else set()):
        cells, rows = table.columns[place].distinct()
        pairs = np.unique(rows.astype(np.int64) * len(classes) + indices)
        # Where every row has a class of its own, any column matches them one to one.
        says_something = len(classes) < len(table) or set(cells) == set(classes.tolist())
        if len(pairs) == len(cells) == len(classes) and says_something:
            copies.add(place)
    return copies


def _copies_of_label_sets(table: Table, labels: Any) -> set[int]:
    """Returns the columns that several labels a row were taken from.

    Cells differ from their label sets in order and in form, so these need not match one to one.
    """
    if hasattr(labels, "columns"):  # as in `learn(frame, frame[["art", "law"]])`
        names = column_keys(labels)
        places = [table.find(name) for name in names if isinstance(name, str)]
        return {place for place in places if place is not None}
    try:
        sets = given_label_sets(labels, len(table), (), "given").tolist()
    except ValueError:  # they are refused when the labels are checked
        return set()
    copies = _copies_of_labels(table, [str(labels) for labels in sets])
    for name in [*_row_labels.SURE_LABEL_HEADINGS, getattr(labels, "name", None)]:
        place = table.find(name) if isinstance(name, str) else None
        if place is not None:
            cells, rows = table.columns[place].distinct()
            if len(set(zip(rows.tolist(), sets, strict=False))) == len(cells):
                copies.add(place)
    return copies


def refuse_short_lines(table: Table, place: int) -> None:
    """A line that ends too soon may lack a cell anywhere, which shifts the others."""
    is_absent = table.columns[place].are_absent()
    if is_absent.any():
        raise ValueError(
            f"There are too few cells on {table.where(int(is_absent.argmax()))}: it ends before "
            f"{table.title(place)}. A gap needs its delimiter too."
        )


def _refuse_gaps(table: Table, values: Array, places: list[int]) -> None:
    gaps = np.argwhere(np.isnan(values))
    if len(gaps):
        row, column = gaps[0]
        raise ValueError(
            f"There is a gap in {table.title(places[column])} on {table.where(row)}. An encoder, "
            "an expansion or a softmax head needs a number in every cell. The default head, "
            "without an encoder, takes gaps."
        )


def _ids(table: Table, place: int) -> Array:
    cells, rows = table.columns[place].distinct()
    names = [name_in(cell) for cell in cells]
    if "" in names:
        row = int(np.argmax(rows == names.index("")))
        raise ValueError(f"There is no ID in {table.title(place)} on {table.where(row)}.")
    hashes: Array = np.array([hash_of(name.encode()) for name in names], np.uint64)[rows]
    return hashes
