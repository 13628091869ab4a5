"""The cases that train or change a network. The peer is mostly plain Keras."""

import functools
from typing import Any

import keras
import numpy as np
from _inputs import CLASSES, LOSS, mlp, new_path, rows, stream
from _timing import Sides, case

import keras_plastic as kp

NOT_METHODS = ("Method", "Setup", "Step", "TaskData", "UnitReset", "attach")


def trainer(model: keras.Model, tasks: kp.streams.Stream, methods: Any = ()) -> Any:
    """Returns a call that trains on the stream once more, and compiles only the first time."""
    last: kp.Result | None = None

    def train() -> None:
        nonlocal last
        last = kp.train(model, tasks, methods=methods, after=last, verbose=False)

    return train


def fitter(model: keras.Model, count: int) -> Any:
    return functools.partial(model.fit, *rows(count), batch_size=16, verbose=0)


@case("`kp.train`, with compiling", "Keras's `fit`", 8000, "rows", warm=False)
def train_once(count: int) -> Sides:
    tasks = stream(count)
    return Sides(lambda: kp.train(mlp(), tasks, verbose=False), lambda: fitter(mlp(), count)())


@case("`kp.train` with `after`", "Keras's `fit`", 32, "rows")
def train_after(count: int) -> Sides:
    return Sides(trainer(mlp(), stream(count)), fitter(mlp(), count))


@case("`kp.train_seeds`, four, with compiling", "Keras's `fit`", 2000, "rows", warm=False)
def train_seeds(count: int) -> Sides:
    tasks = stream(count)
    return Sides(
        lambda: kp.train_seeds(mlp, tasks, seeds=4, verbose=False),
        lambda: [fitter(mlp(), count)() for _ in range(4)],
    )


def with_redo() -> keras.Model:
    return kp.with_methods(mlp(), [kp.methods.ReDo()], verbose=False)


@case("`fit` after `kp.with_methods`", "Keras's `fit`, without methods", 3200, "rows")
def fit(count: int) -> Sides:
    return Sides(fitter(with_redo(), count), fitter(mlp(), count))


@case("The same", "`kp.train`", 3200, "rows")
def fit_against_train(count: int) -> Sides:
    return Sides(fitter(with_redo(), count), trainer(mlp(), stream(count), [kp.methods.ReDo()]))


@case("`kp.compile_step`", "`train_on_batch`", 16, "rows")
def compile_step(count: int) -> Sides:
    batch = rows(count)
    ours, theirs = kp.compile_step(mlp()), mlp().train_on_batch
    return Sides(lambda: ours(*batch), lambda: theirs(*batch))


@case("`kp.compile_call`", "`predict_on_batch`", 16, "rows")
def compile_call(count: int) -> Sides:
    x, _ = rows(count)
    ours, theirs = kp.compile_call(mlp()), mlp().predict_on_batch
    return Sides(lambda: ours(x), lambda: theirs(x))


@case("`fit` after `kp.regularizers.attach`", "Keras's `fit`, without it", 800, "rows")
def attach(count: int) -> Sides:
    model = kp.regularizers.attach(mlp(), kp.regularizers.L2Init())
    model.compile("adam", LOSS)
    return Sides(fitter(model, count), fitter(mlp(), count))


@case("`fit` with `kp.callbacks.Monitor`", "Keras's `fit`, without it", 800, "rows")
def monitor(count: int) -> Sides:
    watched = fitter(mlp(), count)
    callback = kp.callbacks.Monitor(rows(256)[0])
    return Sides(lambda: watched(callbacks=[callback]), fitter(mlp(), count))


@case("`kp.convert`", "`clone_model`", 3, "layers")
def convert(depth: int) -> Sides:
    model = mlp(depth=depth)
    return Sides(lambda: kp.convert(model, verbose=False), lambda: keras.models.clone_model(model))


@case("`kp.add_classes`", "`clone_model`", 3, "layers")
def add_classes(depth: int) -> Sides:
    model = mlp(depth=depth)
    return Sides(lambda: kp.add_classes(model, 2), lambda: keras.models.clone_model(model))


@case("`kp.refresh`", "`clone_model`", 3, "layers")
def refresh(depth: int) -> Sides:
    model = mlp(depth=depth)
    return Sides(lambda: kp.refresh(model, verbose=False), lambda: keras.models.clone_model(model))


@case("`kp.units.unit_map`", "", 3, "layers")
def unit_map(depth: int) -> Sides:
    return Sides(functools.partial(kp.units.unit_map, mlp(depth=depth)))


@case("`kp.pseudo_examples`", "", 256, "rows")
def pseudo_examples(count: int) -> Sides:
    return Sides(functools.partial(kp.pseudo_examples, mlp(), rows(count)[0]))


