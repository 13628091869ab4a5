"""The two promises of docs/formats.md, against what each release stored with store.py."""

import csv
import json
import re
import shutil
from pathlib import Path

import keras
import keras_tuner
import numpy as np
import pytest
from helpers import ROOT, final_state, numpy, small_stream
from releases import store

import keras_plastic as kp
from keras_plastic import formats
from keras_plastic.experiments._config import read_config
from keras_plastic.experiments._experiment import Experiment
from keras_plastic.experiments._job import Job

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/expected.json"))
pytestmark = pytest.mark.tensorflow


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def expected(request, tmp_path, monkeypatch):
    """The test runs in a copy of the release's folder."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / request.param.name))
    return json.loads(Path("expected.json").read_bytes())


def stored(expected, kind):
    if kind not in expected:
        pytest.skip("This kind came with a later release.")
    return expected[kind]


def test_this_version_has_been_stored():
    assert kp.__version__ in [folder.name for folder in RELEASES] or "dev" in kp.__version__


def positional(words):
    return [word for word in words if not word.endswith("(keyword)") and word[0] != "*"]


def name_of(word):
    """Of a parameter or a flag, without its default."""
    return re.split(r"[=: ]", word)[0]


def breaks(interface):
    """For each change that can break a program, the words that its upgrade step must have."""
    now = store.interface()
    for name, old in interface.items():
        last, new = name.rpartition(".")[2], now.get(name)
        if new is None:
            yield [last]
            continue
        first = list(map(name_of, positional(old)))
        if list(map(name_of, positional(new)))[: len(first)] != first:
            yield [last, *first]
        required = [word for word in set(new) - set(old) if not set("=*") & set(word)]
        for word in [*set(old) - set(new), *required]:
            yield [last, name_of(word)]


def test_whatever_changed_in_its_names_arguments_and_flags_has_an_upgrade_step(expected):
    steps = re.findall(r"^\|.*", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.M)
    named = [set(re.findall(r"[\w-]+", " ".join(re.findall("`(.*?)`", step)))) for step in steps]
    found = list(breaks(json.loads(Path("interface.json").read_bytes())))
    assert [words for words in found if not any(set(words) <= step for step in named)] == []
    assert ["ReDo", "zero_moments"] in found


def test_every_earlier_version_of_a_format_has_an_upgrade():
    earlier = {(kind, v) for kind, version in formats.VERSIONS.items() for v in range(1, version)}
    assert formats.UPGRADES.keys() == earlier


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["layers", "regularized", "methods", "memories", "exemplars", "wrapped", "subclassed"]
)
def test_a_model_predicts_and_trains_on(name, expected):
    wanted = stored(expected["models"], name)
    model = keras.saving.load_model(f"model-{name}.keras")
    found = [numpy(model(store.probe())), store.trained_further(model)]
    np.testing.assert_allclose(found, wanted, atol=1e-3)


def anew(clf, monkeypatch):
    """A new classifier with that one's settings. Like a stored one, it has no class's shape."""
    monkeypatch.setattr("keras_plastic.incremental._sums._MOST_SHAPED_CLASSES", 0)
    return kp.IncrementalClassifier(clf.encoder, head=clf.head)


@pytest.mark.parametrize("head", store.HEADS)
def test_a_classifier_predicts_and_learns_on(head, expected, monkeypatch):
    clf = kp.IncrementalClassifier.load(f"classifier-{head}.keras")
    before, after = expected["classifiers"][head]
    assert clf.classes == ["class 0", "class 1", "class 7", "class 8"]
    np.testing.assert_allclose(store.probabilities(clf), before, atol=1e-4)
    clf.learn("photos").learn(*store.examples([2, 3]))  # it knows the photos already
    if head == "exact":  # the same sums get today's solution
        fresh = anew(clf, monkeypatch).learn(*store.examples([0, 1])).learn("photos")
        after = store.probabilities(fresh.learn(*store.examples([2, 3])))
    np.testing.assert_allclose(store.probabilities(clf), after, atol=1e-3)


@pytest.mark.parametrize("kind", ["images", "table", "text"])
def test_a_calibrated_classifier_answers_and_is_corrected(kind, expected, monkeypatch):
    (*figures, _), answers = stored(expected, "calibrated")[kind]
    clf = kp.IncrementalClassifier.load(f"calibrated-{kind}.keras")
    found = store.corrected(clf, kind)
    assert found[1] == answers
    (x, y), later = store.inputs_of(kind)
    fresh = anew(clf, monkeypatch).learn(x, y).learn(*later).forget(x[:1])
    for ours, theirs in zip(found[0], [*figures, fresh.predict_proba(x)[:2]], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)
    assert set(clf.predict(later[0], false_alarms=0.3).tolist()) & set(later[1])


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
def test_a_classifiers_run_resumes(expected, capsys, monkeypatch):
    wanted = stored(expected, "classifier-run")
    assert [(run.state, run.step) for run in kp.experiments.status("classifier-run")] == [
        ("stopped", 1)
    ]
    history = kp.experiments.run(store.CLASSIFIER_RUN, "classifier-run").history
    assert "task 1/2" not in capsys.readouterr().out
    monkeypatch.setattr("keras_plastic.incremental._sums._MOST_SHAPED_CLASSES", 0)
    todays = kp.experiments.run(store.CLASSIFIER_RUN, "in-one-go").history
    for ours, theirs in zip(history, [wanted[0], todays[1]], strict=True):
        assert ours["test_accuracy_seen"] == pytest.approx(theirs["test_accuracy_seen"], abs=0.005)
    assert history[1]["test_accuracy_seen"] >= wanted[1]["test_accuracy_seen"]
    assert kp.experiments.run(store.CLASSIFIER_RUN, "classifier-run").history == history
    assert "already finished" in capsys.readouterr().out


def test_a_models_methods_keep_the_settings_that_were_stored(expected):
    redo, shrink, _ = keras.saving.load_model("model-methods.keras").methods
    assert (
        repr(redo) == "ReDo(threshold=0.1, period=4, examples=1, centred=False, zero_moments=True)"
    )
    assert shrink.perturb == {"0.1.0": 1e-4, "0.2.0": 1e-2}[Path.cwd().name]


def test_train_names_the_defaults_that_have_changed_and_resumes_once_they_are_passed(expected):
    def train(**given):
        experiment = Experiment.checked(*read_config(store.RUN, None))
        config, data = experiment.config, experiment.load_data()
        tables = [table | given.get(table["name"], {}) for table in config["methods"]]
        methods = [experiment.build("method", table) for table in tables]
        stream = experiment.build("stream", config["stream"], data=data)
        model = experiment.build("model", config["model"], input_shape=data.input_shape, seed=0)
        return kp.train(model, stream, methods=methods, eval_every=3, run_dir="run")

    with pytest.raises(ValueError, match="methods.9.replacement_rate: 0.0001 -> 0.001") as caught:
        train()
    stored = {
        "continual_backprop": {"replacement_rate": 1e-4},
        "hare_and_tortoise": {"momentum": 0.999},
        "redo": {"examples": 1, "centred": False, "zero_moments": True},
    }
    if Path.cwd().name == "0.1.0":
        stored["shrink_and_perturb"] = {"perturb": 1e-4}
    differing = re.findall(r"methods\.\d+\.(\w+):", str(caught.value))
    assert sorted(differing) == sorted(key for table in stored.values() for key in table)
    with pytest.warns(UserWarning, match="another environment"):
        assert train(**stored).history[-1]["step"] == 12


@pytest.mark.slow
def test_a_seed_that_joins_a_sweep_gets_the_defaults_of_the_others(expected):
    shutil.copytree("run", "point/seed-0")
    config = Experiment.checked(*read_config(store.RUN | {"seed": 1}, None)).config
    Path("point/seed-1").mkdir()
    assert Job(config, ".", "point/seed-1", [])() == 0
    old, new = (
        formats.read_json(Path(f"point/seed-{seed}/config.json"), "run")["settings"]["methods"]
        for seed in (0, 1)
    )
    assert [method | {"keywords": []} for method in new] == [m | {"keywords": []} for m in old]
    assert new[-1]["zero_moments"]


@pytest.mark.slow
def test_a_resnet_sweep_keeps_the_stable_fourier_layer_that_it_began_with(tmp_path, monkeypatch):
    def model_of(folder, seed):
        model = {"name": "wide_resnet", "depth": 10, "width": 2, "activation": "stable_fourier"}
        stream = {"name": "stationary", "steps_per_task": 1, "batch_size": 4}
        config = {"model": model, "stream": stream, "seed": seed, "plan": "eager"}
        config["data"] = {"subset": 8}
        run = tmp_path / folder / f"seed-{seed}"
        run.mkdir(parents=True, exist_ok=True)
        assert Job(Experiment.checked(*read_config(config, None)).config, ".", str(run), [])() == 0
        return keras.saving.load_model(run / "model.keras")

    with monkeypatch.context() as earlier:  # as 0.2.0 read the name
        earlier.setattr("keras_plastic.zoo._wide_resnet.for_convolutions", lambda name, _: name)
        model_of("begun", 0)
    kinds = [
        type(model_of(folder, seed).get_layer("final_activation")).__name__
        for folder, seed in [("begun", 0), ("begun", 1), ("new", 1)]
    ]
    assert kinds == ["StableFourier", "StableFourier", "BalancedFourier"]


def test_an_argument_that_is_gone_is_dropped_from_a_stored_configuration():
    def tables():
        return [{"name": "redo", "period": 4, "every_kind": False}, {"name": "mine.py:Mine"}]

    sweep = {"format_version": 1, "shared": {"methods": ["upgd"]}}
    sweep["runs"] = [{"config": {"methods": tables()}}]
    run = {"format_version": 2, "experiment": {"methods": tables()}, "settings": {"methods": []}}
    formats.upgrade("sweep", sweep, "a sweep")
    formats.upgrade("run", run, "a run")
    wanted = [{"name": "redo", "period": 4}, {"name": "mine.py:Mine"}]
    assert sweep["runs"][0]["config"]["methods"] == run["experiment"]["methods"] == wanted


@pytest.mark.filterwarnings("ignore:.*bit-identical")
def test_state_for_fewer_layers_goes_to_the_layers_that_had_it(tmp_path):
    """As a version 2 run with `every_kind=False` stored it, without the first layer."""

    def train():
        hidden = [keras.layers.Dense(width, "relu") for width in (5, 4)]
        model = keras.Sequential([keras.Input((6,)), *hidden, keras.layers.Dense(3)])
        methods = [kp.methods.ContinualBackprop()]
        kp.train(model, small_stream(), methods=methods, plan="eager", run_dir=tmp_path)
        return methods[0]

    train()
    (tmp_path / "status.json").unlink()
    earlier, last = sorted(tmp_path.glob("checkpoints/*.npz"))
    whole = final_state(tmp_path)
    last.unlink()
    with np.load(earlier) as checkpoint:
        arrays = {k.replace("layers/1/", "layers/0/"): v for k, v in checkpoint.items()}
    np.savez(earlier, **arrays | {"format_version": 2})
    assert train()._layers[0]._age.numpy().tolist() == [10] * 5
    resumed = final_state(tmp_path)
    assert [k for k in whole if whole[k] != resumed[k] and "/layers/0/" not in k] == []


def test_a_sweep_is_done_and_is_reported(expected, capsys):
    runs = kp.experiments.sweep(store.SWEEP, "sweep")
    assert "0 of 2 runs to do" in capsys.readouterr().out
    assert keras.saving.load_model(runs[0].folder / "model.keras").output_shape == (None, 10)
    kp.experiments.report("sweep")
    with open("sweep/report/table.csv", newline="", encoding="utf-8") as file:
        means = [float(row["mean"]) for row in csv.DictReader(file)]
    assert means == pytest.approx(list(expected["sweep"].values()))


def test_a_board_of_functions_is_done_and_is_reported(expected, capsys):
    wanted = stored(expected, "board")
    kp.experiments.sweep(store.BOARD, "board")
    assert "0 of 2 runs to do" in capsys.readouterr().out
    assert json.loads(json.dumps(kp.experiments.report("board").rows)) == wanted


@pytest.mark.parametrize(
    "scope", ["quick, fashion_mnist_small", "0f3a5c7e9b1d"], ids=["0.1", "0.2"]
)
def test_a_deep_prior_recipes_results_are_reported(scope, tmp_path):
    """As those releases wrote results.json: a number, a curve, or a dict of them for each seed."""
    results = {"earlier flags: Linear, seed 0": 0.1}
    for seed in (0, 1):
        results[f"{scope}: Linear, seed {seed}"] = 0.5 + seed / 10
        results[f"{scope}: 0 random: conv 8 3x3, seed {seed}"] = {"Exact": [1.0, 0.7], "Mean": 0.8}
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert [run.state for run in kp.experiments.status(tmp_path)] == ["done"] * 6
    rows = kp.experiments.report(tmp_path).rows
    means = {row["method"]: row["mean"] for row in rows}
    assert means == pytest.approx({"Linear": 0.55, "Exact": 0.7, "Mean": 0.8})
    assert rows[0]["standard_error"] == pytest.approx(0.05)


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
