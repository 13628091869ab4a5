"""Tasks of two classes, each with a head of its own: the deep-prior paper's table 2."""

import dataclasses
from pathlib import Path
from typing import Any

from keras_plastic_launcher import SEARCH_FLAGS, SearchSettings, run_recipe

FUNCTIONS = Path(__file__).absolute().parent / "functions" / "deep_priors.py"
FLAGS = SEARCH_FLAGS | {"--prior": {"help": "a name or an architecture, in place of the search"}}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(SearchSettings):
    dataset: str
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    prior: str | None = None  # by default the best of a search on the first task


PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        seeds=2,
        trials=25,
        max_flops=1e7,
        max_features=2048,
        examples=1000,
        reward="ridge",
    ),
    "medium": Settings(
        dataset="fashion_mnist",
        seeds=3,
        trials=200,
        max_flops=2e7,
        max_features=4096,
        examples=2000,
        reward="ridge",
    ),
    "paper": Settings(
        dataset="fashion_mnist",
        seeds=10,
        trials=2500,
        max_features=20000,
        reward="adam",
        space="paper",
        paper_splits=True,
    ),
}


def multi_head(settings: Settings, data: Any) -> dict[str, Any]:
    return {
        "data": data.table_with_test_split(),
        "function": {
            "name": f"{FUNCTIONS}:multi_head",
            "prior": settings.prior,
            "search": settings.search_options(),
        },
        "variants": {"A head a task": {}},
    }


EXPERIMENTS = {"multi_head": multi_head}

if __name__ == "__main__":
    run_recipe(globals())