@case("`kp.diagnose`", "as many steps of `fit`", 50, "steps", warm=False)
def diagnose(steps: int) -> Sides:
    model, (x, y) = mlp(), rows(32 * steps)
    return Sides(
        lambda: kp.diagnose(model, x, y, steps=steps, most_seeds=3, verbose=False),
        lambda: mlp().fit(x, y, epochs=2 * 3, verbose=0),  # the model and a twin, for each seed
    )


@case("`kp.diagnostics.measure`", "", 256, "rows")
def measure(count: int) -> Sides:
    return Sides(functools.partial(kp.diagnostics.measure, mlp(), rows(count)[0]))


@case(
    "`kp.diagnostics.effective_rank`, `kp.diagnostics.rank_99`, `kp.diagnostics.sign_entropy`",
    "two of NumPy's SVDs",
    1000,
    "rows",
)
def statistics(count: int) -> Sides:
    x, _ = rows(count, columns=256)
    ours = kp.diagnostics.effective_rank, kp.diagnostics.rank_99, kp.diagnostics.sign_entropy
    return Sides(
        lambda: [function(x) for function in ours],
        lambda: [np.linalg.svd(x, compute_uv=False) for _ in range(2)],
    )


@case("`kp.diagnostics.transfer`", "", 20, "tasks")
def transfer(tasks: int) -> Sides:
    return Sides(functools.partial(kp.diagnostics.transfer, np.full((tasks, tasks), 0.5)))


@case("`kp.export`, as `.keras`", "`save` and `load_model`", 3, "layers")
def export(depth: int) -> Sides:
    model, ours, theirs = mlp(depth=depth), new_path(".keras"), new_path(".keras")

    def save_and_load() -> None:  # an export is read back and checked
        model.save(theirs)
        keras.saving.load_model(theirs)

    return Sides(lambda: kp.export(model, ours), save_and_load)


@case("`kp.testing.check_method`", "", 8, "units", warm=False)
def check_method(width: int) -> Sides:
    tasks = kp.streams.random_labels(stream(64).data, tasks=2, steps_per_task=4, batch_size=8)
    method = kp.methods.WeightClipping()
    return Sides(lambda: kp.testing.check_method(method, model=lambda: mlp(width), stream=tasks))


def add_builder(name: str, **options: Any) -> None:
    @case(f"`kp.zoo.{name}`", "`clone_model` of it", 12, "units", warm=False)
    def build(width: int) -> Sides:
        make = functools.partial(getattr(kp.zoo, name), width=width, **options)
        model = make()
        return Sides(make, lambda: keras.models.clone_model(model))


add_builder("mlp")
add_builder("resnet18")
add_builder("wide_resnet", width_factor=1)
add_builder("vit_tiny", depth=2)


@case("`kp.zoo.pretrained`, and `predict`", "`load_model`, and `predict`", 8, "images", warm=False)
def pretrained(count: int) -> Sides:
    name, path = "wide_resnet_relu_cifar10", new_path(".keras")
    kp.zoo.pretrained(name).save(path)
    x = np.zeros((count, 32, 32, 3), "float32")
    return Sides(
        lambda: kp.zoo.pretrained(name).predict(x, verbose=0),
        lambda: keras.saving.load_model(path).predict(x, verbose=0),
    )


def add_step(path: str, changes: Any) -> None:
    """Adds 400 steps with a method, a layer or an optimizer, against 400 plain ones."""

    @case(f"Steps with `{path}`", "plain steps", 16, "rows a step")
    def steps(batch_size: int) -> Sides:
        data = stream(50 * CLASSES).data
        tasks = kp.streams.stationary(data, steps_per_task=400, batch_size=batch_size)
        model, methods = changes()
        return Sides(trainer(model, tasks, methods), trainer(mlp(), tasks))


def with_method(kind: Any) -> tuple[keras.Model, list[Any]]:
    normalization = "layer" if kind is kp.methods.NormalizeAndProject else None
    return mlp(normalization=normalization), [kind()]


def with_layer(kind: Any) -> tuple[keras.Model, list[Any]]:
    if kind is kp.layers.LinearizedLayerNormalization:
        return mlp(normalization="linearized_layer"), []
    return mlp(activation=kind()), []


def with_optimizer(kind: Any) -> tuple[keras.Model, list[Any]]:
    model = mlp()
    model.compile(kind(), LOSS)
    return model, []


for module, change in {
    "methods": with_method,
    "regularizers": with_method,
    "layers": with_layer,
    "optimizers": with_optimizer,
}.items():
    for name in getattr(kp, module).__all__:
        if name not in NOT_METHODS:
            kind = getattr(getattr(kp, module), name)
            add_step(f"kp.{module}.{name}", functools.partial(change, kind))
