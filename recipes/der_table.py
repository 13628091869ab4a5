"""Split and Permuted MNIST, beside the figures of "Dark Experience for General Continual Learning".

python recipes/der_table.py                   # a sample of Fashion-MNIST, so no published figures
python recipes/der_table.py --preset medium   # the paper's settings, on MNIST
"""

import dataclasses
from pathlib import Path
from typing import Any

from keras_plastic_launcher import run_recipe


def variant(rate: float, method: str | None = None, **arguments: Any) -> dict[str, Any]:
    """Returns a variant with SGD at that rate, and with one method or none."""
    methods = [{"name": method, **arguments}] if method else []
    return {"optimizer": {"learning_rate": rate}, "methods": methods}


# The rates and the settings are as that paper tuned them. Its ER averages two batches, and ours
# adds them, so that rate is halved.
SPLIT = {
    "Fine-tuning": variant(0.03),
    "Online EWC": variant(0.03, "ewc", strength=90),
    "SI": variant(0.1, "si", strength=1, damping=0.9),
    "LwF": {"optimizer": {"learning_rate": 0.03, "weight_decay": 5e-4}, "methods": ["lwf"]},
    "A-GEM": variant(0.1, "agem", capacity=500, batch_size=128),
    "ER": variant(0.1 / 2, "replay", capacity=500, batch_size=10),
    "DER++": variant(0.03, "dark_replay", alpha=1.0, beta=0.5, capacity=500, batch_size=10),
    "ER-ACE": {  # ER's published settings, and the head of its own authors' code
        **variant(0.1, "er_ace", capacity=500, batch_size=10),
        "model": {"head": "cosine"},
    },
    "iCaRL": variant(0.1, "icarl", capacity=500, batch_size=10),
    "iCaRL, summed": variant(0.1, "icarl", reduction="sum", capacity=500, batch_size=10),
    "Joint": variant(0.03, "joint"),
}
PERMUTED = {
    "Fine-tuning": variant(0.2),
    "Online EWC": variant(0.1, "ewc", strength=0.7),
    "SI": variant(0.1, "si", strength=0.5, damping=1),
    "A-GEM": variant(0.1, "agem", capacity=500, batch_size=128),
    "ER": variant(0.2 / 2, "replay", capacity=500, batch_size=128),
    "DER++": variant(0.2, "dark_replay", alpha=1.0, beta=0.5, capacity=500, batch_size=128),
    "Joint": variant(0.2, "joint"),
}
PUBLISHED = {  # in the order of the columns
    "Fine-tuning": [19.6, 94.9, 40.7],
    "Online EWC": [20.5, 98.4, 75.8],
    "SI": [19.3, 96.0, 65.9],
    "LwF": [19.6, 94.1],
    "A-GEM": [46.7, 98.9, 67.6],
    "ER": [86.1, 99.0, 80.6],
    "DER++": [91.0, 98.9, 88.2],
    "Joint": [95.6, 99.5, 94.3],
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    permutations: int
    beside_published: bool = False  # show the paper's figures, if the data set is MNIST


PRESETS = {
    "quick": Settings(dataset="fashion_mnist_small", seeds=2, permutations=5),
    "medium": Settings(dataset="mnist", seeds=5, permutations=20, beside_published=True),
    "paper": Settings(
        dataset="mnist", seeds=10, permutations=20, beside_published=True, paper_splits=True
    ),
}


def der_table(settings: Settings, data: Any) -> dict[str, Any]:
    on_mnist = Path(data.name).stem.lower() == "mnist"
    return {
        "data": {**data.table(), "validation": 0},  # nothing is tuned
        "model": {"name": "mlp", "width": 100, "depth": 2},
        "optimizer": {"name": "sgd"},
        "tests": {
            "split": {
                "stream": {"name": "split_classes", "class_order": "sorted", "batch_size": 10},
                "variants": SPLIT,
            },
            "permuted": {
                "stream": {
                    "name": "permuted_pixels",
                    "tasks": settings.permutations,
                    "batch_size": 128,
                },
                "variants": PERMUTED,
                "accuracy_matrix": "seen",
            },
        },
        "columns": {
            "Split": {"test": "split", "metric": "test_average_accuracy"},
            "Split, task known": {"test": "split", "metric": "test_accuracy_masked"},
            "Permuted": {"test": "permuted", "metric": "test_average_accuracy"},
        },
        "published": PUBLISHED if settings.beside_published and on_mnist else None,
    }


EXPERIMENTS = {"der_table": der_table}

if __name__ == "__main__":
    run_recipe(globals())
