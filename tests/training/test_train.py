import io
import sys

import keras
import numpy as np
import pytest
from helpers import assert_weights_close, blobs, numpy, small_mlp, small_stream
from keras import layers, ops

import keras_plastic as kp
from keras_plastic.streams.internal import TaskExamples

FROM_LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def train(model, stream, **options):
    return kp.train(model, stream, verbose=False, **options)


def fit(model, stream, optimizer, loss=FROM_LOGITS, encode=lambda y: y):
    """`model.fit`, in one go, on the batches of every task."""
    batches = [batch for task in stream for batch in task.batches()]
    x, y = (np.concatenate(part) for part in zip(*batches, strict=True))
    model.compile(optimizer, loss, metrics=["accuracy"])
    return model.fit(x, encode(y), batch_size=stream.batch_size, shuffle=False, verbose=0).history


def convnet():
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [
            keras.Input((5, 5, 1)),
            layers.Conv2D(2, 3, use_bias=False, activity_regularizer="l2"),
            layers.BatchNormalization(),
            kp.layers.DeepFourier(),
            layers.Flatten(),
            layers.Dropout(0.3),
            layers.Dense(3),
        ]
    )


@pytest.mark.parametrize(
    "options",
    [
        {"steps_per_call": 3},
        {"plan": "xla_step"},
        {"plan": "eager"},
        pytest.param({"plan": "graph"}, marks=pytest.mark.tensorflow),
    ],
)
def test_matches_fit_on_the_same_batches_with_one_optimizer_throughout(options):
    ours, theirs = (small_mlp(activation="fourier") for _ in range(2))
    result = train(ours, small_stream(), optimizer=keras.optimizers.Adam(0.01), **options)
    history = fit(theirs, small_stream(), keras.optimizers.Adam(0.01))
    assert_weights_close(ours, theirs)
    for key in ("loss", "accuracy"):
        online = np.mean([task[f"online_{key}"] for task in result.tasks])
        assert online == pytest.approx(history[key][0], rel=1e-5)


def test_matches_fit_with_batch_norm_dropout_penalties_and_a_schedule():
    def optimizer():
        rate = keras.optimizers.schedules.CosineDecay(0.1, 10)
        return keras.optimizers.SGD(rate, 0.9, weight_decay=0.1, global_clipnorm=1, use_ema=True)

    stream = small_stream(blobs(shape=(5, 5, 1)))
    ours, theirs = (
        kp.regularizers.attach(convnet(), kp.regularizers.Spectral(0.1)) for _ in range(2)
    )
    result = train(ours, stream, optimizer=optimizer(), eval_every=2)
    fit(theirs, stream, optimizer())
    assert_weights_close(ours, theirs)
    assert result.plan == {"tensorflow": "graph", "jax": "xla_step"}[keras.backend.backend()]


@pytest.mark.parametrize(
    "loss",
    ["mse", keras.losses.CategoricalCrossentropy(True, label_smoothing=0.2, reduction="sum")],
)
def test_other_losses_match_fit(loss):
    ours, theirs = small_mlp(), small_mlp()
    train(ours, small_stream(), optimizer="sgd", loss=loss)
    fit(theirs, small_stream(), "sgd", loss, lambda y: np.eye(3)[y])
    assert_weights_close(ours, theirs)


def test_a_final_softmax_trains_like_logits():
    logits, inner = small_mlp(), small_mlp()
    train(logits, small_stream(), optimizer="sgd")
    train(keras.Sequential([inner, layers.Softmax()]), small_stream(), optimizer="sgd")
    assert_weights_close(logits, inner)


@pytest.mark.parametrize("fused", [True, False])
def test_a_class_that_a_softmax_has_ruled_out_is_still_learned(fused):
    bias = keras.initializers.Constant([0, 0, -120])
    head = layers.Dense(3, "softmax" if fused else None, bias_initializer=bias)
    model = keras.Sequential([keras.Input((6,)), head, *[layers.Softmax()] * (not fused)])
    stream = small_stream(tasks=1, steps_per_task=300)
    assert (
        train(model, stream, optimizer=keras.optimizers.Adam(0.3)).tasks[0]["test_accuracy"] > 0.9
    )
    assert numpy(model(np.ones((1, 6)))).sum() == pytest.approx(1)


def test_the_default_loss_refuses_several_sigmoids():
    inputs = keras.Input((6,))
    with pytest.raises(ValueError, match="ends in a sigmoid"):
        train(keras.Model(inputs, layers.Dense(3, "sigmoid")(inputs)), small_stream())


