import tracemalloc

import numpy as np
import pytest
from helpers import by_label, clusters, identity
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_plastic as kp
from keras_plastic.incremental import ExactHead, _regression, _scatter
from keras_plastic.incremental._ridge import ridge_from_examples

X, Y = clusters(60, features=5, classes=4)


def joint(x, y, strength):
    """(scores on x, the hat matrix), by least squares on rows that stand for the penalty."""
    design = np.column_stack([x, np.ones(len(x))]).astype("float64")
    penalty = np.sqrt(strength) * np.eye(x.shape[1] + 1)[:-1]
    hat = design @ np.linalg.pinv(np.vstack([design, penalty]))[:, : len(x)]
    return hat @ np.eye(y.max() + 1)[y], hat


def classifier(features=5, **options):
    return kp.IncrementalClassifier(identity(features), head=ExactHead(**options))


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(
    order=st.permutations(range(60))
    | st.permutations(range(4)).map(lambda p: np.argsort(np.array(p)[Y])),
    cuts=st.sets(st.integers(1, 59), max_size=5),
    ridge=st.sampled_from([None, 1e-3, 10.0]),
    balanced=st.booleans(),
)
def test_any_order_and_grouping_equals_joint_training(order, cuts, ridge, balanced):
    apart, together = (classifier(ridge=ridge, balanced=balanced) for _ in range(2))
    for rows in np.split(np.array(order), sorted(cuts)):
        apart.learn(X[rows], Y[rows])
    np.testing.assert_allclose(by_label(apart, X), together.learn(X, Y).predict_proba(X), atol=1e-5)
    if ridge and not balanced:
        scores, _ = joint(X, Y, ridge)
        np.testing.assert_array_equal(apart.predict(X), scores.argmax(1))


def test_balancing_equals_even_classes_if_they_spread_alike():
    def classes_repeated(*copies):
        y = np.repeat(np.repeat(np.arange(3), copies), 20)
        return X[y] + np.tile(X[20:40], (sum(copies), 1)), y

    balanced = classifier(ridge=2, balanced=True).learn(*classes_repeated(1, 1, 7))
    even = classifier(ridge=2).learn(*classes_repeated(3, 3, 3))
    np.testing.assert_allclose(balanced.predict_proba(X), even.predict_proba(X), atol=1e-5)


def test_a_strength_below_rounding_is_raised():
    clf = classifier(ridge=1e-30).learn(X[:2], Y[:2])
    with pytest.warns(UserWarning, match="lost in the rounding"):
        assert clf.score(X[:2], Y[:2]) == 1


@pytest.mark.parametrize("most_in_float64", [4096, 0], ids=["float64", "float32"])
@pytest.mark.parametrize(("count", "features"), [(2500, 40), (30, 80)])
def test_the_ridge_of_a_search_minimizes_cross_validation(
    count, features, most_in_float64, monkeypatch
):
    monkeypatch.setattr(_scatter, "_MOST_IN_FLOAT64", most_in_float64)
    x, y = clusters(count, features=features, classes=3, noise=4)
    x += 50  # raw sums would lose the spread in float32

    def error(strength):
        scores, hat = joint(x, y, strength)
        return np.sum((scores - np.eye(3)[y]) ** 2) / count / (1 - np.trace(hat) / count) ** 2

    ridge = ridge_from_examples(x, y, 3)
    scores = x @ ridge.kernel + ridge.bias
    np.testing.assert_allclose(scores, joint(x, y, ridge.strength)[0], atol=1e-3)
    assert ridge.error == pytest.approx(error(ridge.strength), rel=1e-2)
    assert ridge.error < 1.01 * min(error(ridge.strength * factor) for factor in (0.1, 10))


@pytest.mark.parametrize("ridge", [None, 1.0])
def test_balancing_rescues_a_rare_class(ridge):
    y = np.arange(4000) % 2
    x = np.random.default_rng(0).normal(size=(4000, 3)) + y[:, None]
    kept = (y == 0) | (np.arange(4000) < 120)
    plain, balanced = (
        classifier(3, ridge=ridge, balanced=b).learn(x[kept], y[kept]) for b in (False, True)
    )
    assert balanced.score(x, y) > plain.score(x, y) + 0.1


@pytest.mark.parametrize(("x", "y"), [(X[:1], [7]), (X[:2], [7, 8]), (0 * X[:4], [7, 7, 7, 8])])
def test_hardly_any_data(x, y):
    clf = classifier().learn(x, y)
    assert clf.predict(x[:1]).tolist() == [7]
    np.testing.assert_allclose(clf.predict_proba(X).sum(1), 1, rtol=1e-5)


def test_an_example_takes_no_more_memory_than_its_hash():
    x, y = clusters(2000, features=100, classes=3)
    clf = classifier(100).learn(x, y)
    tracemalloc.start()
    for _ in range(10):
        clf.learn(x, y)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    scatters_of_classes = 3 * 8 * 100**2
    assert held - scatters_of_classes < 16 * 11 * len(x) + 2 * 8 * 100**2


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("most_in_float64", [4096, 0], ids=["float64", "float32"])
def test_solving_in_the_span_of_few_examples_changes_nothing(
    most_in_float64, balanced, monkeypatch
):
    monkeypatch.setattr(_scatter, "_MOST_IN_FLOAT64", most_in_float64)
    x, y = clusters(60, features=1100, classes=3, noise=8)
    rows, found = [*range(40), 0, 0], []
    for in_the_span in (True, False):
        if not in_the_span:
            monkeypatch.setattr(_regression.Problem, "_few_rows", None)
        clf = classifier(1100, balanced=balanced).learn(x[:1], y[:1])
        assert clf.predict(x[:1]) == y[0]
        found.append((clf.learn(x[rows], y[rows]).predict_proba(x), clf.head.strength))
    np.testing.assert_allclose(found[0][0], found[1][0], atol=1e-3)
    assert found[0][1] == pytest.approx(found[1][1], rel=1e-4)
