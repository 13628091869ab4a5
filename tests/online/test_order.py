"""No prediction sees its own label or a later row, and every way of calling gives the same."""

import numpy as np
import pandas as pd
import pytest
from online_streams import WITHOUT_NETWORK, linear, messy, one_by_one

import keras_plastic as kp
from keras_plastic.online._inputs import labelled_rows


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 7])
def test_later_rows_and_a_rows_own_label_change_no_prediction(delay):
    rows, amounts, _ = messy(330)
    cut = 200
    other_rows = rows[: cut + 1] + [
        {"price": 1e9, "new": f"c{i}"} for i in range(len(rows) - cut - 1)
    ]
    other_amounts = amounts[: cut - delay] + [-500.0] * (len(rows) - cut + delay)
    first = kp.OnlineRegressor().progressive(rows, amounts, delay=delay, intervals=True)
    second = kp.OnlineRegressor().progressive(
        other_rows, other_amounts, delay=delay, intervals=True
    )
    np.testing.assert_array_equal(np.array(first)[:, : cut + 1], np.array(second)[:, : cut + 1])
    assert first[1][cut + 1] != second[1][cut + 1]


def test_a_class_is_not_known_before_its_first_label():
    x, y = linear(150)
    labels = np.where(y > 0, "up", "down").astype(object)
    changed = labels.copy()
    changed[100:] = "new"
    learners = [kp.OnlineClassifier(voters=WITHOUT_NETWORK) for _ in range(2)]
    _, first = learners[0].progressive(x, labels, probabilities=True)
    predicted, second = learners[1].progressive(x, changed, probabilities=True)
    assert learners[1].classes_.tolist() == ["down", "new", "up"]
    np.testing.assert_array_equal(first[:101], second[:101, [0, 2]])
    assert not second[1:101, 1].any()
    assert predicted[0] is None
    assert predicted[-1] == "new"


def test_random_labels_cannot_be_predicted():
    random = np.random.RandomState(0)
    x, y = random.randn(3000, 4), random.randint(2, size=3000)
    predicted, probabilities = kp.OnlineClassifier().progressive(x, y, probabilities=True)
    assert abs(np.mean(predicted == y) - 0.5) < 0.03
    assert probabilities[1000:].max(axis=1).mean() < 0.56  # and it knows that


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 3, 100])
def test_a_table_gives_what_a_loop_gives(delay):
    rows, amounts, classes = messy(420)
    looped = one_by_one(
        kp.OnlineRegressor(), rows, amounts, ask="predict_interval_one", delay=delay
    )
    whole = kp.OnlineRegressor().progressive(
        pd.DataFrame(rows), amounts, delay=delay, intervals=True
    )
    np.testing.assert_array_equal(looped[delay + 1 :], np.transpose(whole)[delay + 1 :])
    assert looped[: delay + 1] == [None] * (delay + 1)
    assert np.isnan(whole[1][: delay + 1]).all()
    if not delay:
        looped = one_by_one(kp.OnlineClassifier(), rows, classes)
        assert kp.OnlineClassifier().progressive(rows, classes).tolist() == looped


def test_asking_changes_nothing_when_labels_come_at_once():
    x, y = linear(140)
    asked, unasked = (kp.OnlineRegressor(voters=WITHOUT_NETWORK) for _ in range(2))
    for row, label in zip(x, y, strict=True):
        asked.predict_one(row + 1)
        asked.predict_interval_one(row)
        asked.learn_one(row, label)
    unasked.partial_fit(x[:50], y[:50]).partial_fit(x[50:], y[50:])
    np.testing.assert_allclose(asked.predict_interval(x), unasked.predict_interval(x), atol=1e-5)


def test_the_column_of_the_labels_is_no_input():
    random = np.random.RandomState(0)
    frame = pd.DataFrame({"a": random.randn(300), "y": random.randn(300)})
    frame.loc[5, "y"] = np.nan
    results = [
        kp.OnlineRegressor(voters=["linear"]).progressive(x, y)
        for x, y in [(frame[["a"]], frame["y"]), (frame, frame["y"]), (frame, "y")]
    ]
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_array_equal(results[0], results[2])
    several = kp.OnlineRegressor(voters=["linear"]).progressive(frame, ["y"])
    np.testing.assert_array_equal(results[0], several[:, 0])
    with pytest.warns(UserWarning, match="labels equal the column 'y'"):
        unnamed = kp.OnlineRegressor(voters=["linear"]).progressive(frame, frame["y"].to_numpy())
    np.testing.assert_array_equal(results[0], unnamed)
    # The next row's value has the same name, and there the column is a fair input.
    rows, _ = labelled_rows(kp.OnlineRegressor()._ensemble, frame, frame["y"].shift(-1))
    assert rows.headings == ["a", "y"]


def test_a_misspelt_column_and_a_table_that_runs_backwards_are_named():
    frame = pd.DataFrame({"day": pd.date_range("2027-01-01", periods=20)[::-1], "refund": 1.0})
    with pytest.raises(ValueError, match="names 'refunds'. Did you mean 'refund'"):
        kp.OnlineRegressor(column_types={"refunds": "ignore"}).progressive(frame, range(20))
    with pytest.warns(UserWarning, match="dates in 'day' run backwards"):
        kp.OnlineRegressor().progressive(frame, [None] * 20)
