"""The contenders of the ready-made sweeps. Each tuned one gets three settings."""

from typing import Any, TypeAlias

Variant: TypeAlias = dict[str, Any]
TUNING_SEEDS = [100]
RATES = [5e-3, 1e-3, 5e-4]
STRENGTHS = [1e-2, 1e-3, 1e-4]
THRESHOLDS = [0.0, 0.01, 0.1]


def activation(name: str | dict[str, Any], **model: Any) -> Variant:
    return {"model": {"activation": name, **model}}


def alpha_linear(name: str, **settings: float) -> Variant:
    return activation({"name": "alpha_linear", "activation": name, **settings})


def relu_and_fourier() -> dict[str, Variant]:
    return {"ReLU": activation("relu"), "Deep Fourier": activation("fourier")}


def method(name: str, key: str, values: list[Any], **fixed: Any) -> Variant:
    """A method, with the values of `key` to tune. A single value is simply set."""
    if len(values) == 1:
        return {"methods": [{"name": name, key: values[0], **fixed}]}
    return {"methods": [{"name": name, **fixed}], "grid": {f"methods.{key}": values}}


def with_rates(variant: Variant, rates: list[float] = RATES) -> Variant:
    """What has no setting of its own spends its budget on the learning rate."""
    return variant | {"grid": {"optimizer.learning_rate": rates}}


def untuned(variant: Variant) -> Variant:
    """With each list's middle value. That of `RATES` is left to the shared rate, or a flag."""
    axes = variant.get("grid", {})
    return variant | {"grid": {key: values[1:2] for key, values in axes.items() if values != RATES}}


def shrink_and_perturb(pairs: list[tuple[float, float]], every: str) -> Variant:
    tables = [
        {"name": "shrink_and_perturb", "shrink": shrink, "perturb": perturb, "every": every}
        for shrink, perturb in pairs
    ]
    return {"grid": {"methods": tables}}


def papers_baselines(period: int = 1000) -> dict[str, Variant]:
    """Those of the Fourier paper's section 5. It gives no grids, so these are their authors'."""
    return {
        "CReLU": with_rates(activation("crelu")),
        "L2": method("l2", "l2", STRENGTHS),
        "L2 init": method("l2_init", "strength", STRENGTHS),
        "Spectral": method("spectral", "strength", STRENGTHS),
        "ReDo": method("redo", "threshold", THRESHOLDS, period=period),
        "Shrink and perturb": shrink_and_perturb([(1 - s, s) for s in STRENGTHS], "step"),
        "Streaming EWC": method("streaming_ewc", "strength", [100.0, 1.0, 0.01]),
    }
