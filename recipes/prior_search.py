"""Q-learning against random search. Each search's folder has the deep-prior paper's figure 2."""

from typing import Any

from keras_plastic_launcher import run_recipe

FLAGS = {
    "--classes": {"type": int, "nargs": "+", "help": "the only ones that searches see"},
    "--trials": {"type": int, "help": "of each search"},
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
    "seeds": (2, 3, 10),
}


def prior_search(data: Any, size: Any, flags: Any) -> dict[str, Any]:
    import numpy as np

    import keras_plastic as kp

    options = size.search | ({} if flags.trials is None else {"max_trials": flags.trials})

    def search(label: str, seed: int, **chance: float) -> dict[str, Any]:
        out = flags.out / f"{label.lower()}-{seed}".replace(" ", "-")
        found = kp.search.run(
            data.loaded, out, classes=flags.classes, seed=seed, **options | chance
        )
        rewards = [trial["reward"] or 0 for trial in found.trials]
        best = data.encoder(found.best[0]["architecture"], seed, flags.classes)
        return {
            f"{label}: best reward": np.maximum.accumulate(rewards).tolist(),
            f"{label}: mean reward, last fifth": np.mean(rewards[4 * len(rewards) // 5 :]),
            f"{label}: best prior, exact head, test": data.accuracy(best),
        }

    return {
        "seeds": size.seeds,
        "stream": f"searches see {flags.classes or 'all classes'}, and the test has all",
        "model": f"deep priors from searches with {options}",
        "optimizer": options.get("reward", "ridge"),
        "variants": {
            "Q-learning": lambda seed: search("Q-learning", seed),
            "Random search": lambda seed: search("Random search", seed, epsilon=1),
        },
        "report": {"metric": "Accuracy", "along": "Trial"},
    }


if __name__ == "__main__":
    run_recipe(globals())
