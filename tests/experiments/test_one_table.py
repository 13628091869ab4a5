"""Forgetting, regression and frozen encoders in runs and reports."""

import csv
import json

import keras
import numpy as np
import pytest
from helpers import blobs

import keras_plastic as kp
from keras_plastic.experiments import _classifier_run, _plots

DATA = blobs(200, classes=4, validation=0)
STREAM = {"name": "split_classes", "class_order": "sorted", "steps_per_task": 40, "batch_size": 8}
NETWORK = {"name": "mlp", "width": 8, "depth": 1}
CLASSIFIER = {"name": "incremental_classifier", "encoder": "identity.keras"}


@pytest.fixture
def shared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (x, y), (x_test, y_test) = DATA.train.arrays(), DATA.test.arrays()
    np.savez("d.npz", x=x, y=y, x_test=x_test, y_test=y_test)
    keras.Sequential([keras.Input((6,)), keras.layers.Identity()]).save("identity.keras")
    return {"data": "d.npz", "stream": STREAM, "optimizer": {"name": "sgd", "learning_rate": 0.3}}


def test_a_classifier_stands_beside_a_network(shared, tmp_path):
    network = kp.experiments.run(shared | {"model": NETWORK, "methods": ["lwf"]}, "r/lwf")
    frozen = kp.experiments.run(shared | {"model": CLASSIFIER}, "r/frozen")
    data = kp.data.load("d.npz")
    direct = kp.IncrementalClassifier(keras.saving.load_model("identity.keras"))
    wanted = direct.learn(*data.train.arrays()).score(*data.test.arrays())
    report = kp.experiments.report("r")
    rows = {row["method"]: row for row in report.rows}
    assert (report.metric, rows["frozen"]["mean"]) == ("test_accuracy_seen", pytest.approx(wanted))
    assert rows["lwf"]["mean"] == network.tasks[-1]["test_accuracy_all"]
    assert rows["lwf"]["also"]["stored_bytes"][0] == 4 * (2 * network.model.count_params() + 2 * 4)
    assert rows["frozen"]["also"]["seconds"][0] == frozen.seconds
    assert "Caution" not in str(report)
    assert all(
        word in str(report) for word in ("all seen", "Forgetting", "Time (s)", "Stored (MB)")
    )
    with (report.folder / "table.csv").open() as file:
        line = next(line for line in csv.DictReader(file) if line["method"] == "lwf")
    assert float(line["test_forgetting_mean"]) == network.tasks[-1]["test_forgetting"]
    assert (report.folder / "matrix.png").exists()
    assert kp.IncrementalClassifier.load(tmp_path / "r/frozen/model.keras").classes == [0, 1, 2, 3]


def test_beside_a_classifier_curves_go_by_task(shared, monkeypatch):
    kp.experiments.run(shared | {"model": NETWORK, "eval_every": 10}, "r/network")
    kp.experiments.run(shared | {"model": CLASSIFIER}, "r/frozen")
    drawn, draw = [], _plots.draw_band
    monkeypatch.setattr(_plots, "draw_band", lambda *args: drawn.append(args[1]) or draw(*args))
    kp.experiments.report("r")
    assert drawn[:2] == [[1, 2], [1, 2]]


@pytest.mark.parametrize(("matrix", "ending"), [(False, ""), ("seen", "_seen")])
def test_permuted_pixels_are_reported_on_all_tasks_if_measured(shared, matrix, ending):
    stream = {"name": "permuted_pixels", "tasks": 2}
    kp.experiments.run(
        shared | {"model": NETWORK, "stream": stream, "accuracy_matrix": matrix}, "r"
    )
    assert kp.experiments.report("r").metric == f"test_accuracy{ending}"


def test_a_classifiers_run_resumes(shared, monkeypatch):
    config = shared | {"model": CLASSIFIER, "stream": STREAM | {"classes_per_task": 1}}
    whole, learn, calls = kp.experiments.run(config, "whole"), kp.IncrementalClassifier.learn, []

    def interrupted(self, x, y):
        calls.append(int(y[0]))
        if calls == [0, 1, 2]:
            raise KeyboardInterrupt
        return learn(self, x, y)

    monkeypatch.setattr(_classifier_run, "_SAVE_SECONDS", -1)
    monkeypatch.setattr(kp.IncrementalClassifier, "learn", interrupted)
    with pytest.raises(KeyboardInterrupt):
        kp.experiments.run(config, "cut")
    assert kp.experiments.run(config, "cut").history == whole.history
    assert kp.experiments.run(config, "cut").history == whole.history
    assert calls == [0, 1, 2, 2, 3]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "incremental_classifier"}, "either `prior`"),
        ({"model": CLASSIFIER, "methods": ["replay"]}, "has no `methods`"),
        ({"model": CLASSIFIER | {"head": "multi"}}, "`head` must be one of"),
        ({"stream": "slowly_changing_regression"}, "leave `data` out"),
    ],
)
def test_bad_configurations(shared, changes, message):
    with pytest.raises(ValueError, match=message):
        kp.experiments.run(shared | changes, "r")


@pytest.mark.slow
def test_a_sweep_tunes_on_everything_seen(shared, tmp_path):
    (tmp_path / "mine.py").write_text("def jitter(x, random):\n    return x + random.rand() / 99\n")
    config = shared | {
        "stream": STREAM | {"augment": "mine.py:jitter", "blur": 0.1},
        "model": NETWORK,
        "grid": {"optimizer.learning_rate": [0.3, 0.01]},
        "variants": {"ER": {"methods": ["replay"]}, "Frozen": {"model": CLASSIFIER}},
    }
    runs = kp.experiments.sweep(config, "s")
    assert [(run.label, run.state) for run in runs] == [*[("ER", "done")] * 2, ("Frozen", "done")]
    assert "chosen on validation accuracy, all seen" in " ".join(
        str(kp.experiments.report("s")).split()
    )


def test_an_earlier_releases_run_is_reported_on_all_classes(shared, tmp_path):
    result = kp.experiments.run(shared | {"model": NETWORK}, "r")
    ends = ("_loss", "train_accuracy", "test_accuracy", "val_accuracy", "online_accuracy", "_all")
    kept = [
        {k: v for k, v in row.items() if k.endswith(ends) or k in ("task", "step", "task_end")}
        for row in result.history
    ]
    (tmp_path / "r/metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in kept))
    assert kp.experiments.report("r").metric == "test_accuracy_all"


def test_regression_is_reported_by_its_loss(tmp_path):
    stream = {"name": "slowly_changing_regression", "tasks": 2, "steps_per_task": 20}
    result = kp.experiments.run({"stream": stream, "model": NETWORK}, tmp_path)
    report = kp.experiments.report(tmp_path, also=["online_loss"])
    assert (report.metric, report.rows[0]["mean"]) == ("test_loss", result.tasks[-1]["test_loss"])
    assert report.rows[0]["also"] == {"online_loss": (result.tasks[-1]["online_loss"], None)}
    assert "bits(" in str(report)
