"""Tasks of two classes, each with a head of its own: the deep-prior paper's table 2."""

from typing import Any

from keras_plastic_launcher import SEARCH_FLAGS, run_recipe

FLAGS = SEARCH_FLAGS | {"--prior": {"help": "a name or an architecture, in place of the search"}}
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


def multi_head(data: Any, size: Any, flags: Any) -> dict[str, Any]:
    import keras_plastic as kp

    tasks = kp.streams.split_classes(data.loaded, classes_per_task=2, class_order="sorted")
    if not (prior := flags.prior):  # as in the paper, the search sees only the first task
        found = data.search("search", flags, classes=[0, 1], **size.search)
        prior = found.best[0]["architecture"]

    def accuracies(seed: int) -> dict[str, float]:
        encoder = data.encoder(prior, seed, tasks[0].classes)
        clf = kp.IncrementalClassifier(encoder, head=kp.incremental.MultiHead(seed=seed))
        for task in tasks:
            clf.learn(*task.arrays())
        scores = {f"Classes {t.classes}": clf.score(*t.arrays("test"), task=t.index) for t in tasks}
        return scores | {"Mean": sum(scores.values()) / len(tasks)}

    return {
        "seeds": size.seeds,
        "stream": f"{len(tasks)} tasks of two classes, tested at the end",
        "model": f"a softmax head for each task, on {prior}",
        "optimizer": "adam",
        "variants": {prior: accuracies},
    }


if __name__ == "__main__":
    run_recipe(globals())
