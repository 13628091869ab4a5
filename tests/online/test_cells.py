"""How rows become features. Nothing here is compiled."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from keras_plastic.data import _live_features
from keras_plastic.data._schema import Column, Schema
from keras_plastic.data.internal import CellReader, ReadOptions, RowCoder, as_table, rows_of
from keras_plastic.online._inputs import one_row


def new_coder(**options):
    return RowCoder(CellReader(ReadOptions(**options)))


def learned(coder, row, row_number=0):
    """Returns the row's features by name."""
    row = row if isinstance(row, tuple) else one_row(row)
    lacking = coder.code(row)[1]
    if lacking:
        coder.add(lacking, row_number)
    values = coder.code(row)[0]
    named = {" ".join(feature).strip(): values[slot] for feature, slot in coder.slots.items()}
    return {name: value for name, value in named.items() if not np.isnan(value)}


def of_table(x, **options):
    coder = new_coder(**options)
    table = as_table(x)
    return [learned(coder, row) for row in rows_of(table, range(len(table.headings)), coder.cells)]


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        *((cell, 3) for cell in (3, 3.0, "3", " 3.0 ", np.int8(3), np.float32(3), "$3", "300%")),
        (decimal.Decimal("3.125"), 3.125),
        ("1.125", 1.125),
        ("1,234.5", 1234.5),
        ("2,5", 2.5),
        (True, 1),
        (np.False_, 0),
        (datetime.timedelta(minutes=2), 120),
        (np.timedelta64(2000, "ms"), 2),
        (10**400, np.finfo(float).max),
    ],
)
def test_a_number(cell, number):
    coder = new_coder()
    assert learned(coder, {"a": cell}) == {"a value": number}
    assert learned(coder, {"a": 7.0}) == {"a value": 7}
    assert learned(coder, {"a": cell}) == {"a value": number}  # also after rows of plain numbers


@pytest.mark.parametrize("cell", [None, np.nan, "", " ", "NA", "?", pd.NA, pd.NaT, "#N/A"])
def test_a_gap(cell):
    coder = new_coder()
    learned(coder, {"a": 1.0, "b": 2.0})
    assert learned(coder, {"a": cell, "b": 2.0}) == {"b value": 2}


@pytest.mark.parametrize(
    "cell",
    [
        datetime.datetime(2024, 5, 17, 18, 30),
        datetime.datetime(2024, 5, 17, 18, 30, tzinfo=datetime.UTC),
        pd.Timestamp("2024-05-17 18:30"),
        np.datetime64("2024-05-17T18:30:00.000000000"),
        "17/05/2024 18:30",
        "May 17, 2024 6:30 PM",
    ],
)
def test_a_date_has_the_features_that_the_reader_gives_it(cell):
    days = (np.datetime64("2024-05-17T18:30") - np.datetime64(0, "m")) / np.timedelta64(1, "D")
    schema = Schema((Column("at", "date"),)).extended(np.array([[days]]), {})
    expected = schema.encode(np.array([[days]]))[0]
    np.testing.assert_allclose(list(learned(new_coder(), {"at": cell}).values()), expected)


@pytest.mark.parametrize("cell", [datetime.time(18), "18:00", "6:00:00 PM"])
def test_a_time(cell):
    assert learned(new_coder(), {"t": cell}) == pytest.approx({"t sin day": -1, "t cos day": 0})


def test_categories_and_a_slip_among_numbers():
    coder = new_coder(column_types={"zip": "category", "id": "ignore"})
    row = {"city": " Rome", "zip": 10115, "id": [1], "volts": 3.0}
    assert learned(coder, row) == {
        "city category rome": 1,
        "zip category 10115": 1,
        "volts value": 3,
    }
    assert learned(coder, {"city": "ROME", "volts": "ERR"}) == {
        "city category rome": 1,
        "volts category err": 1,
    }


def test_any_number_of_categories_fit_into_a_columns_flags():
    coder = new_coder()
    patterns = {tuple(learned(coder, {"user": f"u{i}"}).items()) for i in range(2000)}
    assert len(patterns) == 2000
    assert len(coder.slots) == 32


def test_columns_that_are_long_gone_give_up_their_slots():
    coder = new_coder()
    for generation in range(50):
        row = {f"sensor {generation} {i}": float(i) for i in range(4)}
        assert len(learned(coder, row, row_number=30_000 * generation)) == 4
    assert len(coder.features) == 4


def test_too_many_features_are_left_out_with_a_warning(monkeypatch):
    monkeypatch.setattr(_live_features, "MOST_FEATURES", 8)
    with pytest.warns(UserWarning, match="more than 8 features. The column '8'"):
        assert len(learned(new_coder(), list(range(12)))) == 8


@pytest.mark.parametrize(
    ("cell", "shown", "option", "expected"),
    [
        ("1,200", "2,5", {"decimal": ","}, "1.2"),
        ("01/02/2024", "17/05/2024", {"date_order": "dmy"}, "2024-02-01"),
    ],
)
def test_an_ambiguous_cell(cell, shown, option, expected):
    wanted = learned(new_coder(), {"a": expected})
    with pytest.raises(ValueError, match=f"'a' has '{cell}', which can be read in two ways"):
        learned(new_coder(), {"a": cell})
    assert learned(new_coder(**option), {"a": cell}) == wanted
    coder = new_coder()
    learned(coder, {"a": shown})
    assert learned(coder, {"a": cell}) == wanted
    assert of_table([{"a": cell}, {"a": shown}])[0] == wanted
    with pytest.raises(ValueError, match="See row 1 of the table.* two ways"):
        of_table([{"a": None}, {"a": cell}])


def test_a_tables_decimal_comma_counts_for_all_its_columns():
    assert of_table([{"a": "1.200", "b": "2,5"}]) == [{"a value": 1200, "b value": 2.5}]


def test_tables_of_every_kind_read_as_their_rows_do():
    rows = [
        {
            "n": n,
            "flag": bool(n % 2),
            "city": city,
            "at": datetime.datetime(2024, 1, n, 7),
            "took": datetime.timedelta(seconds=n),
        }
        for n, city in [(1, "Rome"), (2, None), (3, "Oslo")]
    ]
    coder = new_coder()
    expected = [learned(coder, row) for row in rows]
    frame = pd.DataFrame(rows)
    for x in (
        rows,
        frame,
        frame.astype({"city": "category", "n": "Int64"}),
        pa.Table.from_pylist(rows),
    ):
        assert of_table(x) == expected
    coder = new_coder()
    assert [learned(coder, row) for _, row in frame.iterrows()] == expected
    coder = new_coder()
    assert [learned(coder, one_row(row)) for row in frame.itertuples(index=False)] == expected
    assert of_table([[1, "x"]]) == [learned(new_coder(), {0: 1, 1: "x"})]


def test_bad_rows_are_named():
    with pytest.raises(TypeError, match="'a' holds several values"):
        learned(new_coder(), {"a": [1, 2]})
    with pytest.raises(ValueError, match="'a' has 'soon', which must be a date"):
        learned(new_coder(column_types={"a": "date"}), {"a": "soon"})
    with pytest.raises(TypeError, match="`x` must be one row"):
        one_row(pd.DataFrame({"a": [1]}))
    with pytest.raises(ValueError, match="an array with a row for each example"):
        as_table(np.zeros(5))
    with pytest.raises(TypeError, match="names a file"):
        as_table("rows.csv")
