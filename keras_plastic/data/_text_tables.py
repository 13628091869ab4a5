"""Telling a table of texts from a table of features, before a model has been chosen for it."""

import dataclasses
import shlex
from pathlib import Path

from keras_plastic._base.text import printable
from keras_plastic.data import _row_labels
from keras_plastic.data._account import Account, listed
from keras_plastic.data._column_types import ColumnReader
from keras_plastic.data._options import ReadOptions
from keras_plastic.data._table_examples import TableRequest, table_examples
from keras_plastic.data._table_files import read_table

_ROWS_TO_LOOK_AT = 1000


def holds_texts(
    source: Path, options: ReadOptions, weight_column: str | None, multi_label: bool
) -> bool:
    """Whether the only input of a table's first rows is a column of free text.

    It raises if the text seems to be the point of the table, and there are other inputs too.
    """
    expected = _row_labels.expected_headings(options, ["text"])
    table = read_table(source, expected, options.sheet, Account(), most_rows=_ROWS_TO_LOOK_AT)
    if not len(table):
        return False
    places = range(len(table.headings))
    reader = ColumnReader(table, places, options, None, numbers_only=False)
    texts = [table.headings[place] for place in places if reader.holds_free_text(place)]
    if not texts:
        return False

    # Read as categories, the texts are among the inputs, beside any other features.
    kinds = {**dict.fromkeys(texts, "category"), **options.column_types}
    options = dataclasses.replace(options, column_types=kinds)
    request = TableRequest(
        takes="features",
        labels="required",
        has_splits=True,
        weight_column=weight_column,
        multi_label=multi_label,
    )
    try:
        read = table_examples([table], request, options, Account()).table
    except ValueError:  # reading the whole table says what is wrong, if anything is
        return False
    assert read
    inputs = {column.name: column.kind for column in read.schema.columns if column.kind != "empty"}
    texts = [name for name in texts if name in inputs]
    if not texts or len(inputs) == 1:
        return bool(texts)
    if "number" not in inputs.values() or any(name.casefold() == "text" for name in texts):
        others = [name for name in inputs if name != texts[0]]
        raise ValueError(
            printable(
                f"{source} has free text in {texts[0]!r}, and also {listed(others)}. A classifier "
                f"takes one or the other: pass --columns {shlex.quote(texts[0])} for the text, or "
                "--encoder none for the rest."
            )
        )
    return False
