import keras
import numpy as np
import pytest
from helpers import assert_weights_close, numpy
from keras import ops
from own_models import LABELS, LOGITS, X, kill, sequential

import keras_plastic as kp


def treated(*methods, optimizer=None):
    keras.utils.set_random_seed(0)
    model = kp.with_methods(sequential(), methods, verbose=False)
    model.compile(optimizer or keras.optimizers.SGD(0.1), LOGITS)
    return model


def test_a_step_on_a_loss_of_ones_own_is_the_one_worked_out_by_hand():
    model = treated(kp.methods.ShrinkAndPerturb(0.5, 0))
    loss, outputs = model.take_step(X, loss=lambda outputs: ops.mean(outputs[:, 0]))
    assert numpy(loss) == pytest.approx(numpy(outputs)[:, 0].mean())
    np.testing.assert_allclose(numpy(model.get_layer("head").bias), [-0.05, 0, 0], atol=1e-7)
    assert model.method_steps == 1


class Outer(keras.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.built = inner, True

    def call(self, x):
        return self.inner(x)

    def train_step(self, *args):
        x, y = args[-1]
        return {"own": self.inner.take_step(x, y, loss=lambda outputs: LOGITS(y, outputs))[0]}


def test_inside_another_models_train_step():
    inner, expected = (treated(kp.methods.Replay(8), kp.methods.ReDo(0, period=2)) for _ in "ab")
    for model in (inner, expected):
        kill(model.get_layer("hidden"), slice(4))
    (outer := Outer(inner)).compile("sgd")
    options = {"batch_size": 16, "shuffle": False, "verbose": 0}
    if keras.backend.backend() == "jax":
        with pytest.raises(ValueError, match="On JAX, `take_step` cannot"):
            outer.fit(X, LABELS, **options)
        return
    outer.fit(X, LABELS, **options)
    expected.fit(X, LABELS, **options)
    assert_weights_close(inner, expected)
    assert numpy(inner.get_layer("hidden").bias).min() > -1


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="no optimizer"):
        kp.with_methods(sequential(), [kp.methods.FIRE()], verbose=False).take_step(X, LABELS)
    with pytest.raises(ValueError, match="must return a scalar"):
        treated(kp.methods.FIRE()).take_step(X, loss=lambda outputs: outputs)
    with pytest.raises(ValueError, match="EWC reads the task's data"):
        treated(kp.methods.EWC()).end_task()
