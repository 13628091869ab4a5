"""Pixels, random encoders and trained ones: the deep-prior paper's table 1."""

import dataclasses
from pathlib import Path
from typing import Any

from keras_plastic_launcher import run_recipe

FUNCTIONS = Path(__file__).absolute().parent / "functions" / "deep_priors.py"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    epochs: int  # where every weight is trained


PRESETS = {
    "quick": Settings(dataset="fashion_mnist_small", seeds=2, epochs=5),
    "medium": Settings(dataset="fashion_mnist", seeds=3, epochs=5),
    "paper": Settings(dataset="fashion_mnist", seeds=10, epochs=30, paper_splits=True),
}


def prior_baselines(settings: Settings, data: Any) -> dict[str, Any]:
    def variant(function: str, **arguments: Any) -> dict[str, Any]:
        return {"function": {"name": f"{FUNCTIONS}:{function}", **arguments}}

    variants = {"Linear": variant("on_pixels")}
    for label, prior in {"LeNet": "lenet", "CNN-2L": "cnn_2l"}.items():
        variants[f"Random {label}"] = variant("frozen", prior=prior, head="softmax")
        variants[f"Random {label}, exact head"] = variant("frozen", prior=prior, head="exact")
        variants[f"Trained {label}"] = variant("trained", prior=prior, epochs=settings.epochs)
    return {"data": data.table_with_test_split(), "variants": variants}


EXPERIMENTS = {"prior_baselines": prior_baselines}

if __name__ == "__main__":
    run_recipe(globals())
