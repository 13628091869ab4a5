"""Every method, crossed with the options of Keras's optimizers, layers, callbacks and `fit`."""

import contextlib
import functools

import keras
import numpy as np
import pytest
from helpers import numpy
from keras import callbacks, layers, optimizers
from own_models import LABELS, LOGITS, X

import keras_plastic as kp
from keras_plastic import methods, regularizers

JAX = keras.backend.backend() == "jax"
# Several methods share a column, since a run each would take half an hour.
COLUMNS = {
    "resets": [
        *(methods.ContinualBackprop(0.2, maturity=1), methods.EWC(1, examples=16), methods.FIRE()),
        *(methods.Replay(8), regularizers.L2Init(0.1), regularizers.Spectral(0.01)),
    ],
    "clipping": [
        *(
            methods.ReDo(0.9, period=2, examples=1),
            methods.SI(),
            methods.DarkReplay(8),
            methods.DASH(),
        ),
        *(methods.WeightClipping(0.5), methods.ResetOptimizer(), regularizers.Parseval(0.01)),
        methods.WeightCap(0.5),
    ],
    "slow weights": [
        *(methods.LwF(), methods.AGEM(8), methods.ShrinkAndPerturb(0.9, 0.1)),
        *(methods.NormalizeAndProject(), methods.StreamingEWC(5), regularizers.Wasserstein(0.1)),
        *(methods.CChain(), methods.HareAndTortoise(2, momentum=0.5)),
    ],
    "class means": [
        *(methods.ICaRL(9), methods.SelectiveReinitialization(0.5, period=2), methods.UPGD()),
        methods.SelfNormalizedResets(0.9, patience=1),
    ],
    # On so few examples TRAC's scale ends at 0. Which units are reset still depends on its course.
    "scaled": [methods.TRAC(0.05), methods.ReDo(0.9, period=2, examples=1)],
    "controls": [methods.ERACE(8), methods.FreshNetwork(), methods.ZeroHead()],
}
METHODS = {type(method).__name__: method for column in COLUMNS.values() for method in column}
TASKS = [(X[:16], LABELS[:16]), (X[16:32], LABELS[16:32])]
RATE = 0.05


def sgd(**options):
    return optimizers.SGD(**{"learning_rate": RATE, "momentum": 0.5} | options)


def build(name, optimizer=None, first=None, prepare=None, shape=(None, 6), **compiling):
    keras.utils.set_random_seed(0)
    first = first or layers.Dense(6, "tanh")
    hidden = [layers.Dense(8), layers.LayerNormalization(), layers.ReLU(), layers.Dense(3)]
    model = keras.Sequential([keras.Input(batch_shape=shape), first, *hidden])
    if prepare:
        prepare(first)
    chosen = keras.saving.serialize_keras_object(COLUMNS.get(name) or [METHODS[name]])
    model = kp.with_methods(model, keras.saving.deserialize_keras_object(chosen), verbose=False)
    compiling = {"run_eagerly": not JAX, "jit_compile": JAX} | compiling
    model.compile(optimizer or sgd(), LOGITS, metrics=["accuracy"], **compiling)
    return model


def fit(model, task, **options):
    given = dict(zip("xy", task, strict=True), batch_size=8, epochs=2, shuffle=False, verbose=0)
    return model.fit(**given | options).history


def trained(model, **options):
    """(the weights, the last logs) after both tasks."""
    logs = [fit(model, task, **options) for task in TASKS][-1]
    return np.concatenate([w.ravel() for w in model.get_weights()]), logs


@functools.cache
def plainly(name):
    return trained(build(name))


def same(name, model, *, logs=False, **options):
    weights, history = trained(model, **options)
    np.testing.assert_allclose(weights, plainly(name)[0], atol=2e-4)
    for key in ("loss", "accuracy") * logs:
        assert history[key] == pytest.approx(plainly(name)[1][key], abs=1e-3)


def learns(name, model, **options):
    before = model.get_weights()[-2]
    assert np.isfinite(trained(model, **options)[0]).all()
    assert not np.allclose(before, model.get_weights()[-2])


def same_with(**options):
    """An option of the optimizer that is set so as to change nothing."""
    return lambda name: same(name, build(name, sgd(**options)))


