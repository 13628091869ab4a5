"""Gaps, categories, dates and IDs among a table's columns."""

import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from photo_files import colour_encoder, write_animals
from sklearn.linear_model import Ridge

import keras_plastic as kp
from keras_plastic.incremental import ExactHead
from keras_plastic.incremental.internal import learner_of
from keras_plastic_launcher import main

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shops(count=300, seed=0):
    random = np.random.default_rng(seed)
    label = random.integers(3, size=count)
    frame = pd.DataFrame(
        {
            "size": 5000 + 10 * label + 8 * random.normal(size=count),
            "rent": random.normal(size=count),
            "city": np.array(list("abcde"))[label + random.integers(3, size=count)],
            "label": np.array(["x", "y", "z"])[label],
        }
    )
    frame.loc[random.random(count) < 0.2, "size"] = np.nan
    frame.loc[random.random(count) < 0.1, "city"] = None
    return frame


def new(**options):
    return kp.IncrementalClassifier(None, head=ExactHead(**options))


def assert_same(clf, other, frame):
    assert clf.counts == other.counts
    first, second = (one.predict_proba(frame)[:, np.argsort(one.classes)] for one in (clf, other))
    np.testing.assert_allclose(first, second, atol=1e-5)
    np.testing.assert_allclose(clf.novelty(frame), other.novelty(frame), rtol=1e-4)


def test_it_is_ridge_regression_on_filled_and_coded_columns():
    train, test = shops(), shops(50, seed=1)
    test.loc[:9, "rent"] = np.nan  # a column that had no gap
    test.loc[10:19, "city"] = "never seen"

    def coded(frame):
        numbers = ["size", "rent"]
        filled = train[numbers].fillna(train[numbers].mean())
        scaled = (frame[numbers].fillna(filled.mean()) - filled.mean()) / filled.std(ddof=0)
        flags = [frame.city == city for city in "abcde"] + [frame.city.isna(), frame["size"].isna()]
        return np.column_stack([scaled, 2 * np.array(flags).T])

    clf = new(ridge=30.0, standardize=True).learn(train)
    expected = Ridge(30.0).fit(coded(train), pd.get_dummies(train.label)).predict(coded(test))
    linear = learner_of(clf.head).readouts()[0].linear
    np.testing.assert_allclose(
        linear.logits(clf.embed(test)) / linear.bias.sum(), expected, atol=1e-7
    )


@pytest.mark.parametrize("balanced", [False, True])
def test_gaps_and_categories_that_come_later_are_learned_like_any_other(balanced):
    frame = shops()
    frame["late"] = np.where(frame.city == "e", np.arange(300) % 7, np.nan)
    is_first = frame.city.isin(["a", "b"]) & frame["size"].notna()
    whole = new(balanced=balanced).learn(frame)
    new(balanced=balanced).learn(frame[is_first]).save("m.keras")
    assert_same(kp.IncrementalClassifier.load("m.keras").learn(frame[~is_first]), whole, frame)
    parts = [new(balanced=balanced).learn(frame[mask]) for mask in (is_first, ~is_first)]
    assert_same(parts[0].merge(parts[1]), whole, frame)


def test_a_forgotten_category_leaves_no_name_behind():
    frame, secret = shops(), shops(3, seed=2).assign(city="hush", rent=np.nan)
    clf = new().learn(secret).learn(frame).forget(secret)
    assert_same(clf, new().learn(frame), pd.concat([frame, secret]))
    clf.save("m.keras")
    assert b"hush" not in zipfile.ZipFile("m.keras").read("keras_plastic/classifier.json")


def test_a_failed_call_adds_no_feature():
    frame = shops()
    clf = new().learn(frame)
    crowd = pd.DataFrame({"size": 1.0, "rent": 1.0, "city": np.arange(1001), "label": "x"})
    with pytest.raises(ValueError, match="'city' would have 1,006 categories"):
        clf.learn(crowd)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(learner_of(clf.head)), "learn", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            clf.learn(frame.assign(city="new", label="new"))
    assert_same(clf, new().learn(frame), frame)


def test_types_are_decided_once_and_shown(capsys):
    shops().assign(zip=[1010, 2020] * 150, opened="2020-01-01").to_csv("t.csv", index=False)
    main(["learn", "m.keras", "t.csv", "--column-type", "zip=category"])
    types = "numbers in 'size', 'rent'; categories in 'city', 'zip'; dates in 'opened'"
    assert types in capsys.readouterr().err
    main(["info", "m.keras"])
    assert types in capsys.readouterr().out
    clf = kp.IncrementalClassifier.load("m.keras")
    row = {"size": 1, "rent": 2, "city": 7, "zip": "1010", "opened": None, "label": "x"}
    assert types in str(clf.learn([row]).account)
    with pytest.raises(ValueError, match="Row 0 of the table has 'big' in the column 'size'"):
        clf.predict({**row, "size": "big"})
    with pytest.raises(ValueError, match="'zip' was first learned as 'category'"):
        clf.learn([row], column_types={"zip": "number"})
    with pytest.raises(ValueError, match="Pass a data frame, dicts or a file"):
        clf.predict(np.zeros((1, 5)))


