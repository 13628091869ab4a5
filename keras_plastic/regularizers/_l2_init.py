"""`L2Init`, and the initial values that it keeps as the regularizer of a layer."""

import dataclasses
import hashlib
import json
import uuid
import weakref
from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops

from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.internals import SavedWithWeights
from keras_plastic._keras.parameters import Parameter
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
        self._anchors = _Anchors()
        self._identity = uuid.uuid4().hex

    def __call__(self, weight: Tensor) -> Tensor:
        if keras.backend.backend() != "tensorflow" or not isinstance(weight, keras.Variable):
            raise ValueError(
                "As a layer's own regularizer, L2Init works only on a weight, on the TensorFlow "
                f"backend. Received a {type(weight).__name__} on {keras.backend.backend()}. Use "
                "`model = kp.regularizers.attach(model, L2Init(...))`, which works everywhere."
            )
        self._loading.pop(self._identity, None)
        return self.strength * _squared_distance(weight, self._anchors.of(weight))

    def _initial_state(self, parameter: Parameter) -> Array:
        value: Array = ops.convert_to_numpy(full_precision(parameter.variable))
        return value

    def _term(self, parameter: Parameter, state: Tensor | None) -> Tensor:
        return _squared_distance(parameter.variable, state)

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
    """Return the anchors of layers' own `L2Init`s, which are not among the model's variables."""
    anchors = []
    for weight in model.trainable_weights:
        if isinstance(weight.regularizer, L2Init):
            weight.regularizer(weight)  # takes the anchor now, or refuses the backend
            anchors.append(weight.regularizer._anchors.of(weight))
    return anchors


def _squared_distance(weight: Tensor, anchor: Tensor) -> Tensor:
    return ops.sum(ops.square(full_precision(weight) - full_precision(anchor)))


@dataclasses.dataclass(eq=False)
class _SavedAnchor:
    """An anchor in a file, with the name of its weight and a digest of that weight's value."""

    name: str
    digest: str
    value: Array


class _Anchors:
    """The initial values, or anchors, of an `L2Init` that is a layer's own. TensorFlow only.

    Such a regularizer meets its weights one call at a time. So an anchor is made when its weight is
    first seen, or is then matched to one from a file.
    """

    def __init__(self) -> None:
        self._live: dict[int, tuple[keras.Variable, Tensor]] = {}  # (weight, anchor) by its id
        self._unclaimed: list[_SavedAnchor] = []

    def __bool__(self) -> bool:
        return bool(self._live or self._unclaimed)

    def of(self, weight: keras.Variable) -> Tensor:
        """Return the anchor of `weight`. It is safe to call while a function is being traced."""
        import tensorflow as tf

        if id(weight) not in self._live:
            with tf.init_scope():
                anchor = tf.Variable(self._claim(weight), trainable=False)
            self._live[id(weight)] = (weight, anchor)
        _, anchor = self._live[id(weight)]
        return anchor

    def _claim(self, weight: keras.Variable) -> Array:
        """Take the saved anchor that belongs to `weight`. If none has its shape, use its value."""
        value: Array = weight.numpy()
        candidates = self._unclaimed_of_shape(value.shape)
        if not candidates:
            return value
        name = _short_name(weight)
        digest = _digest(value)
        best = max(candidates, key=lambda saved: (saved.digest == digest, saved.name == name))
        if best.digest != digest and best.name != name:
            raise ValueError(
                f"L2Init cannot tell which saved initial value belongs to {weight.path!r}: neither "
                "its name nor its value is one that was saved. Use `kp.regularizers.attach`."
            )
        self._unclaimed.remove(best)
        return best.value

    def _unclaimed_of_shape(self, shape: Any) -> list[_SavedAnchor]:
        return [saved for saved in self._unclaimed if saved.value.shape == shape]

    def save(self, store: Any) -> None:
        """Write each anchor under its position, and their names and digests as JSON in "index"."""
        anchors = [
            _SavedAnchor(
                name=_short_name(weight), digest=_digest(weight.numpy()), value=anchor.numpy()
            )
            for weight, anchor in self._live.values()
        ]
        anchors += self._unclaimed
        if anchors:
            index = json.dumps([[saved.name, saved.digest] for saved in anchors])
            store["index"] = np.frombuffer(index.encode(), np.uint8)
            for position, saved in enumerate(anchors):
                store[str(position)] = saved.value

    def load(self, store: Any) -> None:
        """Read what `save` wrote."""
        if "index" not in store.keys():  # noqa: SIM118 - not a dict
            return
        index = json.loads(np.array(store["index"]).tobytes())
        self._unclaimed = [
            _SavedAnchor(name, digest, np.array(store[str(position)]))
            for position, (name, digest) in enumerate(index)
        ]
        # A compiled function may hold the live anchors, so they are refilled. Where no name fits,
        # the first is taken: the same architecture meets its weights in the same order.
        for weight, anchor in self._live.values():
            candidates = self._unclaimed_of_shape(anchor.shape)
            if candidates:
                best = max(candidates, key=lambda saved: saved.name == _short_name(weight))
                anchor.assign(best.value)
                self._unclaimed.remove(best)


def _short_name(weight: keras.Variable) -> str:
    """Return "layer/weight". The rest of a weight's path can change on reloading."""
    return "/".join(weight.path.split("/")[-2:])


def _digest(value: Array) -> str:
    return hashlib.sha256(value.tobytes()).hexdigest()