def test_float16_gradients_that_are_never_finite_stop_the_run():
    keras.config.set_dtype_policy("mixed_float16")
    root = layers.Lambda(lambda x: ops.where(x > 0, ops.sqrt(x), 0.0))
    with pytest.raises(kp.DivergedError, match="step 30"):
        train(keras.Sequential([layers.Dense(3), root]), small_stream(steps_per_task=20))


def test_accuracy_matches_a_count_by_hand():
    data = blobs(333, classes=7)
    stream = kp.streams.class_incremental(data, classes_per_task=3, steps_per_task=20, batch_size=8)
    for tasks in (1, 3):
        result = train(
            small_mlp(num_classes=7), stream[:tasks], optimizer=keras.optimizers.Adam(0.02)
        )
        row = result.tasks[-1]
        for prefix, split in (("train", data.train), ("val", data.validation), ("test", data.test)):
            x, y = split.arrays()
            logits = numpy(result.model(x))
            right, seen = logits.argmax(-1) == y, np.isin(y, stream[tasks - 1].classes)
            losses = np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(y)), y]
            assert row[f"{prefix}_accuracy"] == right[seen].mean()
            assert row[f"{prefix}_loss"] == pytest.approx(losses[seen].mean(), rel=1e-4)
            assert prefix == "train" or row[f"{prefix}_accuracy_all"] == right.mean()


def test_evaluating_more_often_changes_nothing():
    plain, watched = (
        train(small_mlp(normalization="batch"), small_stream(), eval_every=n) for n in (None, 4)
    )
    assert [(row["task"], row["step"]) for row in watched.history] == [
        *((0, 4), (0, 5), (1, 8), (1, 10))
    ]
    assert_weights_close(plain.model, watched.model, 0)
    for first, second in zip(plain.tasks, watched.tasks, strict=True):
        assert first == pytest.approx(second)


def test_empty_splits_give_none():
    data = kp.data.from_arrays(*blobs().train.arrays(), validation=0)
    row = train(small_mlp(), small_stream(data)).tasks[0]
    assert (row["val_accuracy"], row["test_loss"]) == (None, None)


def test_a_factory_is_seeded():
    def kernel(seed):
        result = train(lambda: keras.Sequential([layers.Dense(3)]), small_stream(), seed=seed)
        return result.model.get_weights()[0]

    first = kernel(0)
    np.testing.assert_array_equal(first, kernel(0))
    assert not np.allclose(first, kernel(1), atol=0.05)


def test_integer_inputs_and_embeddings():
    tokens = np.arange(60)[:, None] % 3 + np.zeros(2, int)
    model = keras.Sequential([layers.Embedding(3, 4), layers.Flatten(), layers.Dense(3)])
    stream = small_stream(kp.data.from_arrays(tokens, tokens[:, 0]), steps_per_task=20)
    assert (
        train(model, stream, optimizer=keras.optimizers.Adam(0.05)).tasks[-1]["val_accuracy"] == 1
    )


class Watch(kp.methods.Method):
    def build(self, setup):
        self.updates, self.largest = self.state(0.0), self.state(0.0)

    def gradients(self, gradients, step):
        self.updates.assign_add(1.0)
        self.largest.assign(ops.maximum(self.largest, ops.max(ops.abs(gradients[0]))))
        return gradients


def test_float16_gradients_that_would_underflow_are_scaled():
    def tiny(labels, logits):
        return 1e-8 * keras.losses.sparse_categorical_crossentropy(labels, logits, True)

    def change():
        model = small_mlp()
        before = model.get_weights()[0]
        train(model, small_stream(), loss=tiny, optimizer=keras.optimizers.SGD(1e6))
        return model.get_weights()[0] - before

    exact = change()
    keras.config.set_dtype_policy("mixed_float16")
    np.testing.assert_allclose(change(), exact, atol=0.02 * np.abs(exact).max())


def test_overflowing_steps_are_skipped_and_methods_see_true_gradients():
    keras.config.set_dtype_policy("mixed_float16")
    watch = Watch()
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), initial_scale=2.0**24)
    train(small_mlp(), small_stream(steps_per_task=10), optimizer=optimizer, methods=[watch])
    assert 5 < float(watch.updates) == int(optimizer.iterations) < 20
    assert 0.01 < float(watch.largest) < 10


