"""The same training through `kp.train` and through `fit`."""

import keras
import numpy as np
import pytest

import keras_plastic as kp


def by_train(model, stream, methods, rate=0.1):
    optimizer = keras.optimizers.SGD(rate)
    kp.train(model, stream, optimizer=optimizer, methods=methods, verbose=False)


def by_fit(model, stream, methods, rate=0.1):
    model = compiled(model, methods, rate)
    for task in stream:
        fit_task(model, task)


def compiled(model, methods, rate=0.1):
    logits = model.layers[-1].activation is keras.activations.linear
    model = kp.with_methods(model, methods, verbose=False)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=logits)
    model.compile(keras.optimizers.SGD(rate), loss)
    return model


def fit_task(model, task, **options):
    x, y = map(np.concatenate, zip(*task.batches(), strict=True))
    model.fit(x, y, batch_size=task.batch_size, shuffle=False, verbose=0, **options)


both_drivers = pytest.mark.parametrize("drive", [by_train, by_fit], ids=["train", "fit"])


def linear_model(activation=None):
    initializer = keras.initializers.RandomNormal(stddev=0.5, seed=1)
    head = keras.layers.Dense(3, activation, kernel_initializer=initializer)
    return keras.Sequential([keras.Input((6,)), head])


def softmax(z):
    powers = np.exp(z - z.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def cross_entropy(z, y):
    """(each example's loss, the gradient of their mean for z)."""
    return -np.log(softmax(z)[np.arange(len(y)), y]), (softmax(z) - np.eye(3)[y]) / len(y)
