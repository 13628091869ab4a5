"""The recorder of layer calls, and its three users."""

import threading

import keras
import numpy as np
import pytest
import scipy.special
from helpers import numpy
from keras import layers

from keras_plastic._keras.logits import Logits
from keras_plastic._keras.taps import Recorder, Taps, observed_calls

X = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")


def classifier(*tail):
    hidden = layers.Dense(5, "relu", name="hidden")
    head = layers.Dense(2, "softmax", name="head")
    return keras.Sequential([keras.Input((3,)), hidden, head, *tail])


def hidden_and_logits(model):
    kernel, bias, head_kernel, head_bias = model.get_weights()
    hidden = np.maximum(X @ kernel + bias, 0)
    return hidden, hidden @ head_kernel + head_bias


def test_a_listener_hears_only_the_calls_of_its_own_thread_and_block():
    relu = layers.ReLU()
    recorder = Recorder()
    records = []
    with recorder.installed({relu: "call"}):
        with recorder.listening(records.append):
            other = threading.Thread(target=relu, args=[2 * X])
            other.start()
            other.join()
            relu(inputs=X)
        relu(3 * X)
    (record,) = records
    np.testing.assert_array_equal(numpy(record.inputs), X)
    np.testing.assert_array_equal(numpy(record.outputs), np.maximum(X, 0))


@pytest.mark.parametrize("tail", [[], [layers.Activation("linear", dtype="float16")]])
def test_taps_and_logits_read_the_same_pass(tail):
    model = classifier(*tail)
    hidden, logits = hidden_and_logits(model)
    taps = Taps()
    taps.add(model.get_layer("head"), inputs=True)
    with taps.installed():
        (outputs, read), (tapped,) = taps.during(lambda: Logits(model)(X, training=False))
    np.testing.assert_allclose(numpy(tapped), hidden, atol=1e-6)
    np.testing.assert_allclose(numpy(read), logits, atol=1e-6)
    np.testing.assert_allclose(numpy(outputs), scipy.special.softmax(logits, 1), atol=1e-3)


def test_layers_are_left_as_they_were_after_a_pass_that_fails():
    model = classifier()
    head = model.get_layer("head")
    taps = Taps()
    taps.add(head)
    with pytest.raises(ValueError, match="shape"), taps.installed():
        taps.during(lambda: Logits(model)(X[:, :2], training=False))
    assert "call" not in vars(head)
    assert head.activation is keras.activations.softmax


def test_quantized_layers_are_observed():
    model = classifier()
    model.quantize("int8")
    calls = observed_calls(
        model,
        X,
        wanted=lambda layer: isinstance(layer, layers.Dense),
        summarize=lambda layer, inputs, outputs: (inputs.shape[-1], outputs.shape[-1]),
    )
    assert [(layer.name, widths) for layer, widths in calls] == [
        ("hidden", (3, 5)),
        ("head", (5, 2)),
    ]
