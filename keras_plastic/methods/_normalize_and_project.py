import keras
import numpy as np
from keras import ops

from keras_plastic._base import checks
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method
from keras_plastic.units.internal import head_layers, normalized_layers


@keras.saving.register_keras_serializable(package="keras_plastic")
class NormalizeAndProject(Method):
    """Rescales each kernel that a normalization follows to its initial Frobenius norm.

    Such a kernel's growth changes nothing but the effective learning rate, which it lowers. The
    model must supply the normalization, as `kp.zoo.mlp(normalization="layer")` does.

    Args:
        period: Steps between two projections.
        kernels: "normalized", or "hidden" for every kernel but the head's. A network that
            normalizes before its layers, as ViT and WRN do, needs "hidden".

    Example:

    >>> kp.methods.NormalizeAndProject()
    NormalizeAndProject(period=1, kernels='normalized')

    Reference: Lyle et al., "Normalization and Effective Learning Rates in Reinforcement Learning".
    """

    waits_for_update = True

    def __init__(self, period: int = 1, *, kernels: str = "normalized") -> None:
        self.period = checks.integer("period", period)
        self.kernels = checks.choice("kernels", kernels, ["normalized", "hidden"])

    def build(self, setup: Setup) -> None:
        kernels = [p for p in setup.parameters if p.role == "kernel"]
        layers = normalized_layers(setup.model)
        if self.kernels == "hidden":
            heads = head_layers(setup.model)
            if heads:
                layers = [p.layer for p in kernels if p.layer not in heads]
        projected = [p.variable for p in kernels if p.layer in layers]
        self._norms = [
            (kernel, self.state(np.linalg.norm(kernel.numpy().ravel()), dtype=kernel.dtype))
            for kernel in projected
        ]
        if not self._norms:
            raise ValueError(
                f"NormalizeAndProject finds no {self.kernels} kernel in the model's graph. A zoo "
                "model takes `normalization='layer'`, and ViT also needs `kernels='hidden'`."
            )
        others = dict.fromkeys(p.layer.name for p in kernels if p.layer not in layers)
        if others:
            setup.notes.append(
                f"NormalizeAndProject leaves alone, as not {self.kernels}: {', '.join(others)}."
            )

    def after_step(self, step: Step) -> None:
        def project() -> None:
            for kernel, norm in self._norms:
                kernel.assign(kernel * (norm * ops.rsqrt(ops.sum(ops.square(kernel)) + 1e-30)))

        step.every(self.period, project)
