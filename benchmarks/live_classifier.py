"""The time of a change to a classifier, and its memory with many classes, on Linux.

OMP_NUM_THREADS=1 python benchmarks/live_classifier.py   # about two minutes
"""

import keras_plastic_launcher

keras_plastic_launcher.prepare()

import argparse
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import keras_plastic as kp

FEATURES = 384  # as of all-MiniLM-L6-v2
REPEATS = 21


def examples(count: int, classes: int, features: int = FEATURES) -> tuple[Any, Any]:
    random, y = np.random.default_rng(0), np.arange(count) % classes
    centres = random.standard_normal((classes, features), np.float32)
    return centres[y] + random.standard_normal((count, features), np.float32), y


def expanded() -> kp.IncrementalClassifier:
    return kp.IncrementalClassifier(None, head=kp.incremental.ExactHead(expansion=4096))


def milliseconds(call: Callable[[slice], object], rows: Iterable[int]) -> str:
    """Returns the median and the range of the call's time, over these rows."""
    times = []
    for row in rows:
        start = time.perf_counter()
        call(slice(row, row + 1))
        times.append(1e3 * (time.perf_counter() - start))
    return f"{statistics.median(times):,.2f} ms ({min(times):,.2f} to {max(times):,.2f})"


def one_more_example() -> None:
    x, y = examples(4500, 150)
    clf = expanded().learn(x[REPEATS:], y[REPEATS:])
    print("4,096 features, 150 classes")
    print("  solving anew:", milliseconds(lambda row: clf.predict(x[row]), [0]))
    again = milliseconds(lambda row: clf.learn(x[row], y[row]).predict(x[row]), range(REPEATS))
    print("  one more example, then a prediction:", again)
    again = milliseconds(lambda row: clf.forget(x[row]).predict(x[row]), range(REPEATS))
    print("  one fewer, then a prediction:", again)


def one_row(count: int) -> None:
    x, y = examples(count + REPEATS, 2, features=8)
    clf = kp.IncrementalClassifier(None).learn(x[REPEATS:], y[REPEATS:])
    print(f"8 columns, after {count:,} rows")
    print("  learning one:", milliseconds(lambda row: clf.learn(x[row], y[row]), range(REPEATS)))
    old = range(REPEATS, 2 * REPEATS)
    print("  forgetting one:", milliseconds(lambda row: clf.forget(x[row]), old))


def many_classes(classes: int) -> None:
    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9

    x, y = examples(2 * classes, classes)
    clf, imported = expanded(), peak()
    clf.learn(x, y).predict(x[:1])
    print(f"{classes:,} classes: a peak of {peak():.2f} GB, of which imports take {imported:.2f}")


def main() -> None:
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    for classes in (2500, 10_000):  # first, since a process starts with its parent's peak
        process = multiprocessing.get_context("spawn").Process(target=many_classes, args=[classes])
        process.start()
        process.join()
    one_more_example()
    one_row(1000)
    one_row(1_000_000)


if __name__ == "__main__":
    main()