def test_dates_teach_the_day_of_the_week_far_beyond_those_learned():
    def days(start):
        dates = pd.date_range(start, periods=28)
        return pd.DataFrame({"day": dates, "label": dates.day_of_week >= 5})

    assert new().learn(days("2024-03-01")).score(days("2024-04-10")) == 1


@pytest.mark.parametrize("heading", ["customer_id", "ID", "OrderId", "uuid", "Unnamed: 0"])
def test_an_id_is_no_feature(heading):
    frame = shops().sort_values("label")
    clf = new().learn(frame.assign(**{heading: 1000 + 3 * np.arange(300)}))
    assert_same(clf, new().learn(frame), frame)
    assert f"{heading!r} of the table is no feature" in str(clf.account)


def test_columns_that_may_be_ids_or_give_the_label_away_are_named():
    frame = shops().sort_values("label")
    plain = new().learn(frame)
    for name, cells, reason in [
        ("n", np.arange(300), "only counts the rows"),
        ("InvoiceNo", np.arange(300)[::-1] ** 2, "all differ, as IDs do"),
        ("owner", [f"owner{i}" for i in range(300)], "300 different texts"),
        ("target", frame.label.factorize()[0], "may hold the labels too"),
    ]:
        with pytest.warns(UserWarning, match=f"{name!r} .* left out, since it.*{reason}"):
            assert_same(new().learn(frame.assign(**{name: cells})), plain, frame)
        assert_same(
            new().learn(frame.assign(**{name: cells}), column_types={name: "ignore"}), plain, frame
        )
    rising = frame.assign(ticket=3 * np.arange(300))
    with pytest.raises(ValueError, match="'ticket' .* rise from row to row"):
        new().learn(rising)
    for options in ({"column_types": {"ticket": "number"}}, {"columns": ["ticket"]}):
        assert new().learn(rising, **options).score(rising) > 0.66
    assert "categories in 'city', 'shop_id'" in str(new().learn(frame.assign(shop_id=7)).account)


def test_labels_that_are_passed_apart_are_not_an_input():
    frame = shops().rename(columns={"label": "kind"})
    plain = new().learn(shops())
    assert_same(new().learn(frame, frame.kind), plain, frame)
    assert_same(new().learn(shops(), frame.kind.to_numpy()), plain, frame)
    is_dear = frame.rent > 0  # which has the name of its column
    assert new().learn(frame, is_dear).score(frame, is_dear) > 0.9


def test_what_a_few_rows_decided_is_said_and_a_column_can_be_given_up():
    frame = shops()
    few = frame[:3].assign(shop_id=[1, 2, 3], has_id=[True, False, True])
    with pytest.warns(UserWarning, match="'shop_id' .* these few rows make it seem an ID"):
        assert "numbers in 'size', 'rent', 'has_id'" in str(new().learn(few).account)
    named = frame.assign(name=[f"shop{number}" for number in range(300)])
    clf = new().learn(named[:10]).learn(named[10:], column_types={"name": "ignore"})
    assert_same(clf.forget(named[:5]), new().learn(frame[5:]), named)


def test_a_code_for_missing_is_a_gap_unless_other_numbers_lie_near_it():
    frame = shops()
    coded = frame.fillna({"size": -999})
    clf = new().learn(coded)
    assert "-999 for a gap in 'size'" in str(clf.account)
    assert_same(clf, new().learn(frame), frame)
    np.testing.assert_array_equal(clf.embed(coded[:20]), clf.embed(frame[:20]))
    balances = frame.assign(size=np.linspace(-999, 4000, 300)[::-1])
    assert new().learn(balances).embed(balances[-1:])[0, 0] == -999
    with pytest.warns(UserWarning, match="-999 in column 0, which seems to stand for a missing"):
        new().learn(coded[["size", "rent"]].to_numpy(), frame.label)


def test_a_model_that_needs_numbers_names_the_gap():
    with pytest.raises(ValueError, match="gap in the column 'size' on row 1 of the table"):
        kp.IncrementalClassifier(None, head="softmax").learn([{"size": 1}, {}], ["a", "b"])


def test_labels_that_come_with_names_keep_them():
    first, second = write_animals(Path("a"), "cat", "dog"), write_animals(Path("b"), "ant")
    scaling = [keras.Input((8, 8, 3)), keras.layers.Rescaling(1 / 255)]
    clf = kp.IncrementalClassifier(keras.Sequential([*scaling, colour_encoder()]))
    clf.learn(keras.utils.image_dataset_from_directory(first, image_size=(8, 8), verbose=False))
    data = kp.data.load(second, image_size=8)
    assert clf.learn(data).counts == {"cat": 3, "dog": 3, "ant": 3}
    assert clf.score(data) == 1

    frame = shops()
    inputs = frame.drop(columns="label")
    assert new().learn(inputs, pd.get_dummies(frame.label)).classes == ["x", "y", "z"]
    numbered = frame.assign(label=frame.label.factorize(sort=True)[0])
    assert new().learn(numbered).classes == [0, 1, 2]
