"""Run a card's models, and keep what was measured in zoo/measured/.

python zoo/measure.py resnet18                       # then: python zoo/write_cards.py
python zoo/measure.py --validate "conv 64 3x3, avgpool 6/4" --dataset cifar10

Priors need whole data sets. It runs on Linux, where it can read the peak of memory.
"""

import argparse
import functools
import json
import math
import resource
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras_plastic_launcher

keras_plastic_launcher.prepare()

import keras

import keras_plastic as kp
from keras_plastic._engine import backend_for
from keras_plastic.training.internal import describe_environment

ZOO = Path(__file__).parent
SEEDS = range(3)


def growing_pool(builder: str, arguments: dict[str, Any], seed: int) -> float:
    stream = kp.streams.class_incremental(
        kp.data.load(), classes_per_task=2, steps_per_task=160, batch_size=64, seed=seed
    )
    model = getattr(kp.zoo, builder)(**arguments, seed=seed)
    result = kp.train(model, stream, optimizer=keras.optimizers.Adam(1e-3), verbose=False)
    return float(result.tasks[-1]["test_accuracy"])


def learned(
    prior: str, data: kp.data.Dataset, seed: int, *, calibrate: bool
) -> kp.IncrementalClassifier:
    """After five tasks of disjoint classes. Any calibration sees only the first."""
    each = math.ceil(data.num_classes / 5)
    tasks = kp.streams.split_classes(data, classes_per_task=each, class_order="sorted")
    images = tasks[0].arrays()[0] if calibrate else None
    encoder = kp.zoo.deep_prior(prior, seed=seed, input_shape=data.input_shape, calibration=images)
    clf = kp.IncrementalClassifier(encoder)
    for task in tasks:
        clf.learn(*task.arrays())
    return clf


def source(dataset: str, files: Path | None) -> str | Path:
    return file if files and (file := files / f"{dataset}.npz").exists() else dataset


def disjoint_classes(prior: str, dataset: str | None, files: Path | None, seed: int) -> float:
    """A prior that was chosen for a `dataset` is calibrated there, and learns all of it."""
    if dataset:
        data = kp.data.load(source(dataset, files), validation=0)
    else:
        side, _, channels = kp.zoo.deep_prior(prior).input_shape[1:]
        data = kp.data.load("fashion_mnist", image_size=side, channels=channels)
    return learned(prior, data, seed, calibrate=bool(dataset)).score(*data.test.arrays())


def over_seeds(trial: Callable[[int], float]) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {"test_accuracy": [], "seconds": []}
    for seed in SEEDS:
        start = time.perf_counter()
        found["test_accuracy"].append(round(trial(seed), 6))
        found["seconds"].append(round(time.perf_counter() - start, 1))
        print(
            f"seed {seed}: {found['test_accuracy'][-1]:.2%} in {found['seconds'][-1]} s", flush=True
        )
    return found


def measure(name: str, card: dict[str, Any], files: Path | None) -> dict[str, Any]:
    runs = [
        {"arguments": arguments}
        | over_seeds(
            functools.partial(disjoint_classes, name, arguments.get("dataset"), files)
            if card.get("prior")
            else functools.partial(growing_pool, name, arguments)
        )
        for arguments in card.get("measured", [{}])
    ]
    environment = describe_environment("auto", backend_for(kp.zoo.mlp(depth=0)).device(), 1)
    return {
        "command": f"python zoo/measure.py {name}",
        "environment": {
            k: environment[k] for k in ("keras", "backend", "device", "cpu", "threads")
        },
        "peak_bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        "seeds": list(SEEDS),
        "runs": runs,
    }


@keras_plastic_launcher.plain_errors()
def main() -> None:
    cards = tomllib.loads((ZOO / "cards.toml").read_text(encoding="utf-8"))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("card", nargs="?", choices=cards)
    choice.add_argument("--validate", metavar="STRING", help="only score a prior that has no card")
    parser.add_argument("--out", type=Path, default=ZOO / "measured", help="the folder to write to")
    parser.add_argument("--dataset", default="fashion_mnist", help="for --validate")
    parser.add_argument("--files", type=Path, help="a folder whose NAME.npz replaces a download")
    options = parser.parse_args()
    if options.validate:
        data = kp.data.load(source(options.dataset, options.files))
        clf = learned(options.validate, data, 0, calibrate=True)
        print(f"Validation accuracy: {clf.score(*data.validation.arrays()):.2%}")
        return
    options.out.mkdir(parents=True, exist_ok=True)
    found = json.dumps(measure(options.card, cards[options.card], options.files), indent=1)
    (options.out / f"{options.card}.json").write_text(found + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
