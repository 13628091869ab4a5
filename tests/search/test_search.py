import csv
import gc
import json
import signal

import keras
import keras_tuner
import numpy as np
import pytest
from helpers import blobs, finish, free_ports, numpy, start_python, wait_until

import keras_plastic as kp
from keras_plastic.search._model import save_checkpoint
from keras_plastic.search._reward import Reward
from keras_plastic_launcher import main

DATA = blobs(90, shape=(6, 6, 1))
BUDGET = {"max_flops": 1e5, "max_features": 200, "max_depth": 2}
FLAGS = ["search", "--max-flops=3e5", "--max-features=200", "--examples=100", "--max-depth=2"]


def tuner(folder, trials=4, **options):
    return keras_tuner.Tuner(
        oracle=kp.search.DeepPriorOracle(input_shape=(6, 6, 1), max_trials=trials, **BUDGET),
        hypermodel=kp.search.DeepPriorHyperModel(input_shape=(6, 6, 1), num_classes=3, **options),
        directory=folder,
    )


@pytest.mark.slow
@pytest.mark.parametrize("reward", ["ridge", "adam"])
def test_the_stock_tuner_gives_back_the_models_that_it_scored(reward, tmp_path, capsys):
    x, y = DATA.test.arrays()
    tuner(tmp_path, reward=reward, seed=5).search(*DATA.train.arrays(), validation_data=(x, y))
    reopened = tuner(tmp_path)
    trials, models = reopened.oracle.get_best_trials(3), reopened.get_best_models(3)
    assert trials[0].score > 0.8
    assert any(word in model.architecture for model in models for word in ("patches", "whitened"))
    for trial, model in zip(trials, models, strict=True):
        assert np.mean(numpy(model(x)).argmax(1) == y) == pytest.approx(trial.score)
        options = {"input_shape": (6, 6, 1), "seed": 5, "calibration": DATA.train.arrays()[0]}
        alone = kp.zoo.deep_prior(trial.hyperparameters["architecture"], **options)
        np.testing.assert_array_equal(numpy(model.encoder(x)), numpy(alone(x)))
    assert models[0].evaluate(x, y, verbose=0)[1] == pytest.approx(trials[0].score)
    models[0].save(tmp_path / "best.keras")
    loaded = keras.saving.load_model(tmp_path / "best.keras")
    np.testing.assert_array_equal(numpy(loaded(x)), numpy(models[0](x)))
    capsys.readouterr()
    reopened.results_summary(1)
    assert models[0].architecture in capsys.readouterr().out


def test_a_rebuilt_model_asks_for_calibration_and_scales_uint8():
    model = kp.search.PriorClassifier("conv 2 3x3 norm", input_shape=(4, 4, 1), num_classes=2)
    images = np.random.RandomState(0).randint(256, size=(5, 4, 4, 1), dtype="uint8")
    with pytest.raises(ValueError, match="model.calibrate"):
        model(images)
    model.calibrate(images)
    model.head.kernel.assign(np.ones((8, 2)))
    expected = numpy(model(images / 255))
    np.testing.assert_allclose(model.predict_on_batch(images[..., 0]), expected, atol=1e-4)


@pytest.mark.slow
def test_a_trial_stores_no_kernels_and_leaves_nothing_in_memory(tmp_path):
    def alive():
        gc.collect()
        return sum(type(thing) is keras.layers.Conv2D for thing in gc.get_objects())

    before, (x, y) = alive(), DATA.train.arrays()
    tuner(tmp_path, trials=3).search(x, y, verbose=0)
    assert alive() <= before
    model = kp.search.PriorClassifier("dp_nas", input_shape=(28, 28, 1), num_classes=2)
    save_checkpoint(model, tmp_path / "trial.weights.h5")
    assert (tmp_path / "trial.weights.h5").stat().st_size < 1.1 * 4 * model.head.count_params()


@pytest.mark.slow
def test_bad_data_ends_the_search_at_once(tmp_path):
    x, y = DATA.train.arrays()
    for arguments, message in [
        ((x, y + 1), "out of range"),
        ((x[:, 1:], y), r"\(6, 6, 1\)"),
        ((x, 0 * y), "all have the label 0"),
        ((x, y.astype(str)), "needs class indices"),
    ]:
        with pytest.raises(ValueError, match=message):
            tuner(tmp_path).search(*arguments, verbose=0)
    tuner(tmp_path, trials=1).search(x, y, verbose=0)
    with pytest.raises(ValueError, match="reward: 'ridge' -> 'adam'"):
        tuner(tmp_path, reward="adam").search(x, y, verbose=0)


@pytest.mark.parametrize(
    ("place", "fault"),
    [
        ("keras_plastic.search._hypermodel.save_checkpoint", OSError(28, "No space left")),
        ("keras_plastic.search.PriorClassifier.calibrate", MemoryError("Unable to allocate")),
        ("keras_plastic.search.PriorClassifier.build", RuntimeError("RESOURCE_EXHAUSTED")),
        ("keras_plastic.search._reward.Reward.subsamples", MemoryError()),
        ("keras_tuner.Tuner._get_build_config_fname", OSError(28, "No space left")),
    ],
)
def test_a_fault_of_the_machine_stops_the_search_and_is_no_reward(
    place, fault, tmp_path, monkeypatch
):
    def fail(*_):
        raise fault

    first = tuner(tmp_path, trials=1)
    with monkeypatch.context() as patch:
        patch.setattr(place, fail)
        with pytest.raises(OSError, match=f"no prior is blamed. {type(fault).__name__}"):
            first.search(*DATA.train.arrays(), verbose=0)
    assert kp.search.results(first.project_dir).trials == []
    tuner(tmp_path, trials=1).search(*DATA.train.arrays(), verbose=0)
    assert kp.search.results(first.project_dir).trials[0]["reward"] > 0.4


