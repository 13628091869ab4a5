"""Each compiled part against a calculation of its own."""

import numpy as np
import pytest
import scipy.special
from helpers import numpy
from keras import ops
from online_streams import linear
from sklearn.linear_model import Ridge

import keras_plastic as kp
from keras_plastic.online._linear import Linear
from keras_plastic.online._mixer import Mixer
from keras_plastic.online._neighbours import Neighbours
from keras_plastic.online._scale import Scale


def tensor(values):
    return ops.convert_to_tensor(np.asarray(values, "float32"))


def test_the_linear_voter_stays_a_weighted_ridge_regression():
    x, y = linear(90, noise=2)
    solved = Linear.solved(x[:60], y[:60, None], np.ones((60, 1), bool))
    ones = np.column_stack([np.ones(90), x])
    weights = 0.998 ** np.arange(60)[::-1]

    def left_out_error(strength):
        total = 0
        for i in range(60):
            others = np.where(np.arange(60) == i, 0, weights)
            fit = Ridge(strength, fit_intercept=False).fit(ones[:60], y[:60], others)
            total += weights[i] * (fit.predict(ones[i : i + 1])[0] - y[i]) ** 2
        return total

    strength = min([0.1, 1, 10, 100], key=left_out_error)
    voter = Linear(*map(tensor, solved))
    for row, label in zip(map(tensor, x[60:]), y[60:], strict=True):
        voter = voter.after(row, float(label) - voter.vote(row), gate=tensor(1))
    expected = Ridge(strength * 0.998**30, fit_intercept=False)
    expected.fit(ones, y, 0.998 ** np.arange(90)[::-1])
    np.testing.assert_allclose(numpy(voter.weights)[0], expected.coef_, atol=1e-4)


def test_the_neighbours_step_against_the_numerical_gradient():
    random = np.random.RandomState(0)
    inputs, query, labels = random.randn(3, 20), random.randn(3), random.randn(20)
    log_ages = np.log1p(np.arange(20))
    start = np.array([0.2, -0.3, 0.1, -0.5, 0.7])

    def attention(values):
        distances = 4 / 3 * np.exp(values[:3] + values[3]) @ abs(inputs - query[:, None])
        return scipy.special.softmax(-distances - values[4] * log_ages)

    steps = 1e-6 * np.eye(5)
    gradient = [(attention(start + h) - attention(start - h)) @ labels / 2e-6 for h in steps]
    voter = Neighbours(*map(tensor, [start[:3], start[3:], np.ones(3), 3, np.zeros(20)]))
    given = tensor(query), tensor(inputs), tensor(log_ages)
    voter = voter.attending(*given, ops.ones(20, "bool"))
    np.testing.assert_allclose(numpy(voter.attention), attention(start), atol=1e-6)
    for_scores = attention(start) * (labels - attention(start) @ labels)
    after = voter.after(*given, tensor(for_scores), count=tensor(1e6), gate=tensor(1))
    moved = np.concatenate([numpy(after.log_weights), numpy(after.shared)]) - (1 - 1e-4) * start
    roots = np.sqrt(numpy(after.squares))[[0, 0, 0, 1, 2]]
    np.testing.assert_allclose(-moved * roots / 0.02, gradient, atol=1e-4)


def test_the_mixer_takes_newton_steps():
    gradients = np.random.RandomState(0).randn(6, 3)
    mixer = Mixer(*map(tensor, Mixer.initial(3, 1)))
    weights, curvature = np.full(3, 1 / 3), np.eye(3) / 0.05
    for gradient in gradients:
        mixer = mixer.after(tensor(gradient[:, None]), gate=tensor(1))
        curvature += np.outer(gradient, gradient)
        weights -= np.linalg.solve(curvature, gradient)
    np.testing.assert_allclose(numpy(mixer.weights)[:, 0], weights, atol=1e-4)


def test_last_and_average_are_what_they_say():
    y = np.random.RandomState(0).randn(200) + 50
    last = kp.OnlineRegressor(voters=["last"]).progressive(np.zeros((200, 1)), y)
    np.testing.assert_allclose(last[10:], y[9:-1], atol=1e-5)
    average = kp.OnlineRegressor(voters=["average"]).progressive(np.zeros((200, 1)), y)
    weights = 0.9 ** np.arange(199)[::-1]
    assert average[-1] == pytest.approx(weights @ y[:-1] / weights.sum(), abs=1e-4)


@pytest.mark.parametrize("wild", [1e9, -1e300, np.inf])
def test_one_wild_value_hardly_moves_the_scale(wild):
    rows = np.random.RandomState(0).randn(500, 1) * 3 + 10
    rows[100] = wild
    scale = Scale.fitted(rows, inputs=[0], labels=[], gap_flags={})
    assert scale.centre[0] == pytest.approx(10, abs=0.3)
    assert scale.spread[0] == pytest.approx(3, rel=0.1)
    assert abs(scale.apply(rows)).max() == pytest.approx(5)


def test_the_scale_keeps_rare_values_and_knows_codes_for_gaps():
    rows = np.zeros((500, 3))
    rows[::50, 0] = 7
    rows[:, 1] = np.where(np.arange(500) % 4, np.arange(500) % 9, -999)
    scale = Scale.fitted(rows, inputs=[0, 1], labels=[], gap_flags={2: 1})
    real = rows[rows[:, 1] >= 0, 1]
    np.testing.assert_allclose(scale.spread[:2], [rows[:, 0].std(), real.std()])
    np.testing.assert_array_equal(scale.apply(rows)[:2, 2], [1, 0])
    assert scale.apply(rows)[0, 1] == 0
