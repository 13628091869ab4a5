import keras
import numpy as np
import pytest
from keras import layers

import keras_plastic as kp


@pytest.mark.slow
@pytest.mark.tensorflow  # it is slow, and the backends' own parts are covered by small models
def test_a_partly_frozen_mobilenet_is_diagnosed_treated_and_watched():
    base = keras.applications.MobileNetV2((32, 32, 3), 0.35, False, None, pooling="avg")
    for layer in base.layers[:-4]:
        layer.trainable = False
    head = layers.Dense(2, "softmax")
    model = keras.Sequential(
        [keras.Input((32, 32, 3)), layers.Rescaling(1 / 127.5, -1), base, head]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    x = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), "uint8")
    y = np.arange(8) % 2
    before = [weight.numpy() for weight in model.weights]

    def changed():
        pairs = zip(model.weights, before, strict=True)
        return {id(weight) for weight, value in pairs if (weight.numpy() != value).any()}

    found = kp.diagnose(model, x, y, steps=1, seeds=2, batch_size=8)
    assert "frozen_layers" in found.look_alikes
    assert not changed()
    treated = kp.with_methods(model, [kp.methods.ReDo(1.0, period=1, examples=1)], verbose=False)
    history = treated.fit(x, y, callbacks=[kp.callbacks.Monitor(x)], verbose=0)
    assert "dead_fraction" in history.history
    last = {id(weight) for layer in [*base.layers[-4:], head] for weight in layer.weights}
    assert id(head.kernel) in changed() <= last