@pytest.mark.slow
def test_a_checkpoint_that_does_not_fit_ends_the_command_with_an_error(tmp_path):
    code = (
        "import resource, keras_plastic_launcher as launcher; launcher.prepare()\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)); launcher.main()"
    )
    flags = [*FLAGS, "--max-trials=1", f"--out={tmp_path}"]
    assert "no prior is blamed" in finish(start_python("-c", code, *flags, cwd=tmp_path), 1)
    assert kp.search.results(tmp_path).trials == []
    assert main(flags) == 0
    assert kp.search.results(tmp_path).trials[0]["reward"] > 0.3


def test_a_share_is_scored_on_that_part_of_each_class(monkeypatch):
    seen, data = [], blobs(1200, shape=(6, 6, 1))
    hypermodel = kp.search.DeepPriorHyperModel((6, 6, 1), 3, examples=900)
    monkeypatch.setattr(
        Reward, "fit_and_score", lambda _, model, *splits: seen.extend(splits) or {}
    )
    values = keras_tuner.HyperParameters()
    values.Fixed("share", 0.25)
    x, y = data.train.arrays()
    hypermodel.fit(values, hypermodel.build(values), x, y, validation_data=(x[:300], y[:300]))
    assert [len(labels) for _, labels in seen] == [225, 200]
    assert np.bincount(seen[0][1]) / 225 == pytest.approx(np.bincount(y) / len(y), abs=0.01)


def test_the_oracle_and_the_hypermodel_must_agree_on_the_shape(tmp_path):
    oracle = kp.search.DeepPriorOracle((4, 4, 1), **BUDGET)
    mixed = keras_tuner.Tuner(
        oracle, kp.search.DeepPriorHyperModel((6, 6, 1), 3), directory=tmp_path
    )
    with pytest.raises(ValueError, match=r"oracle has input_shape=\(4, 4, 1\)"):
        mixed.search(*DATA.train.arrays(), verbose=0)


def test_a_figure_keeps_the_name_that_it_was_given(tmp_path):
    kp.search.SearchResult([], tmp_path).plot(tmp_path / "a.b.png")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.b.pdf", "a.b.png"]


def start(*flags, cwd, **environment):
    return start_python("-m", "keras_plastic_launcher", *FLAGS, *flags, cwd=cwd, **environment)


@pytest.mark.slow
@pytest.mark.tensorflow
def test_the_command_resumes_after_a_kill(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = ["--max-trials=6", "--classes", "0", "3"]
    process = start(*flags, "--out=killed", cwd=tmp_path)
    wait_until((tmp_path / "killed" / "trial_2" / "trial.json").exists)
    process.kill()
    finish(process, -signal.SIGKILL)
    assert main([*FLAGS, *flags, "--out=unbroken"]) == 0
    capsys.readouterr()
    assert main([*FLAGS, *flags, "--out=killed"]) == 0
    found, output = kp.search.results("unbroken"), capsys.readouterr().out
    assert kp.search.results("killed").trials == found.trials
    assert "of 6 trials are done" in output
    assert found.best[0]["architecture"] in output
    with open("killed/trials.csv", newline="") as file:
        rewards = [float(row["reward"]) for row in csv.DictReader(file)]
    assert rewards == [trial["reward"] for trial in found.trials]
    assert (tmp_path / "killed" / "figure.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit):
        main([*FLAGS, "--max-trials=6", "--out=killed"])
    assert "num_classes: 2 -> 10" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.tensorflow
def test_a_chief_and_two_workers(tmp_path):
    (port,) = free_ports(1)
    address = {"KERASTUNER_ORACLE_IP": "127.0.0.1", "KERASTUNER_ORACLE_PORT": str(port)}
    address["no_grpc_proxy"] = "127.0.0.1"
    processes = [
        start("--max-trials=16", "--out=out", cwd=tmp_path, KERASTUNER_TUNER_ID=name, **address)
        for name in ("chief", "tuner0", "tuner1")
    ]
    try:
        chief, *workers = map(finish, processes)
    finally:
        for process in processes:
            process.kill()
    assert all("%  " in output for output in workers)
    assert "16 trials" in chief
    assert "0 failed" in chief
    assert len(set(json.loads((tmp_path / "out" / "oracle.json").read_text())["end_order"])) == 16


@pytest.mark.slow
def test_keras_tuners_random_search_tries_different_priors(tmp_path):
    data = kp.data.load(image_size=8).subset(100)
    hypermodel = kp.search.DeepPriorHyperModel(data.input_shape, data.num_classes)
    tuner = keras_tuner.RandomSearch(
        hypermodel, "val_accuracy", max_trials=3, seed=1, directory=tmp_path
    )
    x, y = data.validation.arrays()
    tuner.search(*data.train.arrays(), validation_data=(x, y), verbose=0)
    models, trials = tuner.get_best_models(3), tuner.oracle.get_best_trials(3)
    assert len({model.architecture for model in models}) == 3
    loss, accuracy = models[0].evaluate(x, y, verbose=0)
    assert accuracy == pytest.approx(trials[0].score, abs=0.002)
    assert loss == pytest.approx(trials[0].metrics.get_best_value("val_loss"), abs=1e-3)
