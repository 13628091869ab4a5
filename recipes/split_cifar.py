"""Five disjoint tasks of CIFAR-10: a ResNet with a memory of 500, beside a frozen deep prior.

python recipes/split_cifar.py --preset medium
"""

import dataclasses
from typing import Any

from keras_plastic_launcher import run_recipe

FAST_WRN = {
    "name": "wide_resnet",
    "depth": 10,
    "width_factor": 1,
    "stem": "prior",
    "downsampling": "pool",
}
SGD = {"name": "sgd", "learning_rate": 0.03}


def muon(steps: int) -> dict[str, Any]:
    """Returns `ConvMuon` at a rate that falls to 0 in each task of that many steps."""
    schedule = {"initial_learning_rate": 0.005, "first_decay_steps": steps, "t_mul": 1.0}
    return {"name": "conv_muon", "learning_rate": {"name": "cosine_decay_restarts", **schedule}}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    examples: int | None = None  # the most to train on; by default all
    task: dict[str, Any]  # its length, batch size and augmentation
    model: dict[str, Any]
    optimizer: dict[str, Any]
    cap: bool = False  # on the weights, in every network
    precision: str = "float32"
    alpha: float = 0.2  # of DER++, as is the next
    beta: float = 0.5
    prior: str
    rates: list[float] | None = None  # to tune
    tuning_seeds: list[int] | None = None  # the grids run on these, and their best on `seeds`


PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        seeds=2,
        examples=2000,
        task={"epochs_per_task": 1, "batch_size": 32, "augment": True},
        model={"name": "resnet18", "width": 8, "stem": "imagenet"},
        optimizer=SGD,
        prior="lenet",
    ),
    "medium": Settings(
        dataset="cifar10",
        seeds=3,
        task={"steps_per_task": 600, "batch_size": 32, "augment": True},
        model=FAST_WRN | {"width": 32},
        optimizer=muon(600),
        cap=True,
        precision="mixed_bfloat16",
        alpha=0.5,
        beta=3.0,
        prior="cifar",
    ),
    "paper": Settings(
        dataset="cifar10",
        seeds=10,
        task={"epochs_per_task": 50, "batch_size": 32, "augment": True},
        model={"name": "resnet18", "width": 64, "stem": "small"},
        optimizer=SGD,
        prior="cifar",
        rates=[0.1, 0.03, 0.01],
        tuning_seeds=[100],
        paper_splits=True,
    ),
}
FLAGS: dict[str, dict[str, Any]] = {
    "--precision": {
        "choices": ["float32", "mixed_bfloat16"],
        "help": "bfloat16 is faster only on a processor that has it",
    },
}


def split_cifar(settings: Settings, data: Any) -> dict[str, Any]:
    def network(*methods: Any) -> dict[str, Any]:
        cap = ["weight_cap"] if settings.cap else []
        return {"methods": [*methods, *cap], "precision": settings.precision}

    return {
        "data": data.table(settings.examples),
        "stream": {"name": "split_classes", "class_order": "sorted", **settings.task},
        "model": settings.model,
        "optimizer": settings.optimizer,
        "variants": {
            "Fine-tuning": network(),
            "ER": network("replay"),
            "ER-ACE": network("er_ace") | {"model": {"head": "cosine"}},  # its authors' head
            "DER++": network(
                {"name": "dark_replay", "alpha": settings.alpha, "beta": settings.beta}
            ),
            "iCaRL": network({"name": "icarl", "reduction": "sum"}),
            "Joint": network("joint"),
            "Deep prior": {"model": {"name": "incremental_classifier", "prior": settings.prior}},
        },
        "grid": {"optimizer.learning_rate": settings.rates},
        "tuning_seeds": settings.tuning_seeds,
    }


EXPERIMENTS = {"split_cifar": split_cifar}

if __name__ == "__main__":
    run_recipe(globals())
