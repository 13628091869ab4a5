"""Store what this version's users store, for every later version to open. Run it at a release.

PYTHONPATH=tests python tests/releases/store.py

What is expected of the files comes from objects that were never stored, and from unbroken runs.
"""

import contextlib
import json
import runpy
import shutil
import signal
import tempfile
from pathlib import Path
from unittest import mock

import keras_plastic_launcher

keras_plastic_launcher.prepare()

import keras
from helpers import ROOT, numpy
from PIL import Image

import keras_plastic as kp
from keras_plastic.training._folders._keeper import FolderKeeper

SHARED = {
    "data": {"name": "fashion_mnist_small", "subset": 60, "image_size": 6},
    "stream": {"name": "permuted_pixels", "tasks": 2, "steps_per_task": 6, "batch_size": 8},
    "model": {"name": "mlp", "width": 4, "depth": 1, "normalization": "batch"},
}
RUN = SHARED | {
    "eval_every": 3,
    "methods": [
        *("l2_init", "spectral", "wasserstein", "shrink_and_perturb", "streaming_ewc", "upgd"),
        *("weight_clipping", "normalize_and_project", "hare_and_tortoise", "continual_backprop"),
        {"name": "redo", "period": 4},
    ],
}
SWEEP = SHARED | {"seeds": 1, "variants": {"ReLU": {}, "Sin": {"model": {"activation": "sin"}}}}
SEARCH = {"max_flops": 2e4, "max_features": 64, "epsilon": 0.5, "verbose": False}
PRIOR = "conv 3 3x3 crelu whitened, avgpool 2/2, sqrt"
HEADS = ("exact", "softmax", "multi")


def data():
    return kp.data.load(image_size=6).subset(60)


def examples(classes):
    x, y = data().train.arrays()
    rows = [label in classes for label in y]
    return x[rows], [f"class {label}" for label in y[rows]]


def probe():
    return data().test.arrays()[0][:2]


def interface():
    """Each public name's parameters, and each command's arguments."""
    reference = runpy.run_path(ROOT / "scripts" / "write_reference.py")
    named = reference["public_names"]()
    for name, kind in list(named.items()):
        if isinstance(kind, type):
            named |= {f"{name}.{k}": v for k, v in reference["members"](kind).items()}
            named |= {f"{name}.{k}": None for k in getattr(kind, "__dataclass_fields__", ())}
    found = {
        name: [
            f"{parameter}{' (keyword)' * (parameter.kind is parameter.KEYWORD_ONLY)}"
            for parameter in (reference["parameters"](value) if callable(value) else ())
        ]
        for name, value in named.items()
        if "._" not in name
    }
    for name, parser in reference["parsers"]().items():
        found[f"keras-plastic {name}"] = [
            f"{flag}={action.default!r} (keyword)" if flag else action.dest
            for action in parser._actions
            for flag in action.option_strings or [None]
        ]
    return found


def trained_further(model):
    model.fit(*data().train.arrays(), batch_size=20, shuffle=False, verbose=0)
    return numpy(model(probe())).tolist()


def probabilities(clf):
    return clf.predict_proba(
        probe(), task=0 if isinstance(clf.head, kp.incremental.MultiHead) else None
    ).tolist()


def write_photos(folder):
    for number, (image, name) in enumerate(zip(*examples([7, 8]), strict=True)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray((255 * image[..., 0]).astype("uint8")).save(folder / name / f"{number}.png")


def store_models():
    layers = kp.layers
    every_layer = keras.Sequential(
        [
            keras.Input((6, 6, 1)),
            keras.layers.Flatten(),
            keras.layers.Dense(3, kernel_regularizer=kp.regularizers.Spectral(0.1)),
            *(layers.LinearizedLayerNormalization(), layers.DeepFourier(), layers.Sine()),
            *(layers.AlphaLinear(0.3, "relu"), layers.CReLU(), layers.SignedSqrt()),
            keras.layers.Dense(10, kernel_regularizer=kp.regularizers.L2Init(0.1)),
        ]
    )
    options = {"input_shape": (6, 6, 1), "width": 4, "depth": 1}
    penalties = [
        kp.regularizers.L2Init(1),
        kp.regularizers.Spectral(1),
        kp.regularizers.Wasserstein(1),
    ]
    methods = [kp.methods.ReDo(period=4), kp.methods.ShrinkAndPerturb(), kp.regularizers.L2Init(1)]
    models = {
        "layers": every_layer,
        "regularized": kp.zoo.vit_tiny(patch_size=3, heads=1, regularizer=penalties, **options),
        "methods": kp.with_methods(kp.zoo.mlp(**options), methods),
    }
    expected = {}
    for name, model in models.items():
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.SGD(0.05, 0.9), loss)
        before = trained_further(model)
        model.save(f"model-{name}.keras")
        expected[name] = [before, trained_further(model)]
    return expected


def store_classifiers():
    write_photos(Path("photos"))
    expected = {}
    for head in HEADS:
        encoder = kp.zoo.deep_prior(PRIOR, input_shape=(6, 6, 1), calibration=examples([0, 1])[0])
        clf = kp.IncrementalClassifier(encoder, head=head).learn(*examples([0, 1])).learn("photos")
        clf.save(f"classifier-{head}.keras")
        expected[head] = [probabilities(clf), probabilities(clf.learn(*examples([2, 3])))]
    return expected


def store_run(scratch):
    def record_and_stop(keeper, row):
        record(keeper, row)
        if row["step"] == 9:
            signal.raise_signal(signal.SIGINT)

    record = FolderKeeper.record
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        mock.patch.object(FolderKeeper, "record", record_and_stop),
        contextlib.suppress(KeyboardInterrupt),
    ):
        kp.experiments.run(RUN, "run")
    return kp.experiments.run(RUN, scratch / "run").history


def store_sweep():
    runs = kp.experiments.sweep(SWEEP, "sweep")
    last = {run.label: (run.folder / "metrics.jsonl").read_text().splitlines()[-1] for run in runs}
    return {label: json.loads(line)["test_accuracy"] for label, line in last.items()}


def store_search(scratch):
    kp.search.run(data(), "search", max_trials=3, **SEARCH)
    return kp.search.run(data(), scratch / "search", max_trials=5, **SEARCH).trials


def main():
    folder = Path(__file__).resolve().parent / kp.__version__
    folder.mkdir()  # a release's files are never replaced
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(folder):
        expected = {
            "models": store_models(),
            "classifiers": store_classifiers(),
            "run": store_run(Path(scratch)),
            "sweep": store_sweep(),
            "search": store_search(Path(scratch)),
        }
    for name, content in {"expected": expected, "interface": interface()}.items():
        lines = ",\n".join(
            f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()
        )
        (folder / f"{name}.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")
    for events in list(folder.rglob("tensorboard")):  # named after this computer
        shutil.rmtree(events)
    for file in [*folder.rglob("log.txt"), *folder.glob("search/figure.*")]:
        file.unlink()


if __name__ == "__main__":
    main()
