"""A table as people save it reads like a clean one, for features and for photos' labels alike."""

import gzip
import json
import tracemalloc
import warnings
import zipfile
from pathlib import Path

import keras
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from photo_files import colour_encoder, write_photos

import keras_plastic as kp
from keras_plastic.data import _cells, _csv, _table_files
from keras_plastic_launcher import main

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FRAME = pd.DataFrame(
    {
        "Net price": [1234.5, -0.25, None, 12000.0, 7.125, 3.0],
        "city": ["Köln", "New York", "Köln", None, "Rome", "Rome"],
        "sold": pd.to_datetime(["2024-01-31", "2024-02-01", "2023-12-25"] * 2),
        "paid": [True, False, True, True, False, False],
        "label": ["rosé", "red"] * 3,
    }
)
PLAIN = FRAME.to_csv(index=False)
LINES = PLAIN.splitlines()


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def learned(source, **options):
    return kp.IncrementalClassifier(None).learn(source, **options)


def assert_reads_like_the_frame(source, **options):
    reference, clf = learned(FRAME), learned(source, **options)
    assert clf.counts == {"red": 3, "rosé": 3}
    np.testing.assert_allclose(reference.embed(source, **options), reference.embed(FRAME))
    np.testing.assert_allclose(clf.predict_proba(FRAME), reference.predict_proba(FRAME), atol=1e-6)


def with_dates(form):
    return FRAME.assign(sold=FRAME.sold.dt.strftime(form)).to_csv(index=False)


def with_prices(*prices, sep=","):
    return FRAME.assign(**{"Net price": prices}).to_csv(index=False, sep=sep)


