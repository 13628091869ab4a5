import shutil

import keras
import numpy as np
import pytest
import scipy.stats
from drivers import both_drivers, by_train, compiled, cross_entropy, fit_task, linear_model
from helpers import assert_same_run, assert_weights_close, blobs, numpy, small_mlp, small_stream
from own_models import DICT_X, LABELS, TARGETS, TWO_LOSSES, with_backbone

import keras_plastic as kp
from keras_plastic.methods import DarkReplay, ReDo, Replay


def stored(method):
    """The memory's columns: x, y, the weights, and perhaps the logits."""
    return [column.numpy()[:-1] for column in method._memory._columns]


def one_example_a_task(batch_size):
    """Each batch repeats one example, so it does not matter which of them is drawn."""
    x, _ = blobs(validation=0).train.arrays(slice(3))
    data = kp.data.from_arrays(x, np.arange(3), validation=0)
    options = {"class_order": "sorted", "steps_per_task": 1, "batch_size": batch_size}
    return x, kp.streams.split_classes(data, classes_per_task=1, **options)[:2]


@both_drivers
@pytest.mark.parametrize(
    ("make", "alpha", "beta"),
    [
        (lambda: Replay(9), 0, 1),
        (lambda: DarkReplay(9, batch_size=3, alpha=0.7, beta=0.4), 0.7, 0.4),
    ],
    ids=["ER", "DER++"],
)
def test_two_steps_against_numpy(drive, make, alpha, beta):
    (x, stream), model = one_example_a_task(4), linear_model("softmax")
    rows = np.hstack([x, np.ones((3, 1))])
    weights, old, new = np.vstack(model.get_weights()), rows[:1], rows[1:2]
    logits = old @ weights
    weights -= 0.1 * old.T @ cross_entropy(logits, [0])[1]  # the memory is still empty
    replayed = (
        beta * cross_entropy(old @ weights, [0])[1] + alpha * 2 * (old @ weights - logits) / 3
    )
    weights -= 0.1 * (new.T @ cross_entropy(new @ weights, [1])[1] + old.T @ replayed)
    drive(model, stream, [make()])
    np.testing.assert_allclose(np.vstack(model.get_weights()), weights, atol=1e-5)


@both_drivers
@pytest.mark.parametrize(
    ("make", "replayed_rows", "alpha", "beta"),
    [
        (lambda: Replay(9, batch_size=2), 2, 0, 1),
        (lambda: DarkReplay(9, batch_size=3, alpha=0.7, beta=0.4), 6, 0.7, 0.4),
        (lambda: DarkReplay(9, batch_size=3, alpha=0.7, beta=0), 3, 0.7, 0),
    ],
    ids=["ER", "DER++", "DER"],
)
def test_batch_norm_sees_the_batch_and_the_replay_as_one(drive, make, replayed_rows, alpha, beta):
    (x, stream), head = one_example_a_task(4), linear_model("softmax").layers[0]
    norm = keras.layers.BatchNormalization(momentum=0.5, center=False, scale=False)
    model = keras.Sequential([keras.Input((6,)), norm, head])
    weights, blank = np.vstack(head.get_weights()), np.eye(7)[6:]  # equal rows normalize to zero
    logits = blank @ weights
    weights -= 0.1 * blank.T @ cross_entropy(logits, [0])[1]
    joined = x[[1] * 4 + [0] * replayed_rows]
    rows = np.hstack([(x - joined.mean(0)) / np.sqrt(joined.var(0) + 1e-3), np.ones((3, 1))])
    old, new = rows[:1], rows[1:2]
    replayed = (
        beta * cross_entropy(old @ weights, [0])[1] + alpha * 2 * (old @ weights - logits) / 3
    )
    weights -= 0.1 * (new.T @ cross_entropy(new @ weights, [1])[1] + old.T @ replayed)
    drive(model, stream, [make()])
    np.testing.assert_allclose(np.vstack(head.get_weights()), weights, atol=1e-4)
    np.testing.assert_allclose(numpy(norm.moving_mean), x[0] / 4 + joined.mean(0) / 2, atol=1e-5)


@pytest.mark.parametrize(("capacity", "batch_size"), [(600, 50), (3, 40)])
def test_the_memory_is_a_uniform_sample(capacity, batch_size):
    """With more in a batch than the memory holds, its examples also displace each other."""
    count, kept = 4 * max(capacity, batch_size), []
    x, y = np.arange(count, dtype="float32")[:, None].repeat(6, axis=1), np.arange(count) % 3
    method = Replay(capacity)
    model = compiled(linear_model(), [method], 0.0)
    for _ in range(600 // capacity):
        for start in range(0, count, batch_size):
            model.train_on_batch(x[start : start + batch_size], y[start : start + batch_size])
        inputs, labels, _ = stored(method)
        assert (len(np.unique(inputs)), int(method._memory.seen)) == (capacity, count)
        np.testing.assert_array_equal(labels, inputs[:, 0] % 3)
        kept += inputs[:, 0].tolist()
        assert set(method._memory._ahead[0][0].numpy().ravel()) <= set(inputs.ravel())
        method._memory.seen.assign(0)
    assert scipy.stats.chisquare(np.histogram(kept, 16, (0, count))[0]).pvalue > 0.01


@pytest.mark.slow
def test_replay_keeps_the_classes_that_plain_training_forgets():
    data = blobs(400, classes=6)
    stream = kp.streams.split_classes(data, steps_per_task=150, batch_size=8)

    def accuracy(*methods):
        model = small_mlp(num_classes=6, width=16)
        by_train(model, stream, methods, rate=0.2)
        x, y = data.test.arrays()
        return np.mean(numpy(model(x)).argmax(axis=1) == y)

    assert accuracy() + 0.2 < min(accuracy(Replay(120)), accuracy(DarkReplay(120)))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Replay, DarkReplay])
