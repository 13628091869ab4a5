"""Five disjoint tasks of CIFAR-10: a narrow ResNet with a memory, beside a frozen deep prior.

python recipes/split_cifar.py --preset medium
"""

import dataclasses
from typing import Any

from keras_plastic_launcher import run_recipe


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    examples: int | None = None  # the most to train on; by default all
    epochs: int  # in each task
    width: int  # the channels of the first stage
    stem: str
    prior: str
    rates: list[float] | None = None  # to tune
    tuning_seeds: list[int] | None = None  # the grids run on these, and their best on `seeds`


PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        seeds=2,
        examples=2000,
        epochs=1,
        width=8,
        stem="imagenet",
        prior="lenet",
    ),
    "medium": Settings(
        dataset="cifar10",
        seeds=3,
        epochs=1,
        width=16,
        stem="imagenet",
        prior="photos",
    ),
    "paper": Settings(
        dataset="cifar10",
        seeds=10,
        epochs=50,
        width=64,
        stem="small",
        prior="photos",
        rates=[0.1, 0.03, 0.01],
        tuning_seeds=[100],
        paper_splits=True,
    ),
}


def split_cifar(settings: Settings, data: Any) -> dict[str, Any]:
    return {
        "data": data.table(settings.examples),
        "stream": {
            "name": "split_classes",
            "class_order": "sorted",
            "epochs_per_task": settings.epochs,
            "batch_size": 32,
            "augment": True,
        },
        "model": {"name": "resnet18", "width": settings.width, "stem": settings.stem},
        "optimizer": {"name": "sgd", "learning_rate": 0.03},
        "variants": {
            "Fine-tuning": {},
            "ER": {"methods": ["replay"]},
            "ER-ACE": {"methods": ["er_ace"], "model": {"head": "cosine"}},  # its authors' head
            "DER++": {"methods": [{"name": "dark_replay", "alpha": 0.2, "beta": 0.5}]},
            "iCaRL": {"methods": ["icarl"]},
            "iCaRL, summed": {"methods": [{"name": "icarl", "reduction": "sum"}]},
            "Joint": {"methods": ["joint"]},
            "Deep prior": {"model": {"name": "incremental_classifier", "prior": settings.prior}},
        },
        "grid": {"optimizer.learning_rate": settings.rates},
        "tuning_seeds": settings.tuning_seeds,
    }


EXPERIMENTS = {"split_cifar": split_cifar}

if __name__ == "__main__":
    run_recipe(globals())
