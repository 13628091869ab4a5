import keras
import numpy as np
import pytest
from helpers import assert_weights_close, small_mlp, small_stream
from own_models import (
    DICT_X,
    LABELS,
    LOGITS,
    TARGETS,
    TWO_LOSSES,
    TWO_TARGETS,
    Subclassed,
    X,
    kill,
    same_start,
    sequential,
    subclassed,
    with_backbone,
)

import keras_plastic as kp
from keras_plastic import formats, methods, regularizers

QUIET = {"batch_size": 16, "shuffle": False, "verbose": 0}


def wrap(model, *chosen):
    return kp.with_methods(model, chosen, verbose=False)


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def every_method():
    return [
        methods.ContinualBackprop(0.1, maturity=2),
        methods.NormalizeAndProject(),
        methods.ReDo(0.6, period=4),
        methods.ResetOptimizer(),
        methods.ShrinkAndPerturb(0.9, 0.1, every="task"),
        methods.StreamingEWC(5),
        methods.UPGD(0.01),
        methods.WeightCap(0.9),
        methods.WeightClipping(0.9),
        methods.ZeroHead(),
        regularizers.L2Init(0.1),
        regularizers.Spectral(0.01),
        regularizers.Wasserstein(0.1),
    ]


@pytest.mark.slow
def test_a_fit_per_task_with_a_reload_between_equals_train(tmp_path):
    stream = small_stream()
    expected, model = small_mlp(normalization="layer"), small_mlp(normalization="layer")
    optimizer = keras.optimizers.SGD(0.1, momentum=0.5)
    plan = "xla_step" if keras.backend.backend() == "jax" else "eager"  # whichever is quicker
    kp.train(
        expected, stream, optimizer=optimizer, methods=every_method(), plan=plan, verbose=False
    )

    model = wrap(model, *every_method())
    model.compile(keras.optimizers.SGD(0.1, momentum=0.5), LOGITS)
    model.run_eagerly = plan == "eager"  # until the reload
    for task in stream:
        model = reloaded(model, tmp_path) if model.method_steps else model
        x, y = map(np.concatenate, zip(*task.dataset().as_numpy_iterator(), strict=True))
        model.fit(x, y, batch_size=8, shuffle=False, verbose=0)
    assert_weights_close(model, expected, 1e-4)


@pytest.mark.slow
def test_losses_sample_weights_metrics_and_callbacks_are_kept():
    weights = np.linspace(0, 2, len(X)).astype("float32")
    pair, histories, epochs = same_start(with_backbone(), with_backbone()), [], []
    for model in pair:
        model.compile("adam", **TWO_LOSSES, metrics={"kind": "accuracy"}, steps_per_execution=2)
    callback = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: epochs.append(epoch))
    for model in (pair[0], wrap(pair[1], methods.ReDo(period=100))):
        options = QUIET | {"sample_weight": weights, "epochs": 2, "callbacks": [callback]}
        histories.append(model.fit(DICT_X, [LABELS, TARGETS], **options).history)
    assert epochs == [0, 1, 0, 1]
    assert histories[1] == {key: pytest.approx(v, rel=1e-4) for key, v in histories[0].items()}
    assert_weights_close(*pair)


@pytest.mark.slow
def test_a_period_fires_across_weeks_reloads_and_new_optimizers(tmp_path):
    model = sequential()
    kill(model.get_layer("hidden"), [0, 1])
    model = wrap(model, methods.ReDo(0, period=10))
    resets = []
    for _ in range(3):  # four steps each
        model.compile("adam", LOGITS)
        model.fit(X, LABELS, **QUIET)
        model = wrap(reloaded(model, tmp_path), methods.ReDo(0, period=10))
        resets.append(int(model.methods[0].resets.numpy()))
    assert (resets, model.method_steps) == ([0, 0, 2], 12)
    assert model.get_layer("hidden").bias.numpy().min() > -1