FORMS = {
    "plain": PLAIN,
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "decimal commas, quoted": FRAME.to_csv(index=False, decimal=","),
    "thousands points": with_prices("1.234,5", "-0,25", "", "12.000", "7,125", "3", sep=";"),
    "thousands spaces": with_prices("1\xa0234,5", "-0,25", "", "12 000", "7,125", "3", sep=";"),
    "accounting": with_prices("$1,234.50", "(0.25)", "#N/A", "$12,000", "7.125", "300%"),
    "other gaps and signs": with_prices(
        "1.2345e3", "\u22120.25", "?", "１２０００", "7.125", " 3 "
    ),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "bars": FRAME.to_csv(index=False, sep="|"),
    "an index": FRAME.to_csv(),
    "titles": f"Report,,,,\n,,,,\nExported:,Monday\nAll regions\n{PLAIN}",
    "sep line": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "empty rows at the end": f"{PLAIN},,,,\n\n",
    "short years": with_dates("%d-%b-%y"),
    "short years, points": with_dates("%d.%m.%y"),
    "old line ends": "\r".join(LINES),
    "spaces": PLAIN.replace(",", ", "),
    "trailing delimiters": ",\n".join([*LINES, ""]),
    "other headings": PLAIN.replace(LINES[0], "NET_PRICE,City ,Sold,PAID,Label"),
    "another case": PLAIN.replace("Rome", "ROME", 1).replace("True", "TRUE"),
    "joined files": "\n".join([*LINES[:3], "\ufeff" + LINES[0], *LINES[3:]]),
    "day first": with_dates("%d/%m/%Y"),
    "month first": with_dates("%m/%d/%y"),
    "points": with_dates("%d.%m.%Y"),
    "names of months": with_dates("%d %b %Y"),
    "a time zone": with_dates("%Y-%m-%dT00:00:00+02:00"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_csv_file_in_any_ordinary_form(form):
    Path("t.csv").write_bytes(FORMS[form].encode())
    assert_reads_like_the_frame("t.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_any_byte_order_mark(encoding):
    Path("t.csv").write_bytes(f"\ufeff{PLAIN}".encode(encoding))
    assert_reads_like_the_frame("t.csv")


@pytest.mark.parametrize(
    "name", ["t.xlsx", "t.parquet", "t.jsonl", "t.jsonl.gz", "t.csv.gz", "t.tsv", "T.CSV"]
)
def test_other_formats(name):
    if "xlsx" in name:
        FRAME.to_excel(name, index=False, startrow=2, startcol=1)
    elif "parquet" in name:
        FRAME.set_axis([9, 4, 7, 1, 2, 5]).to_parquet(name)
    elif "jsonl" in name:
        FRAME.to_json(name, orient="records", lines=True, date_format="iso")
    else:
        FRAME.to_csv(name, index=False, sep="\t" if "tsv" in name else ",")
    assert_reads_like_the_frame(name)


def test_tables_in_memory():
    records = [{k: v for k, v in row.items() if pd.notna(v)} for row in FRAME.to_dict("records")]
    categorical = FRAME.astype({"city": "category", "label": "category"})
    for source in (records, categorical, FRAME.convert_dtypes(), pa.Table.from_pandas(FRAME)):
        assert_reads_like_the_frame(source)
    clf = learned(FRAME)
    np.testing.assert_array_equal(clf.embed(records[0]), clf.embed(FRAME[:1]))
    np.testing.assert_array_equal(clf.embed(records[2]), clf.embed(FRAME[2:3]))
    with pytest.raises(ValueError, match="no column 'Net price'"):
        clf.embed({**records[2], "Net prize": 1})


def test_the_values_are_those_that_were_written():
    clf = learned(FRAME)
    clf.export("m.keras")
    names = json.loads(zipfile.ZipFile("m.keras").read("export.json"))["columns"]
    features = pd.DataFrame(clf.embed(FRAME), columns=names)
    assert features["Net price"].tolist() == [1234.5, -0.25, 0, 12000, 7.125, 3]
    assert features["Net price: gap"].tolist() == [0, 0, 1, 0, 0, 0]
    assert features["city=köln"].tolist() == [1, 0, 1, 0, 0, 0]
    assert features["paid"].tolist() == [1, 0, 1, 1, 0, 0]
    days = (FRAME.sold - pd.Timestamp("1970-01-01")).dt.days
    np.testing.assert_allclose(features["sold: years"], days / 365.2425)
    np.testing.assert_allclose(features["sold: sin week"], np.sin(2 * np.pi * days / 7), atol=1e-9)
    exported = keras.saving.load_model("m.keras")(features.to_numpy("float32"))
    np.testing.assert_allclose(exported, clf.predict_proba(FRAME), atol=1e-3)


@pytest.mark.parametrize(
    ("cell", "readings"),
    [
        ("1.200", {".": 1.2, ",": 1200}),
        ("0.200", {".": 0.2}),
        ("1,234,567", {".": 1234567}),
        ("1'234.5", {".": 1234.5}),
        ("5-", {".": -5, ",": -5}),
        ("1_000", {}),
        ("1,2,3", {}),
        ("3 kg", {}),
    ],
)
def test_the_readings_of_a_number(cell, readings):
    assert _cells.numbers_in(cell) == readings


def test_what_a_file_does_not_show_comes_from_an_option_or_from_what_was_learned():
    Path("t.csv").write_text("sum;day;label\n1.200;01/02/2024;a\n950;03/02/2024;b\n")
    clf = learned("t.csv", decimal=",", date_order="dmy")
    clf.save("m.keras")
    right = pd.DataFrame({"sum": [1200, 950], "day": ["2024-02-01", "2024-02-03"]})
    np.testing.assert_array_equal(
        kp.IncrementalClassifier.load("m.keras").embed("t.csv"), clf.embed(right)
    )
    assert clf.embed("t.csv", decimal=".")[0, 0] == 1.2


@pytest.mark.parametrize(
    ("last", "reason"), [("13247,,,,Total", "a row of totals"), ("Printed on Monday", "a remark")]
)
def test_a_last_line_that_is_no_example_is_named(last, reason):
    Path("t.csv").write_text(f"{PLAIN}{last}\n")
    with pytest.warns(UserWarning, match=f"line 8 of t.csv: {reason}"):
        assert_reads_like_the_frame("t.csv")


def test_a_class_may_be_called_total():
    Path("t.csv").write_text("a,label\n1,Total\n2,Partial\n3,Total\n")
    assert learned("t.csv").counts == {"Partial": 1, "Total": 2}


@pytest.mark.tensorflow
def test_quotation_marks_in_tsv_texts_and_half_an_emoji():
    counter = keras.layers.TextVectorization(vocabulary=["late", "refund"], output_mode="count")
    encoder = keras.Sequential([keras.Input((), dtype="string"), counter])
    Path("t.tsv").write_text('text\tlabel\n"Where is it\ta\nrefund\tb\n27"\tb\n"a ""b"""\ta\n')
    clf = kp.IncrementalClassifier(encoder).learn("t.tsv")
    assert clf.forget(['"Where is it', '27"', 'a "b"']).counts == {"b": 1}
    Path("t.jsonl").write_text('{"text": "late \\ud83d", "label": "c"}\n')
    assert clf.learn("t.jsonl").predict(["late \ud83d"]).tolist() == ["c"]
    assert clf.forget(["late \ud83d"]).counts == {"b": 1}


@pytest.mark.parametrize(
    ("headings", "rows", "counts"),
    [
        ("class_name", ["a", "b", "a"], {"a": 2, "b": 1}),
        ("label,target", ["a,0", "b,1", "a,0"], {"a": 2, "b": 1}),
        ("label,set", ["a,train", "b,train", "a,test"], {"a": 1, "b": 1}),
        ("label", ["1.0", "2.0", "2.5"], {"1": 1, "2": 1, "2.5": 1}),
        ("LABEL", ["007", "None", "#N/A"], {"007": 1, "None": 1}),
    ],
)
def test_headings_and_labels_mean_the_same_for_features_and_for_photos(headings, rows, counts):
    photos = [path.name for path in write_photos(Path("d"), "cat")]
    for name, inputs in (("d/photos.csv", photos), ("rows.csv", [0.5, 1.5, 0.7])):
        lines = [f"{x},{row}" for x, row in zip(["x", *inputs], [headings, *rows], strict=True)]
        Path(name).write_text("\n".join(["A title", *lines]))
    with warnings.catch_warnings(action="ignore"):
        assert kp.IncrementalClassifier(colour_encoder()).learn("d/photos.csv").counts == counts
        clf = learned("rows.csv")
    assert clf.counts == counts
    assert clf.embed("rows.csv").tolist() == [[0.5], [1.5], [0.7]]


def test_photos_may_be_listed_in_a_workbook():
    photos = [path.name for path in write_photos(Path("d"), "cat")]
    pd.DataFrame({"file": photos, "label": [1, 2, 2]}).to_excel("d/labels.xlsx", index=False)
    assert kp.IncrementalClassifier(colour_encoder()).learn("d").counts == {"1": 1, "2": 2}


def test_numbers_are_not_taken_for_the_names_of_photos(capsys):
    for number, path in enumerate(write_photos(Path("photos"), "cat")):
        path.rename(f"photos/{number}.png")
    Path("t.csv").write_text("age,label\n2,a\n0,b\n1,a\n")
    main(["learn", "m.keras", "t.csv"])
    assert "Learned 3 rows" in capsys.readouterr().out
    Path("m.keras").unlink()
    assert kp.data.load("t.csv").input_shape == (1,)
    assert kp.data.load("t.csv", file_column="age").input_shape == (10, 12, 3)


def test_a_workbook_with_several_sheets_needs_a_choice():
    book = openpyxl.Workbook()
    book.create_sheet("empty")
    for row in (["a", "label"], [1.5, "x"], ["many", "y"]):
        book.active.append(row)
    book.create_sheet("notes").append(["by me"])
    book.save("t.xlsx")
    with pytest.raises(ValueError, match="sheets 'Sheet', 'notes'.*--sheet Sheet"):
        learned("t.xlsx")
    with pytest.raises(ValueError, match="Line 3 of t.xlsx has 'many'"):
        learned("t.xlsx", sheet="Sheet")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv.gz", gzip.compress(PLAIN.encode())[:-9], "truncated or damaged"),
        ("t.xlsx", b"a,label", "not an Excel workbook"),
        ("t.parquet", b"a,label", "not Parquet"),
        ("t.jsonl", b'{"a": 1, "label": 1}\n\n{"a": 2,', "Line 3 of t.jsonl is not JSON"),
        ("t.jsonl", b'{"a": 1, "label": 1}\n[2]', "Line 2 of t.jsonl must map headings"),
    ],
)
def test_a_damaged_file_is_named(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        learned(name)


def test_keys_may_come_and_go_between_blocks_of_json_lines(monkeypatch):
    monkeypatch.setattr(_table_files, "_RECORDS_AT_ONCE", 2)
    records = [{"a": 1}, {"a": 2}, {"a": 2.5, "b": 7}, {"b": 8}, {"a": "4"}]
    Path("t.jsonl").write_text("\n".join(json.dumps({**r, "label": 1}) for r in records))
    expected = [[1, 0, 0, 1], [2, 0, 0, 1], [2.5, 7, 0, 0], [0, 8, 1, 0], [4, 0, 0, 1]]
    clf = learned("t.jsonl", columns=["a", "b"])
    assert clf.embed("t.jsonl").tolist() == expected


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet", "t.xlsx"])
def test_a_table_beyond_the_limit_is_refused_before_it_is_read(name, monkeypatch):
    monkeypatch.setattr(_table_files, "MOST_BYTES", 1000)
    frame = pd.DataFrame({"a": [0.5] * 500, "label": "x"})
    write = {"parquet": frame.to_parquet, "xlsx": frame.to_excel}.get(name[2:], frame.to_csv)
    write(name)
    with pytest.raises(ValueError, match="the limit for one table"):
        learned(name)


def test_memory_is_a_few_times_the_files_size():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(40_000, 30)).round(4)).add_prefix("f")
    frame.assign(label=random.integers(3, size=len(frame))).to_csv("t.csv", index=False)
    learned(FRAME)  # for its imports
    arrow = pa.proxy_memory_pool(pa.default_memory_pool())
    usual = pa.default_memory_pool()
    pa.set_memory_pool(arrow)
    tracemalloc.start()
    try:
        learned("t.csv")
        peak = tracemalloc.get_traced_memory()[1] + arrow.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)
    assert peak < 6 * Path("t.csv").stat().st_size


