"""The two promises of docs/formats.md, against what each release stored with store.py."""

import csv
import json
import shutil
import warnings
from pathlib import Path

import keras
import keras_tuner
import numpy as np
import pytest
from helpers import numpy
from releases import store

import keras_plastic as kp
from keras_plastic.experiments._config import read_config
from keras_plastic.experiments._experiment import Experiment

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/expected.json"))
pytestmark = pytest.mark.tensorflow


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def expected(request, tmp_path, monkeypatch):
    """The test runs in a copy of the release's folder."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return json.loads(Path("expected.json").read_bytes())


def stored(expected, kind):
    if kind not in expected:
        pytest.skip("This kind came with a later release.")
    return expected[kind]


def test_this_version_has_been_stored():
    assert kp.__version__ in [folder.name for folder in RELEASES] or "dev" in kp.__version__


def positional(words):
    return [word for word in words if not word.endswith("(keyword)") and word[0] != "*"]


def test_its_names_arguments_and_flags_are_still_there(expected):
    now, broken = store.interface(), []
    for name, old in json.loads(Path("interface.json").read_bytes()).items():
        new, first = now.get(name), positional(old)
        if new is None or positional(new)[: len(first)] != first or set(old) - set(new):
            broken.append(f"{name} had {old}, and has {new}")
        elif required := [word for word in set(new) - set(old) if not set("=*") & set(word)]:
            broken.append(f"{name} now needs {required}")
    assert broken == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["layers", "regularized", "methods", "memories", "exemplars", "wrapped", "subclassed"]
)
def test_a_model_predicts_and_trains_on(name, expected):
    wanted = stored(expected["models"], name)
    model = keras.saving.load_model(f"model-{name}.keras")
    found = [numpy(model(store.probe())), store.trained_further(model)]
    np.testing.assert_allclose(found, wanted, atol=1e-3)


@pytest.mark.parametrize("head", store.HEADS)
def test_a_classifier_predicts_and_learns_on(head, expected):
    clf = kp.IncrementalClassifier.load(f"classifier-{head}.keras")
    before, after = expected["classifiers"][head]
    assert clf.classes == ["class 0", "class 1", "class 7", "class 8"]
    np.testing.assert_allclose(store.probabilities(clf), before, atol=1e-4)
    clf.learn("photos").learn(*store.examples([2, 3]))  # it knows the photos already
    np.testing.assert_allclose(store.probabilities(clf), after, atol=1e-3)


@pytest.mark.parametrize("kind", ["images", "table", "text"])
def test_a_calibrated_classifier_answers_and_is_corrected(kind, expected):
    figures, answers = stored(expected, "calibrated")[kind]
    found = store.corrected(kp.IncrementalClassifier.load(f"calibrated-{kind}.keras"), kind)
    assert found[1] == answers
    for ours, theirs in zip(found[0], figures, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


def test_a_prior_has_the_weights_that_its_string_had(expected):
    stored(expected, "calibrated")
    old, images = (
        kp.IncrementalClassifier.load("calibrated-images.keras"),
        store.examples([0, 1])[0],
    )
    new = kp.zoo.deep_prior(store.EVERY_WORD, input_shape=(6, 6, 1), calibration=images)
    np.testing.assert_allclose(numpy(new(images)), old.embed(images), atol=1e-3)


@pytest.mark.slow
def test_exports_run_and_can_be_replaced(expected):
    import tensorflow as tf

    wanted, x, load = stored(expected, "exports"), store.pixels(), keras.saving.load_model
    found = [load("export.keras")(x), (loaded := tf.saved_model.load("export")).serve(x)["scores"]]
    if hasattr(tf, "lite"):
        lite = tf.lite.Interpreter("export.tflite")
        found.append(lite.get_signature_runner()(inputs=x)["scores"])
    np.testing.assert_allclose(found, [wanted["photos"]] * len(found), atol=1e-3)
    assert "serving_default" in loaded.signatures
    rows, ids = store.inputs_of("table")[0][0][:2], np.int32([[1, 2, 3]])
    np.testing.assert_allclose(load("export-table.keras")(rows)[:, :-1], wanted["table"], atol=1e-3)
    np.testing.assert_allclose(load("export-text.keras")(ids), wanted["text"], atol=1e-3)
    np.testing.assert_allclose(store.store_exports()["photos"], wanted["photos"], atol=1e-3)


@pytest.mark.filterwarnings("ignore:.*bit-identical")
@pytest.mark.parametrize("name", ["run", pytest.param("replay-run", marks=pytest.mark.slow)])
def test_a_stopped_run_resumes(name, expected, capsys):
    wanted, config = stored(expected, name), store.RUN if name == "run" else store.REPLAY_RUN
    assert [(run.state, run.step) for run in kp.experiments.status(name)] == [("stopped", 9)]
    history = kp.experiments.run(config, name).history
    assert "Resuming from step 9" in capsys.readouterr().out
    assert kp.experiments.run(config, name).history == history
    rel = 1e-4 if name == "run" else 1e-5  # a lost memory changes the last loss by 3e-5
    for key in ("step", "online_loss", "test_loss"):
        theirs = [row[key] for row in wanted]
        assert [row[key] for row in history] == pytest.approx(theirs, rel=rel)


@pytest.mark.filterwarnings("ignore:.*bit-identical")
def test_a_classifiers_run_resumes(expected, capsys):
    wanted = stored(expected, "classifier-run")
    assert [(run.state, run.step) for run in kp.experiments.status("classifier-run")] == [
        ("stopped", 1)
    ]
    history = kp.experiments.run(store.CLASSIFIER_RUN, "classifier-run").history
    assert "task 1/2" not in capsys.readouterr().out
    for ours, theirs in zip(history, wanted, strict=True):
        assert ours["test_accuracy_seen"] == pytest.approx(theirs["test_accuracy_seen"], abs=0.005)
    assert kp.experiments.run(store.CLASSIFIER_RUN, "classifier-run").history == history
    assert "already finished" in capsys.readouterr().out


def test_methods_keep_the_defaults_that_were_stored(expected):
    if "corrected_maximum" in Path("run/config.json").read_text():
        pytest.skip("This release has today's defaults.")
    assert kp.methods.ShrinkAndPerturb().perturb == 1e-2
    assert keras.saving.load_model("model-methods.keras").methods[1].perturb == 1e-4
    stored = {"noise": 0.1, "weight_decay": 0.01, "decay": 0.9999, "protection": 1.0}
    assert kp.methods.UPGD.from_config(stored).corrected_maximum
    assert not kp.methods.UPGD.from_config(kp.methods.UPGD().get_config()).corrected_maximum

    def train(**options):
        experiment = Experiment.checked(*read_config(store.RUN, None))
        config, data = experiment.config, experiment.load_data()
        methods = [experiment.build("method", table) for table in config["methods"]]
        methods[3] = kp.methods.ShrinkAndPerturb(**options)
        stream = experiment.build("stream", config["stream"], data=data)
        model = experiment.build("model", config["model"], input_shape=data.input_shape, seed=0)
        kp.train(model, stream, methods=methods, eval_every=3, run_dir="run")
        return methods[3]

    with pytest.raises(ValueError, match=r"\):\n  methods.3.perturb: 0.0001 -> 0.01\nUse another"):
        train(perturb=0.01)
    with warnings.catch_warnings(action="ignore"):  # of another environment
        method = train()
    assert method.perturb == 1e-4
    kp.with_methods(kp.zoo.mlp(width=2), [method])
    assert method.perturb == method.get_config()["perturb"] == 1e-2


def test_a_sweep_is_done_and_is_reported(expected, capsys):
    runs = kp.experiments.sweep(store.SWEEP, "sweep")
    assert "0 of 2 runs to do" in capsys.readouterr().out
    assert keras.saving.load_model(runs[0].folder / "model.keras").output_shape == (None, 10)
    kp.experiments.report("sweep")
    with open("sweep/report/table.csv", newline="", encoding="utf-8") as file:
        means = [float(row["mean"]) for row in csv.DictReader(file)]
    assert means == pytest.approx(list(expected["sweep"].values()))


@pytest.mark.slow
def test_a_search_gives_its_best_model_and_carries_on(expected):
    assert kp.search.results("search").trials == expected["search"][:3]
    data, budget = store.data(), {k: v for k, v in store.SEARCH.items() if k != "verbose"}
    tuner = keras_tuner.Tuner(
        kp.search.DeepPriorOracle(data.input_shape, max_trials=3, **budget),
        kp.search.DeepPriorHyperModel(data.input_shape, data.num_classes),
        directory=".",
        project_name="search",
    )
    x, y = data.validation.arrays()
    accuracy = np.mean(numpy(tuner.get_best_models(1)[0](x)).argmax(1) == y)
    assert accuracy == pytest.approx(max(t["reward"] for t in expected["search"][:3]), abs=0.005)
    trials = kp.search.run(data, "search", max_trials=5, **store.SEARCH).trials
    assert [t["architecture"] for t in trials] == [t["architecture"] for t in expected["search"]]