@pytest.mark.slow
def test_the_layers_listed_are_those_that_change_and_frozen_ones_do_not(capsys):
    model = with_backbone()
    kill_all = np.full(8, -100, "float32")
    model.get_layer("backbone").get_layer("norm").beta.assign(kill_all)
    model.compile(keras.optimizers.SGD(0.0), **TWO_LOSSES)
    model = kp.with_methods(
        model, [methods.ReDo(period=1, examples=1), methods.WeightClipping(0.1)]
    )
    backbone = model.get_layer("backbone")
    named = {f"backbone/{layer.name}": layer for layer in backbone.layers if layer.weights}
    named |= {name: model.get_layer(name) for name in ("kind", "size")}
    before = {name: layer.get_weights() for name, layer in named.items()}
    model.train_on_batch(DICT_X, TWO_TARGETS)
    changed = {
        name
        for name, layer in named.items()
        if not all(map(np.array_equal, layer.get_weights(), before[name]))
    }
    assert changed == set(model.touched_layers) == set(named) - {"backbone/frozen"}
    assert model.touched_layers["backbone/norm"] == "ReDo"
    assert "Frozen, and left alone: backbone/frozen." in capsys.readouterr().out


def test_validation_and_the_end_of_fit_have_the_slow_weights():
    plain, model = same_start(sequential(), sequential())
    slow = plain.get_weights()

    def average(batch, logs):
        fast = callback.model.get_weights()
        slow[:] = [0.9 * a + 0.1 * b for a, b in zip(slow, fast, strict=True)]

    callback = keras.callbacks.LambdaCallback(on_train_batch_end=average)
    plain.compile("sgd", LOGITS)
    plain.fit(X, LABELS, epochs=2, callbacks=[callback], **QUIET)
    plain.set_weights(slow)
    model = wrap(model, methods.HareAndTortoise(100, momentum=0.9))
    model.compile("sgd", LOGITS)
    history = model.fit(X, LABELS, epochs=2, validation_data=(X, LABELS), **QUIET).history
    assert_weights_close(model, plain)
    assert history["val_loss"][-1] == pytest.approx(float(LOGITS(LABELS, plain(X))), rel=1e-4)


def test_a_task_ends_only_when_a_trained_model_begins_a_new_fit():
    model = sequential()
    model.compile(keras.optimizers.SGD(0.0), LOGITS)
    model.get_layer("head").bias.assign([0.1, 0, 0])  # so it has trained
    start, scales = model.get_weights()[0], []
    model = wrap(model, methods.ShrinkAndPerturb(0.5, 0, every="task"))
    for options in ({}, {"initial_epoch": 1, "epochs": 2}, {}):
        model.fit(X, LABELS, **QUIET, **options)
        scales.append(np.mean(model.get_weights()[0] / start))
    assert scales == [0.5, 0.5, 0.25]


def test_unfreezing_keeps_the_anchors_and_restarts_what_cannot_be_kept():
    model = sequential()
    model.get_layer("hidden").trainable = False
    start = model.get_weights()
    model = wrap(model, regularizers.L2Init(0.5), methods.StreamingEWC(0))
    model.compile(keras.optimizers.SGD(0.5), LOGITS)
    model.train_on_batch(X, LABELS)
    model.get_layer("hidden").trainable = True
    with pytest.raises(ValueError, match="compile the model again"):
        model.train_on_batch(X, LABELS)
    model.compile(keras.optimizers.SGD(1.0), LOGITS)
    with pytest.warns(UserWarning, match="StreamingEWC starts anew"):
        model.train_on_batch(X, LABELS, sample_weight=np.zeros(len(X)))
    # At this rate and strength, the penalty alone leads back to the anchors in one step.
    for weight, anchor in zip(model.get_weights(), start, strict=True):
        np.testing.assert_allclose(weight, anchor, atol=1e-6)


@keras.saving.register_keras_serializable(package="tests")
class OwnLoss(Subclassed):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return 3 * super().compute_loss(x, y, y_pred, sample_weight)


