"""What `compile`, `fit`, `export` and `train` do with default settings."""

import pickle
import re

import keras
import numpy as np
import pytest
from drivers import cross_entropy, softmax
from helpers import QUICKEST_PLAN, assert_weights_close, numpy, run_python, small_mlp, small_stream
from keras import layers
from own_models import LABELS, LOGITS, TARGETS, Subclassed, X, sequential, subclassed

import keras_plastic as kp
from keras_plastic import methods

QUIET = {"batch_size": 16, "shuffle": False, "verbose": 0}


def wrap(model, *chosen):
    return kp.with_methods(model, chosen, verbose=False)


@pytest.mark.parametrize(
    "make",
    [
        small_mlp,
        lambda: pickle.loads(pickle.dumps(small_mlp())),
        lambda: small_mlp(head="cosine"),
        lambda: small_mlp(regularizer=kp.regularizers.L2Init()),
        lambda: wrap(small_mlp(), methods.ReDo()),
        lambda: kp.convert(small_mlp(), verbose=False),
        lambda: kp.add_classes(small_mlp(num_classes=2), 1),
    ],
    ids=[
        "zoo",
        "saved and loaded",
        "cosine",
        "regularized",
        "with methods",
        "converted",
        "widened",
    ],
)
def test_a_cross_entropy_by_name_gets_the_logits(make):
    model = make()
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    logits = numpy(model(X))
    wanted = cross_entropy(logits, LABELS)[0].mean(), np.mean(logits.argmax(1) == LABELS)
    assert model.evaluate(X, LABELS, verbose=0) == pytest.approx(wanted, abs=1e-5)


@pytest.mark.slow
def test_the_loss_keeps_its_settings_and_the_file_needs_only_keras(tmp_path):
    model, y = small_mlp(), np.eye(3)[LABELS]
    model.compile(loss=keras.losses.CategoricalCrossentropy(label_smoothing=0.3))
    model.optimizer.build(model.trainable_variables)  # or Keras warns as it loads the file
    model.save(tmp_path / "m.keras")
    wanted = -np.mean(np.sum((0.7 * y + 0.1) * np.log(softmax(numpy(model(X)))), axis=1))
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    assert loaded.evaluate(X, y, verbose=0) == pytest.approx(wanted, abs=1e-5)
    code = """
        import sys, keras
        model = keras.saving.load_model("m.keras")
        print("keras_plastic" in sys.modules, model.loss.get_config()["from_logits"])
    """
    assert run_python(code, cwd=tmp_path).split() == ["False", "True"]


def test_a_model_that_was_compiled_before_it_got_methods_gets_the_logits_too():
    model = sequential()
    model.compile("adam", "sparse_categorical_crossentropy")
    wanted = cross_entropy(numpy(model(X)), LABELS)[0].mean()
    found = wrap(model, methods.ReDo()).evaluate(X, LABELS, verbose=0)
    assert found == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(
    ("metric", "remedy"),
    [
        (keras.metrics.AUC, "from_logits=True"),
        (keras.metrics.TruePositives, "thresholds=0.0"),
        (lambda: keras.metrics.F1Score(threshold=0.5), "threshold=0.0"),
    ],
)
def test_a_metric_object_that_expects_probabilities_is_refused(metric, remedy):
    with pytest.raises(ValueError, match=re.escape(remedy)):
        small_mlp(num_classes=1).compile("adam", "binary_crossentropy", metrics=[metric()])


def test_one_logit_gets_binary_metrics_at_a_probability_of_one_half():
    model, y = small_mlp(num_classes=1), (LABELS == 0).astype("float32")
    model.compile("adam", "binary_crossentropy", metrics=["accuracy", "precision"])
    z = numpy(model(X))[:, 0]
    assert ((z > 0) != (z > 0.5)).any()
    wanted = np.mean(np.logaddexp(0, z) - y * z), np.mean((z > 0) == y), y[z > 0].mean()
    assert model.evaluate(X, y, verbose=0) == pytest.approx(wanted, abs=1e-5)


def test_probabilities_and_other_losses_are_compiled_as_given():
    ending_in_softmax = keras.Sequential([sequential(), layers.Softmax()])
    for model, loss in (
        (wrap(ending_in_softmax, methods.ReDo()), "sparse_categorical_crossentropy"),
        (small_mlp(), "mse"),
    ):
        model.compile("adam", loss)
        assert model.loss == loss


def test_the_cosine_head():
    model = small_mlp(head="cosine", activation="sin")
    kp.train(model, small_stream(), optimizer=keras.optimizers.SGD(0.5), plan=QUICKEST_PLAN)
    kernel, bias, head = model.get_weights()
    h = np.sin(X @ kernel + bias)
    cosines = h @ head / np.outer(np.linalg.norm(h, axis=1), np.linalg.norm(head, axis=0))
    np.testing.assert_allclose(numpy(model(X)), 10 * cosines, atol=1e-4)


