"""Split and Permuted MNIST, beside the figures of "Dark Experience for General Continual Learning".

python recipes/der_table.py                   # a sample of Fashion-MNIST, so no published figures
python recipes/der_table.py --preset medium   # the paper's settings, on MNIST
"""

from pathlib import Path
from typing import Any

from keras_plastic_launcher import run_recipe

SMALL, LARGE = {"capacity": 500, "batch_size": 10}, {"capacity": 500, "batch_size": 128}
DER = {"name": "dark_replay", "alpha": 1.0, "beta": 0.5}
SPLIT: dict[str, Any] = {  # SGD's rate and the method, as that paper tuned them
    "Fine-tuning": (0.03, None),
    "Online EWC": (0.03, {"name": "ewc", "strength": 90}),
    "SI": (0.1, {"name": "si", "strength": 1, "damping": 0.9}),
    "LwF": (0.03, {"name": "lwf"}),
    "A-GEM": (0.1, {"name": "agem", **LARGE}),
    "ER": (0.1 / 2, {"name": "replay", **SMALL}),  # it averages two batches, and we add them
    "DER++": (0.03, DER | SMALL),
    "ER-ACE": (0.1, {"name": "er_ace", **SMALL}),  # ER's published settings
    "iCaRL": (0.1, {"name": "icarl", **SMALL}),
    "iCaRL, summed": (0.1, {"name": "icarl", "reduction": "sum", **SMALL}),
    "Joint": (0.03, {"name": "joint"}),
}
PERMUTED: dict[str, Any] = {
    "Fine-tuning": (0.2, None),
    "Online EWC": (0.1, {"name": "ewc", "strength": 0.7}),
    "SI": (0.1, {"name": "si", "strength": 0.5, "damping": 1}),
    "A-GEM": (0.1, {"name": "agem", **LARGE}),
    "ER": (0.2 / 2, {"name": "replay", **LARGE}),
    "DER++": (0.2, DER | LARGE),
    "Joint": (0.2, {"name": "joint"}),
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
SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "mnist", "mnist"),
    "permutations": (5, 20, 20),
    "seeds": (2, 5, 10),
}


def der_table(data: Any, size: Any, flags: Any) -> dict[str, Any]:
    def variants(settings: dict[str, Any]) -> dict[str, Any]:
        return {
            label: {
                "model": {"head": "cosine"} if label == "ER-ACE" else {},  # as in its authors' code
                "methods": [method] if method else [],
                "optimizer": {
                    "learning_rate": rate,
                    "weight_decay": 5e-4 if label == "LwF" else None,
                },
            }
            for label, (rate, method) in settings.items()
        }

    split = {"name": "split_classes", "class_order": "sorted", "batch_size": 10}
    permuted = {"name": "permuted_pixels", "tasks": size.permutations, "batch_size": 128}
    last, on_mnist = slice(-1, None), Path(data.name).stem.lower() == "mnist"
    return {
        "data": data.table() | {"validation": 0},  # nothing is tuned
        "seeds": size.seeds,
        "model": {"name": "mlp", "width": 100, "depth": 2},
        "optimizer": {"name": "sgd"},
        "tests": {
            "split": {"stream": split, "variants": variants(SPLIT)},
            "permuted": {
                "stream": permuted,
                "variants": variants(PERMUTED),
                "accuracy_matrix": "seen",
            },
        },
        "columns": {
            "Split": ("split", "test_average_accuracy", last),
            "Split, task known": ("split", "test_accuracy_masked", last),
            "Permuted": ("permuted", "test_average_accuracy", last),
        },
        "published": PUBLISHED if on_mnist and size.name != "quick" else None,
    }


if __name__ == "__main__":
    run_recipe(globals())
