"""Time the online learners beside River's adaptive forest of 10 trees, and print a Markdown table.

python benchmarks/online.py                    # on streams that come with River
python benchmarks/online.py --dataset FOLDER   # on those of recipes/real_streams.py
python benchmarks/online.py --long 10000000    # is a row's time, and the memory, flat?

Run it on an idle machine. KERAS_BACKEND chooses the backend. It needs River and pandas.
"""

import argparse
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras_plastic_launcher

sys.path.insert(0, str(Path(__file__).parent.parent / "recipes" / "functions"))

import stream_data

WITH_RIVER = ["bananas", "shuttle", "approval"]
IN_A_FOLDER = ["electricity", "weather", "outdoor", "luxembourg", "chess", "bikes"]
LONG_PARTS = 10
TABLE_ROWS = 10_000


class Compiling:
    """Adds up the time in which learners build and compile their programs."""

    def __init__(self) -> None:
        from keras_plastic.online import _settings

        self.seconds = 0.0
        _settings._BUILDING = self  # type: ignore[assignment]

    def __enter__(self) -> None:
        self.seconds -= time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds += time.perf_counter()


def row_by_row(learner: Any, stream: stream_data.Stream) -> None:
    for row, label in zip(stream.rows, stream.labels, strict=True):
        learner.predict_one(row)
        learner.learn_one(row, label)


def contenders(stream: stream_data.Stream) -> dict[str, Callable[[], Any]]:
    import pandas as pd
    from river import forest, preprocessing

    import keras_plastic as kp

    def of_river() -> Any:
        if stream.is_regression:
            return preprocessing.StandardScaler() | forest.ARFRegressor(seed=0)
        return forest.ARFClassifier(seed=0)

    ours: Any = kp.OnlineRegressor if stream.is_regression else kp.OnlineClassifier
    frame = pd.DataFrame(stream.rows)
    return {
        "river": lambda: row_by_row(of_river(), stream),
        "one": lambda: row_by_row(ours(), stream),
        "table": lambda: ours().progressive(frame, stream.labels),
    }


def compare(folder: str, names: list[str], rounds: int) -> None:
    compiling = Compiling()
    print("| µs for a row | Rows | River | One at a time | `progressive` | Compiling (s) |")
    print("| --- |" + " --: |" * 5)
    for name in names:
        stream = stream_data.load(folder, name)
        calls = contenders(stream)
        seconds: dict[str, list[float]] = {key: [] for key in calls}
        compiled = []
        for _ in range(rounds):
            for key, call in calls.items():
                compiling.seconds = 0
                start = time.perf_counter()
                call()
                seconds[key].append(time.perf_counter() - start - compiling.seconds)
                compiled.append(compiling.seconds)
        river, *ours = (1e6 * statistics.median(seconds[key]) / len(stream.rows) for key in calls)
        cells = [f"{river:,.0f}", *(f"{micros:.0f} ({river / micros:.2g}×)" for micros in ours)]
        first = compiled[1]  # JAX reuses a program within a process
        print(f"| {name} | {len(stream.rows):,} | {' | '.join(cells)} | {first:.1f} |", flush=True)


def stay_flat(rows: int) -> None:
    """Categories, a column and a class keep coming and going, and one label in ten never comes."""
    import numpy as np

    import keras_plastic as kp

    learner = kp.OnlineClassifier()
    random = np.random.RandomState(0)
    print("| Rows | µs for a row | Peak memory (MB) |\n| --: | --: | --: |")
    done = 0
    for part in range(1, LONG_PARTS + 1):
        seconds, first = 0.0, done
        while done < rows * part // LONG_PARTS:
            era = done // TABLE_ROWS
            x = random.randn(TABLE_ROWS, 3).tolist()
            start = time.perf_counter()
            for number, (a, b, c) in enumerate(x):
                row = {"a": a, "b": b, f"sensor {era}": c, "user": f"u{(done + number) // 7}"}
                learner.predict_one(row)
                if number % 10:
                    learner.learn_one(row, f"kind {era}" if c > 1 else "up" if a > b else "down")
            seconds += time.perf_counter() - start
            done += TABLE_ROWS
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"| {done:,} | {1e6 * seconds / max(1, done - first):.0f} | {peak:,.0f} |", flush=True
        )


@keras_plastic_launcher.plain_errors()
def main() -> None:
    parser = argparse.ArgumentParser("benchmarks/online.py", description=__doc__.splitlines()[0])
    parser.add_argument("--dataset", metavar="FOLDER", help="with the files of the six streams")
    parser.add_argument("--streams", nargs="+", help="only these")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--long", type=int, metavar="ROWS", help="run one long stream instead")
    options = parser.parse_args()
    keras_plastic_launcher.prepare()
    if options.long:
        stay_flat(options.long)
    else:
        names = options.streams or (IN_A_FOLDER if options.dataset else WITH_RIVER)
        compare(options.dataset or ".", names, options.rounds)


if __name__ == "__main__":
    main()
