import keras
import numpy as np
import pytest
from helpers import blobs, numpy, small_mlp
from keras import layers

import keras_plastic as kp
from keras_plastic import methods, regularizers

X, Y = blobs(classes=5, validation=0).train.arrays()
OLD = X[Y < 3], Y[Y < 3]
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def nested():
    body = keras.Sequential([keras.Input((6,)), layers.Dense(3), layers.BatchNormalization()])
    body.layers[0].trainable = False
    return keras.Sequential([keras.Input((6,)), body, layers.Dropout(0.1), layers.Dense(3)])


@pytest.mark.parametrize(
    "make", [small_mlp, nested, lambda: small_mlp(regularizer=regularizers.L2Init(0.1))]
)
def test_the_old_logits_and_moments_stay_and_the_original_is_left_alone(make):
    model = make()
    model.compile(keras.optimizers.Adam(0.01, use_ema=True), LOSS, metrics=["accuracy"])
    model.fit(*OLD, verbose=0)
    wide, before = kp.add_classes(model, 2), numpy(model(X))
    np.testing.assert_allclose(numpy(wide(X))[:, :3], before, atol=1e-6)
    np.testing.assert_array_equal(numpy(wide(X)).argmax(axis=1), before.argmax(axis=1))
    assert float(sum(wide.losses)) == pytest.approx(float(sum(model.losses)))
    for was, slot in zip(model.optimizer.variables, wide.optimizer.variables, strict=True):
        np.testing.assert_array_equal(slot.numpy()[tuple(map(slice, was.shape))], was.numpy())
    assert not wide.optimizer._momentums[-1].numpy()[3:].any()
    assert "accuracy" in wide.fit(X, Y, verbose=0).history
    np.testing.assert_array_equal(numpy(model(X)), before)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_every_methods_state_is_kept(tmp_path):
    used = [methods.DarkReplay(200), methods.EWC(examples=4), methods.SI(), methods.LwF()]
    used += [methods.ICaRL(10), methods.ContinualBackprop(), methods.DASH(), methods.ERACE(9)]
    used += [regularizers.Spectral(), regularizers.Wasserstein(), regularizers.L2Init()]
    model = kp.with_methods(small_mlp(), used, verbose=False)
    model.compile("adam", keras.losses.CategoricalCrossentropy(from_logits=True))
    model.fit(OLD[0], np.eye(3)[OLD[1]], verbose=0)
    wide = kp.add_classes(model, 2)
    for name, was in model._runner.variables.items():
        now = wide._runner.variables[name].numpy()
        if "Wasserstein" not in name or now.shape == was.shape:
            np.testing.assert_array_equal(now[tuple(map(slice, was.shape))], was.numpy(), name)
    wide.save(tmp_path / "wide.keras")
    wide = keras.saving.load_model(tmp_path / "wide.keras")
    with pytest.warns(UserWarning, match="DASH moved the weights"):
        wide.fit(X, np.eye(5)[Y], verbose=0)
    assert int(wide.methods[0]._memory.seen) == len(X) + len(OLD[0])
    assert numpy(wide.methods[3]._earlier).tolist() == [1, 1, 1, 0, 0]


def test_metrics_are_built_anew_and_exempt_weights_stay_undecayed():
    model, optimizer = small_mlp(), keras.optimizers.AdamW(0.0)
    optimizer.exclude_from_weight_decay([model.weights[0]], ["bias"])
    loss, metric = keras.losses.CategoricalCrossentropy(True), keras.metrics.F1Score("macro")
    model.compile(optimizer, loss, metrics=[metric])
    model.fit(OLD[0], np.eye(3)[OLD[1]], verbose=0)
    wide = kp.add_classes(model, 2)
    assert "f1_score" in wide.fit(X, np.eye(5)[Y], verbose=0).history
    decayed = [wide.optimizer._use_weight_decay(weight) for weight in wide.weights]
    assert decayed == [i > 0 and w.name == "kernel" for i, w in enumerate(wide.weights)]


def test_a_softmax_keeps_the_old_classes_odds():
    model = keras.Sequential([keras.Input((6,)), layers.Dense(3), layers.Softmax()])
    found = numpy(kp.add_classes(model, 1)(X))[:, :3]
    np.testing.assert_allclose(found / found.sum(axis=1, keepdims=True), numpy(model(X)), atol=1e-6)


@pytest.mark.parametrize(
    ("last", "count", "message"),
    [
        (lambda: layers.Dense(3), 0, "`count`"),
        (lambda: layers.Dense(1, "sigmoid"), 1, "has one output"),
        (lambda: layers.Conv1D(3, 1), 1, "comes from a `Dense` layer.*ends in Conv1D"),
    ],
)
def test_refusals(last, count, message):
    with pytest.raises(ValueError, match=message):
        kp.add_classes(keras.Sequential([keras.Input((2, 6)), last()]), count)


@pytest.mark.parametrize("last", [None, "softmax"])
def test_pseudo_examples_of_a_linear_model_move_along_its_weights(last):
    model = keras.Sequential([keras.Input((6,)), layers.Dense(2, last)])
    kernel = np.array([[1, -1, 1, 1, -1, 1], [0, 0, 0, 0, 0, 0]]).T / 10
    model.set_weights([kernel, np.zeros(2)])
    x, y = kp.pseudo_examples(model, X, distance=0.1)
    move = 0.1 * np.ptp(X) * np.sign(kernel[:, 0]) * (1 - 2 * y[:, None])
    np.testing.assert_allclose(x, (X + move).clip(X.min(), X.max()), atol=1e-4)
    assert np.bincount(y).tolist() == [48, 48]
