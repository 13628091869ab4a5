"""Store what this version's users store, for every later version to open. Run it at a release.

PYTHONPATH=tests python tests/releases/store.py

What is expected of the files comes from objects that were never stored, and from unbroken runs.
"""

import contextlib
import itertools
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
from keras_plastic.layers._intake import Intake
from keras_plastic.training._folders._checkpointer import FolderCheckpointer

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
DISJOINT = {"name": "split_classes", "classes_per_task": 5, "steps_per_task": 6, "batch_size": 8}
REPLAY_RUN = RUN | {
    "stream": DISJOINT,
    "model": SHARED["model"] | {"activation": "stable_fourier"},
    "methods": [
        *({"name": name, "capacity": 10} for name in ("replay", "dark_replay", "er_ace", "agem")),
        *({"name": name, "strength": 30} for name in ("lwf", "si", "ewc")),
        *("parseval", "fire", "dash"),
        {"name": "selective_reinitialization", "period": 4},
    ],
}
SWEEP = SHARED | {"seeds": 1, "variants": {"ReLU": {}, "Sin": {"model": {"activation": "sin"}}}}
LOOP = """
def loop(run, top):
    for task in (1, 2):
        run.log({"accuracy": top * task / 2})
    return {"final_accuracy": top, "note": "text"}
"""
BOARD = {
    "function": "loop.py:loop",
    "variants": {"Low": {"function": {"top": 0.5}}, "High": {"function": {"top": 0.75}}},
    "tests": {"test": {}},
    "columns": {"Mean": {"test": "test", "metric": "accuracy", "start": 0}},
}
SEARCH = {"max_flops": 2e4, "max_features": 64, "epsilon": 0.5, "verbose": False}
PRIOR = "conv 3 3x3 crelu whitened, avgpool 2/2, sqrt"
CLASSIFIER_RUN = {
    "data": SHARED["data"],
    "stream": DISJOINT,
    "model": {"name": "incremental_classifier", "prior": PRIOR},
}
EVERY_WORD = (
    "conv 3 3x3 crelu patches contrast threshold=0.5, gridpool 2, sqrt, mirror, unit | "
    "conv 2 3x3 centred bias=0.5, residual 2 norm, maxpool 2, fourier 4"
)
EXPORTS = ("export.keras", "export.tflite", "export")
HEADS = ("exact", "softmax", "multi")


@keras.saving.register_keras_serializable(package="releases")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = keras.layers.Dense(10)

    def build(self, shape):
        self.dense.build((None, 36))

    def call(self, x):
        return self.dense(keras.ops.reshape(x, (-1, 36)))