@pytest.mark.slow
def test_a_subclassed_model_keeps_its_loss_and_its_optimizer(tmp_path):
    inner = subclassed(OwnLoss)
    plain = kp.regularizers.attach(subclassed(), regularizers.L2Init(0.1))
    inner.set_weights(plain.model.get_weights())
    plain.compile(keras.optimizers.SGD(0.01, momentum=0.9), "mse", loss_weights=[3])
    inner.compile(keras.optimizers.SGD(0.01, momentum=0.9), "mse")
    model = wrap(inner, regularizers.L2Init(0.1))
    for _ in range(2):
        plain.fit(X, TARGETS, **QUIET)
        model.fit(X, TARGETS, **QUIET)
        model = reloaded(model, tmp_path)
    assert_weights_close(model.model, plain.model)


def test_methods_see_unscaled_gradients_and_an_overflow_is_skipped():
    plain, model = same_start(sequential(), sequential())
    plain = wrap(plain, methods.UPGD(0, weight_decay=0.5))
    plain.compile("sgd", LOGITS)
    model = wrap(model, methods.UPGD(0, weight_decay=0.5))
    model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), 1024), LOGITS)
    model.train_on_batch(X * np.inf, LABELS)
    for each in (plain, model):
        each.train_on_batch(X, LABELS)
    assert float(model.optimizer.dynamic_scale.numpy()) == 512
    assert_weights_close(model, plain)


def test_the_plain_model_comes_back_and_shares_weight_files(tmp_path):
    plain = sequential()
    model = wrap(plain, methods.HareAndTortoise())
    model.compile("adam", LOGITS)
    assert kp.with_methods(model, []) is plain
    assert plain.optimizer is model.optimizer
    for source, target in ((model, sequential()), (sequential(), model)):
        source.save_weights(tmp_path / "a.weights.h5")
        target.load_weights(tmp_path / "a.weights.h5")
        assert_weights_close(source, target, 0)


def test_an_attached_penalty_stays_and_newer_state_is_refused(tmp_path, monkeypatch):
    model = wrap(regularizers.attach(sequential(), regularizers.L2Init(0.5)), methods.ZeroHead())
    model.get_layer("head").bias.assign([1.0, 3.0, 0.0])
    assert float(sum(reloaded(model, tmp_path).losses)) == 5
    monkeypatch.setitem(formats.VERSIONS, "method_state", 2)
    with pytest.raises(ValueError, match="format version 3"):
        keras.saving.load_model(tmp_path / "model.keras")


class OwnStep(Subclassed):
    def train_step(self, *args):
        return super().train_step(*args)


def frozen():
    model = sequential()
    model.trainable = False
    return model


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wrap(subclassed(), methods.ZeroHead()), "finds no trainable dense"),
        (lambda: wrap(subclassed(OwnStep), methods.UPGD()), "`train_step` of its own"),
        (lambda: wrap(Subclassed(), methods.UPGD()), "no weights yet"),
        (lambda: wrap(frozen(), methods.UPGD()), "no trainable weights"),
        (lambda: wrap(sequential(), "redo"), "Received: 'redo'"),
        (
            lambda: regularizers.attach(wrap(sequential(), methods.UPGD()), regularizers.L2Init()),
            "would drop its methods",
        ),
    ],
)
def test_what_cannot_be_done_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_sequential_models_layers_keep_their_indices(tmp_path):
    model = sequential()
    kp.with_methods(model, [kp.methods.ReDo()], verbose=False).save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    assert [layer.name for layer in loaded.layers] == [layer.name for layer in model.layers]
    for ours, theirs in zip(loaded.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    loaded.summary()


@pytest.mark.slow
def test_the_cap_spares_trained_weights_whenever_they_are_set():
    model = wrap(kp.zoo.resnet18(input_shape=(8, 8, 1), width=2), methods.WeightCap())
    trained = [10 * weight if weight.ndim > 1 else weight for weight in model.get_weights()]
    model.compile(keras.optimizers.SGD(0.0), "sparse_categorical_crossentropy")
    x, y = np.random.RandomState(0).rand(16, 8, 8, 1), np.arange(16) % 10
    model.fit(x, y, **QUIET)
    model.set_weights(trained)
    model.fit(x, y, **QUIET)
    for before, after in zip(trained, model.get_weights(), strict=True):
        if before.ndim > 1:
            np.testing.assert_allclose(after, before, rtol=1e-6)
    assert "stem" in model.touched_layers
    assert "head" not in model.touched_layers