def after_two_tasks(name, model):
    weights = np.concatenate([w.ravel() for w in model.get_weights()])
    np.testing.assert_allclose(weights, plainly(name)[0], atol=2e-4)


def moving_average(name):
    swap = callbacks.SwapEMAWeights(swap_on_epoch=True)
    optimizer = sgd(use_ema=True, ema_momentum=0.0, ema_overwrite_frequency=1)
    same(name, build(name, optimizer), validation_data=TASKS[0], callbacks=[swap])


def accumulation(name):
    model = build(name, sgd(gradient_accumulation_steps=2))
    model.train_on_batch(X[:8], LABELS[:8])
    before = model.get_weights()
    for _ in range(2):
        model.train_on_batch(X[:8], LABELS[:8])
        before, earlier = model.get_weights(), before
    for old, new in zip(earlier, before, strict=True):  # the third batch makes no update
        np.testing.assert_array_equal(old, new)
    learns(name, model)


def rate_between_fits(name):
    model = build(name)
    fit(model, TASKS[0])
    model.optimizer.learning_rate = 1e-4
    fit(model, TASKS[1], callbacks=[callbacks.ReduceLROnPlateau("loss")])
    assert numpy(model.optimizer.learning_rate) == pytest.approx(1e-4)


def constraint(name):
    first = layers.Dense(6, "tanh", kernel_constraint=keras.constraints.NonNeg())
    learns(name, build(name, sgd(use_ema=True), first, lambda a: a.kernel.assign(abs(a.kernel))))
    assert numpy(first.kernel).min() >= 0


def kept(name, prepare):
    first = layers.Dense(6, "tanh")
    model = build(name, first=first, prepare=prepare)
    frozen = [(weight, numpy(weight)) for weight in first.non_trainable_weights]
    learns(name, model)
    assert frozen
    for weight, value in frozen:
        np.testing.assert_array_equal(numpy(weight), value)


def half_precision(name):
    keras.config.set_dtype_policy("mixed_float16")
    noisy = [layers.Dense(6, kernel_regularizer="l2"), layers.BatchNormalization()]
    first = keras.Sequential([*noisy, layers.Dropout(0.1)])
    learns(name, build(name, optimizers.LossScaleOptimizer(sgd(), 8.0), first))


def stateful(name):
    first = layers.SimpleRNN(6, stateful=True)
    model = build(name, first=first, shape=(8, 1, 6))
    states = numpy(first.states[0])
    expected = numpy(first.cell(X[:8], [states])[0])
    fit(model, (X[:8, None], LABELS[:8]), epochs=1)
    np.testing.assert_allclose(numpy(first.states[0]), expected, atol=1e-5)
    fit(model, (X[:8, None], LABELS[:8]), epochs=1)


def looking(name):
    watchers = [kp.callbacks.Monitor(X), callbacks.ModelCheckpoint("m.keras")]
    watchers += [callbacks.EarlyStopping(), callbacks.CSVLogger("log"), callbacks.TerminateOnNaN()]
    same(name, build(name), logs=True, validation_data=TASKS[0], callbacks=watchers)


def restored_weights(name):
    model, seen = build(name), []
    note = callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(model.get_weights()[0]))
    first_is_best = callbacks.EarlyStopping("rank", mode="min", restore_best_weights=True)
    rank = callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(rank=epoch))
    fit(model, TASKS[0], callbacks=[note, rank, first_is_best])
    np.testing.assert_array_equal(model.get_weights()[0], seen[0])
    with model.evaluated():
        np.testing.assert_array_equal(model.get_weights()[0], seen[0])


def backup(name):
    def crash(epoch, logs):
        if epoch == 1:
            raise KeyboardInterrupt

    model = build(name)
    fit(model, TASKS[0])
    stop = callbacks.LambdaCallback(on_epoch_begin=crash)
    with contextlib.suppress(KeyboardInterrupt):
        fit(model, TASKS[1], callbacks=[callbacks.BackupAndRestore("backup"), stop])
    model = build(name)
    fit(model, TASKS[1], callbacks=[callbacks.BackupAndRestore("backup")])
    after_two_tasks(name, model)


