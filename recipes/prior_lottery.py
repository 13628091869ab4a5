"""Poor, median and good priors with other random weights: the deep-prior paper's figure 3."""

import dataclasses
from pathlib import Path
from typing import Any

from keras_plastic_launcher import SEARCH_FLAGS, SearchSettings, run_recipe

FUNCTIONS = Path(__file__).absolute().parent / "functions" / "deep_priors.py"
FLAGS = SEARCH_FLAGS | {
    "--trained": {"action": "store_true", "help": "also train every weight, as in figure 4"},
    "--search": {"help": "a search folder to take the priors from"},
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(SearchSettings):
    dataset: str
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    of_each_rank: int  # how many of the worst, of the median and of the best priors
    trained: bool = False  # also train every weight
    epochs: int  # of that training
    search: str | None = None  # an earlier search's folder, in place of a new search


PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        seeds=2,
        of_each_rank=2,
        epochs=5,
        trials=25,
        max_flops=1e7,
        max_features=2048,
        examples=1000,
        reward="ridge",
    ),
    "medium": Settings(
        dataset="fashion_mnist",
        seeds=3,
        of_each_rank=2,
        epochs=5,
        trials=200,
        max_flops=2e7,
        max_features=4096,
        examples=2000,
        reward="ridge",
    ),
    "paper": Settings(
        dataset="fashion_mnist",
        seeds=10,
        of_each_rank=6,
        epochs=30,
        trials=2500,
        max_features=20000,
        reward="adam",
        space="paper",
        paper_splits=True,
    ),
}


def prior_lottery(settings: Settings, data: Any) -> dict[str, Any]:
    """Its variants are numbered from the worst prior to the best."""
    import keras_plastic as kp

    of_each_rank = settings.of_each_rank
    if settings.search:  # which may be a short one
        priors = len(kp.search.results(settings.search).best)
        of_each_rank = max(1, min(of_each_rank, priors // 3))
    epochs_by_kind: dict[str, int | None] = {"random": None}
    if settings.trained:
        epochs_by_kind["trained"] = settings.epochs
    return {
        "data": data.table_with_test_split(),
        "function": {
            "name": f"{FUNCTIONS}:lottery",
            "search": settings.search or settings.search_options(),
            "of_each_rank": of_each_rank,
        },
        "variants": {
            f"{place} {kind}": {"function": {"place": place, "epochs": epochs}}
            for kind, epochs in epochs_by_kind.items()
            for place in range(3 * of_each_rank)
        },
    }


EXPERIMENTS = {"prior_lottery": prior_lottery}

if __name__ == "__main__":
    run_recipe(globals())
