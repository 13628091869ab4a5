"""Several labels for a row, in tables as people save them."""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from photo_files import write_animals, write_photos

import keras_plastic as kp
from keras_plastic.cli._reading_flags import add_example_flags, reading_options
from keras_plastic.data.internal import ImageForm, InputSpec, ReadOptions, Schema, read_examples

SETS = [("art", "law"), ("law",), (), ("art", "law", "sea"), ("sea",)]
SIZES = [1.5, 0.25, 7.0, 3.5, 2.0]
NAMES = ["art", "law", "sea"]
MARKS = {name: [int(name in labels) for labels in SETS] for name in NAMES}
SETTING = r"`multi_label=True` \(--multi-label\)"


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(source, y=None, *, purpose="learn", multi_label=True, after=None, classes=(), **options):
    """`after` holds examples that have been learned, whose schema goes through a file."""
    schema = None
    if after is not None:
        schema = Schema.from_json(json.loads(json.dumps(after.table.schema.as_json())))
    spec = InputSpec("features", classes, schema, multi_label=multi_label)
    return read_examples(source, y, spec=spec, purpose=purpose, options=ReadOptions.of(options))


def frame(cells):
    return pd.DataFrame({"size": np.resize(SIZES, len(cells)), "labels": cells})


def saved(table, name="t.csv"):
    if name.endswith(".xlsx"):
        table.to_excel(name, index=False)
    elif name.endswith(".parquet"):
        table.to_parquet(name)
    elif name.endswith(".jsonl"):
        table.to_json(name, orient="records", lines=True)
    else:
        table.to_csv(name, index=False, sep=";" if name.startswith("semicolons") else ",")
    return name


SOURCES = {
    "frame": lambda table: table,
    "dicts": lambda table: table.to_dict("records"),
    **{
        name: lambda table, name=name: saved(table, name)
        for name in ("t.csv", "semicolons.csv", "t.xlsx", "t.parquet", "t.jsonl")
    },
}
WRITERS = {
    "comma": ",".join,
    "comma and space": ", ".join,
    "semicolon": "; ".join,
    "bar, with a repeat": lambda labels: "|".join([*labels[::-1], *labels[:1]]),
    "last separator": lambda labels: "".join(f"{label};" for label in labels),
    "gap for none": lambda labels: "|".join(labels) or None,
    "list": list,
    "tuple": tuple,
    "set": set,
    "array": lambda labels: np.array(labels, str),
    "JSON": json.dumps,
    "NumPy's strings": lambda labels: str(list(np.array(labels, str))),
    "Spark": lambda labels: f"[{', '.join(labels)}]",
    "PostgreSQL": lambda labels: "{" + ",".join(labels) + "}",
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("writer", WRITERS)
def test_cells_in_any_form_and_format(writer, source):
    examples = read(SOURCES[source](frame([WRITERS[writer](labels) for labels in SETS])))
    assert examples.labels.shape == (5,)
    assert repr(examples.labels.tolist()) == repr(SETS)
    assert examples.labels_are_text
    assert examples.table.schema.names == ["size"]
    assert any(note.startswith("1 row of") for note in examples.account.notes)
    assert examples.account.doubts == examples.account.left_out == []


@pytest.mark.parametrize("write", [list, json.dumps, np.array])
def test_a_list_keeps_any_character(write):
    names = ["Food, drink", "kid's", 'say "hi"', "a\\b", "rosé 🍷", "[x]", "a|b", "b" * 70]
    examples = read(saved(frame([write(names), write(names[:1])])))
    assert examples.labels.tolist() == [tuple(sorted(names)), ("Food, drink",)]


def test_a_bare_name_among_lists_is_one_label():
    assert read(frame([["art", "law"], "sea", None])).labels.tolist() == [SETS[0], ("sea",), ()]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Tea (hot, cold)|Food", "Food"], [("Food", "Tea (hot, cold)"), ("Food",)]),
        (['"Tea, hot", Food', "Food"], [("Food", "Tea, hot"), ("Food",)]),
        (["(other)", "[old] art"], [("(other)",), ("[old] art",)]),
        (["007|1.0", "None"], [("007", "1"), ("None",)]),
        (["[1, 0, 1]", "[0, 0, 0]", "[0. 1. 1.]"], [("0", "2"), (), ("1", "2")]),
        (["0,1", "1"], [("0", "1"), ("1",)]),
    ],
)
def test_odd_cells(cells, expected):
    assert read(saved(frame(cells))).labels.tolist() == expected


