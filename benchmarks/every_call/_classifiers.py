"""The cases of the incremental classifier, the online learners and the search."""

import functools
import pickle
from typing import Any

import numpy as np
from _inputs import PRIOR, images, new_path, rows
from _timing import Sides, case
from river import forest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import classification_report

import keras_plastic as kp

FEATURES = 384  # as of a small encoder
LDA = "scikit-learn's LDA"


def embeddings(count: int, seed: int = 0) -> tuple[Any, Any]:
    return rows(count, columns=FEATURES, seed=seed)


def ours_on(x: Any, y: Any) -> kp.IncrementalClassifier:
    return kp.IncrementalClassifier(None).learn(x, y)


def theirs_on(x: Any, y: Any) -> Any:
    return LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1).fit(x, y)


@case("`kp.IncrementalClassifier`: `learn`, and a prediction", LDA, 2000, "rows")
def learn(count: int) -> Sides:
    x, y = embeddings(count)
    return Sides(lambda: ours_on(x, y).predict(x[:1]), lambda: theirs_on(x, y).predict(x[:1]))


@case("`kp.sklearn.ExactClassifier`: `fit`, and a prediction", LDA, 2000, "rows")
def estimator(count: int) -> Sides:
    x, y = embeddings(count)
    return Sides(
        lambda: kp.sklearn.ExactClassifier().fit(x, y).predict(x[:1]),
        lambda: theirs_on(x, y).predict(x[:1]),
    )


@case("`forget`, `learn` and `relabel` one row, each with a prediction", "3 new fits", 2000, "rows")
def correct(count: int) -> Sides:
    x, y = embeddings(count)
    clf, row = ours_on(x, y), x[:1]

    def ours() -> None:
        clf.forget(row).predict(row)
        clf.learn(row, [1]).predict(row)
        clf.relabel(row, [0]).predict(row)

    return Sides(ours, lambda: [theirs_on(x, y).predict(row) for _ in range(3)])


@case("`merge`, `rename` and `drop`, and a prediction", "a new fit", 2000, "rows")
def regroup(count: int) -> Sides:
    x, y = embeddings(count)
    clf, other = ours_on(x[60:], y[60:]), ours_on(x[:60], y[:60] + 10)

    def ours() -> None:
        clf.merge(other).rename(dict.fromkeys(other.classes, 10)).drop(10).predict(x[:1])

    return Sides(ours, lambda: theirs_on(x, y).predict(x[:1]))


def add_answer(name: str, theirs: str) -> None:
    @case(f"`{name}`", f"LDA's `{theirs}`", 100, "rows")
    def answer(count: int) -> Sides:
        learned, (x, _) = embeddings(2000), embeddings(count, seed=1)
        calls = getattr(ours_on(*learned), name), getattr(theirs_on(*learned), theirs)
        return Sides(*(functools.partial(call, x) for call in calls))


add_answer("predict", "predict")
add_answer("predict_proba", "predict_proba")
add_answer("answer", "predict_proba")


@case("`score` and `scorecard`", "`score` and `classification_report`", 1000, "rows")
def score(count: int) -> Sides:
    learned, (x, y) = embeddings(2000), embeddings(count, seed=1)
    ours, theirs = ours_on(*learned), theirs_on(*learned)
    return Sides(
        lambda: (ours.score(x, y), ours.scorecard(x, y)),
        lambda: (theirs.score(x, y), classification_report(y, theirs.predict(x))),
    )


@case("`calibrate`, and `novelty`", "`CalibratedClassifierCV`", 1000, "rows")
def calibrate(count: int) -> Sides:
    learned, (x, y) = embeddings(300), embeddings(count, seed=1)
    ours, theirs = ours_on(*learned), FrozenEstimator(theirs_on(*learned))
    return Sides(
        lambda: ours.calibrate(x, y).novelty(x[:1]),
        lambda: CalibratedClassifierCV(theirs).fit(x, y),
    )


@case("`save` and `load`", "pickling LDA with its rows", 2000, "rows")
def save(count: int) -> Sides:
    x, y = embeddings(count)
    clf, theirs, path = ours_on(x, y), (theirs_on(x, y), x, y), new_path(".keras")
    pickled = new_path(".pickle")

    def ours() -> None:
        clf.save(path)
        kp.IncrementalClassifier.load(path)

    def peer() -> None:
        pickled.write_bytes(pickle.dumps(theirs))
        pickle.loads(pickled.read_bytes())

    return Sides(ours, peer)


@case("`embed` with `kp.zoo.deep_prior`", "its `predict`", 200, "images")
def embed(count: int) -> Sides:
    x, _ = images(count)
    prior = kp.zoo.deep_prior(PRIOR, input_shape=x.shape[1:])
    clf, scaled = kp.IncrementalClassifier(prior), x / np.float32(255)
    return Sides(lambda: clf.embed(x), lambda: prior.predict(scaled, verbose=0))


@case("`kp.zoo.prior_cost`", "", 32, "pixels a side")
def prior_cost(side: int) -> Sides:
    return Sides(lambda: kp.zoo.prior_cost(PRIOR, input_shape=(side, side, 3)))


@case("`kp.search.run`, and `kp.search.results`", "", 2, "trials", warm=False)
def search(trials: int) -> Sides:
    data = kp.data.from_arrays(*images(600))

    def ours() -> None:
        out = new_path()
        kp.search.run(data, out, max_trials=trials, max_flops=2e6, max_features=256, verbose=False)
        kp.search.results(out)

    return Sides(ours)


def add_online(name: str, peer: Any, *, by_row: bool) -> None:
    calls = "`predict_one` and `learn_one`" if by_row else "`progressive`"

    @case(f"`kp.{name}`: {calls}", "River's adaptive forest", 300, "rows")
    def online(count: int) -> Sides:
        x, y = rows(count, columns=8)
        records = [{f"x{i}": value for i, value in enumerate(row)} for row in x.tolist()]
        labels = (y if name == "OnlineClassifier" else x[:, 0] * y).tolist()
        ours, theirs = getattr(kp, name)(), peer(seed=0)

        def row_by_row(learner: Any) -> None:
            for record, label in zip(records, labels, strict=True):
                learner.predict_one(record)
                learner.learn_one(record, label)

        if by_row:
            return Sides(lambda: row_by_row(ours), lambda: row_by_row(theirs))
        return Sides(lambda: ours.progressive(records, labels), lambda: row_by_row(theirs))


for by_row in (True, False):
    add_online("OnlineClassifier", forest.ARFClassifier, by_row=by_row)
    add_online("OnlineRegressor", forest.ARFRegressor, by_row=by_row)
