"""Regression, one sigmoid output, several inputs and masked outputs, against `fit` and NumPy."""

import keras
import numpy as np
import pytest
from drivers import linear_model
from helpers import assert_weights_close, blobs, numpy, small_mlp

import keras_plastic as kp

STEPS = {"steps_per_task": 6, "batch_size": 8}


def by_both(make, stream, fit_loss, **options):
    """The result of `train`, having checked that `fit` reaches the same weights."""
    result = kp.train(make(), stream, optimizer=keras.optimizers.SGD(0.1), verbose=False, **options)
    twin = make()
    twin.compile(keras.optimizers.SGD(0.1), fit_loss)
    for batch in (batch for task in stream for batch in task.batches()):
        twin.train_on_batch(*batch)
    assert_weights_close(result.model, twin)
    return result


def dense(units, activation=None):
    return keras.layers.Dense(units, activation, kernel_initializer=keras.initializers.HeNormal(0))


def test_the_sparse_loss_on_logits():
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    by_both(linear_model, kp.streams.stationary(blobs(), **STEPS), loss, loss=loss)


def test_regression():
    x, _ = blobs().train.arrays()
    data = kp.data.from_arrays(x, x[:, :3] * 2, test=(x[:9], x[:9, :3]), regression=True)
    result = by_both(linear_model, kp.streams.warm_start(data, **STEPS), "mse", diagnostics=True)
    row = result.tasks[-1]
    assert row["test_loss"] == pytest.approx(np.mean((numpy(result.model(x[:9])) - x[:9, :3]) ** 2))
    assert {value for key, value in row.items() if "accuracy" in key} == {None}
    with pytest.raises(ValueError, match="2 outputs, but each example has 3 targets"):
        kp.train(small_mlp(num_classes=2), kp.streams.stationary(data))


@pytest.mark.parametrize(
    ("last", "loss", "threshold"),
    [
        ("sigmoid", None, 0.5),
        ("sigmoid", "binary_crossentropy", 0.5),
        (None, None, 0),
        (None, "mse", 0.5),
    ],
)
def test_one_output(last, loss, threshold):
    def make():
        return keras.Sequential([keras.Input((6,)), dense(1, last)])

    data, usual = blobs(classes=2), keras.losses.BinaryCrossentropy(from_logits=last is None)
    result = by_both(make, kp.streams.stationary(data, **STEPS), loss or usual, loss=loss)
    x, y = data.train.arrays()
    right = (numpy(result.model(x))[:, 0] > threshold) == y
    assert result.tasks[0]["train_accuracy"] == pytest.approx(right.mean())


@pytest.mark.parametrize("as_dict", [True, False])
def test_several_inputs(as_dict, tmp_path):
    def make():
        inputs = [keras.Input((2,), name="size"), keras.Input((2, 2, 1), name="photo")]
        joined = keras.layers.Concatenate()([inputs[0], keras.layers.Flatten()(inputs[1])])
        return keras.Model({i.name: i for i in inputs} if as_dict else inputs, dense(3)(joined))

    x, y = blobs().train.arrays()
    parts = {"size": x[:, :2], "photo": (50 * np.abs(x[:, 2:])).astype("uint8").reshape(-1, 2, 2)}
    stream = kp.streams.split_classes(kp.data.from_arrays(parts, y), **STEPS)
    by_both(make, stream, keras.losses.SparseCategoricalCrossentropy(True), run_dir=tmp_path)
    methods = [kp.methods.DarkReplay(9), kp.methods.EWC(examples=3), kp.methods.ICaRL(6)]
    kp.train(make(), stream, methods=methods, verbose=False)
    assert [column.dtype for column in methods[0]._memory._columns[:2]] == ["uint8", "float32"]
    with pytest.raises(ValueError, match="names of the model's inputs"):
        kp.train(make(), kp.streams.stationary(blobs()))


def test_task_incremental_training_leaves_other_tasks_outputs_alone():
    options = {"class_order": "sorted", "task_incremental": True, **STEPS}
    stream = kp.streams.split_classes(blobs(classes=4), **options)

    def make():
        return keras.Sequential([keras.Input((6,)), dense(4)])

    def own_columns(y, logits):
        return keras.losses.sparse_categorical_crossentropy(y - 2, logits[:, 2:], True)

    result = by_both(make, stream[1:], own_columns)
    x, y = stream[1].arrays("test")
    right = numpy(result.model(x))[:, 2:].argmax(axis=1) + 2 == y
    assert result.tasks[0]["test_accuracy"] == pytest.approx(right.mean())
    with pytest.raises(ValueError, match="masks the logits of the default loss"):
        kp.train(make(), stream, loss="mse")