@pytest.mark.parametrize(
    "loss",
    ["mse", {"head": "mae"}, keras.losses.CategoricalCrossentropy(True, label_smoothing=0.4)],
    ids=["by name", "by output", "smoothed"],
)
def test_train_uses_the_compiled_loss_as_fit_does(loss):
    stream, (trained, fitted) = small_stream(tasks=1), (small_mlp(), small_mlp())
    for model in (trained, fitted):
        model.compile(keras.optimizers.SGD(0.2), loss)
    kp.train(trained, stream, plan=QUICKEST_PLAN)
    x, y = map(np.concatenate, zip(*stream[0].batches(), strict=True))
    fitted.fit(x, np.eye(3)[y], **QUIET | {"batch_size": 8})
    assert_weights_close(trained, fitted)


class OwnLoss(Subclassed):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return 3 * super().compute_loss(x, y, y_pred, sample_weight)


def test_what_would_be_dropped_is_refused():
    data = kp.data.from_arrays(X, TARGETS, regression=True)
    stream = kp.streams.stationary(data, steps_per_task=1, batch_size=8)
    with pytest.raises(ValueError, match="its own `compute_loss`.*`loss=`"):
        kp.train(subclassed(OwnLoss), stream)
    assert kp.train(subclassed(OwnLoss), stream, loss="mae", plan="eager").tasks[0]["step"] == 1
    with pytest.raises(ValueError, match="its own compute_loss, which `attach` would drop"):
        kp.regularizers.attach(subclassed(OwnLoss), kp.regularizers.L2Init())
    with pytest.raises(ValueError, match="methods=model.methods"):
        kp.train(wrap(small_mlp(), methods.ReDo()), small_stream())


def test_a_model_with_methods_keeps_its_own_metrics_and_predictions():
    class Own(Subclassed):
        def __init__(self):
            super().__init__()
            self.largest = keras.metrics.Mean(name="largest")

        def compute_metrics(self, x, y, y_pred, sample_weight=None):
            self.largest.update_state(keras.ops.max(y))
            return super().compute_metrics(x, y, y_pred, sample_weight)

        def predict_step(self, *state, **more):
            found = super().predict_step(*state, **more)
            return (found[0] + 7, found[1]) if isinstance(found, tuple) else found + 7

        def test_step(self, *state):
            return super().test_step(*state)

    model = wrap(subclassed(Own), methods.WeightClipping())
    model.compile("sgd", "mse", metrics=["mae"])
    logs = model.fit(X, TARGETS, batch_size=64, verbose=0).history
    assert logs.keys() == {"loss", "mae", "largest"}
    assert logs["largest"] == pytest.approx([TARGETS.max()])
    np.testing.assert_allclose(model.predict(X, verbose=0), numpy(model(X)) + 7, atol=1e-5)
    with pytest.raises(ValueError, match="`test_step` of its own"):
        model.evaluate(X, TARGETS)