def test_bfloat16_learns(monkeypatch):
    monkeypatch.setattr("keras_plastic._base.hardware.processor", lambda: {"flags": "amx_bf16"})
    keras.config.set_dtype_policy("mixed_bfloat16")
    model, stream = small_mlp(activation="fourier"), small_stream(steps_per_task=60)
    result = train(model, stream, optimizer=keras.optimizers.Adam(0.02))
    assert result.tasks[-1]["test_accuracy"] > 0.8


class Poison(kp.methods.Method):
    def build(self, setup):
        self.bias = setup.parameters[-1].variable

    def after_step(self, step):
        self.bias.assign(self.bias + ops.where(ops.equal(step.index, 6), np.nan, 0.0))


@pytest.mark.parametrize(("steps", "task", "step"), [(5, 1, 8), (7, 0, 7)])
def test_a_non_finite_loss_names_task_and_step(steps, task, step):
    with pytest.raises(kp.DivergedError, match=f"step {step} .* task {task + 1}") as caught:
        train(small_mlp(), small_stream(tasks=9, steps_per_task=steps), methods=[Poison()])
    assert (caught.value.task, caught.value.step) == (task, step)


def used_optimizer():
    optimizer = keras.optimizers.Adam()
    optimizer.build(small_mlp().trainable_variables)
    return optimizer


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({"num_classes": 2}, {}, "2 outputs, but the data has labels up to 2"),
        ({"input_shape": (7,)}, {}, r"\(7,\), but the data has the shape \(6,\)"),
        ({}, {"eval_every": 0}, "eval_every=0"),
        ({}, {"plan": "xla-loop"}, "Did you mean 'xla_loop'"),
        ({}, {"plan": "eager", "steps_per_call": 4}, "steps_per_call=4"),
        ({}, {"optimizer": "adm"}, "Did you mean 'adam'"),
        ({}, {"optimizer": used_optimizer}, "built for other weights"),
        ({}, {"loss": "hinje"}, "Did you mean 'hinge'"),
        ({}, {"loss": "sparse_categorical_crossentropy"}, "outputs logits"),
    ],
)
def test_bad_input_is_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        train(small_mlp(**model), small_stream(), **options)


def test_an_error_in_the_data_pipeline_arrives_as_it_is(monkeypatch):
    def fail(*_, **__):
        raise OSError("the disk is gone")

    monkeypatch.setattr(TaskExamples, "block", fail)
    with pytest.raises(OSError, match=r"^the disk is gone$"):
        train(small_mlp(), small_stream())


def test_plain_lines_without_a_terminal(capsys):
    kp.train(small_mlp(), small_stream())
    plan, *lines = capsys.readouterr().out.splitlines()
    assert plan.startswith("Plan: xla_loop, up to 5 steps per call")
    assert [line.split("  ")[:2] for line in lines] == [
        ["task 1/2", "step 5"],
        ["task 2/2", "step 10"],
    ]


def test_a_bar_on_a_terminal(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setenv("TERM", "xterm")
    kp.train(small_mlp(), small_stream())
    assert "10/10" in terminal.getvalue()


def test_a_narrow_strided_pointwise_convolution_gets_the_right_gradient():
    conv = layers.Conv2D(4, 1, 2, use_bias=False)
    model = keras.Sequential([keras.Input((8, 8, 4)), conv, layers.GlobalAveragePooling2D()])
    stream = small_stream(blobs(shape=(8, 8, 4)), tasks=1, steps_per_task=1, batch_size=16)
    before = conv.kernel.numpy()[0, 0]
    train(model, stream, optimizer=keras.optimizers.SGD(1.0))
    ((x, y),) = stream[0].batches()
    features = x[:, ::2, ::2].mean((1, 2))
    odds = np.exp(features @ before)
    gradient = features.T @ (odds / odds.sum(1, keepdims=True) - np.eye(4)[y]) / 16
    np.testing.assert_allclose(before - conv.kernel.numpy()[0, 0], gradient, atol=1e-5)


def test_images_are_not_rounded_to_black_for_an_integer_input():
    data = kp.data.from_arrays(np.full((4, 2, 2), 200, "uint8"), [0, 1, 0, 1])
    stack = [layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(2)]
    model = keras.Sequential([keras.Input((2, 2, 1), dtype="uint8"), *stack])
    with pytest.raises(ValueError, match="round them to black"):
        kp.train(model, kp.streams.stationary(data), plan="eager")