@pytest.mark.parametrize(
    ("cells", "message", "separator", "first"),
    [
        (["Food, drink; art", "art"], r"separates .*';', ','", ";", ("Food, drink", "art")),
        (["Paris, France", "Lyon, France"], "one label or several", "", ("Paris, France",)),
        (["red, small", "blue, small"], "one label or several", ",", ("red", "small")),
        (["art\nlaw", "art"], "line 3 of t.csv: they run over several lines", "\n", SETS[0]),
        (["[0, 1]", "[1, 0]"], "may be the labels 0 and 1", ",", ("0", "1")),
    ],
)
def test_what_is_ambiguous_is_refused_until_the_separator_is_given(
    cells, message, separator, first
):
    path = saved(frame(cells))
    with pytest.raises(ValueError, match=f"{message}.*label_separator"):
        read(path)
    examples = read(path, label_separator=separator)
    assert (examples.labels[0], examples.account.doubts) == (first, [])


@pytest.mark.parametrize("cells", [["art law", "art", "law"], ["a b", "a c", "b c", "a b c"]])
def test_spaces_are_doubted_and_part_labels_only_if_asked(cells):
    (doubt,) = read(frame(cells)).account.doubts
    assert "--label-separator ' '" in doubt
    assert read(frame(cells), label_separator=" ").labels[0] == tuple(cells[0].split())
    assert read(frame(["New York", "Rome", "San Jose"])).account.doubts == []


def test_later_tables_are_read_with_the_learned_separator():
    first = read(frame(["art|law", "art"]))
    later = read(frame(["Food, drink", "a;b|art"]), after=first)
    assert later.labels.tolist() == [("Food, drink",), ("a;b", "art")]
    (doubt,) = read(frame(["art;law"]), after=first, classes=NAMES).account.doubts
    assert "--label-separator ';'" in doubt
    changed = read(frame(["art law"]), after=first, label_separator=" ")
    assert read(frame(["law art"]), after=changed).labels[0] == ("art", "law")


def test_a_separator_is_found_once_a_table_needs_it():
    first = read(frame([["Food, drink"], ["art"]]))
    later = read(frame(["Food, drink", "art;law"]), after=first, classes=["Food, drink", "art"])
    assert later.labels.tolist() == [("Food, drink",), ("art", "law")]
    assert (first.table.schema.label_separator, later.table.schema.label_separator) == (None, ";")


def test_the_training_file_decides_the_separator_of_the_test_file():
    paths = [saved(frame(["a, b"]), "test.csv"), saved(frame(["c|d", "c"]), "train.csv")]
    examples = read(paths)
    assert examples.labels.tolist() == [("a, b",), ("c", "d"), ("c",)]
    assert examples.splits.tolist() == ["test", "train", "train"]


@pytest.mark.parametrize("cell", ["['art', 'la", "[['art'], ['law']]", '{"art": 1}', "['a', None]"])
def test_a_broken_list_is_refused(cell):
    with pytest.raises(ValueError, match="line 3 of t.csv: it is not a flat list"):
        read(saved(frame(["['art']", cell])))


def test_a_cell_is_never_run():
    with pytest.raises(ValueError, match="not a flat list"):
        read(frame(["['a', open('made', 'w')]"]))
    assert not Path("made").exists()


def test_numbers_in_memory_stay_numbers():
    table = frame([[10, 9], [], [9]])
    for source in (table, pa.table(table), table.to_dict("records")):
        examples = read(source)
        assert (examples.labels.tolist(), examples.labels_are_text) == ([(9, 10), (), (9,)], False)
    assert read(frame([9, None])).labels.tolist() == [(9,), ()]
    assert read(frame([["9"], []])).labels.tolist() == [("9",), ()]
    assert read(saved(table)).labels.tolist() == [("10", "9"), (), ("9",)]


def test_an_error_of_the_spreadsheet_leaves_its_row_out():
    examples = read(saved(frame(["art|law", "#N/A", ""])))
    assert (examples.labels.tolist(), examples.lines.tolist()) == ([SETS[0], ()], [2, 4])
    assert examples.account.left_out == ["line 3 of t.csv: no label"]


