"""The runs that measure the zoo: those of its cards, and of fourier_shortcuts.py."""

import math
import time
from typing import Any

import keras

import keras_plastic as kp
from keras_plastic.experiments import Run


def growing_pool(run: Run, builder: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """A classifier of the zoo, on five tasks that each add two classes to the pool."""
    started = time.perf_counter()
    model = getattr(kp.zoo, builder)(**arguments, seed=run.seed)
    tasks = _train(model, _pool(run.data, run.seed))
    return {"test_accuracy": tasks[-1]["test_accuracy"], **_costs(started)}


def disjoint_classes(run: Run, prior: str, calibrate: bool, split: str = "test") -> dict[str, Any]:
    """A prior with the exact head, on five tasks of disjoint classes, scored on "test" or "val".

    Any calibration sees only the first task.
    """
    started = time.perf_counter()
    data = run.data
    classes_per_task = math.ceil(data.num_classes / 5)
    tasks = kp.streams.split_classes(data, classes_per_task=classes_per_task, class_order="sorted")
    images = tasks[0].arrays()[0] if calibrate else None
    encoder = kp.zoo.deep_prior(
        prior, seed=run.seed, input_shape=data.input_shape, calibration=images
    )
    clf = kp.IncrementalClassifier(encoder)
    for task in tasks:
        clf.learn(*task.arrays())
    held_out = data.test if split == "test" else data.validation
    return {f"{split}_accuracy": clf.score(*held_out.arrays()), **_costs(started)}


def shortcut_design(run: Run, width: int, design: dict[str, Any]) -> None:
    """A ResNet-18 on a growing pool, and another on random labels. Neither sees the test split."""

    def resnet() -> keras.Model:
        shape = run.data.input_shape
        return kp.zoo.resnet18(input_shape=shape, width=width, seed=run.seed, **design)

    validation = run.data.validation.arrays()
    data = kp.data.from_arrays(*run.data.subset(5000).train.arrays(), validation=validation)
    pool = _train(resnet(), _pool(data, run.seed))
    few = kp.data.from_arrays(*run.data.subset(512).train.arrays(), validation=0)
    stream = kp.streams.random_labels(
        few, tasks=4, epochs_per_task=12, batch_size=64, seed=run.seed
    )
    memorized = [task["train_accuracy"] for task in _train(resnet(), stream)]
    for index, task in enumerate(pool):
        on_random_labels = memorized[index] if index < len(memorized) else None
        run.log({"val_accuracy": task["val_accuracy"], "random_labels_accuracy": on_random_labels})


def _pool(data: kp.data.Dataset, seed: int) -> kp.streams.Stream:
    return kp.streams.class_incremental(
        data, classes_per_task=2, steps_per_task=160, batch_size=64, seed=seed
    )


def _train(model: keras.Model, stream: kp.streams.Stream) -> list[dict[str, Any]]:
    return kp.train(model, stream, optimizer=keras.optimizers.Adam(1e-3), verbose=False).tasks


def _costs(started: float) -> dict[str, float]:
    """Returns the time since `started`, and this process's peak of memory as Linux counts it."""
    import resource  # which Windows lacks

    kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"wall_seconds": time.perf_counter() - started, "peak_gigabytes": kibibytes * 1024 / 1e9}