def test_load_gives_a_table_as_a_data_set():
    FRAME.assign(split=["train"] * 4 + ["test"] * 2).to_csv("t.csv", index=False)
    data = kp.data.load("t.csv", columns=["Net price", "city"], validation=0)
    assert data.class_names == ["red", "rosé"]
    assert "The features are Net price, Net price: gap, city: gap, city=köln" in str(data.account)
    mean = (1234.5 - 0.25 + 12000) / 3
    np.testing.assert_allclose(data.train.arrays()[0][2], [mean, 1, 0, 1, 0])
    np.testing.assert_allclose(data.test.arrays()[0][0], [7.125, 0, 0, 0, 0])
    assert len(kp.data.load(FRAME, validation=0).train) == 6


def test_lines_are_counted_across_blocks_of_both_parsers(monkeypatch):
    monkeypatch.setattr(_csv, "_CHARACTERS_AT_ONCE", 20)
    notes = ["", '"one,\n\ntwo"', " x", ""] * 10
    rows = [f"{number}.5,{note},{'ab'[number % 2]}\n" for number, note in enumerate(notes)]
    Path("t.csv").write_text("".join(["p,note,label\n", *rows[:20], "\n", *rows[20:]]))
    with pytest.warns(UserWarning, match="line 32 of t.csv: it is empty"):
        values = learned("t.csv", columns=["p"]).embed("t.csv")
    assert values.ravel().tolist() == [number + 0.5 for number in range(40)]
    Path("t.csv").write_text("".join(["p,note,label\n", *rows, "\n\n", "oops,,a\n"]))
    with pytest.raises(ValueError, match="Line 64 of t.csv has 'oops'"):
        learned("t.csv")


