"""Q-learning against random search that is given as much time.

Each search's folder has the deep-prior paper's figure 2.
"""

import dataclasses
from pathlib import Path
from typing import Any

from keras_plastic_launcher import SEARCH_FLAGS, SearchSettings, run_recipe

FUNCTIONS = Path(__file__).absolute().parent / "functions" / "deep_priors.py"
FLAGS = SEARCH_FLAGS | {
    "--classes": {"type": int, "nargs": "+", "help": "the only ones that searches see"},
    "--trials": {"type": int, "help": "of each search"},
    "--examples": {"type": int, "help": "for a reward; more make it less noisy"},
}
FOLDER_SETTINGS = ["classes"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(SearchSettings):
    dataset: str
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    classes: list[int] | None = None  # the only ones that the searches see; the test has all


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
        seeds=5,
        trials=100,
        max_flops=1e7,
        max_features=1024,
        examples=4000,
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


def prior_search(settings: Settings, data: Any) -> dict[str, Any]:
    """Returns the sweep, whose table has three accuracies.

    "Best" is the best reward. "Late" is the mean first reward of the last fifth of new priors.
    "Test" is that of the best prior with the exact head.
    """
    search = {**settings.search_options(), "classes": settings.classes}
    return {
        "data": data.table_with_test_split(),
        "variants": {
            "Q-learning": {"function": {"name": f"{FUNCTIONS}:q_learning", "search": search}},
            "Random search": {"function": {"name": f"{FUNCTIONS}:random_search", "search": search}},
        },
        "report": {
            "metric": "best_val_accuracy",
            "baseline": "Random search",
            "step_label": "Tenths of the search's time",
        },
    }


EXPERIMENTS = {"prior_search": prior_search}

if __name__ == "__main__":
    run_recipe(globals())
