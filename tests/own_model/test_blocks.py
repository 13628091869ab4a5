"""`fit` with methods takes many steps in one call, and must give what single steps give."""

import keras
import numpy as np
import pytest

import keras_plastic as kp
from keras_plastic._fit import _blocks

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(503, 5)).astype("float32")
Y = (X[:, 0] > 0).astype(int) + (X[:, 1] > 1)


class Steps(keras.callbacks.Callback):
    count = 0

    def on_train_batch_end(self, batch, logs=None):
        self.count += 1


@pytest.fixture
def blocks(monkeypatch):
    """The sizes of the blocks that were looped over, each of at most 16 steps."""
    monkeypatch.setattr(_blocks, "_MOST_STEPS", 16)
    sizes, looped = [], _blocks.TrainFunction._looped

    def spy(self, rows, *rest):
        logs = looped(self, rows, *rest)
        if logs is not None:
            sizes.append(len(rows[0]))
        return logs

    monkeypatch.setattr(_blocks.TrainFunction, "_looped", spy)
    return sizes


def network(loss="sparse_categorical_crossentropy"):
    keras.utils.set_random_seed(0)
    model = kp.zoo.mlp(input_shape=(5,), num_classes=3, width=8, normalization="batch", seed=0)
    methods = [kp.methods.ReDo(0.5, period=20), kp.methods.Replay(30), kp.regularizers.L2Init()]
    model = kp.with_methods(model, methods, verbose=False)
    model.compile(keras.optimizers.SGD(0.01, momentum=0.5), loss, metrics=["accuracy"])
    return model


def test_blocks_train_log_and_validate_as_single_steps_do(blocks, capsys):
    def fitted(*callbacks):
        model = network()
        halving = keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
        options = {"validation_split": 0.2, "class_weight": {0: 0.5, 1: 1, 2: 2}}
        history = model.fit(X, Y, 10, epochs=2, callbacks=[halving, *callbacks], **options)
        return model, history

    steps = Steps()
    single, wanted = fitted(steps)
    assert (steps.count, blocks) == (82, [])
    capsys.readouterr()
    model, history = fitted()
    assert blocks == [160, 160, 82] * 2
    assert capsys.readouterr().out.count("41/41") >= 2
    assert model.method_steps == 82
    assert history.params == wanted.params
    for name, values in wanted.history.items():
        np.testing.assert_allclose(history.history[name], values, rtol=1e-3, err_msg=name)
    for ours, theirs in zip(model.get_weights(), single.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_callback_may_train_or_retrace_between_epochs(blocks, capsys):
    model = network()

    def meddle(epoch, logs):
        model.make_train_function(force=True)
        model.train_on_batch(X[:50], Y[:50])

    meddling = keras.callbacks.LambdaCallback(on_epoch_end=meddle)
    model.fit(X[:320], Y[:320], batch_size=10, epochs=2, callbacks=[meddling], verbose=0)
    assert (model.method_steps, blocks) == (2 * 33, [160] * 4)
    assert capsys.readouterr().out == ""


@pytest.mark.tensorflow
def test_what_xla_cannot_do_goes_step_by_step(blocks):
    import tensorflow as tf

    class InPython(kp.methods.Method):
        def gradients(self, gradients, step):
            factor = tf.ensure_shape(tf.numpy_function(lambda: np.float32(2), [], "float32"), [])
            return [factor * gradient for gradient in gradients]

    model = kp.with_methods(network(), [InPython()], verbose=False)
    model.fit(X, Y, batch_size=10, verbose=0)
    assert (model.method_steps, blocks) == (51, [])
    with pytest.raises(tf.errors.InvalidArgumentError, match="label value of 3"):
        network().fit(X, Y + 1, batch_size=10, verbose=0)


def test_a_loss_of_ones_own_sees_only_real_batches(blocks):
    model = network(lambda y, logits: keras.ops.sum(keras.ops.eye(10) @ logits**2, axis=1))
    model.fit(X[:500], Y[:500], batch_size=10, verbose=0)
    assert (model.method_steps, blocks) == (50, [])


def test_one_of_two_outputs_may_lack_weights():
    inputs = keras.Input((5,))
    hidden = keras.layers.Dense(4, "relu")(inputs)
    model = keras.Model(inputs, [keras.layers.Dense(1)(hidden) for _ in range(2)])
    model = kp.with_methods(model, [kp.methods.WeightCap()], verbose=False)
    model.compile("sgd", ["mse", "mse"])
    model.fit(
        X, [X[:, :1], X[:, 1:2]], sample_weight=[np.ones(503), None], batch_size=10, verbose=0
    )
    assert model.method_steps == 51
