"""The online learners in the experiments of real_streams.py."""

from pathlib import Path
from typing import Any

import numpy as np
import stream_data

import keras_plastic as kp
from keras_plastic.experiments import Run

VOTERS = "network", "neighbours", "linear", "last", "average"
LATE = 100  # rows


def defaults(run: Run, folder: str, source: str) -> dict[str, float]:
    """Returns the error, and how well the probabilities or the intervals hold."""
    stream = stream_data.load(folder, source)
    metrics = {}
    for prefix, delay in ("", 0), ("late ", LATE):
        learner = _learner(stream, seed=run.seed)
        labels = np.array(stream.labels)[1 + delay :]
        if stream.is_regression:
            answers = learner.progressive(stream.rows, stream.labels, delay=delay, intervals=True)
            low, predicted, high = (part[1 + delay :] for part in answers)
            metrics[f"{prefix}error"] = abs(predicted - labels).mean()
            metrics[f"{prefix}coverage"] = 100 * np.mean((low <= labels) & (labels <= high))
        else:
            answers = learner.progressive(
                stream.rows, stream.labels, delay=delay, probabilities=True
            )
            predicted, probabilities = (part[1 + delay :] for part in answers)
            metrics[f"{prefix}error"] = 100 * np.mean(predicted != labels)
            metrics[f"{prefix}expected error"] = 100 * (1 - probabilities.max(axis=1).mean())
    return metrics


def parts(run: Run, folder: str, source: str) -> dict[str, float]:
    """Returns the error without each voter, with each alone, and with other networks."""
    stream = stream_data.load(folder, source)
    choices: dict[str, dict[str, Any]] = {"all": {}}
    for voter in VOTERS:
        choices[f"without {voter}"] = {"voters": [name for name in VOTERS if name != voter]}
    for voter in VOTERS[:3]:
        choices[f"only {voter}"] = {"voters": [voter]}
    for name in ("ReLU", "Fourier", "stable Fourier, L2 init"):
        choices[name] = _network(name)
    errors = {}
    for name, choice in choices.items():
        predictions = _learner(stream, seed=run.seed, **choice).progressive(
            stream.rows, stream.labels
        )
        errors[name] = stream_data.error(stream, list(predictions))
    return errors


def _learner(stream: stream_data.Stream, **arguments: Any) -> Any:
    return (kp.OnlineRegressor if stream.is_regression else kp.OnlineClassifier)(**arguments)


def _network(name: str) -> dict[str, Any]:
    """Returns a learner's arguments for a name such as "ReLU" or "Fourier, L2 init"."""
    layer, _, method = name.partition(", ")
    activation = layer.lower().replace(" ", "_")
    return {
        "model": kp.zoo.mlp(input_shape=(1,), width=64, depth=2, activation=activation),
        "methods": [kp.regularizers.L2Init(1e-4)] if method else [],
    }


# A long stream.

TASK_ROWS = 10_000
COMPARED_TASKS = 10


def long_stream(run: Run, tasks: int, network: str | None) -> dict[str, float]:
    """Each task is a new random function of 8 inputs. The last eleven are the first eleven again.

    The first of those is not compared, since only at the start is there no old rule to unlearn.
    With a `network`, that is the only voter.
    """
    arguments: Any = {} if network is None else _network(network) | {"voters": ["network"]}
    learner = kp.OnlineClassifier(seed=run.seed, **arguments)
    errors = []
    for task in range(tasks):
        random = np.random.RandomState([run.seed, task % (tasks - 1 - COMPARED_TASKS)])
        x = random.randn(TASK_ROWS, 8)
        teacher = np.tanh(x @ random.randn(8, 16)) @ random.randn(16)
        y = teacher > np.median(teacher)
        errors.append(100 * np.mean(learner.progressive(x, y) != y))
        if len(errors) % COMPARED_TASKS == 0:
            run.log({"error": np.mean(errors[-COMPARED_TASKS:])}, step=learner.rows_learned)
    return {
        "first": np.mean(errors[1:][:COMPARED_TASKS]),
        "last": np.mean(errors[-COMPARED_TASKS:]),
    }


# Forecasting, by the protocol of DSOF (Lau et al., 2025).

LOOK_BACK = 96
SCALED_ON, TEST_FROM, TEST_TO = 2880, 3600, 14400


def forecast(
    run: Run, folder: str, horizon: int, form: str, source: str = "ETTh2"
) -> dict[str, float]:
    """Returns mean squared errors. A label is learned only once all its hours have passed.

    Each hour is a row, with the last 96 values of all series. With the `form` "levels" they are as
    they were measured. With "changes", the last value is taken off the inputs and the labels.
    """
    path = Path(folder, f"{source}.csv")
    series = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 8))[:TEST_TO]
    series = (series - series[:SCALED_ON].mean(axis=0)) / series[:SCALED_ON].std(axis=0)
    windows = np.lib.stride_tricks.sliding_window_view(series, LOOK_BACK + horizon, axis=0)
    last = windows[:, :, LOOK_BACK - 1 : LOOK_BACK]  # by hour, series and lag
    given = windows if form == "levels" else windows - last
    x, y = given[:, :, :LOOK_BACK], given[:, :, LOOK_BACK:]
    predicted = kp.OnlineRegressor(seed=run.seed).progressive(
        x.reshape(len(x), -1), y.reshape(len(y), -1), delay=horizon - 1
    )
    test = slice(TEST_FROM - LOOK_BACK, None)
    return {
        "error": np.square(predicted.reshape(y.shape) - y)[test].mean(),
        "last value": np.square(windows[:, :, LOOK_BACK:] - last)[test].mean(),
    }
