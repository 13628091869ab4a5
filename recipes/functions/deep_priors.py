"""The runs of the deep-prior paper's recipes. A `search` is the options of `kp.search.run`."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import sweep_cache

import keras_plastic as kp
from keras_plastic.experiments import Run

CALIBRATION_IMAGES = 512


def run_search(run: Run, folder: str, search: dict[str, Any]) -> kp.search.SearchResult:
    """Searches in a folder of the sweep's, or waits for the run that is searching there."""
    with sweep_cache.lock(run, folder):
        return kp.search.run(run.data, run.sweep_folder / folder, **search)


def encoder_of(run: Run, prior: str, classes: Sequence[int] | None = None) -> keras.Model:
    """Returns a deep prior. If it needs calibrating, that sees only those classes."""
    labels = run.data.train.labels
    rows = np.arange(len(labels)) if classes is None else np.flatnonzero(np.isin(labels, classes))
    images, _ = run.data.train.arrays(rows[:: max(1, len(rows) // CALIBRATION_IMAGES)])
    return kp.zoo.deep_prior(prior, seed=run.seed, input_shape=images.shape[1:], calibration=images)


def head_accuracy(run: Run, encoder: keras.Model, head: str) -> float:
    """Returns the test accuracy of an "exact" or "softmax" head that learns all classes at once."""
    softmax = kp.incremental.SoftmaxHead(seed=run.seed)
    clf = kp.IncrementalClassifier(encoder, head=softmax if head == "softmax" else "exact")
    return clf.learn(*run.data.train.arrays()).score(*run.data.test.arrays())


def on_pixels(run: Run) -> dict[str, Any]:
    pixels = keras.Sequential([keras.Input(run.data.input_shape), keras.layers.Flatten()])
    return {"test_accuracy": head_accuracy(run, pixels, "softmax")}


def frozen(run: Run, prior: str, head: str = "softmax") -> dict[str, Any]:
    """A head on the prior's random weights."""
    return {"test_accuracy": head_accuracy(run, encoder_of(run, prior), head)}


def trained(run: Run, prior: str, epochs: int) -> dict[str, Any]:
    """The prior with a linear head, and with every weight trained by Adam."""
    encoder = encoder_of(run, prior)
    encoder.trainable = True
    head = keras.layers.Dense(run.data.num_classes, kernel_initializer="zeros")
    model = keras.Model(encoder.input, head(encoder.output))
    stream = kp.streams.stationary(run.data, epochs_per_task=epochs, batch_size=128, seed=run.seed)
    return {"test_accuracy": kp.train(model, stream, verbose=False).tasks[-1]["test_accuracy"]}


def lottery(
    run: Run, search: dict[str, Any] | str, place: int, of_each_rank: int, epochs: int | None
) -> dict[str, Any]:
    """One of a search's worst, median and best priors: frozen, or trained for `epochs`.

    `search` may also be an earlier search's folder. `place` counts those priors from the worst.
    """
    if isinstance(search, str):
        result = kp.search.results(search)
    else:
        result = run_search(run, "search", search)
    ranked = [trial["architecture"] for trial in reversed(result.best)]
    if len(ranked) < 3 * of_each_rank:
        raise ValueError(f"It needs {3 * of_each_rank} priors, and the search has {len(ranked)}.")
    middle = (len(ranked) - of_each_rank) // 2
    priors = ranked[:of_each_rank] + ranked[middle : middle + of_each_rank] + ranked[-of_each_rank:]
    prior = priors[place]
    metrics = frozen(run, prior) if epochs is None else trained(run, prior, epochs)
    return {**metrics, "prior": prior}


def multi_head(run: Run, prior: str | None, search: dict[str, Any]) -> dict[str, Any]:
    """Tasks of two classes, each with a softmax head of its own, tested at the end."""
    tasks = kp.streams.split_classes(run.data, classes_per_task=2, class_order="sorted")
    if prior is None:  # as in the paper, the search sees only the first task
        prior = run_search(run, "search", {**search, "classes": [0, 1]}).best[0]["architecture"]
    encoder = encoder_of(run, prior, tasks[0].classes)
    clf = kp.IncrementalClassifier(encoder, head=kp.incremental.MultiHead(seed=run.seed))
    for task in tasks:
        clf.learn(*task.arrays())
    by_task = {
        f"task_{task.index + 1}_accuracy": clf.score(*task.arrays("test"), task=task.index)
        for task in tasks
    }
    return {"test_accuracy": np.mean(list(by_task.values())), **by_task, "prior": prior}


def single_head(
    run: Run,
    prior: str | None,
    search: dict[str, Any],
    classes: int | None,
    classes_per_task: int,
    softmax: dict[str, Any] | None,
) -> dict[str, Any]:
    """Disjoint tasks of the first `classes` for one head, tested on all classes so far.

    `softmax` has the options of a `SoftmaxHead`. Without any, the head is the exact one.
    """
    used = range(run.data.num_classes)[:classes]
    tasks = [used[start : start + classes_per_task] for start in used[::classes_per_task]]
    if prior is None:  # as in the paper, the search sees only the first task, or else two classes
        first = list(range(max(2, classes_per_task)))
        prior = run_search(run, "search", {**search, "classes": first}).best[0]["architecture"]
    encoder = encoder_of(run, prior, tasks[0])
    images, y = run.data.train.arrays()
    test_images, y_test = run.data.test.arrays()
    x = encoder.predict(images, verbose=0)
    x_test = encoder.predict(test_images, verbose=0)
    head: Any = kp.incremental.ExactHead(standardize=False)  # as on the prior itself
    if softmax is not None:
        head = kp.incremental.SoftmaxHead(seed=run.seed, **softmax)
    clf = kp.IncrementalClassifier(None, head=head)
    for task in tasks:
        new = np.isin(y, task)
        seen = y_test < task.stop
        run.log({"test_accuracy": clf.learn(x[new], y[new]).score(x_test[seen], y_test[seen])})
    return {"prior": prior}


def q_learning(run: Run, search: dict[str, Any]) -> dict[str, Any]:
    return _search_metrics(run, _by_q_learning(run, search), search["classes"])


def random_search(run: Run, search: dict[str, Any]) -> dict[str, Any]:
    """It scores cheaply first too, and gets more trials until it has had Q-learning's time."""
    seconds = sum(_by_q_learning(run, search).seconds)
    options = {**search, "seed": run.seed, "epsilon": 1}
    while True:
        result = run_search(run, f"random-search-{run.seed}", options)
        spent = sum(result.seconds)
        if not 0 < spent < seconds:
            return _search_metrics(run, result, search["classes"])
        options["max_trials"] = math.ceil(len(result.trials) * seconds / spent)


def _by_q_learning(run: Run, search: dict[str, Any]) -> kp.search.SearchResult:
    return run_search(run, f"q-learning-{run.seed}", {**search, "seed": run.seed})


def _search_metrics(
    run: Run, result: kp.search.SearchResult, classes: list[int] | None
) -> dict[str, Any]:
    """Logs the best reward after each tenth of the search's time, and returns the final figures."""
    ends = np.cumsum(np.array(result.seconds) + 1e-9)  # so that they rise even if a trial took 0 s
    tenths = np.searchsorted(ends, ends[-1] * np.arange(1, 11) / 10).clip(max=len(ends) - 1)
    for trial in tenths:
        best_reward = result.best_so_far[trial]  # NaN until a prior has had a full score
        run.log({"best_val_accuracy": None if np.isnan(best_reward) else best_reward})
    first_rewards: dict[str, float] = {}
    for trial in result.trials:
        first_rewards.setdefault(trial["architecture"], trial["reward"] or 0)
    last_fifth = list(first_rewards.values())[4 * len(first_rewards) // 5 :]
    best = encoder_of(run, result.best[0]["architecture"], classes)
    return {
        "late_val_accuracy": np.mean(last_fifth),
        "test_accuracy": head_accuracy(run, best, "exact"),
    }
