"""What real streams do: wild values, shifts, late labels, and things that come and go."""

import threading

import numpy as np
import pandas as pd
import pytest
from online_streams import WITHOUT_NETWORK, linear, mean_error, messy, one_by_one

import keras_plastic as kp
from keras_plastic.online import _answers, _labels
from keras_plastic.online._program import Program


def regress(x, y, **options):
    return kp.OnlineRegressor(voters=WITHOUT_NETWORK).progressive(x, y, **options)


def coverage(low, high, y):
    return np.mean((low <= y) & (y <= high))


@pytest.mark.slow
def test_the_units_do_not_matter():
    x, y = linear(600)
    plain = regress(x, y)
    assert mean_error(plain[300:], y[300:]) < 0.1  # the noise alone has 0.08
    scaled = regress(x * [1e-40, 1e40, 1] + [0, 0, 1.7e9], y * 1e-20)
    assert mean_error(scaled[300:] * 1e20, plain[300:]) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("row", [0, 1, 400])
@pytest.mark.parametrize("where", ["input", "label"])
def test_one_wild_value_does_no_lasting_harm(where, row):
    x, y = linear(800)
    given_x, given_y = x.copy(), y.copy()
    (given_x[:, 0] if where == "input" else given_y)[row] = -1e30
    predicted = kp.OnlineRegressor().progressive(given_x, given_y)
    assert mean_error(predicted[500:], y[500:]) < 0.13
    assert abs(predicted[20:]).max() < 30


@pytest.mark.slow
@pytest.mark.parametrize("what", ["label", "input", "rule", "constant"])
def test_it_follows_a_change(what):
    x, y = linear(4000)
    if what == "label":
        y[1500:] += 1000
    elif what == "input":
        x[1500:] += 1000
    elif what == "rule":
        y[1500:] *= -1
    else:
        y[:1500] = 0
    low, predicted, high = kp.OnlineRegressor().progressive(x, y, intervals=True)
    assert mean_error(predicted[1550:1800], y[1550:1800]) < 3
    assert mean_error(predicted[3500:], y[3500:]) < 0.15  # the memory and the scale are new by then
    assert 0.86 < coverage(low[1500:], high[1500:], y[1500:]) < 0.94


@pytest.mark.parametrize(
    ("wanted", "delay"),
    [(0.9, 0), *(pytest.param(*c, marks=pytest.mark.slow) for c in [(0.6, 0), (0.9, 200)])],
)
def test_the_coverage_holds_while_the_level_wanders_and_the_noise_changes(wanted, delay):
    random = np.random.RandomState(0)
    x = random.randn(6000, 2)
    noise = np.repeat([0.1, 3, 0.3], 2000) * random.standard_t(3, 6000)
    y = x[:, 0] + np.cumsum(0.1 * random.randn(6000)) + noise
    learner = kp.OnlineRegressor(coverage=wanted, voters=WITHOUT_NETWORK)
    low, _, high = learner.progressive(x, y, delay=delay, intervals=True)
    assert coverage(low[2 * delay :], high[2 * delay :], y[2 * delay :]) == pytest.approx(
        wanted, abs=0.015
    )
    if not delay:  # late feedback needs longer stretches
        for part in (slice(500, 2000), slice(2000, 4000), slice(4000, 6000)):
            assert coverage(low[part], high[part], y[part]) == pytest.approx(wanted, abs=0.02)
        assert np.mean((high - low)[2500:4000]) > 2 * np.mean((high - low)[4500:])


@pytest.mark.slow
def test_late_labels_are_judged_by_the_answers_that_were_given():
    """The last label is a fine guess for the next row, and none for a row 50 later."""
    random = np.random.RandomState(0)
    x = random.randn(3000, 1)
    y = x[:, 0] + np.repeat(random.randn(300), 10)
    learner = kp.OnlineRegressor(voters=WITHOUT_NETWORK)
    answers = one_by_one(learner, x, y, ask="predict_interval_one", delay=50)
    low, predicted, high = np.transpose(answers[1000:])
    assert coverage(low, high, y[1000:]) == pytest.approx(0.9, abs=0.025)
    assert mean_error(predicted, y[1000:]) < 1.1 * mean_error(x[1000:, 0], y[1000:])


