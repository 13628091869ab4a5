"""The faster stand-ins for Keras's layers, against the layers themselves."""

import keras
import numpy as np
import pytest
from helpers import assert_weights_close, blobs

import keras_plastic as kp
from keras_plastic._engine import backend_for

WINDOWS = [
    (3, 1, "same"),
    ((2, 3), 1, "same"),
    ((3, 2), 1, "valid"),
    (1, 1, "same"),
    (3, 2, "same"),
    ((2, 3), (3, 2), "valid"),
]


@pytest.mark.jax
@pytest.mark.parametrize(("window", "strides", "padding"), WINDOWS)
def test_convolution_and_its_gradients(window, strides, padding):
    import jax

    from keras_plastic._engine._backends._jax_convolution import convolve

    layer, random = keras.layers.Conv2D(4, window, strides, padding), np.random.default_rng(0)
    x = random.normal(size=(6, 30, 25, 3)).astype("float32")  # in parts of two or three images
    layer.build(x.shape)
    expected, theirs = jax.vjp(layer.convolution_op, x, layer.kernel.value)
    found, ours = jax.vjp(lambda x, kernel: convolve(layer, x, kernel), x, layer.kernel.value)
    g = random.normal(size=expected.shape).astype("float32")
    for a, b in zip([found, *ours(g)], [expected, *theirs(g)], strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-3)


def network():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((6, 6, 2)),
            layers.Conv2D(4, 3, padding="same"),
            layers.BatchNormalization(momentum=0.5),
            layers.Conv2D(4, 3, 2, activation="tanh"),
            layers.BatchNormalization(trainable=False),
            layers.Conv2D(4, 1, groups=2),
            layers.Flatten(),
            layers.BatchNormalization(),
            layers.Dense(3),
        ]
    )


def test_training_matches_the_eager_plan_which_takes_none():
    stream = kp.streams.stationary(blobs(shape=(6, 6, 2)), steps_per_task=3, batch_size=4)
    fast, plain = (
        kp.train(network(), stream, optimizer="sgd", plan=plan, verbose=False)
        for plan in ("auto", "eager")
    )
    backend, mode = backend_for(fast.model), fast.plan.partition("_")[0]
    assert any(backend.shortcuts(layer, mode) for layer in fast.model.layers)
    assert not any(backend.shortcuts(layer, "eager") for layer in fast.model.layers)
    assert_weights_close(fast.model, plain.model, 1e-4)
