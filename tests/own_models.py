"""Models of the kinds that users bring, none of them from the zoo."""

import keras
import numpy as np
from keras import layers

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(64, 6)).astype("float32")
LABELS = X[:, :3].argmax(axis=1)
TARGETS = (X[:, :1] - X[:, 1:2]).astype("float32")
LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def sequential(width=8):
    return keras.Sequential(
        [
            keras.Input((6,)),
            layers.Dense(width, activation="relu", name="hidden"),
            layers.Dense(3, name="head"),
        ],
        name="own",
    )


def with_backbone():
    """Dict inputs, a nested backbone with a frozen layer, and two named outputs."""
    backbone = keras.Sequential(
        [
            keras.Input((4,)),
            layers.Dense(8, activation="relu", name="frozen", trainable=False),
            layers.Dense(8, use_bias=False, name="inner"),
            layers.BatchNormalization(momentum=0.5, name="norm"),
            layers.ReLU(name="relu"),
        ],
        name="backbone",
    )
    inputs = {"main": keras.Input((4,), name="main"), "side": keras.Input((2,), name="side")}
    joined = layers.Concatenate()([backbone(inputs["main"]), inputs["side"]])
    outputs = [layers.Dense(3, name="kind")(joined), layers.Dense(1, name="size")(joined)]
    return keras.Model(inputs, outputs, name="two_heads")


DICT_X = {"main": X[:, :4], "side": X[:, 4:]}
TWO_LOSSES = {"loss": {"kind": LOGITS, "size": "mse"}, "loss_weights": {"kind": 1, "size": 0.3}}
TWO_TARGETS = {"kind": LABELS, "size": TARGETS}


@keras.saving.register_keras_serializable(package="tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.hidden = layers.Dense(8, activation="relu", name="hidden")
        self.head = layers.Dense(1, name="head")

    def call(self, x):
        return self.head(self.hidden(x))


def subclassed(kind=Subclassed, *args):
    model = kind(*args)
    model(X)
    return model


def kill(layer, units=slice(None)):
    """Make units of a ReLU layer zero on every input."""
    bias = layer.bias.numpy()
    bias[units] = -100
    layer.bias.assign(bias)


def same_start(first, second):
    second.set_weights(first.get_weights())
    return first, second
