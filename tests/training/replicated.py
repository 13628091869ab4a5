"""Training under a strategy, as a script: replicated.py mirrored | worker."""

import os
import signal
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import assert_weights_close, small_mlp, small_stream
from keras import ops

import keras_plastic as kp
from keras_plastic.streams.internal import TaskExamples


class Reset(kp.methods.Method):
    """Resets the unit with the largest gradient, which replicas would choose differently."""

    def build(self, setup):
        self.kernel = setup.parameters[0].variable
        self.fresh = setup.noise.initializer(setup.parameters[0])
        self.scores = self.state(np.zeros(self.kernel.shape[1], "float32"))

    def gradients(self, gradients, step):
        self.scores.assign(self.scores + ops.sum(ops.abs(gradients[0]), axis=0))
        return gradients

    def after_step(self, step):
        def reset():
            chosen = ops.equal(self.scores, ops.max(self.scores))
            self.kernel.assign(ops.where(chosen, self.fresh(), self.kernel.value))

        step.when(ops.equal(step.index % 4, 0), reset)


def train(model_options=(), **options):
    return kp.train(
        lambda: small_mlp(regularizer=kp.regularizers.Spectral(0.01), **dict(model_options)),
        small_stream(),
        optimizer=lambda: keras.optimizers.SGD(0.1, 0.9, global_clipnorm=0.5, weight_decay=0.1),
        methods=[
            Reset(),
            kp.methods.ShrinkAndPerturb(0.99, 0.01),
            kp.methods.ShrinkAndPerturb(every="task"),
            kp.regularizers.L2Init(0.1),
        ],
        **options,
    )


def assert_matches(result, alone):
    assert_weights_close(result.model, alone.model)
    for ours, theirs in zip(result.history, alone.history, strict=True):
        assert ours == pytest.approx(theirs, abs=1e-5)


def mirrored():
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    alone, outside = train(plan="graph"), small_mlp()
    with strategy.scope():
        assert_matches(train(run_dir="run"), alone)
        keras.config.set_dtype_policy("mixed_float16")
        normalized = train({"normalization": "batch"}).model
        keras.config.set_dtype_policy("float32")
        inside = small_mlp()
        with pytest.raises(ValueError, match="Build the model inside"):
            kp.train(outside, small_stream())
    for variable in normalized.variables:
        np.testing.assert_array_equal(*strategy.experimental_local_results(variable.value))
    assert normalized.get_layer("hidden1_norm").moving_mean.numpy().any()
    assert_weights_close(keras.saving.load_model("run/model.keras"), alone.model)
    with pytest.raises(ValueError, match="batch_size=7"):
        kp.train(inside, small_stream(batch_size=7))
    with pytest.raises(ValueError, match="Make the optimizer inside"):
        kp.train(inside, small_stream(), optimizer=keras.optimizers.SGD())


def worker():
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    index = strategy.cluster_resolver.task_id
    alone, original = train(plan="graph"), TaskExamples.block

    def interrupt(task, step, count, **options):
        if (index, task.index, step) == (1, 0, 3):
            os.kill(os.getpid(), signal.SIGINT)
        return original(task, step, count, **options)

    with strategy.scope():  # each worker has a folder of its own, as on a machine of its own
        TaskExamples.block = interrupt
        with pytest.raises(KeyboardInterrupt if index else RuntimeError):
            train(run_dir=f"run{index}")
        TaskExamples.block = original
        result = train(run_dir=f"run{index}")
        with pytest.raises(ValueError, match="On several workers"):
            kp.with_methods(small_mlp(), [kp.methods.ReDo()]).compile("sgd", "mse")
    assert_matches(result, alone)
    np.save(f"weights{index}", np.concatenate([w.ravel() for w in result.model.get_weights()]))


if __name__ == "__main__":
    {"mirrored": mirrored, "worker": worker}[sys.argv[1]]()
