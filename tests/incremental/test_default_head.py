"""The default head is right on data that least squares gets wrong."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import datasets, discriminant_analysis, linear_model, pipeline, preprocessing

import keras_plastic as kp
from keras_plastic.incremental import ExactHead, _sums
from keras_plastic.incremental.internal import learner_of


def new(**options):
    return kp.IncrementalClassifier(None, head=ExactHead(**options))


@pytest.fixture(params=["with shapes", "linear"])
def either_kind(request, monkeypatch):
    if request.param == "linear":
        monkeypatch.setattr(_sums, "_MOST_SHAPED_CLASSES", 0)


@pytest.fixture(scope="module")
def pixels():
    """About as many rows as columns, where a strength that is too weak does most harm."""
    data = kp.data.load()
    (x, y), (x_test, y_test) = data.train.arrays(), data.test.arrays()
    x, x_test = (images[:, 4:24, 4:24].reshape(len(images), -1) for images in (x, x_test))
    return x[:420], y[:420], x_test, y_test


def by_the_book(x, y, probe, strength, with_shapes):
    """Returns the logits up to a factor, from the examples themselves."""
    counts, (count, features) = np.bincount(y), x.shape
    freedom = count - len(counts)
    means = np.stack([x[y == c].mean(0) for c in range(len(counts))])
    within = (x - means[y]).T @ (x - means[y])
    inverse = np.linalg.inv(within + strength * np.eye(features))
    overfit = np.trace(within @ inverse) / freedom
    noise = overfit / (1 - overfit) / counts
    centred = means - x.mean(0)
    kernel, shares = centred @ inverse, counts / count
    gap = shares @ np.sum(kernel * centred, 1) - shares @ (noise * (1 - shares))
    scale = gap / (shares @ np.sum(kernel @ within * kernel, 1) / freedom / (1 - overfit) ** 2)
    between = means[:, None] - means
    noise = np.min(noise + 0.4 * np.sum(between @ inverse * between, 2), axis=1)
    deviations = probe[:, None] - means
    logits = -np.sum(deviations @ inverse * deviations, 2) / 2
    if with_shapes:
        unit = (np.trace(within) + x.var(0).sum()) / (freedom + 1)
        divisor = freedom + strength / unit * features
        densities = []
        for c, mean in enumerate(means):
            own = (x[y == c] - mean).T @ (x[y == c] - mean)
            covariance = (own + 1.5 * within / freedom) / (counts[c] + 0.5)
            shape = (freedom * covariance + 0.3 * strength * np.eye(features)) / divisor
            fitted = np.trace(np.linalg.solve(shape, own)) * freedom / divisor / (counts[c] + 0.5)
            allowance = -0.3 * (2 + features) / 2 * np.log(1 - fitted / counts[c])
            densities.append(stats.multivariate_t(mean, shape, df=2).logpdf(probe) + allowance)
        logits = (logits + np.column_stack(densities) / divisor) / 2
    return scale * (logits + noise / 2) + np.log(shares)


@pytest.mark.parametrize("with_shapes", [True, False])
@pytest.mark.parametrize("classes", [3, 9], ids=["few classes", "more classes than features"])
def test_it_is_a_regularized_discriminant_analysis(classes, with_shapes, monkeypatch):
    monkeypatch.setattr(_sums, "_MOST_SHAPED_CLASSES", 256 * with_shapes)
    random = np.random.default_rng(0)
    y = random.integers(classes, size=150) % random.integers(2, classes + 1, size=150)
    x = (
        2 * random.normal(size=(classes, 6))[y]
        + random.normal(size=(150, 6)) * (1 + y % 2)[:, None]
    )
    clf = new(standardize=False).learn(x, y)
    ours = learner_of(clf.head).readouts()[0].of(x + 0.1).ranks()
    theirs = by_the_book(x, y, x + 0.1, clf.head.strength, with_shapes)
    ours, theirs = (logits - logits.mean(1, keepdims=True) for logits in (ours, theirs))
    np.testing.assert_allclose(ours / ours.std(), theirs / theirs.std(), atol=1e-8)


@pytest.mark.parametrize("features", [2, 1100])
def test_classes_between_others_are_not_masked(features, either_kind):
    random, y = np.random.default_rng(0), np.arange(1500) % 5
    train, test = (np.outer(8 * y, np.arange(features) < 2) for _ in range(2))
    train, test = (x + random.normal(size=x.shape) for x in (train, test))
    assert new().learn(train, y).score(test, y) > 0.99


def test_close_classes_stay_apart_beside_a_distant_one(either_kind):
    random, y = np.random.default_rng(0), np.arange(3000) % 3
    train, test = (random.normal(size=(3000, 2)) + np.c_[[0, 6, 1000], [0] * 3][y] for _ in "ab")
    assert new().learn(train, y).score(test, y) > 0.99


def test_a_rare_class_that_lies_apart_is_predicted(either_kind):
    random, means = np.random.default_rng(0), 10 * np.eye(10)[:3]
    y = np.repeat([0, 1, 2], [1000, 1000, 3])
    clf = new().learn(means[y] + random.normal(size=(2003, 10)), y)
    assert clf.score(means[2] + random.normal(size=(300, 10)), [2] * 300) == 1


@pytest.mark.parametrize("features", [300, 1100])
@pytest.mark.parametrize("spread", [0.3, 1], ids=["narrow", "as wide"])
def test_a_rare_class_inside_a_large_one_does_not_take_its_examples(spread, features, either_kind):
    random, y = np.random.default_rng(0), np.arange(1000) % 2
    centres = random.normal(size=(2, features))
    x = centres[y] + random.normal(size=(1000, features))
    rare = centres[0] + spread * random.normal(size=(2, features))
    clf = new().learn(x[:600], y[:600]).learn(rare, [2, 2])
    assert clf.score(x[600:], y[600:]) > 0.98


def test_the_difference_of_two_timestamps_is_found(either_kind):
    random, y = np.random.default_rng(0), np.arange(1000) % 2
    start = 1.7e9 + 3e7 * random.random(1000)
    x = np.c_[start, start + 600 * (1 + y) + 60 * random.normal(size=1000)]
    assert new().learn(x[:500], y[:500]).score(x[500:], y[500:]) > 0.99


@pytest.mark.parametrize("times", [2, 7])
def test_equal_weights_and_copies_change_nothing(times, pixels):
    x, y, x_test, _ = pixels
    plain = new().learn(x, y).predict_proba(x_test)
    weighted = new().learn(x, y, sample_weight=np.full(len(y), 1000.0 * times))
    copied = new().learn(np.tile(x, (times, 1)), np.tile(y, times))
    np.testing.assert_allclose(weighted.predict_proba(x_test), plain, atol=1e-4)
    np.testing.assert_allclose(copied.predict_proba(x_test), plain, atol=1e-4)


def test_unequal_weights_and_near_copies_cost_little(pixels):
    x, y, *test = pixels
    random, plain = np.random.default_rng(0), new().learn(x, y).score(*test)
    assert new().learn(x, y, sample_weight=np.where(y < 2, 5, 1)).score(*test) > plain - 0.02
    near = np.tile(x, (3, 1)) + 1e-3 * random.normal(size=(3 * len(x), x.shape[1])) * (x > 0).any(0)
    assert new().learn(near, np.tile(y, 3)).score(*test) > plain - 0.03


def test_rows_that_recur_by_chance_count_as_evidence():
    random = np.random.default_rng(0)
    city, chance = random.integers(30, size=20000), np.linspace(0.05, 0.95, 30)
    clf = new().learn(np.eye(30)[city], random.random(20000) < chance[city])
    found = clf.predict_proba(np.eye(30))[:, 1]
    assert abs(found - chance).mean() < 0.06
    assert ((found > 0.5) == (chance > 0.5))[abs(chance - 0.5) > 0.07].all()


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
def test_it_keeps_up_with_lda_and_logistic_regression(name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    rivals = (
        discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"),
        linear_model.LogisticRegression(max_iter=1000),
    )
    models = [pipeline.make_pipeline(preprocessing.StandardScaler(), last) for last in rivals]
    scores = np.zeros(3)
    for fold in range(4):
        test = np.arange(len(y)) % 4 == fold
        for i, model in enumerate([kp.sklearn.ExactClassifier(), *models]):
            scores[i] += model.fit(x[~test], y[~test]).score(x[test], y[test]) / 4
    assert scores[0] > scores.max() - 0.02


@pytest.mark.parametrize("options", [{}, {"ridge": 1.0}, {"expansion": 512}])
@pytest.mark.parametrize("classes", [5, 20, 300])
def test_one_example_of_each_class_gives_confidence(classes, options):
    random = np.random.default_rng(0)
    centres, y = random.normal(size=(classes, 64)), np.arange(600) % classes
    x = centres[y] + 0.3 * random.normal(size=(600, 64))
    clf = new(**options).learn(x[:classes], y[:classes])
    assert clf.score(x[classes:], y[classes:]) == 1
    assert clf.predict_proba(x[classes:]).max(1).mean() > 0.7


def test_one_example_of_each_class_gives_none_for_noise(either_kind):
    x = np.random.default_rng(0).normal(size=(500, 64))
    assert new().learn(x[:20], np.arange(20)).predict_proba(x[20:]).max(1).mean() < 0.35


@pytest.mark.parametrize("classes", [2, 10])
def test_gaussian_classes_get_their_true_probabilities(classes, either_kind):
    random, y = np.random.default_rng(0), np.arange(8000) % classes
    centres = 0.7 * random.normal(size=(classes, 6))
    x = centres[y] + random.normal(size=(8000, 6))
    truth = special.softmax(-np.square(x[:, None] - centres).sum(2) / 2, axis=1)
    assert abs(new().learn(x, y).predict_proba(x).max(1) - truth.max(1)).mean() < 0.05


def test_many_features_get_a_stronger_ridge_when_labels_are_noisy():
    random, y = np.random.default_rng(0), np.arange(600) % 3
    x = 3 * random.normal(size=(3, 20))[y] + random.normal(size=(600, 20))
    noisy = np.where(random.random(600) < 0.5, random.integers(3, size=600), y)
    clean, smoothed = (new(expansion=1100).learn(x[:400], labels[:400]) for labels in (y, noisy))
    assert smoothed.head.strength > 10 * clean.head.strength
    assert smoothed.score(x[400:], y[400:]) > 0.95


NOISE = {
    "mostly zero": lambda r, shape: (r.random(shape) < 0.03) * r.exponential(100, shape),
    "rare counts": lambda r, shape: r.poisson(0.03, shape),
    "skewed": lambda r, shape: r.lognormal(0, 1.5, shape),
    "long tails": lambda r, shape: r.standard_cauchy(shape),
    "a category of many": lambda r, shape: np.eye(300)[r.integers(300, size=shape[0])],
}


@pytest.mark.filterwarnings("ignore:Example")
@pytest.mark.parametrize("kind", NOISE)
def test_columns_of_noise_cost_little_accuracy_and_add_no_confidence(kind):
    random, y = np.random.default_rng(0), np.arange(8000) % 3
    x = 0.6 * random.normal(size=(3, 8))[y] + random.normal(size=(8000, 8))
    clean, noisy = (
        new().learn(rows[:1500], y[:1500]).scorecard(rows[1500:], y[1500:])
        for rows in (x, np.c_[x, NOISE[kind](random, (8000, 20))])
    )
    assert noisy.accuracy > clean.accuracy - 0.02
    assert noisy.calibration_error < 0.05


def test_equal_weights_change_nothing_on_measurements_in_whole_numbers():
    x, y = datasets.load_iris(return_X_y=True)
    x = np.rint(10 * x)
    light, heavy = (new().learn(x[::25], y[::25], sample_weight=[w] * 6) for w in (1, 100))
    np.testing.assert_allclose(heavy.predict_proba(x), light.predict_proba(x), atol=1e-6)


@pytest.mark.parametrize(("classes", "features"), [(20, 64), (300, 64), (1000, 8)])
@pytest.mark.parametrize("more", [1, 30])
def test_confidence_lasts_when_one_class_gets_more_examples(more, classes, features):
    random = np.random.default_rng(0)
    centres, y = random.normal(size=(classes, features)), np.r_[np.arange(classes), [0] * more]
    x, test = (centres[y] + 0.002 * features * random.normal(size=(len(y), features)) for _ in "ab")
    card = new().learn(x, y).scorecard(test, y)
    assert card.accuracy > 0.99
    assert card.calibration_error < 0.3
