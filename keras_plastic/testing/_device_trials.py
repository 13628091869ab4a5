"""Small seeded pieces of work, one of each kind, whose results any device should agree on.

Networks train at full precision, since a GPU's usual rounding grows from step to step. Classifiers
run as they do for a user, and must see to their own precision.
"""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic import data, methods, regularizers, streams, zoo
from keras_plastic._base.types import Array
from keras_plastic._fit import with_methods
from keras_plastic._keras.devices import full_precision
from keras_plastic.incremental import ExactHead, IncrementalClassifier
from keras_plastic.testing._check_method import flat_weights
from keras_plastic.training import train

_SHAPE = (8, 8, 3)
_CLASSES = 4


def _examples() -> tuple[Array, Array]:
    images = np.random.RandomState(0).randint(0, 256, (64, *_SHAPE), np.uint8)
    return images, np.arange(64) % _CLASSES


def stream() -> streams.Stream:
    dataset = data.from_arrays(*_examples(), validation=0)
    return streams.random_labels(dataset, tasks=2, steps_per_task=4, batch_size=16)


def mlp(activation: str = "relu") -> keras.Model:
    return zoo.mlp(
        input_shape=_SHAPE, num_classes=_CLASSES, width=16, depth=1, activation=activation, seed=0
    )


def convolutional() -> keras.Model:
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input(_SHAPE),
            layers.Conv2D(8, 3, use_bias=False),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dense(_CLASSES),
        ]
    )
    random = np.random.RandomState(0)
    for weight in model.trainable_weights:
        centre = weight.numpy() if weight.ndim == 1 else 0  # Keras drew the kernels without a seed
        weight.assign(centre + random.normal(0, 0.1, weight.shape))
    return model


def _trained(model: Callable[[], keras.Model], *chosen: Any) -> Array:
    optimizer = keras.optimizers.SGD(0.02, momentum=0.5)
    with full_precision():
        result = train(model, stream(), optimizer=optimizer, methods=chosen, verbose=False)
    return flat_weights(result.model)


def _fitted() -> Array:
    x, y = _examples()
    model = with_methods(mlp(), [regularizers.L2Init(0.1)], verbose=False)
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    with full_precision():
        model.fit(x / np.float32(255), y, batch_size=16, shuffle=False, verbose=0)
    return flat_weights(model)


def _on_a_prior() -> IncrementalClassifier:
    """Return a classifier with enough features for the sums and the solve to go to a GPU."""
    prior = zoo.deep_prior("conv 128 3x3 centred crelu, gridpool 2, sqrt", input_shape=_SHAPE)
    return IncrementalClassifier(prior, head=ExactHead(ridge=1.0))


def _exact_head() -> Array:
    x, y = _examples()
    return _on_a_prior().learn(x[:48], y[:48]).predict_proba(x[48:]).ravel()


def _forgetting() -> Array:
    """Forget some examples in a batch of another size than they were learned in."""
    x, y = _examples()
    clf = _on_a_prior().learn(x[:48], y[:48])
    clf.forget(x[:13], y[:13])
    return clf.predict_proba(x[48:]).ravel()


def _uncentred_table() -> Array:
    """Classify places within one town, whose coordinates agree in their first 10 bits."""
    offsets = np.random.RandomState(0).normal(0, 0.01, (256, 2))
    places = offsets + np.array([48.85, 2.35])
    clf = IncrementalClassifier(None).learn(places, offsets.argmax(axis=1))
    with tempfile.TemporaryDirectory() as folder:
        clf.save(path := Path(folder, "places.keras"))
        as_a_model = keras.saving.load_model(path)
    scores = [clf.predict_proba(places), as_a_model.predict(places, verbose=0)]
    return np.concatenate(scores).ravel()


TRIALS: dict[str, Callable[[], Array]] = {
    "MLP, stable Fourier": lambda: _trained(functools.partial(mlp, "stable_fourier")),
    "Convolutional network": lambda: _trained(convolutional),
    "Regularizer": lambda: _trained(mlp, regularizers.Spectral(0.01)),
    "Weight noise": lambda: _trained(mlp, methods.ShrinkAndPerturb(0.99, 0.01)),
    "Unit resets": lambda: _trained(mlp, methods.ContinualBackprop(0.05, maturity=2)),
    "Task boundaries": lambda: _trained(mlp, methods.EWC(1.0)),
    "Replay": lambda: _trained(mlp, methods.DarkReplay(32)),
    "A method under fit": _fitted,
    "Deep prior, exact head": _exact_head,
    "Forgetting examples": _forgetting,
    "A table, saved": _uncentred_table,
}
