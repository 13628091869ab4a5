"""The runs of classifier_heads.py and several_labels.py."""

import copy
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import head_data
import numpy as np

import keras_plastic as kp
from keras_plastic.experiments import Run

MOST_EXAMPLES = 2000
FEW = 5
RARE_SHARE = 0.1
MOST_REPEATED = 800
RIDGE_STRENGTHS = 10.0 ** np.arange(5, -3, -1)
SHRINKAGES = 0.99, 0.9, 0.6, 0.3, 0.1, 0.03, 0.01, 1e-4
INVERSE_STRENGTHS = 10.0 ** np.arange(-3, 4)


class Split(NamedTuple):
    x: Any
    y: Any
    weights: Any = None


def against_rivals(run: Run, folder: str, source: str, condition: str) -> dict[str, Any]:
    """Returns test accuracies. Small tables are noisy, so a seed is the mean of several splits."""
    x, labels, head = head_data.pool(run, Path(folder), source)
    y = np.unique(labels, return_inverse=True)[1]
    random = np.random.RandomState(run.seed)
    rows = []
    for _ in range(10 if x.size < 60_000 else 3 if x.size < 600_000 else 1):
        train, val, test = _splits(x, y, condition, random)
        rows.append(_ours(train, val, test, head) | _rivals(train, val, test, is_table=not head))
    return {name: np.mean([row[name] for row in rows]) for name in rows[0]}


