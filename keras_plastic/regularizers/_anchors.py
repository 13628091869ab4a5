"""Initial values for an `L2Init` that layers own, and that meets its weights one call at a time."""

import dataclasses
import hashlib
import json
from typing import Any

import keras
import numpy as np

from keras_plastic._base.types import Array, Tensor


@dataclasses.dataclass(eq=False)
class _Saved:
    """An anchor from a file, with the name and a digest of the value its weight had when saved."""

    name: str
    digest: str
    value: Array


class Anchors:
    """One anchor per weight, made on first sight or matched to one from a file. TensorFlow only."""

    def __init__(self) -> None:
        self._live: dict[int, tuple[keras.Variable, Tensor]] = {}
        self._unclaimed: list[_Saved] = []

    def __bool__(self) -> bool:
        return bool(self._live or self._unclaimed)

    def of(self, weight: keras.Variable) -> Tensor:
        """The anchor of `weight`. Safe to call while a function is being traced."""
        import tensorflow as tf

        if id(weight) not in self._live:
            with tf.init_scope():
                anchor = tf.Variable(self._claim(weight, weight.numpy()), trainable=False)
            self._live[id(weight)] = weight, anchor
        return self._live[id(weight)][1]

    def _claim(self, weight: keras.Variable, value: Array) -> Array:
        fitting = [saved for saved in self._unclaimed if saved.value.shape == value.shape]
        if not fitting:
            return value
        name, digest = _name(weight), _digest(value)
        best = max(fitting, key=lambda saved: (saved.digest == digest, saved.name == name))
        if best.digest != digest and best.name != name:
            raise ValueError(
                f"L2Init cannot tell which saved initial value belongs to {weight.path!r}: neither "
                "its name nor its value is one that was saved. Use `kp.regularizers.attach`."
            )
        self._unclaimed.remove(best)
        return best.value

    def save(self, store: Any) -> None:
        live = [_Saved(_name(w), _digest(w.numpy()), a.numpy()) for w, a in self._live.values()]
        anchors = live + self._unclaimed
        if anchors:
            index = json.dumps([[saved.name, saved.digest] for saved in anchors])
            store["index"] = np.frombuffer(index.encode(), np.uint8)
            for position, saved in enumerate(anchors):
                store[str(position)] = saved.value

    def load(self, store: Any) -> None:
        if "index" not in store.keys():  # noqa: SIM118 - not a dict
            return
        index = json.loads(np.array(store["index"]).tobytes())
        self._unclaimed = [
            _Saved(name, digest, np.array(store[str(position)]))
            for position, (name, digest) in enumerate(index)
        ]
        # A compiled function may hold the live anchors, so they are refilled. The same
        # architecture meets its weights in the same order.
        for weight, anchor in self._live.values():
            fitting = [saved for saved in self._unclaimed if saved.value.shape == anchor.shape]
            if fitting:
                best = max(fitting, key=lambda saved: saved.name == _name(weight))
                anchor.assign(best.value)
                self._unclaimed.remove(best)


def _name(weight: keras.Variable) -> str:
    """Layer and weight; the rest of the path can change on reloading."""
    return "/".join(weight.path.split("/")[-2:])


def _digest(value: Array) -> str:
    return hashlib.sha256(value.tobytes()).hexdigest()
