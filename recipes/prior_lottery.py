"""Poor, median and good priors with other random weights: the deep-prior paper's figure 3."""

import functools
from typing import Any

from keras_plastic_launcher import SEARCH_FLAGS, run_recipe

FLAGS = SEARCH_FLAGS | {
    "--trained": {"action": "store_true", "help": "also train every weight, as in figure 4"},
    "--search": {"help": "a search folder to take the priors from"},
}
PAPERS = {"space": "paper", "reward": "adam"}
SEARCHES = (
    {"max_trials": 25, "max_flops": 1e7, "max_features": 2048, "examples": 1000},
    {"max_trials": 200, "max_flops": 2e7, "max_features": 4096, "examples": 2000},
    {"max_trials": 2500, "max_flops": None, "max_features": 20000, **PAPERS},
)
SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "fashion_mnist", "fashion_mnist"),
    "search": SEARCHES,
    "of_each_rank": (2, 2, 6),
    "epochs": (5, 5, 30),
    "seeds": (2, 3, 10),
}


def prior_lottery(data: Any, size: Any, flags: Any) -> dict[str, Any]:
    import keras_plastic as kp

    if flags.search:
        found = kp.search.results(flags.search)
    else:
        found = data.search("search", flags, **size.search)
    ranked = [trial["architecture"] for trial in reversed(found.best)]
    each = max(1, min(size.of_each_rank, len(ranked) // 3))
    middle = (len(ranked) - each) // 2
    priors = dict.fromkeys([*ranked[:each], *ranked[middle:][:each], *ranked[-each:]])

    def accuracy(kind: str, prior: str, seed: int) -> Any:
        if kind == "trained":
            return data.trained_accuracy(prior, seed, size.epochs)
        return data.accuracy(data.encoder(prior, seed), kp.incremental.SoftmaxHead(seed=seed))

    return {
        "seeds": size.seeds,
        "stream": "one task of all classes",
        "model": "a linear head on priors of a search, from the worst to the best",
        "optimizer": f"adam; {size.epochs} epochs where every weight is trained",
        "variants": {
            f"{rank} {kind}: {prior}": functools.partial(accuracy, kind, prior)
            for kind in ["random", *["trained"] * flags.trained]
            for rank, prior in enumerate(priors)
        },
    }


if __name__ == "__main__":
    run_recipe(globals())