def test_relabel_and_doubts_are_for_single_labels():
    table = frame(["Art|art|law", "NA", "art|old"])
    missing, spelling = read(table).account.doubts
    assert "'NA'" in missing
    assert "take it off its examples" in missing
    assert "'Art' and 'art'" in spelling
    examples = read(table, relabel={"Art": "art", "NA": "", "old": ""})
    assert examples.labels.tolist() == [("art", "law"), (), ("art",)]
    assert examples.account.doubts == []


# A column for each label.


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(("no", "yes"), [(0, 1), (False, True), (None, 1.0), ("", "X")])
def test_a_column_for_each_label(source, no, yes):
    marks = {name: [yes if bit else no for bit in bits] for name, bits in MARKS.items()}
    examples = read(SOURCES[source](pd.DataFrame({"size": SIZES, **marks})), label_column=NAMES)
    assert examples.labels.tolist() == SETS
    assert examples.table.schema.names == ["size"]
    assert examples.account.doubts == examples.training_doubts == []


def test_the_columns_of_labels_are_remembered():
    table = pd.DataFrame({"size": SIZES, **MARKS})
    first = read(table, label_column=[2, "law", "SEA"])
    later = saved(table.rename(columns=str.upper).iloc[:, ::-1])
    assert read(later, after=first, purpose="score").labels.tolist() == SETS
    assert read(later, after=first, purpose="correct").labels.tolist() == SETS
    assert read(table[["size"]], after=first, purpose="correct").labels is None
    assert read(later, after=first, purpose="predict").labels is None
    with pytest.raises(ValueError, match="has no label_column 'sea'"):
        read(table.drop(columns="sea"), after=first, purpose="correct")
    in_cells = read(frame(SETS), after=first, label_column="labels")
    assert read(frame(SETS), after=in_cells).labels.tolist() == SETS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_column": ["art", "size"]}, "On row 0 of the table, the column 'size' has '1.5'"),
        ({"label_column": NAMES, "columns": ["size", "law"]}, "'law' cannot be an input"),
        ({"label_column": NAMES, "label_separator": ","}, "does not apply to a list of columns"),
        ({"label_column": []}, "at least one column"),
        ({"label_column": ["art", 1.5]}, "Received: label_column=1.5"),
        ({"label_column": NAMES, "multi_label": False}, SETTING),
        ({"label_separator": ";", "multi_label": False}, SETTING),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        read(pd.DataFrame({"size": SIZES, **MARKS}), **options)


def test_the_flags():
    parser = argparse.ArgumentParser()
    add_example_flags(parser, "")

    def options(*flags):
        return reading_options(parser.parse_args(["t.csv", *flags]))

    assert options("--label-column", "art", "--label-column", "3") == {"label_column": ["art", 3]}
    assert options("--label-column", "tags", "--label-separator", " ") == {
        "label_column": "tags",
        "label_separator": " ",
    }


# Labels that are passed apart.


def test_the_columns_that_labels_came_from_are_no_features():
    marks = pd.DataFrame({"size": SIZES, **MARKS})
    assert read(marks, marks[NAMES]).table.schema.names == ["size"]
    table = frame(["art|law", "law|art", "law", "law"])
    assert read(table, [SETS[0], SETS[0], "law", "law"]).table.schema.names == ["size"]
    table = table.rename(columns={"labels": "tags"})
    assert read(table, table["tags"].str.split("|")).table.schema.names == ["size"]
    assert read(frame(["a", "a", "b"]), [["x"], [], []]).table.schema.names == ["size", "labels"]


def test_cells_that_are_passed_as_labels_are_doubted():
    table = frame(["art|law", "law"])
    (doubt,) = read(table[["size"]], table["labels"]).account.doubts
    assert "y.str.split('|')" in doubt


# Without `multi_label`.


@pytest.mark.parametrize("source", ["frame", "t.csv", "t.parquet", "t.jsonl"])
@pytest.mark.parametrize("cells", [[["art", "law"], ["law"]], [[1, 2], [3, 4]]])
def test_lists_in_cells_name_the_setting(source, cells):
    with pytest.raises(ValueError, match=f"is a list.*{SETTING}"):
        read(SOURCES[source](frame(cells)), multi_label=False)


