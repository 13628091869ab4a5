"""Run a card's models, and keep what was measured in zoo/measured/.

python zoo/measure.py resnet18                       # then: python zoo/write_cards.py
python zoo/measure.py --validate "conv 64 3x3, avgpool 6/4"

Priors need the full Fashion-MNIST. It runs on Linux, where it can read the peak of memory.
"""

import argparse
import functools
import json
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
from keras_plastic.training._folders._description import describe_environment

ZOO = Path(__file__).parent
SEEDS = range(3)


def growing_pool(builder: str, arguments: dict[str, Any], seed: int) -> float:
    stream = kp.streams.class_incremental(
        kp.data.load(), classes_per_task=2, steps_per_task=160, batch_size=64, seed=seed
    )
    model = getattr(kp.zoo, builder)(**arguments, seed=seed)
    result = kp.train(model, stream, optimizer=keras.optimizers.Adam(1e-3), verbose=False)
    return float(result.tasks[-1]["test_accuracy"])


def disjoint_classes(prior: str, seed: int, *, candidate: bool = False) -> float:
    """A candidate is calibrated on the first task, and never sees the test split."""
    side, _, channels = (28, 28, 1) if candidate else kp.zoo.deep_prior(prior).input_shape[1:]
    data = kp.data.load("fashion_mnist", image_size=side, channels=channels)
    tasks = kp.streams.split_classes(data, classes_per_task=2, class_order="sorted")
    images = tasks[0].arrays()[0] if candidate else None
    clf = kp.IncrementalClassifier(kp.zoo.deep_prior(prior, seed=seed, calibration=images))
    for task in tasks:
        clf.learn(*task.arrays())
    return clf.score(*(data.validation if candidate else data.test).arrays())


def over_seeds(trial: Callable[[int], float]) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {"test_accuracy": [], "seconds": []}
    for seed in SEEDS:
        start = time.perf_counter()
        found["test_accuracy"].append(round(trial(seed), 6))
        found["seconds"].append(round(time.perf_counter() - start, 1))
        print(f"seed {seed}: {found['test_accuracy'][-1]:.2%} in {found['seconds'][-1]} s")
    return found


def measure(name: str, card: dict[str, Any]) -> dict[str, Any]:
    runs = [
        {"arguments": arguments}
        | over_seeds(
            functools.partial(disjoint_classes, name)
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
    options = parser.parse_args()
    if options.validate:
        print(f"Validation accuracy: {disjoint_classes(options.validate, 0, candidate=True):.2%}")
        return
    options.out.mkdir(parents=True, exist_ok=True)
    found = json.dumps(measure(options.card, cards[options.card]), indent=1)
    (options.out / f"{options.card}.json").write_text(found + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