def _splits(x: Any, y: Any, condition: str, random: Any) -> tuple[Split, Split, Split]:
    """Validation is cut as training is. So is the test split if "unequal", and not if "shifted"."""
    order = random.permutation(len(y))
    test, rest = np.split(order, [min(MOST_EXAMPLES, int(0.35 * len(y)))])
    count = min(MOST_EXAMPLES, int(0.7 * len(rest)))
    train, val = rest[:count], rest[count : count + count // 2]

    def cut(rows: Any) -> Any:
        kept = []
        for label in np.unique(y):
            own = rows[y[rows] == label]
            if condition == "few":
                own = own[:FEW]
            elif condition in ("unequal", "shifted") and label % 2:
                own = own[: max(2, int(RARE_SHARE * len(own)))]
            kept.append(own)
        return np.concatenate(kept)

    train, val, weights = cut(train), cut(val), None
    if condition == "unequal":
        test = cut(test)
    if condition in ("repeats", "weights"):
        train = random.permutation(train)[:MOST_REPEATED]
    if condition == "repeats":
        train = np.repeat(train, random.randint(1, 6, len(train)))
    if condition == "weights":
        weights = 100 * random.lognormal(size=len(train))
    return Split(x[train], y[train], weights), Split(x[val], y[val]), Split(x[test], y[test])


def _ours(train: Split, val: Split, test: Split, head: dict[str, Any]) -> dict[str, float]:
    clf = kp.IncrementalClassifier(None, head=kp.incremental.ExactHead(**head))
    with warnings.catch_warnings(action="ignore"):  # real tables have outliers
        card = clf.learn(train.x, train.y, sample_weight=train.weights).scorecard(test.x, test.y)
        metrics = {"default_accuracy": card.accuracy, "calibration_error": card.calibration_error}
        try:
            card = clf.calibrate(val.x, val.y).scorecard(test.x, test.y)
        except ValueError:  # a table of a few categories has too few rows that were not learned
            card = clf.scorecard(test.x, test.y)
    return metrics | {"calibrated_error": card.calibration_error}


def _rivals(train: Split, val: Split, test: Split, *, is_table: bool) -> dict[str, float]:
    """Each takes the setting that is best on the validation split, which our head does not need."""
    spreads = train.x.std(axis=0) if is_table else np.sqrt(train.x.var(axis=0).mean())
    spreads = np.where(spreads > 1e-9, spreads, np.inf)
    x, held_out = ((rows - train.x.mean(axis=0)) / spreads for rows in (train.x, [*val.x, *test.x]))
    if len(x) < x.shape[1]:  # a rotation into the examples' span saves time, and changes nothing
        axes = np.linalg.qr(x.T)[0]
        x, held_out = x @ axes, held_out @ axes
    classes, y = np.unique(train.y, return_inverse=True)
    weights = np.ones(len(y)) if train.weights is None else train.weights / train.weights.mean()
    accuracies = {}
    for name, rival in {"ridge": _ridge, "lda": _lda, "logistic": _logistic}.items():
        answers = [classes[scores.argmax(axis=1)] for scores in rival(x, y, weights, held_out)]
        best = max(answers, key=lambda answer: np.mean(answer[: len(val.y)] == val.y))
        accuracies[f"{name}_accuracy"] = float(np.mean(best[len(val.y) :] == test.y))
    return accuracies


def _ridge(x: Any, y: Any, weights: Any, held_out: Any) -> Iterator[Any]:
    targets, mean = np.eye(y.max() + 1)[y], np.average(x, axis=0, weights=weights)
    weighted = (x - mean).T * weights
    values, axes = np.linalg.eigh(weighted @ (x - mean))
    right, rotated = axes.T @ (weighted @ targets), (held_out - mean) @ axes
    for strength in RIDGE_STRENGTHS:
        yield rotated @ (right / (values + strength)[:, None]) + weights @ targets / len(y)


def _lda(x: Any, y: Any, weights: Any, held_out: Any) -> Iterator[Any]:
    """It is written out because scikit-learn's takes no weights."""
    members = np.eye(y.max() + 1)[y].T * weights
    means = members @ x / members.sum(axis=1, keepdims=True)
    values, axes = np.linalg.eigh(((x - means[y]).T * weights) @ (x - means[y]) / len(y))
    means, rotated = means @ axes, held_out @ axes
    for shrinkage in SHRINKAGES:
        kernel = means / ((1 - shrinkage) * values + shrinkage * values.mean())
        yield rotated @ kernel.T - np.sum(kernel * means, axis=1) / 2 + np.log(members.sum(axis=1))


def _logistic(x: Any, y: Any, weights: Any, held_out: Any) -> Iterator[Any]:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(max_iter=200, warm_start=True)
    for strength in INVERSE_STRENGTHS:
        with warnings.catch_warnings(action="ignore"):  # the weakest need not converge
            model.set_params(C=strength).fit(x.astype("float32"), y, sample_weight=weights)
        yield model.predict_proba(held_out)


# Several labels.


def _topics(run: Run, folder: str) -> tuple[Split, Split]:
    """Returns the usual 90 topics: those with a story to train on and one to test on."""
    stories = head_data.reuters(run, Path(folder))
    lists, is_test = [topics.split() for topics in stories["topics"]], stories["test"]
    names = sorted({topic for topics in lists for topic in topics})
    has = np.array([np.isin(names, topics) for topics in lists])
    has = has[:, has[is_test].any(axis=0) & has[~is_test].any(axis=0)]
    train, test = (has.any(axis=1) & rows for rows in (~is_test, is_test))
    return Split(stories["z"][train], has[train]), Split(stories["z"][test], has[test])


def _f1_scores(truth: Any, given: Any) -> dict[str, Any]:
    from sklearn.metrics import f1_score

    return {f"{kind}_f1": f1_score(truth, given, average=kind) for kind in ("micro", "macro")}


def topics_by_exact_head(run: Run, folder: str, expansion: int) -> dict[str, Any]:
    train, test = _topics(run, folder)
    head = kp.incremental.ExactHead(expansion=expansion, standardize=False, seed=run.seed)
    clf = kp.IncrementalClassifier(None, head=head, multi_label=True).learn(train.x, train.y)
    return _f1_scores(test.y, clf.predict_proba(test.x) > 0.5)


def topics_by_logistic_regression(run: Run, folder: str) -> dict[str, Any]:
    """The strength is chosen on a fifth of the training stories. Then it learns them all."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier

    train, test = _topics(run, folder)
    is_val = np.random.RandomState(run.seed).rand(len(train.y)) < 0.2
    models = [OneVsRestClassifier(LogisticRegression(C=c, max_iter=500)) for c in (10, 100, 1000)]

    def validated(model: Any) -> float:
        with warnings.catch_warnings(action="ignore"):  # a rare topic may be missing from a part
            model = copy.deepcopy(model).fit(train.x[~is_val], train.y[~is_val])
            return float(_f1_scores(train.y[is_val], model.predict(train.x[is_val]))["micro_f1"])

    best = max(models, key=validated).fit(train.x, train.y)
    return _f1_scores(test.y, best.predict(test.x)) | {"chosen": f"C={best.estimator.C}"}
