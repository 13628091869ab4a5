import math

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import weight_and_average
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method


@keras.saving.register_keras_serializable(package="keras_plastic")
class SelectiveReinitialization(Method):
    """Every `period` steps, redraws the least useful single weights of each trainable variable.

    It needs no graph, so it reaches attention and subclassed models. It acts just before that
    step's update, and leaves the optimizer alone.

    Args:
        share: Of each variable's weights. A fraction of a weight is a chance of redrawing one more.
        threshold: Also redraw those whose utility is below this times their variable's mean.
        period: Steps between two redraws.
        utility: "gradient" is |w · g| on the current batch, and "magnitude" is |w|. Embeddings
            always go by magnitude, since most of their rows have no gradient in a batch.

    Attributes:
        resets: A variable with the number of weights redrawn so far.

    Example:

    >>> kp.methods.SelectiveReinitialization(0, threshold=1e-4).period
    1000

    Reference: Hernandez-Garcia et al., "Reinitializing Weights vs Units for Maintaining Plasticity
    in Neural Networks".
    """

    reset_metric = "weights_reset"

    def __init__(
        self,
        share: float = 0.05,
        *,
        threshold: float = 0.0,
        period: int = 1000,
        utility: str = "gradient",
    ) -> None:
        self.share = checks.number("share", share, maximum=1)
        self.threshold = checks.number("threshold", threshold, maximum=1)
        self.period = checks.integer("period", period)
        self.utility = checks.choice("utility", utility, ["gradient", "magnitude"])

    def build(self, setup: Setup) -> None:
        self._weights = [(p.variable, setup.noise.initializer(p)) for p in setup.parameters]
        self._by_gradient = [
            self.utility == "gradient" and not isinstance(p.layer, keras.layers.Embedding)
            for p in setup.parameters
        ]
        self._random = setup.noise
        self._optimizer = setup.optimizer
        self.resets = self.state(0.0, dtype="float32")  # JAX's 32-bit integers could wrap around

    def gradients(self, gradients: list[Tensor], step: Step) -> list[Tensor]:
        def redraw() -> None:
            for index, (weight, fresh) in enumerate(self._weights):
                value = weight.value
                utility = ops.abs(value * gradients[index] if self._by_gradient[index] else value)
                chosen = utility < self.threshold * ops.mean(utility)
                if self.share:
                    chosen = ops.logical_or(chosen, self._lowest(utility))
                drawn = fresh()
                for variable in weight_and_average(self._optimizer, weight):
                    variable.assign(ops.where(chosen, drawn, variable.value))
                self.resets.assign_add(ops.sum(ops.cast(chosen, "float32")))

        step.every(self.period, redraw)
        return gradients

    def _lowest(self, utility: Tensor) -> Tensor:
        """Return a mask of the `share` of the weights that have the lowest utility."""
        size = math.prod(utility.shape)
        # The weights of dead units all have none, so chance breaks ties.
        flat = ops.reshape(utility, (size,)) + 1e-30 * self._random.uniform((size,))
        most = math.ceil(self.share * size)
        lowest = ops.top_k(-flat, most)[1]
        # The last of them is taken with the chance of the fraction that is left over.
        taken = ops.arange(most, dtype="float32") + self._random.uniform(()) < self.share * size
        mask = ops.scatter(lowest[:, None], ops.cast(taken, "float32"), (size,))
        return ops.reshape(mask > 0, tuple(utility.shape))
