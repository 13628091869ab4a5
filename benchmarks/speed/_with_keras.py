"""The contenders that run on Keras: `kp.train`, `model.fit`, and the search's trials."""

import contextlib
import functools
import io
import math
from typing import Any

import keras
import numpy as np
from _workloads import Clock, Measurement, Workload, held_out, initial_kernel, product_rate

import keras_plastic as kp

_METHODS: dict[str, Any] = {
    "continual_backprop": lambda: kp.methods.ContinualBackprop(1e-4),
    "der": kp.methods.DarkReplay,
    "spectral": kp.regularizers.Spectral,
    "redo": kp.methods.ReDo,
    "l2_init": kp.regularizers.L2Init,
}


def _model(work: Workload, seed: int) -> keras.Model:
    keras.config.set_dtype_policy(work.precision)
    depth = {"depth": work.depth} if work.model == "mlp" else {}
    model = getattr(kp.zoo, work.model)(width=work.width, activation=work.activation, **depth)
    for layer in model.layers:
        if hasattr(layer, "kernel"):
            layer.kernel.assign(initial_kernel(layer.name, tuple(layer.kernel.shape), seed))
    return model


def _optimizer(work: Workload) -> keras.Optimizer:
    return {"sgd": keras.optimizers.SGD, "adam": keras.optimizers.Adam}[work.optimizer](work.rate)


def _step_flops(model: keras.Model, batch: int) -> int:
    """Counts three products a layer, but two in the first, whose input needs no gradient."""
    layers = [layer for layer in model.layers if hasattr(layer, "kernel")]
    each = [math.prod((*layer.kernel.shape, *layer.output.shape[1:-1])) for layer in layers]
    return 2 * batch * (3 * sum(each) - each[0])


class _Lines(io.StringIO):
    """Ends a round whenever `train` reports an evaluation."""

    def __init__(self) -> None:
        super().__init__()
        self.clock = Clock()

    def write(self, text: str) -> int:
        if "accuracy:" in text:
            self.clock.mark()
        return len(text)


def _stream(work: Workload, data: kp.data.Dataset, seed: int) -> kp.streams.Stream:
    shared: dict[str, Any] = {"batch_size": work.batch, "seed": seed}
    if work.method == "der":
        return kp.streams.split_classes(
            data, class_order="sorted", steps_per_task=work.steps, **shared
        )
    if work.model == "mlp":
        return kp.streams.permuted_pixels(
            data, tasks=work.rounds, steps_per_task=work.steps, **shared
        )
    return kp.streams.stationary(data, steps_per_task=work.rounds * work.steps, **shared)


def _dataset(work: Workload) -> kp.data.Dataset:
    return kp.data.from_arrays(*work.data(), class_names=list("0123456789"), validation=0)


def _online_loss(results: list[kp.Result]) -> float:
    return float(np.mean([row["online_loss"] for result in results for row in result.history]))


def train(work: Workload) -> Measurement:
    model = _model(work, 0)
    stream = _stream(work, _dataset(work), 0)
    methods = [_METHODS[work.method]()] if work.method else []
    lines = _Lines()
    with contextlib.redirect_stdout(lines):
        result = kp.train(
            model, stream, optimizer=_optimizer(work), methods=methods, eval_every=work.steps
        )
    measurement = {"seconds": lines.clock.seconds, "loss": _online_loss([result])}
    rows = work.batch * (3 if work.method == "der" else 1)  # it replays two batches
    return measurement | {"plan": result.plan, "step_flops": _step_flops(model, rows)}


def train_seeds(work: Workload, vectorize: bool) -> Measurement:
    data = _dataset(work)
    lines = _Lines()
    with contextlib.redirect_stdout(lines):
        results = kp.train_seeds(
            functools.partial(_model, work),
            functools.partial(_stream, work, data),
            seeds=range(work.seeds),
            optimizer=lambda: _optimizer(work),
            vectorize=vectorize,
        )
    # Vectorized seeds report task by task, and the others seed by seed.
    by_task = np.reshape(lines.clock.seconds, (work.rounds, -1), order="C" if vectorize else "F")
    seconds = by_task.sum(axis=1)
    measurement = {"seconds": seconds.tolist(), "loss": _online_loss(list(results.values()))}
    return measurement | {"step_flops": work.seeds * _step_flops(results[0].model, work.batch)}


def fit(work: Workload, tuned: bool) -> Measurement:
    model = _model(work, 0)
    x, y = work.data()
    x = x.astype("float32") / 255
    # A convolution inside an XLA loop on a CPU would take minutes.
    steps = min(128, work.examples // work.batch) if work.model == "mlp" else 1
    options = {"jit_compile": True, "steps_per_execution": steps} if tuned else {}
    if work.method:
        model = kp.with_methods(model, [_METHODS[work.method]()])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(_optimizer(work), loss, **options)
    epochs = max(1, work.steps * work.batch // len(x))
    random = np.random.default_rng(0)
    losses = []
    clock = Clock()
    for _ in range(work.rounds):
        if work.model == "mlp":
            x = x.reshape(len(x), -1)[:, random.permutation(784)].reshape(x.shape)
        # One long epoch, since each costs `fit` a new iterator.
        rows = np.concatenate([random.permutation(len(x)) for _ in range(epochs)])
        history = model.fit(x[rows], y[rows], batch_size=work.batch, shuffle=False, verbose=0)
        losses += history.history["loss"]
        for start in range(0, len(x), 256):
            model.predict_on_batch(x[start : start + 256])
        clock.mark()
    return {"seconds": clock.seconds, "loss": float(np.mean(losses))}


def trial(work: Workload) -> Measurement:
    """Times what Keras Tuner does for one trial of CNN-2L."""
    import keras_tuner

    x, y = work.data()
    reward = "ridge" if work.optimizer == "ridge" else "adam"
    hypermodel = kp.search.DeepPriorHyperModel((28, 28, 1), 10, reward=reward)
    values = keras_tuner.HyperParameters()
    values.Fixed("architecture", "cnn_2l")
    validation = held_out()
    clock = Clock()
    for _ in range(work.rounds):
        logs = hypermodel.fit(values, hypermodel.build(values), x, y, validation_data=validation)
        clock.mark()
    return {"seconds": clock.seconds, "accuracy": logs["val_accuracy"]}


def rate(work: Workload, size: int) -> Measurement:
    matrix = keras.random.normal((size, size), dtype=work.precision.removeprefix("mixed_"))
    return product_rate(lambda: float(keras.ops.matmul(matrix, matrix)[0, 0]), size)
