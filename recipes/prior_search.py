"""Q-learning against random search that is given as much time.

Each search's folder has the deep-prior paper's figure 2.
"""

import math
from typing import Any

from keras_plastic_launcher import SEARCH_FLAGS, run_recipe

FLAGS = SEARCH_FLAGS | {
    "--classes": {"type": int, "nargs": "+", "help": "the only ones that searches see"},
    "--trials": {"type": int, "help": "of each search"},
    "--examples": {"type": int, "help": "for a reward; more make it less noisy"},
}
PAPERS = {"space": "paper", "reward": "adam"}
SEARCHES = (
    {"max_trials": 25, "max_flops": 1e7, "max_features": 2048, "examples": 1000},
    {"max_trials": 100, "max_flops": 1e7, "max_features": 1024, "examples": 4000},
    {"max_trials": 2500, "max_flops": None, "max_features": 20000, **PAPERS},
)
SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "fashion_mnist", "fashion_mnist"),
    "search": SEARCHES,
    "seeds": (2, 5, 10),
}


def prior_search(data: Any, size: Any, flags: Any) -> dict[str, Any]:
    import numpy as np

    given = {"max_trials": flags.trials, "examples": flags.examples}
    options = size.search | {"classes": flags.classes}
    options |= {name: value for name, value in given.items() if value is not None}

    def by_q_learning(seed: int) -> Any:
        return data.search(f"q-learning-{seed}", flags, seed=seed, **options)

    def by_chance(seed: int) -> Any:
        """It scores cheaply first too, and gets more trials until it has had the same time."""
        own, seconds = options | {"epsilon": 1}, sum(by_q_learning(seed).seconds)
        while True:
            found = data.search(f"random-search-{seed}", flags, seed=seed, **own)
            if not 0 < (spent := sum(found.seconds)) < seconds:
                return found
            own["max_trials"] = math.ceil(len(found.trials) * seconds / spent)

    def rows(label: str, found: Any, seed: int) -> dict[str, Any]:
        new: dict[str, float] = {}
        for trial in found.trials:
            new.setdefault(trial["architecture"], trial["reward"] or 0)
        ends = np.cumsum(np.array(found.seconds) + 1e-9)
        tenths = np.searchsorted(ends, ends[-1] * np.arange(1, 11) / 10).clip(max=len(ends) - 1)
        best = data.encoder(found.best[0]["architecture"], seed, flags.classes)
        return {
            f"{label}: best reward": np.array(found.best_so_far)[tenths],
            f"{label}: last fifth of new priors": np.mean([*new.values()][4 * len(new) // 5 :]),
            f"{label}: best prior, exact head, test": data.accuracy(best),
        }

    return {
        "seeds": size.seeds,
        "stream": f"searches see {flags.classes or 'all classes'}, and the test has all",
        "model": f"deep priors from searches with {options}",
        "optimizer": options.get("reward", "ridge"),
        "variants": {
            "Q-learning": lambda seed: rows("Q-learning", by_q_learning(seed), seed),
            "Random search": lambda seed: rows("Random search", by_chance(seed), seed),
        },
        "report": {"metric": "Accuracy", "along": "Tenths of the search's time"},
    }


if __name__ == "__main__":
    run_recipe(globals())
