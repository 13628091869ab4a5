import uuid
import weakref
from typing import Any, ClassVar, Self

import keras
from keras import ops

from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.internals import SavedWithWeights
from keras_plastic._keras.parameters import Parameter
from keras_plastic.regularizers._anchors import Anchors
from keras_plastic.regularizers._base import ModelRegularizer, full_precision


@keras.saving.register_keras_serializable(package="keras_plastic")
class L2Init(ModelRegularizer, SavedWithWeights):
    """Pulls weights towards their initial values: `strength * Σ (θ - θ₀)²`.

    Over a whole model it covers weights and biases, not normalization layers. As with Keras's
    `L2` there is no factor of one half, so the authors' λ is `2 * strength`.

    θ₀ is taken when the regularizer is attached, or when `train()` starts. As a layer's
    `kernel_regularizer` it is taken the first time the penalty is asked for, which `fit` does
    before its first update. That form needs the TensorFlow backend: JAX does not tell a regularizer
    which weight it is given. In every form θ₀ is saved with the model.

    Args:
        strength: Usually from 1e-5 to 1e-2.

    Example:

    >>> model = kp.zoo.mlp(regularizer=kp.regularizers.L2Init(1e-3))
    >>> float(sum(model.losses))
    0.0

    Reference: Kumar et al., "Maintaining Plasticity in Continual Learning via Regenerative
    Regularization".
    """

    # Keras saves a shared instance's anchors once, but forgets that nested models shared it.
    # The copies being loaded therefore find each other here, until their anchors arrive.
    _loading: ClassVar[weakref.WeakValueDictionary[str, Any]] = weakref.WeakValueDictionary()

    def __init__(self, strength: float = 1e-3) -> None:
        super().__init__(strength)
        self._anchors = Anchors()
        self._identity = uuid.uuid4().hex

    def __call__(self, weight: Tensor) -> Tensor:
        if keras.backend.backend() != "tensorflow" or not isinstance(weight, keras.Variable):
            raise ValueError(
                "As a layer's own regularizer, L2Init works only on a weight, on the TensorFlow "
                f"backend. Received a {type(weight).__name__} on {keras.backend.backend()}. Use "
                "`model = kp.regularizers.attach(model, L2Init(...))`, which works everywhere."
            )
        self._loading.pop(self._identity, None)
        return self.strength * _distance(weight, self._anchors.of(weight))

    def _initial_state(self, parameter: Parameter) -> Array:
        value: Array = ops.convert_to_numpy(full_precision(parameter.variable))
        return value

    def _term(self, parameter: Parameter, state: Tensor | None) -> Tensor:
        return _distance(parameter.variable, state)

    def save_own_variables(self, store: Any) -> None:
        """Put θ₀ into `store`; Keras calls this when it saves a layer that owns the regularizer."""
        self._anchors.save(store)

    def load_own_variables(self, store: Any) -> None:
        """Take θ₀ from `store`; Keras calls this when it loads such a layer."""
        self._loading.pop(self._identity, None)
        self._anchors.load(store)

    def get_config(self) -> dict[str, Any]:
        """Return the settings, for `from_config`."""
        config = super().get_config()
        return {**config, "identity": self._identity} if self._anchors else config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Make one from the `config` that `get_config` returned."""
        regularizer = cls(config["strength"])
        if "identity" not in config:
            return regularizer
        regularizer._identity = config["identity"]
        shared: Self = cls._loading.setdefault(config["identity"], regularizer)
        return shared


def layer_anchors(model: keras.Model) -> list[Tensor]:
    """The anchors of the `L2Init`s that layers own. They are not among the model's variables."""
    owned = [w for w in model.trainable_weights if isinstance(w.regularizer, L2Init)]
    for weight in owned:
        weight.regularizer(weight)  # takes the anchor now, or refuses the backend
    return [weight.regularizer._anchors.of(weight) for weight in owned]


def _distance(weight: Tensor, anchor: Tensor) -> Tensor:
    return ops.sum(ops.square(full_precision(weight) - full_precision(anchor)))