@pytest.mark.parametrize("separator", ["|", ";", ",", ", "])
def test_joined_labels_are_doubted_until_they_are_confirmed(separator):
    joined = f"art{separator}law"
    table = frame([joined, "art", "law"])
    with pytest.warns(UserWarning, match=SETTING):
        kp.IncrementalClassifier(None).learn(table)
    examples = read(table, multi_label=False, relabel={joined: joined})
    assert (examples.labels[0], examples.account.doubts) == (joined, [])


@pytest.mark.parametrize(
    "cells",
    [["Paris, France", "France"], ["[0,10]", "(10,20]"], ["[deleted]", "(1, 2)"], ["a|b", "c|d"]],
)
def test_single_labels_may_have_separators_and_brackets(cells):
    examples = read(frame(cells), multi_label=False)
    assert (examples.labels.tolist(), examples.account.doubts) == (cells, [])


# Photos.


def read_photos(source, y=None, *, purpose="learn", multi_label=True, **options):
    spec = InputSpec("images", image_form=lambda *_: ImageForm((8, 8, 3)), multi_label=multi_label)
    return read_examples(source, y, spec=spec, purpose=purpose, options=ReadOptions.of(options))


@pytest.fixture
def photos():
    return [path.name for path in write_photos(Path("photos"), "cat", len(SETS))]


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"labels": ["|".join(labels) for labels in SETS]}, {}),
        ({"tags": [list(labels) for labels in SETS]}, {}),
        ({"tags": [" ".join(labels) for labels in SETS]}, {"label_separator": " "}),
        (MARKS, {"label_column": NAMES}),
    ],
)
def test_a_table_of_photos(photos, columns, options):
    saved(pd.DataFrame({"image": photos, **columns}), "photos/labels.csv")
    examples = read_photos("photos", **options)
    assert [path.name for path in examples.inputs.paths] == photos
    assert examples.labels.tolist() == SETS
    assert examples.account.doubts == examples.account.left_out == []
    assert "1 row of photos/labels.csv: none of the labels." in examples.account.notes
    renamed = read_photos("photos", relabel={"law": "", "sea": "art"}, **options)
    assert renamed.labels.tolist() == [("art",), (), (), ("art",), ("art",)]


def test_the_rows_of_one_photo_are_joined(photos):
    rows = [
        (name, one) for name, labels in zip(photos, SETS, strict=True) for one in labels or [""]
    ]
    table = pd.DataFrame(rows, columns=["image", "label"])
    path = saved(table, "photos/labels.csv")
    assert read_photos(path).labels.tolist() == SETS
    with pytest.raises(ValueError, match=f"listed twice.*{SETTING}"):
        read_photos(path, multi_label=False)
    saved(table.assign(split=["test"] + ["train"] * (len(table) - 1)), path)
    with pytest.raises(ValueError, match=r"listed twice.*\(test\).*Keep one.$"):
        read_photos(path)


def test_joined_labels_of_photos_are_doubted_without_the_setting(photos):
    saved(pd.DataFrame({"image": photos[:2], "label": ["art;law", "art"]}), "photos/labels.csv")
    (doubt,) = read_photos("photos", multi_label=False).account.doubts
    assert "--multi-label" in doubt


def test_class_folders_give_one_label_each():
    write_animals(Path("animals"), "cat", "dog", count=1)
    assert read_photos("animals").labels.tolist() == [("cat",), ("dog",)]


def test_labels_for_paths(photos):
    paths = [Path("photos", name) for name in photos]
    assert read_photos(paths, SETS).labels.tolist() == SETS
    assert read_photos(paths, pd.DataFrame(MARKS)).labels.tolist() == SETS
    assert read_photos(paths, "law").labels.tolist() == [("law",)] * 5
    assert read_photos(paths[0], ["law", "art"], purpose="correct").labels.tolist() == SETS[:1]
    assert read_photos(paths[0], [], purpose="correct").labels.tolist() == [()]
    assert read_photos("photos", ["law", "art"]).labels.tolist() == SETS[:1] * 5
    with pytest.raises(ValueError, match="a list of names for each.*for 5 paths"):
        read_photos(paths, ["law", "art"])
    with pytest.raises(ValueError, match=SETTING):
        read_photos(paths, SETS, multi_label=False)
