"""Telling a table of texts from a table of features, before a model has been chosen for it."""

import dataclasses
from pathlib import Path

from keras_plastic.data import _row_labels
from keras_plastic.data._account import Account
from keras_plastic.data._column_types import ColumnReader
from keras_plastic.data._options import ReadOptions
from keras_plastic.data._table_examples import TableRequest, table_examples
from keras_plastic.data._table_files import read_table

_ROWS_TO_LOOK_AT = 1000


def holds_texts(
    source: Path, options: ReadOptions, weight_column: str | None, multi_label: bool
) -> bool:
    """Whether the only input of a table's first rows is a column of free text."""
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
    inputs = [column.name for column in read.schema.columns if column.kind != "empty"]
    return len(inputs) == 1 and inputs[0] in texts
