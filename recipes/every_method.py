"""All methods and controls on random labels. Each has as many settings, from its authors."""

from typing import Any

from keras_plastic_launcher import run_recipe

RATES = {"optimizer.learning_rate": [5e-3, 1e-3, 5e-4]}
NINE_RATES = {"optimizer.learning_rate": [1e-2, 5e-3, 3e-3, 2e-3, 1e-3, 5e-4, 3e-4, 2e-4, 1e-4]}
STRENGTHS, THRESHOLDS = [1e-2, 1e-3, 1e-4], [0.0, 0.01, 0.1]
SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "fashion_mnist", "mnist"),
    "examples": (1280, 1280, 25600),
    "tasks": (5, 20, 100),
    "epochs": (40, 40, 100),
    "batch_size": (128, 128, 256),
    "width": (128, 128, 256),
    "rates": ({}, RATES, NINE_RATES),
    "joint_rates": ({}, {}, RATES),  # tried with each value of a method's own setting
    "extend": (None, None, 3),
    "period": (200, 200, 1000),
    "tortoise_period": (100, 100, 2500),  # a quarter of a task
    "replacement_rates": (STRENGTHS, STRENGTHS, [1e-4, 1e-5, 1e-6]),
    "seeds": (2, 3, 10),
    "tuning_seeds": (None, [100], [100]),
}


def every_method(data: Any, size: Any) -> dict[str, Any]:
    schedule = {"tasks": size.tasks, "epochs_per_task": size.epochs, "batch_size": size.batch_size}
    return {
        "data": data.table(size.examples),
        "seeds": size.seeds,
        "tuning_seeds": size.tuning_seeds,
        "extend": size.extend,
        "stream": {"name": "random_labels", **schedule},
        "model": {"name": "mlp", "width": size.width, "depth": 3},
        "optimizer": {"name": "adam", "learning_rate": 1e-3},
        "variants": _variants(size),
    }


def _variants(size: Any) -> dict[str, Any]:
    import keras

    def grid(key: str, values: list[Any]) -> dict[str, Any]:
        return {"grid": size.joint_rates | {key: values if size.tuning_seeds else values[1:2]}}

    def tuned(name: str, key: str, values: list[float], **fixed: Any) -> dict[str, Any]:
        return {"methods": [{"name": name, **fixed}]} | grid(f"methods.{key}", values)

    def shrink(every: str, pairs: list[tuple[float, float]]) -> dict[str, Any]:
        method = {"name": "shrink_and_perturb", "every": every}
        if size.extend and every == "step":  # only a grid of numbers can be extended
            return tuned(method["name"], "perturb", [p for _, p in pairs], shrink=pairs[0][0])
        if size.extend:
            return tuned(method["name"], "shrink", [s for s, _ in pairs], every=every)
        return grid("methods", [method | {"shrink": s, "perturb": p} for s, p in pairs])

    rates, normalized = {"grid": size.rates}, {"activation": "relu", "normalization": "layer"}
    backprop = "continual_backprop", "replacement_rate", size.replacement_rates
    redo, tortoise = ("redo", "threshold", THRESHOLDS), {"period": size.tortoise_period}
    upgd = {"name": "upgd", "noise": 1e-3, "weight_decay": 1e-3}
    sgd: dict[str, Any] = {"optimizer": {"name": "sgd", "learning_rate": 0.1}}
    sgd |= grid("optimizer.learning_rate", [0.5, 0.2, 0.05])
    sgd["grid"] |= {"methods.noise": STRENGTHS} if size.joint_rates else {}
    slow_sort = size.name != "paper" and keras.backend.backend() == "tensorflow"  # XLA's, on a CPU
    plan = {"plan": "graph" if slow_sort else None}
    return {
        "ReLU": {"model": {"activation": "relu"}} | rates,
        "Deep Fourier": {"model": {"activation": "fourier"}} | rates,
        "CReLU": {"model": {"activation": "crelu"}} | rates,
        "L2": tuned("l2", "l2", STRENGTHS),
        "L2 init": tuned("l2_init", "strength", STRENGTHS),
        "Spectral": tuned("spectral", "strength", STRENGTHS),
        "ReDo": tuned(*redo, period=size.period),
        "Shrink and perturb": shrink("step", [(0.9999, noise) for noise in (1e-1, 1e-2, 1e-3)]),
        "Streaming EWC": tuned("streaming_ewc", "strength", [100.0, 1.0, 0.01]),
        "Shrink and perturb, per task": shrink("task", [(0.2, 0.8), (0.4, 0.1), (0.8, 0.2)]),
        "Continual backprop": tuned(*backprop),
        "Continual backprop, moments kept": tuned(*backprop, zero_moments=False),
        "ReDo, moments zeroed": tuned(*redo, period=size.period, zero_moments=True),
        "Layer norm": {"model": normalized} | rates,
        "Normalize and project": {"model": normalized, "methods": ["normalize_and_project"]}
        | rates,
        "UPGD": {"methods": [upgd]} | sgd,
        "Weight clipping": tuned("weight_clipping", "factor", [1.0, 2.0, 4.0]),
        "Hare and tortoise": tuned("hare_and_tortoise", "momentum", [0.9, 0.99, 0.999], **tortoise),
        "Wasserstein": tuned("wasserstein", "strength", [1e-1, 1e-2, 1e-3]) | plan,
        "Optimizer reset": {"methods": ["reset_optimizer"]} | rates,
        "Fresh network": {"methods": ["fresh_network"]} | rates,
    }


if __name__ == "__main__":
    run_recipe(globals())
