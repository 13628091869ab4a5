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
    model = treated(kp.methods.ShrinkAndPerturb(0.5, 0, every="step"))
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
    inner, expected = (
        treated(kp.methods.Replay(8), kp.methods.ReDo(0, period=2, examples=1)) for _ in "ab"
    )
    for model in (inner, expected):
        kill(model.get_layer("hidden"), slice(4))
    outer = Outer(inner)
    outer.compile("sgd")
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


def with_slow_weights():
    model = kp.with_methods(sequential(), [kp.methods.HareAndTortoise(2)], verbose=False)
    model.compile(keras.optimizers.SGD(1.0), LOGITS)
    model.train_on_batch(X, LABELS)
    model.optimizer.learning_rate = 0.0
    return model


@pytest.mark.parametrize("how", ["refresh", "set_weights", "load_weights"])
def test_slow_weights_follow_weights_that_are_set_between_steps(how, tmp_path):
    model, other = with_slow_weights(), sequential()
    other.set_weights([weight + 1 for weight in other.get_weights()])
    path = tmp_path / "other.weights.h5"
    other.save_weights(path)
    {
        "refresh": lambda: kp.refresh(model, verbose=False),
        "set_weights": lambda: model.set_weights(other.get_weights()),
        "load_weights": lambda: model.load_weights(path),
    }[how]()
    expected = model.get_weights()[0]
    for _ in range(2):
        model.train_on_batch(X, LABELS)
    np.testing.assert_allclose(model.get_weights()[0], expected, atol=1e-5)


def test_slow_weights_of_an_own_loop_outlast_saving(tmp_path):
    model = with_slow_weights()
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    for one in model, loaded:
        one.fit(X, LABELS, batch_size=64, verbose=0)
    np.testing.assert_allclose(loaded.get_weights()[0], model.get_weights()[0], atol=1e-5)
