"""A sheet that is sorted, edited or extended, and learned again, counts each example once."""

import numpy as np
import pandas as pd
import pytest

import keras_plastic as kp
from keras_plastic_launcher import main

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RANDOM = np.random.default_rng(0)
SHEET = pd.DataFrame(
    {
        "ticket": [f"T{number}" for number in range(300)],
        "p": RANDOM.normal(size=300).round(5),
        "q": RANDOM.choice(["a", "b", "c"], 300),
        "label": RANDOM.choice(["x", "y"], 300),
    }
)
ROWS = SHEET.drop(columns="ticket")
ANSWERS = pd.DataFrame(RANDOM.integers(2, size=(600, 4)), columns=["p", "q", "r", "label"])


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(frame, name="t.csv"):
    frame.to_csv(name, index=False)
    return name


def new():
    return kp.IncrementalClassifier(None)


def assert_has_learned(clf, frame):
    right = new().learn(frame.drop(columns="ticket", errors="ignore"))
    assert {str(k): n for k, n in clf.counts.items()} == {
        str(k): n for k, n in right.counts.items()
    }
    np.testing.assert_allclose(
        clf.predict_proba(frame)[:, np.argsort(clf.classes)], right.predict_proba(frame), atol=1e-5
    )


@pytest.mark.parametrize("name", ["t.csv", "copy.csv"])
@pytest.mark.parametrize(
    ("edited", "end"),
    [
        (ROWS[:100].sort_values("p"), 100),
        (pd.concat([ROWS[100:120], ROWS[:100]]), 120),
        (ROWS[1:], 300),
        (ROWS[90:200], 200),
        (ROWS[7:8], 100),
    ],
    ids=["sorted", "new on top", "deleted and appended", "an overlap", "one row"],
)
def test_rows_that_differ_from_each_other(edited, end, name):
    clf = new().learn(saved(ROWS[:100])).learn(saved(edited, name))
    assert_has_learned(clf, ROWS[:end])


def test_equal_rows_in_one_file_all_count_and_files_of_one_call_are_compared():
    doubled = pd.concat([ROWS, ROWS[:3]])
    assert_has_learned(new().learn([saved(ROWS, "a.csv"), saved(doubled, "b.csv")]), doubled)


def test_a_tiny_sheet():
    assert_has_learned(new().learn(saved(ROWS[:3])).learn(saved(ROWS[:4][::-1])), ROWS[:4])


@pytest.mark.parametrize(("first", "then"), [(3, 6), (10, 100), (20, 300)])
def test_a_small_sheet_that_is_extended_sorted_and_renamed(first, then):
    clf = new().learn(saved(ROWS[:first])).learn(saved(ROWS[:then].sort_values("p"), "v2.csv"))
    assert_has_learned(clf, ROWS[:then])


def test_rows_that_differ_by_less_than_float32_can_tell():
    hours = pd.DataFrame({"at": pd.date_range("2024-05-01", periods=24, freq="h"), "label": "x"})
    later = hours.assign(at=hours["at"] + pd.Timedelta(seconds=2), label="y")
    clf = new().learn(saved(hours)).learn(saved(later, "later.csv")).learn("later.csv")
    assert clf.counts == {"x": 24, "y": 24}
    sheet = pd.DataFrame({"ticket": ["a", "b"], "p": [2e7, 2e7], "label": ["x", "y"]})
    corrected = sheet.assign(p=[2e7, 2e7 + 1])
    assert_has_learned(new().learn(sheet, id_column="ticket").learn(corrected), corrected)


def test_with_ids_the_column_of_weights_is_remembered():
    sheet = SHEET.assign(w=np.where(SHEET.label == "x", 5, 1))
    clf = new().learn(sheet, id_column="ticket", sample_weight="w")
    before = clf.predict_proba(sheet)
    np.testing.assert_array_equal(clf.learn(sheet).predict_proba(sheet), before)


def test_rows_that_are_equal_by_chance():
    monday, tuesday = ANSWERS[:300], ANSWERS[300:]
    clf = new().learn(saved(monday[:200])).learn(saved(monday))
    assert_has_learned(clf.learn(saved(monday.sort_values("p"), "sorted.csv")), monday)
    with pytest.raises(ValueError, match="cannot be told which of these are new.*--repeats skip"):
        clf.learn(saved(tuesday))
    assert_has_learned(clf.learn(saved(tuesday, "tuesday.csv")), ANSWERS)
    assert_has_learned(new().learn(saved(monday)).learn(saved(tuesday), repeats="learn"), ANSWERS)
    shuffled = saved(ANSWERS.sample(frac=1, random_state=0), "all.csv")
    assert_has_learned(new().learn(saved(monday)).learn(shuffled, repeats="skip"), ANSWERS)


def edited_sheet():
    sheet = SHEET.copy()
    sheet.loc[3, "p"] = np.nan
    sheet.loc[4, "q"] = "new"
    sheet.loc[5:9, "label"] = "z"
    return sheet.sample(frac=1, random_state=0)


def test_with_ids_a_changed_row_is_a_correction():
    new().learn(saved(SHEET[:200]), id_column="ticket").save("m.keras")
    clf, edited = kp.IncrementalClassifier.load("m.keras"), edited_sheet()
    assert_has_learned(clf.learn(saved(edited)), edited)
    assert_has_learned(clf.learn(SHEET), SHEET)
    assert clf.embed(SHEET).shape[1] == 4  # the gap and the category have gone again

    clf.learn(SHEET[:20].assign(split=["test", "train"] * 10, w=[1, 0] * 10), sample_weight="w")
    clf.forget(SHEET[20:30][["ticket"]]).relabel([{"ticket": "T30"}], "z")
    assert_has_learned(clf, SHEET[30:].assign(label=["z", *SHEET.label[31:]]))


def test_classifiers_with_ids_merge_and_are_still_corrected():
    edited = edited_sheet().sort_index()
    first, second = (new().learn(part, id_column="ticket") for part in (edited[150:], edited[:150]))
    assert_has_learned(first.merge(second).learn(SHEET), SHEET)
    with pytest.raises(ValueError, match="the same 150 IDs"):
        first.merge(second)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (ROWS, {}, "knows its examples by their column 'ticket'"),
        (SHEET, {"id_column": "q"}, "cannot change"),
        (SHEET.assign(ticket="T1"), {}, "example 0 and example 1 have the same ID, and differ"),
        (SHEET.replace({"T7": None}), {}, "no ID in the column 'ticket' on row 7"),
    ],
)
def test_mistakes_with_ids_change_nothing(source, options, message):
    clf = new().learn(SHEET[:50], id_column="ticket")
    with pytest.raises(ValueError, match=message):
        clf.learn(source, **options)
    assert_has_learned(clf, SHEET[:50])


def test_the_command_says_what_changed(capsys):
    main(["learn", "m.keras", saved(SHEET[:200]), "--id-column", "ticket"])
    main(["learn", "m.keras", saved(edited_sheet())])
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.startswith("Learned 107 rows, 7 replaced or taken out, 193 known already.")