@pytest.mark.slow
def test_no_export_holds_the_memory_but_the_keras_file_does(tmp_path):
    class Exports(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            self.model.export(tmp_path / "during", verbose=False)

    def rows_in(path):
        files = [file for file in [path, *path.rglob("*")] if file.is_file()]
        content = b"".join(file.read_bytes() for file in files)
        return sum(row.tobytes() in content for row in X)

    model = wrap(sequential(), methods.Replay())
    model.compile("adam", LOGITS)
    model.fit(X, LABELS, callbacks=[Exports()], **QUIET)
    model.export(tmp_path / "after", verbose=False)
    archive = keras.export.ExportArchive()
    archive.track_and_add_endpoint("serve", model, [keras.InputSpec("float32", (None, 6))])
    archive.write_out(str(tmp_path / "archive"), verbose=False)
    model.save(tmp_path / "m.keras")
    held = [rows_in(tmp_path / name) for name in ("during", "after", "archive", "m.keras")]
    assert held == [0, 0, 0, len(X)]
    model.fit(X, LABELS, **QUIET)
    assert int(model.methods[0]._memory.seen) == 2 * len(X)


class Cut(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2:
            raise InterruptedError


@pytest.mark.slow
@pytest.mark.parametrize("use_ema", [False, True])
@pytest.mark.parametrize(
    "make",
    [lambda: methods.HareAndTortoise(50, momentum=0.9), methods.EWC, lambda: methods.ICaRL(9)],
    ids=["HareAndTortoise", "EWC", "ICaRL"],
)
def test_a_fit_resumes_exactly_from_a_backup_or_an_initial_epoch(make, use_ema, tmp_path):
    def new():
        model = wrap(small_mlp(), make())
        model.compile(keras.optimizers.Adam(0.01, use_ema=use_ema), LOGITS)
        return model

    def state(model):
        return [*model.get_weights(), *(v.numpy() for v in model.methods[0].variables)]

    unbroken = new()
    unbroken.fit(X, LABELS, epochs=4, **QUIET)
    backup = [keras.callbacks.BackupAndRestore(tmp_path / "backup")]
    with pytest.raises(InterruptedError):
        new().fit(X, LABELS, epochs=4, callbacks=[*backup, Cut()], **QUIET)
    restored = new()
    restored.fit(X, LABELS, epochs=4, callbacks=backup, **QUIET)
    resumed = [restored]
    if not use_ema:  # Keras itself ends a fit on the average
        first = new()
        first.fit(X, LABELS, epochs=2, **QUIET)
        first.save(tmp_path / "half.keras")
        resumed.append(keras.saving.load_model(tmp_path / "half.keras"))
        resumed[-1].fit(X, LABELS, epochs=4, initial_epoch=2, **QUIET)
    for model in resumed:
        for found, wanted in zip(state(model), state(unbroken), strict=True):
            np.testing.assert_array_equal(found, wanted)


def test_a_copy_from_the_middle_of_an_epoch_keeps_the_slow_weights(tmp_path):
    model = wrap(small_mlp(), methods.HareAndTortoise(50, momentum=0.9))
    model.compile(keras.optimizers.SGD(0.5), LOGITS)
    saver = keras.callbacks.ModelCheckpoint(tmp_path / "m.keras", save_freq=3)
    model.fit(X, LABELS, callbacks=[saver], **QUIET)
    copy = keras.saving.load_model(tmp_path / "m.keras")
    copy.fit(X[48:], LABELS[48:], **QUIET)
    assert_weights_close(copy, model, 1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("kind", [methods.EWC, methods.SI])
def test_what_protects_a_weight_outlasts_its_being_frozen(kind, tmp_path):
    def importances(model):
        method = model.methods[0]
        held = method._fisher if kind is methods.EWC else [s.importance for s in method._synapses]
        return [variable.numpy() for variable in held]

    model = wrap(sequential(), kind())
    model.compile(keras.optimizers.SGD(0.1), LOGITS)
    model.fit(X, LABELS, **QUIET)
    model.end_task(X, LABELS)
    before = importances(model)
    assert min(values.max() for values in before) > 0
    for trainable, wanted in ((False, before[2:]), (True, before)):
        model.get_layer("hidden").trainable = trainable
        model.compile(keras.optimizers.SGD(0.0), LOGITS)
        model.train_on_batch(X, LABELS)
        model.save(tmp_path / "m.keras")
        model = keras.saving.load_model(tmp_path / "m.keras")
        for found, values in zip(importances(model), wanted, strict=True):
            np.testing.assert_array_equal(found, values)


def test_dash_in_a_loop_of_ones_own_needs_the_next_task():
    by_fit, by_hand = (wrap(small_mlp(), methods.DASH(0.05)) for _ in range(2))
    for model in (by_fit, by_hand):
        model.compile(keras.optimizers.SGD(0.0), LOGITS)
        model.fit(X, LABELS, **QUIET)
    by_fit.fit(X, 2 - LABELS, **QUIET)
    with pytest.raises(ValueError, match="DASH reads the next task's data"):
        by_hand.end_task(X, LABELS)
    by_hand.end_task(next_task=(X, 2 - LABELS))
    assert_weights_close(by_hand, by_fit, 1e-6)
    assert not np.allclose(by_hand.get_weights()[0], small_mlp().get_weights()[0])


def test_a_lora_layer_is_not_said_to_be_left_alone(capsys):
    model = sequential()
    model.get_layer("hidden").enable_lora(2)
    model.get_layer("head").trainable = False
    kp.with_methods(model, [kp.regularizers.L2Init()])
    assert capsys.readouterr().out == "L2Init acts on hidden.\nFrozen, and left alone: head.\n"


@pytest.mark.tensorflow
@pytest.mark.parametrize("driver", ["fit", "train"])
@pytest.mark.parametrize("channels", [3, 7])
def test_a_narrow_strided_convolution_of_one_pixel_gets_its_true_gradient(driver, channels):
    """With oneDNN on, as it is here, TensorFlow's own is wrong."""
    random = np.random.default_rng(0)
    x = random.normal(size=(8, 9, 9, channels)).astype("float32")
    y = random.normal(size=(8, 4)).astype("float32")
    convolution = layers.Conv2D(4, 1, 2, use_bias=False, kernel_initializer="zeros")
    pooling = layers.GlobalAveragePooling2D()
    model = keras.Sequential([keras.Input(x.shape[1:]), convolution, pooling])
    model.compile(keras.optimizers.SGD(1.0), "mse", jit_compile=False)
    if driver == "fit":
        wrap(model, methods.Method()).train_on_batch(x, y)
    else:
        data = kp.data.from_arrays(x, y, regression=True, validation=0)
        assert kp.train(model, kp.streams.stationary(data, batch_size=8)).plan == "graph"
    wanted = x[:, ::2, ::2].mean(axis=(1, 2)).T @ y * 2 / y.size
    np.testing.assert_allclose(convolution.kernel.numpy()[0, 0], wanted, atol=1e-6)