def test_most_labels_never_come(monkeypatch):
    monkeypatch.setattr(_answers, "MOST_WAITING", 64)
    x, y = linear(1500)
    learner = kp.OnlineRegressor(voters=WITHOUT_NETWORK)
    labels = [label if i % 10 == 0 else [None, np.nan][i % 2] for i, label in enumerate(y)]
    assert mean_error(one_by_one(learner, x, labels)[1000:], y[1000:]) < 0.15
    assert learner.rows_learned == 150
    assert len(learner._ensemble.waiting.by_key) <= 64


@pytest.mark.slow
def test_columns_categories_and_classes_that_come_late_are_learned():
    rows, _, classes = messy(1000)
    for row, i in zip(rows[400:], range(400, 1000), strict=True):
        del row["when"]
        if row["rain"] > 0.7:
            classes[i] = "wet"
    predicted = kp.OnlineClassifier().progressive(rows, classes)
    assert np.mean(predicted[750:] == np.array(classes[750:])) > 0.9


@pytest.mark.slow
def test_a_gap_is_information():
    x, _ = linear(600)
    is_gap = np.random.RandomState(1).rand(600) < 0.3
    x[is_gap, 0] = np.nan
    predicted = kp.OnlineClassifier(voters=["linear"]).progressive(x, is_gap)
    assert predicted[100:].tolist() == is_gap[100:].tolist()


@pytest.mark.slow
def test_several_outputs_of_which_one_comes_late_and_one_has_gaps():
    x, y = linear(2000)
    labels = pd.DataFrame(
        {"big": 1e6 * y, "gappy": x[:, 1] + 0.1 * x[::-1, 0], "late": x[:, 2] + 5}
    )
    true = labels.to_numpy(copy=True)
    labels.loc[::2, "gappy"] = np.nan
    labels.loc[:499, "late"] = np.nan
    learner = kp.OnlineRegressor()
    low, predicted, high = learner.progressive(x, labels, intervals=True)
    assert learner.outputs_ == ["big", "gappy", "late"]
    errors = abs(predicted - true)[1200:].mean(axis=0) / true.std(axis=0)
    assert (errors < 0.12).all()
    assert np.isnan(predicted[:501, 2]).all()
    assert coverage(low[1000:, 1], high[1000:, 1], true[1000:, 1]) == pytest.approx(0.9, abs=0.04)
    assert list(learner.predict_one(x[0])) == ["big", "gappy", "late"]


def test_classes_that_are_long_gone_give_up_their_slots():
    classes = _labels.Classes()
    for name in range(5000):
        classes.add(name, row_number=1000 * name)
    assert sorted(classes.names) == list(range(5000 - 32, 5000))
    with pytest.raises(ValueError, match="more than 1,024 classes"):
        list(map(classes.add, range(5000, 7000), [5_000_000] * 2000))


@pytest.mark.slow
def test_threads_lose_no_label(tmp_path):
    x, y = linear(1800)
    learner = kp.OnlineRegressor()
    failures = []

    def work(part):
        try:
            if part == 0:
                learner.progressive(x[:600], y[:600])
            else:
                one_by_one(learner, x[600 * part :][:300], y[600 * part :][:300])
                learner.save(tmp_path / "learner.npz")
                one_by_one(learner, x[600 * part :][300:600], y[600 * part :][300:600])
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=work, args=(part,)) for part in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert failures == []
    assert learner.rows_learned == 1800
    x, y = linear(200, seed=1)
    assert mean_error(learner.predict(x), y) < 0.11
    assert kp.OnlineRegressor.load(tmp_path / "learner.npz").rows_learned >= 600


@pytest.mark.slow
def test_wide_rows_follow_a_jump_of_the_label_at_once():
    """Their refits are otherwise kept apart, for speed."""
    random = np.random.RandomState(0)
    x, y = random.randn(520, 400), random.randn(520)
    y[480:] += 500
    predicted = kp.OnlineRegressor(voters=["last"]).progressive(x, y)
    np.testing.assert_allclose(predicted[483:], y[482:-1], atol=1e-3)