def test_beside_redo_both_drivers_agree_and_resume_bit_for_bit(kind, tmp_path):
    def methods():
        return [kind(12), ReDo(0.5, period=3, examples=1)]

    def train(folder):
        options = {"optimizer": keras.optimizers.SGD(0.1), "run_dir": tmp_path / folder}
        return kp.train(small_mlp(), stream, methods=methods(), **options).model

    stream = small_stream()
    trained = train("unbroken")
    copy = shutil.copytree(tmp_path / "unbroken", tmp_path / "resumed")
    for file in (copy / "status.json", copy / "model.keras", max(copy.glob("checkpoints/*"))):
        file.unlink()
    train("resumed")
    assert_same_run(copy, tmp_path / "unbroken")

    model = compiled(small_mlp(), methods())
    fit_task(model, stream[0])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        fit_task(each, stream[1])
    assert int(loaded.methods[1].resets) > 0
    np.testing.assert_equal(stored(loaded.methods[0]), stored(model.methods[0]))
    assert_weights_close(loaded, model, 0)
    assert_weights_close(model, trained, 1e-4)


def test_nested_examples_their_weights_and_a_short_last_batch():
    method = DarkReplay(64)
    model = kp.with_methods(with_backbone(), [method], verbose=False)
    model.compile("sgd", **TWO_LOSSES)
    weights = list(np.linspace(0, 2, 128, dtype="float32").reshape(2, 64))
    options = {"sample_weight": weights, "batch_size": 24, "shuffle": False, "verbose": 0}
    model.fit(DICT_X, [LABELS, TARGETS], **options)
    *examples, kind, size = stored(method)
    np.testing.assert_equal(examples, [*DICT_X.values(), LABELS, TARGETS, np.transpose(weights)])
    assert (kind.shape, size.shape) == ((64, 3), (64, 1))


def test_a_replayed_example_keeps_its_weight():
    x, _ = one_example_a_task(1)
    model = compiled(linear_model(), [Replay(1, batch_size=2)])
    for weight in (0.5, 0.0):
        before = model.get_weights()[1]
        logits = numpy(model(x[:1]))
        model.train_on_batch(x[:1], np.array([2]), sample_weight=np.array([weight]))
        np.testing.assert_allclose(
            model.get_weights()[1] - before,
            -0.1 * 0.5 * cross_entropy(logits, [2])[1][0],
            atol=1e-6,
        )


@pytest.mark.slow
def test_the_memory_outlasts_freezing_a_layer_and_another_batch_size():
    method = Replay(99)
    model = compiled(small_mlp(), [method])
    fit_task(model, small_stream()[0])
    model.get_layer("hidden1").trainable = False
    model.compile("sgd", model.loss)
    fit_task(model, small_stream(batch_size=4)[1])
    assert int(method._memory.seen) == 60


def test_fractions_are_never_cut_to_fit_the_memory():
    model, x = kp.with_methods(linear_model(), [Replay(4)], verbose=False), np.ones((2, 6))
    model.compile("sgd", "mse")
    model.train_on_batch(x, np.ones((2, 3), int))
    with pytest.raises(ValueError, match="holds int32. Received: floats"):
        model.train_on_batch(x, np.full((2, 3), 0.9))
    with pytest.warns(UserWarning, match="Replay starts anew"):
        model.fit(x, np.full((2, 3), 0.9), verbose=0)
    np.testing.assert_allclose(stored(model.methods[0])[1][:2], 0.9)


@pytest.mark.parametrize(
    "arguments", [{"capacity": 0}, {"batch_size": 0}, {"alpha": -1}, {"beta": "1"}]
)
def test_bad_settings(arguments):
    with pytest.raises((ValueError, TypeError), match=f"`{next(iter(arguments))}`"):
        DarkReplay(**arguments)


def test_a_memory_that_cannot_fit_is_refused_with_the_size_that_would(monkeypatch):
    monkeypatch.setattr("keras_plastic.methods._memory.memory_bytes", lambda: 4e9)
    data = kp.data.from_arrays(np.zeros((8, 248), "float32"), np.arange(8) % 2, validation=0)
    model = kp.zoo.mlp(input_shape=(248,), num_classes=2, depth=0)
    # An example has 248 inputs, a label and a weight, of 4 bytes each.
    with pytest.raises(ValueError, match=r"takes 1,000\.0 GB .* at most 1,000,000\."):
        kp.train(model, kp.streams.stationary(data), methods=[kp.methods.Replay(10**9)])