def built(model):
    model(probe())
    return model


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
    memories = [kp.methods.DarkReplay(10, alpha=5), kp.methods.EWC(20, examples=8)]
    stable = {"activation": "stable_fourier", "regularizer": kp.regularizers.Parseval(0.1)}
    models = {
        "layers": every_layer,
        "regularized": kp.zoo.vit_tiny(patch_size=3, heads=1, regularizer=penalties, **options),
        "methods": kp.with_methods(kp.zoo.mlp(**options), methods),
        "memories": kp.with_methods(kp.zoo.mlp(**options, **stable), memories),
        "exemplars": kp.with_methods(kp.zoo.mlp(**options), [kp.methods.ICaRL(10)]),
        "wrapped": kp.with_methods(built(Subclassed()), [kp.methods.StreamingEWC(100)]),
        "subclassed": kp.regularizers.attach(built(Subclassed()), kp.regularizers.L2Init(1)),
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


def inputs_of(kind):
    """(examples to learn first, those to learn later), each as (x, y)."""
    if kind == "text":
        return (["a a b", "b c", "c c a"], ["x", "y", "z"]), (["b b", "a c"], ["x", "w"])
    pairs = examples([0, 1]), examples([2, 3])
    return [(x[:, 2:4, 2:4].reshape(len(x), -1) if kind == "table" else x, y) for x, y in pairs]


def corrected(clf, kind):
    """What it answers as it is, and after learning more and forgetting an example."""
    (x, _), later = inputs_of(kind)
    before = [clf.predict_proba(later[0])[:2].tolist(), clf.novelty(later[0])[:2].tolist()]
    answers = [clf.predict(rows, false_alarms=0.3).tolist() for rows in (x, later[0])]
    return [*before, clf.learn(*later).forget(x[:1]).predict_proba(x)[:2].tolist()], answers


def text_encoder():
    """Laid out as `kp.zoo.encoder` does it, since a real one takes 90 MB."""
    words = {"type": "WordLevel", "vocab": {"_": 0, "a": 1, "b": 2, "c": 3}, "unk_token": "_"}
    padding = {"strategy": "BatchLongest", "direction": "Right", "pad_token": "_", "pad_id": 0}
    tokenizer = {
        "version": "1.0",
        "model": words,
        "pre_tokenizer": {"type": "Whitespace"},
        "padding": padding | {"pad_type_id": 0},
    }
    ids = Intake("letters", tokenizer=json.dumps(tokenizer))(
        x := keras.Input((None,), dtype="int32")
    )
    return keras.Model(x, keras.layers.GlobalAveragePooling1D()(keras.layers.Embedding(4, 3)(ids)))


def store_calibrated():
    prior = kp.zoo.deep_prior(EVERY_WORD, input_shape=(6, 6, 1), calibration=examples([0, 1])[0])
    expected = {}
    for kind, encoder in {"images": prior, "table": None, "text": text_encoder()}.items():
        head = kp.incremental.ExactHead(expansion=8 if kind == "text" else None)
        (x, y), _ = inputs_of(kind)
        clf = kp.IncrementalClassifier(encoder, head=head).learn(x, y)
        texts = list(map(" ".join, itertools.product("abc", repeat=3)))
        clf.calibrate(*(texts, y * 9) if kind == "text" else (0.9 * x, y))
        clf.save(f"calibrated-{kind}.keras")
        expected[kind] = corrected(clf, kind)
    return expected


def pixels():
    return (255 * probe()).round().astype("uint8")


def store_exports():
    photos, table, text = (
        kp.IncrementalClassifier.load(f"{name}.keras")
        for name in ("classifier-exact", "calibrated-table", "calibrated-text")
    )
    for path in EXPORTS:
        photos.export(path)
    table.export("export-table.keras", false_alarms=0.3)
    text.export("export-text.keras")
    return {
        "photos": photos.predict_proba(pixels()).tolist(),
        "table": table.predict_proba(inputs_of("table")[0][0][:2]).tolist(),
        "text": text.predict_proba(["a b c"]).tolist(),
    }


def store_classifier_run(scratch):
    def first_task_only(clf, *examples):
        if clf.classes:
            raise KeyboardInterrupt
        return learn(clf, *examples)

    learn = kp.IncrementalClassifier.learn
    with (
        mock.patch.object(kp.IncrementalClassifier, "learn", first_task_only),
        mock.patch("keras_plastic.experiments._classifier_run._SAVE_SECONDS", 0),
        contextlib.suppress(KeyboardInterrupt),
    ):
        kp.experiments.run(CLASSIFIER_RUN, "classifier-run")
    return kp.experiments.run(CLASSIFIER_RUN, scratch / "classifier-run").history


def store_run(config, name, scratch):
    def record_and_stop(checkpointer, row):
        record(checkpointer, row)
        if row["step"] == 9:
            signal.raise_signal(signal.SIGINT)

    record = FolderCheckpointer.record
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        mock.patch.object(FolderCheckpointer, "record", record_and_stop),
        contextlib.suppress(KeyboardInterrupt),
    ):
        kp.experiments.run(config, name)
    return kp.experiments.run(config, scratch / name).history


def store_sweep():
    runs = kp.experiments.sweep(SWEEP, "sweep")
    last = {run.label: (run.folder / "metrics.jsonl").read_text().splitlines()[-1] for run in runs}
    return {label: json.loads(line)["test_accuracy"] for label, line in last.items()}


def store_board():
    Path("loop.py").write_text(LOOP, encoding="utf-8")
    kp.experiments.sweep(BOARD, "board")
    return [
        {"method": label, "columns": {"Mean": [(top / 2 + top) / 2, None]}}
        for label, top in {"High": 0.75, "Low": 0.5}.items()
    ]


def store_search(scratch):
    """Its last trials depend on `max_trials`, so the other search is extended too."""
    for folder in ("search", scratch / "search"):
        kp.search.run(data(), folder, max_trials=3, **SEARCH)
    return kp.search.run(data(), scratch / "search", max_trials=5, **SEARCH).trials


def main():
    folder = Path(__file__).resolve().parent / kp.__version__
    folder.mkdir()  # a release's files are never replaced
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(folder):
        expected = {
            "models": store_models(),
            "classifiers": store_classifiers(),
            "calibrated": store_calibrated(),
            "exports": store_exports(),
            "run": store_run(RUN, "run", Path(scratch)),
            "replay-run": store_run(REPLAY_RUN, "replay-run", Path(scratch)),
            "classifier-run": store_classifier_run(Path(scratch)),
            "sweep": store_sweep(),
            "board": store_board(),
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