@pytest.mark.slow
def test_rare_large_labels_are_learned_if_they_recur():
    random = np.random.RandomState(0)
    x = np.c_[random.randn(8000), np.arange(8000) % 200 == 7]
    y = 10 + random.randn(8000) + 200 * x[:, 1]
    predicted = kp.OnlineRegressor().progressive(x, y)[4000:]
    is_rare = x[4000:, 1] == 1
    assert predicted[is_rare].min() > 10 + 200 * 3 / 4
    assert mean_error(predicted[~is_rare], y[4000:][~is_rare]) < 1  # the noise alone has 0.8


@pytest.mark.slow
def test_a_burst_of_wild_inputs_and_codes_for_missing_labels_do_no_harm():
    x, y = linear(1800)
    given_x, given_y = x.copy(), y.copy()
    given_x[1100:1130, 0] = 65535
    given_y[::20] = -999
    assert mean_error(regress(given_x, given_y)[1400:], y[1400:]) < 0.4  # the mean has 1.8


@pytest.mark.slow
def test_an_output_that_is_mostly_missing_is_learned():
    x, y = linear(6000)
    rare = 1000 + 50 * np.sin(2 * x[:, 1]) + np.random.RandomState(1).randn(6000)
    given = np.where(np.arange(6000) % 10, np.nan, rare)
    together = kp.OnlineRegressor().progressive(x, np.c_[y, given])[4000:, 1]
    assert mean_error(together, rare[4000:]) < 0.5 * mean_error(rare.mean(), rare)


@pytest.mark.slow
def test_a_key_tells_equal_rows_apart():
    y = np.cumsum(np.random.RandomState(0).randn(600))
    learner, answers = kp.OnlineRegressor(voters=WITHOUT_NETWORK), []
    for i in range(600):
        answers.append(learner.predict_interval_one({"shop": "north"}, key=i))
        if i >= 24:
            learner.learn_one({"shop": "north"}, y[i - 24], key=i - 24)
    expected = regress([{"shop": "north"}] * 600, y, delay=24, intervals=True)
    np.testing.assert_array_equal(answers[25:], np.transpose(expected)[25:])


class Explode(kp.methods.Method):
    def build(self, setup):
        self.weight = setup.parameters[0].variable

    def after_step(self, step):
        self.weight.assign(np.inf * self.weight)


@pytest.mark.slow
def test_a_network_that_diverges_starts_anew():
    x, y = linear(1500)
    learner = kp.OnlineRegressor(methods=[Explode()])
    with pytest.warns(UserWarning, match="has diverged"):
        predicted = learner.progressive(x, y)
    assert mean_error(predicted[1000:], y[1000:]) < 0.3


@pytest.mark.slow
def test_an_interrupt_while_it_grows_loses_nothing(monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    x, y = linear(100)
    learner = kp.OnlineRegressor(voters=WITHOUT_NETWORK).partial_fit(x, y)
    before = learner.predict(x)
    with monkeypatch.context() as patch:
        patch.setattr(Program, "take_over", interrupt)
        with pytest.raises(KeyboardInterrupt):
            learner.learn_one([0.5] * 12, 1.0)
    learner.save(tmp_path / "learner.npz")
    for each in (learner, kp.OnlineRegressor.load(tmp_path / "learner.npz")):
        np.testing.assert_allclose(each.predict(x), before, atol=1e-5)
        each.learn_one([0.5] * 12, 1.0)
        assert each.rows_learned == 101


@pytest.mark.slow
def test_an_excursion_that_is_over_before_its_labels_come_is_not_followed():
    y = np.random.RandomState(0).randn(900)
    y[850:856] += 500
    predicted = kp.OnlineRegressor(voters=["last"]).progressive(np.zeros((900, 1)), y, delay=24)
    assert 5 < predicted[875:].max() < 20
