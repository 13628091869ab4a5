"""River's models on the streams of real_streams.py."""

from typing import Any

import stream_data
import sweep_cache

from keras_plastic.experiments import Run

RIVALS = "forest", "patches", "neighbours", "linear", "forest + last label"
WITHOUT_SEED = "neighbours", "linear"
TUNING_SEED = 101
# Each rival gets three trials. Those of the two ensembles start with River's defaults.
FORESTS: list[Any] = [{}, {"max_features": 0.7}, {"max_features": None, "grace_period": 20}]
PATCHES: list[Any] = [{}, {"subspace_size": 0.9}, {"subspace_size": 0.9, "lam": 10}]
NEIGHBOURS = [(3, 50), (5, 300), (11, 1000)]  # how many, and among how many recent rows
LINEAR_RATES = [0.003, 0.03, 0.3]


def rivals(run: Run, folder: str, source: str) -> dict[str, float]:
    """Returns each rival's error, at the setting that was best on this stream with another seed."""
    stream = stream_data.load(folder, source)
    errors = {"last label": stream_data.error(stream, [None, *stream.labels[:-1]])}
    for name in RIVALS:

        def tune(name: str = name) -> dict[str, Any]:
            return {"errors": [_error(stream, name, trial, TUNING_SEED) for trial in range(3)]}

        tried = sweep_cache.cached(run, f"{source}-{name}", tune, folder)["errors"]
        if name in WITHOUT_SEED:
            errors[name] = tried.min()
        else:
            errors[name] = _error(stream, name, tried.argmin(), run.seed)
    return errors


def _error(stream: stream_data.Stream, name: str, trial: int, seed: int) -> float:
    learner = river_model(name, trial, seed, is_regression=stream.is_regression)
    rows = _with_last_label(stream) if name.endswith("last label") else stream.rows
    predictions = []
    for row, label in zip(rows, stream.labels, strict=True):
        predictions.append(learner.predict_one(row))
        learner.learn_one(row, label)
    return stream_data.error(stream, predictions)


def river_model(name: str, trial: int, seed: int, *, is_regression: bool) -> Any:
    from river import ensemble, forest, linear_model, neighbors, optim, preprocessing

    model: Any
    if name.startswith("forest"):
        kind: Any = forest.ARFRegressor if is_regression else forest.ARFClassifier
        model = kind(seed=seed, **FORESTS[trial])
    elif name == "patches":
        kind = ensemble.SRPRegressor if is_regression else ensemble.SRPClassifier
        model = kind(seed=seed, **PATCHES[trial])
    elif name == "neighbours":
        kind = neighbors.KNNRegressor if is_regression else neighbors.KNNClassifier
        count, window = NEIGHBOURS[trial]
        model = kind(count, neighbors.LazySearch(window))
    elif is_regression:
        rate = LINEAR_RATES[trial] / 10  # a squared error diverges at the classifier's rates
        model = linear_model.LinearRegression(optim.SGD(rate), intercept_lr=0.1)
    else:
        model = linear_model.SoftmaxRegression(optim.SGD(LINEAR_RATES[trial]))
    # A tree of classes needs no scaling. One of numbers has linear models in its leaves.
    if is_regression or name in ("neighbours", "linear"):
        return preprocessing.StandardScaler() | model
    return model


def _with_last_label(stream: stream_data.Stream) -> list[dict[str, float]]:
    """Returns the rows with the label before each as a further input, with classes as numbers."""
    labels = stream.labels
    if not stream.is_regression:
        numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
        labels = [numbers[label] for label in labels]
    earlier = [0, *labels[:-1]]
    return [row | {"last": label} for row, label in zip(stream.rows, earlier, strict=True)]
