"""Three activations in a ResNet-18 on one ordinary task: the Fourier paper's figure 11."""

import dataclasses
from typing import Any

from keras_plastic_launcher import run_recipe


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str | dict[str, Any]
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    examples: int | None = None  # the most to train on; by default all
    steps: int  # the paper gives none, so its preset has as many as ten noisy tasks
    steps_on_tiny_imagenet: int | None = None  # in place of `steps`
    eval_every: int
    batch_size: int
    width: int  # the channels of the first stage
    learning_rate: float


PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        seeds=2,
        examples=5400,
        steps=400,
        eval_every=80,
        batch_size=64,
        width=8,
        learning_rate=1e-3,
    ),
    "medium": Settings(
        dataset={"name": "fashion_mnist", "validation": 2000},
        seeds=3,
        examples=5400,
        steps=1600,
        eval_every=200,
        batch_size=64,
        width=8,
        learning_rate=1e-3,
    ),
    "paper": Settings(
        dataset="cifar100",
        seeds=10,
        steps=120000,
        steps_on_tiny_imagenet=320000,
        eval_every=1000,
        batch_size=250,
        width=64,
        learning_rate=5e-4,
        paper_splits=True,
    ),
}


def single_task(settings: Settings, data: Any) -> dict[str, Any]:
    steps = settings.steps
    if settings.steps_on_tiny_imagenet and data.kind == "tiny imagenet":
        steps = settings.steps_on_tiny_imagenet
    return {
        "data": data.table(settings.examples),
        "stream": {
            "name": "stationary",
            "steps_per_task": steps,
            "batch_size": settings.batch_size,
        },
        "model": {"name": "resnet18", "width": settings.width},
        "optimizer": {"name": "adam", "learning_rate": settings.learning_rate},
        "eval_every": settings.eval_every,
        "variants": {
            "ReLU": {"model": {"activation": "relu"}},
            "Deep Fourier": {"model": {"activation": "fourier"}},
            "CReLU": {"model": {"activation": "crelu"}},
        },
    }


EXPERIMENTS = {"single_task": single_task}

if __name__ == "__main__":
    run_recipe(globals())
