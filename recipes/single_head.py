"""Disjoint sets of classes for one head: the deep-prior paper's figures 5 and 6, and table 3."""

from typing import Any

from keras_plastic_launcher import SEARCH_FLAGS, run_recipe

CORE_SETS = {f"{size} a task": {"core_set": size} for size in (0, 40, 120, 240, 300)}
MEMORY = {"Memory of 2,000": {"core_set": None, "memory": 2000}}
PROTOCOLS: dict[str, Any] = {  # the paper's data set, its classes, those in a task, the heads
    "fashion": ("fashion_mnist", None, 2, CORE_SETS | {"Every example": {"core_set": None}}),
    "mnist": ("mnist", None, 2, {"10 a task": {"core_set": 10}}),
    "cifar_5_by_1": ("cifar10", 5, 1, MEMORY),
    "cifar_10_by_5": ("cifar10", None, 5, MEMORY),
}
FLAGS = SEARCH_FLAGS | {
    "--protocol": {"choices": PROTOCOLS, "default": "fashion"},
    "--prior": {"help": "a name or an architecture, in place of the search"},
}
PAPERS = {"space": "paper", "reward": "adam"}
SEARCHES = (
    {"max_trials": 25, "max_flops": 1e7, "max_features": 2048, "examples": 1000},
    {"max_trials": 200, "max_flops": 2e7, "max_features": 4096, "examples": 2000},
    {"max_trials": 2500, "max_flops": None, "max_features": 20000, **PAPERS},
)
SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "fashion_mnist", lambda flags: PROTOCOLS[flags.protocol][0]),
    "search": SEARCHES,
    "seeds": (2, 3, 10),
}


def single_head(data: Any, size: Any, flags: Any) -> dict[str, Any]:

    import keras_plastic as kp

    _, count, per_task, core_sets = PROTOCOLS[flags.protocol]
    classes = range(data.loaded.num_classes)[:count]
    tasks = [classes[start : start + per_task] for start in classes[::per_task]]
    first, splits = range(max(2, per_task)), (data.loaded.train, data.loaded.test)
    if not (prior := flags.prior):  # as in the paper, the search sees only the first task
        found = data.search("search", flags, classes=first, **size.search)
        prior = found.best[0]["architecture"]

    def curves(seed: int) -> dict[str, list[float]]:
        encoder = data.encoder(prior, seed, tasks[0])  # all heads share one pass through it
        (x, y), (x_test, y_test) = (
            (encoder.predict(s.arrays()[0], verbose=0), s.labels) for s in splits
        )
        exact = kp.incremental.ExactHead(standardize=False)  # as on the prior itself
        heads = {k: kp.incremental.SoftmaxHead(seed=seed, **core) for k, core in core_sets.items()}
        scores: dict[str, list[float]] = {label: [] for label in [*heads, "Exact, none stored"]}
        for label, curve in scores.items():
            clf = kp.IncrementalClassifier(None, head=heads.get(label, exact))
            for task in tasks:
                new, seen = (y >= task.start) & (y < task.stop), y_test < task.stop
                curve.append(clf.learn(x[new], y[new]).score(x_test[seen], y_test[seen]))
        return scores

    return {
        "seeds": size.seeds,
        "stream": f"{len(tasks)} tasks, {per_task} classes in each, tested on all seen so far",
        "model": f"one head on {prior}",
        "optimizer": "adam for the softmax heads; ridge for the exact one",
        "variants": {prior: curves},
    }


if __name__ == "__main__":
    run_recipe(globals())