def test_empty_rows_are_passed_over_and_named_where_answers_could_slip():
    Path("t.csv").write_text("\n\n,,,,\n   \n".join(LINES))
    clf = learned("t.csv")
    with pytest.warns(UserWarning, match="line 7 of t.csv: it is empty"):
        np.testing.assert_allclose(clf.predict_proba("t.csv"), learned(FRAME).predict_proba(FRAME))


def test_a_number_that_is_stored_as_one_has_one_reading():
    frame = pd.DataFrame({"a": [1.125, 2.375, 3], "b": ["1,5", 2.125, "3,5"], "label": list("xyx")})
    frame.to_excel("t.xlsx", index=False)
    for source in (frame, "t.xlsx"):
        values = learned(source, decimal=",").embed(source)
        assert values.tolist() == [[1.125, 1.5], [2.375, 2.125], [3, 3.5]]


def test_the_learned_decimal_mark_holds_for_any_later_table():
    Path("t.csv").write_text("p;label\n1.200,50;a\n3,5;b\n")
    Path("one.csv").write_text("p\n1.200\n9,25\n")
    clf = learned("t.csv")
    assert clf.embed("one.csv").tolist() == [[1200], [9.25]]
    assert clf.embed({"p": "1.200"}).tolist() == [[1200]]
    assert clf.embed([{"p": "1.200"}, {"p": "0.5"}]).tolist() == [[1.2], [0.5]]


def test_true_and_false_are_the_same_labels_in_every_format():
    frame = pd.DataFrame({"x": [1, 2, 8, 9.5], "label": [True, True, False, False]})
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    Path("lower.csv").write_text(Path("t.csv").read_text().lower())
    sources = [frame, "t.csv", "t.parquet", "lower.csv"]
    assert {learned(one).score(other) for one in sources for other in sources} == {1}
    assert learned(frame).predict(frame).tolist() == frame.label.tolist()
    assert learned(frame.assign(label=pd.Categorical([1, 1, 0, 0]))).classes == [0, 1]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"label,x,y\na,1,20\nb,21\n", {}, "too few cells on line 3 .* before the column 'y'"),
        (b"39,State,a\n50,Priv,b\n20,Priv,a\n", {"label_column": 3}, "seems to be a row"),
        (b"x,label\n" + b"1,a\n" * 9000 + b"2,ros\xe9\n", {}, "not UTF-8, from line 9002"),
    ],
    ids=["a short line", "no headings", "an old encoding"],
)
def test_what_would_lose_or_shift_cells_is_refused(content, options, message):
    Path("t.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        learned("t.csv", **options)
