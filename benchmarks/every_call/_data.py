"""The cases that read data, and that make streams and environments."""

import functools
from typing import Any

import keras
import numpy as np
import pandas as pd
from _inputs import images, photo_folder, rows, table_file
from _timing import Sides, case
from sklearn.model_selection import train_test_split

import keras_plastic as kp

BATCH = 64


@case("`kp.data.load`, a CSV file", "pandas's `read_csv`", 2000, "rows")
def load_table(count: int) -> Sides:
    path = table_file(count)
    return Sides(lambda: kp.data.load(path), lambda: pd.read_csv(path))


@case("`kp.data.load`, new photos", "`image_dataset_from_directory`", 120, "photos", warm=False)
def load_photos(count: int) -> Sides:
    folder = photo_folder(count)

    def ours() -> None:
        next(folder.glob("*/*.jpg")).touch()  # so that its cache does not answer
        kp.data.load(folder, image_size=64).train.arrays()

    read = keras.utils.image_dataset_from_directory
    return Sides(ours, lambda: list(read(folder, image_size=(64, 64), verbose=False)))


@case("`kp.data.from_arrays`", "scikit-learn's `train_test_split`", 20_000, "rows")
def from_arrays(count: int) -> Sides:
    x, y = rows(count)
    return Sides(
        lambda: kp.data.from_arrays(x, y), lambda: train_test_split(x, y, test_size=0.1, stratify=y)
    )


def shuffled_batches(x: Any, y: Any) -> None:
    import tensorflow as tf

    examples = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(len(x))
    for _ in examples.batch(BATCH).map(lambda x, y: (tf.cast(x, "float32") / 255, y)):
        pass


def add_stream(name: str, **options: Any) -> None:
    @case(f"`kp.streams.{name}`, and a task's batches", "a `tf.data` pipeline", 3200, "images")
    def batches(count: int) -> Sides:
        x, y = images(count)
        data = kp.data.from_arrays(x, y, validation=0)
        source = {"from_datasets": [[data, data]], "slowly_changing_regression": []}.get(
            name, [data]
        )
        length = {"steps_per_task": count // BATCH, "batch_size": BATCH}

        def ours() -> None:
            for _ in getattr(kp.streams, name)(*source, **length, **options)[0].dataset():
                pass

        return Sides(ours, functools.partial(shuffled_batches, x, y))


STREAM_OPTIONS: dict[str, dict[str, Any]] = {"recovery": {"memorized": BATCH}}
for name in kp.streams.__all__:
    if name.islower():
        add_stream(name, **STREAM_OPTIONS.get(name, {}))


@case("100 steps of `kp.control.make_envs`", "Gymnasium's own", 8, "environments")
def environments(count: int) -> Sides:
    import gymnasium

    def steps(envs: Any) -> None:
        envs.reset(seed=0)
        for _ in range(100):
            envs.step(np.zeros(count, int))

    ours = kp.control.make_envs("CartPole-v1", count)
    theirs = gymnasium.wrappers.vector.RecordEpisodeStatistics(
        gymnasium.make_vec("CartPole-v1", count)
    )
    return Sides(lambda: steps(ours), lambda: steps(theirs))