def in_parts(name):
    model = build(name)
    for task in TASKS:
        for epoch in range(2):
            fit(model, task, initial_epoch=epoch, epochs=epoch + 1)
            model.save_weights("m.weights.h5")
            model = build(name)
            model.optimizer.build(model.trainable_variables)
            model.load_weights("m.weights.h5")
    after_two_tasks(name, model)


class Batches(keras.utils.PyDataset):
    def __init__(self, task):
        super().__init__()
        self.task = task

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return *(part[8 * index : 8 * index + 8] for part in self.task), np.ones(8, "float32")


def weighted_batches(name):
    model = build(name)
    for task in TASKS:
        fit(model, (Batches(task), None), batch_size=None)
    after_two_tasks(name, model)


def own_loop(name):
    model = build(name)
    update = kp.compile_step(model, plan="eager")
    for x, y in TASKS:
        if model.method_steps:
            update.end_task(*TASKS[0], next_task=(x, y))
        for rows in [slice(8), slice(8, 16)] * 2:
            update(x[rows], y[rows])
    if name == "class means":  # as `fit` leaves it
        model.end_task(*TASKS[1])
    with update.evaluated():
        after_two_tasks(name, model)


def mirrored(name):
    import tensorflow as tf

    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        model = build(name, run_eagerly=False)
    same(name, model, logs=True)
    fit(model, (X[:9], LABELS[:9]), epochs=1)  # which leaves a replica without an example
    for weight in model.weights:
        np.testing.assert_array_equal(*(copy.numpy() for copy in weight.value.values))
        assert np.isfinite(numpy(weight)).all()


OPTIONS = {
    "clipnorm, weight_decay": same_with(global_clipnorm=1e9, weight_decay=1e-9),
    "loss_scale_factor": same_with(loss_scale_factor=64.0),
    "schedule": same_with(learning_rate=optimizers.schedules.ExponentialDecay(RATE, 1, 1.0)),
    "use_ema": moving_average,
    "gradient_accumulation_steps": accumulation,
    "rate between fits": rate_between_fits,
    "Adafactor": lambda name: learns(name, build(name, optimizers.Adafactor(0.01))),
    "constraint": constraint,
    "frozen": lambda name: kept(name, lambda layer: setattr(layer, "trainable", False)),
    "LoRA": lambda name: kept(name, lambda layer: layer.enable_lora(2)),
    "float16, batch norm, dropout": half_precision,
    "validation and callbacks that look": looking,
    "restore_best_weights": restored_weights,
    "BackupAndRestore": backup,
    "initial_epoch, load_weights": in_parts,
    "PyDataset, sample_weight": weighted_batches,
    "class_weight": lambda name: same(name, build(name), class_weight={0: 1.0}),
    "own loop": own_loop,
    "steps_per_execution": lambda name: same(
        name, build(name, run_eagerly=False, steps_per_execution=2)
    ),
    "MirroredStrategy": mirrored,
}
ANOTHER_PASS = "AGEM", "DarkReplay", "ERACE", "Replay", "EWC", "ICaRL", "LwF", "DASH", "CChain"
"""These are refused beside a stateful layer."""
ON_JAX = "use_ema", "restore_best_weights", "BackupAndRestore", "own loop"


def cell(option, name):
    marks = [pytest.mark.slow] * ((option, name) != ("use_ema", "slow weights"))
    marks += [pytest.mark.tensorflow] * (option not in ON_JAX or name != "slow weights")
    return pytest.param(option, name, marks=marks)


@pytest.mark.parametrize(("option", "name"), [cell(o, name) for name in COLUMNS for o in OPTIONS])
def test_the_option_works_with_the_methods(option, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    OPTIONS[option](name)


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.parametrize("name", METHODS)
def test_a_stateful_layer_works_or_is_refused_by_name(name):
    refusal = pytest.raises(ValueError, match=f"{name} .* stateful")
    with refusal if name in ANOTHER_PASS else contextlib.nullcontext():
        stateful(name)


def test_every_method_has_a_column():
    others = {"Method", "Setup", "Step", "TaskData", "UnitReset", "attach", "Joint"}
    assert {*methods.__all__, *regularizers.__all__} - others == set(METHODS)
