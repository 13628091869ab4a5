"""`refresh`, and the remedies that `diagnose` ranks."""

import json
import zipfile

import keras
import numpy as np
import pytest
from helpers import numpy
from own_models import LABELS, LOGITS, X, kill, sequential, with_backbone

import keras_plastic as kp
from keras_plastic_launcher import main

QUIET = {"batch_size": 64, "verbose": 0}


def halving():
    return kp.methods.ShrinkAndPerturb(0.5, 0, every="task")


def test_refresh_acts_once_and_is_stored_nowhere(tmp_path):
    model = sequential()
    model.compile(keras.optimizers.SGD(0.0, use_ema=True), LOGITS)
    model.fit(X, LABELS, **QUIET)
    before = model.get_weights()
    assert kp.refresh(model, halving(), verbose=False) is model
    model.save(tmp_path / "m.keras")
    assert b"plastic" not in zipfile.ZipFile(tmp_path / "m.keras").read("config.json")
    model = keras.saving.load_model(tmp_path / "m.keras")
    model.fit(X, LABELS, **QUIET)
    for old, new in zip(before, model.get_weights(), strict=True):
        np.testing.assert_allclose(new, old / 2, atol=1e-6)


def test_refresh_restarts_statistics_and_spares_frozen_layers():
    model = with_backbone()
    backbone = model.get_layer("backbone")
    norm, frozen = backbone.get_layer("norm"), numpy(backbone.get_layer("frozen").kernel)
    norm.moving_variance.assign(np.full(8, 1e4))
    kp.refresh(model, verbose=False)
    assert numpy(norm.moving_variance).tolist() == [1] * 8
    np.testing.assert_array_equal(numpy(backbone.get_layer("frozen").kernel), frozen)


@pytest.mark.parametrize("name", ["ReDo", "DASH", "LwF", "ShrinkAndPerturb", "ResetOptimizer"])
def test_what_cannot_act_once_is_refused(name):
    with pytest.raises(ValueError, match=f"^{name} (needs training steps|changes no weight)"):
        kp.refresh(sequential(), getattr(kp.methods, name)())


def test_a_stored_method_says_when_it_fires(tmp_path):
    model = kp.with_methods(sequential(), [halving()], verbose=False)
    model.compile("sgd", LOGITS)
    model.fit(X, LABELS, **QUIET)
    model.save(tmp_path / "m.keras")
    with pytest.warns(UserWarning, match="ShrinkAndPerturb moved the weights by 50%"):
        keras.saving.load_model(tmp_path / "m.keras").fit(X, LABELS, **QUIET)


def dead():
    model = sequential()
    model.compile(keras.optimizers.Adam(0.05), LOGITS)
    kill(model.get_layer("hidden"))
    return model


@pytest.mark.slow
def test_the_first_remedy_cures_the_model_by_the_code_that_the_report_gives():
    model, held_out = dead(), (X[48:], LABELS[48:])
    before = model.get_weights()
    found = kp.diagnose(
        model, X[:48], LABELS[:48], validation_data=held_out, steps=30, remedy_seconds=600
    )
    np.testing.assert_equal(model.get_weights(), before)
    rows = {row["name"]: row for row in found.remedies}
    assert rows["nothing"]["losses"] == found.losses["model_validation"]
    assert [row["loss"] for row in found.remedies] == sorted(row["loss"] for row in rows.values())
    assert {len(row["losses"]) for row in rows.values()} == {found.settings["seeds"]}
    assert rows["ReDo"]["interval"][1] < 0
    code = found.remedies[0]["code"]
    assert code in found.advice[0]
    names = {"kp": kp, "model": model}
    exec(code, names)
    names["model"].fit(X[:48], LABELS[:48], epochs=30, **QUIET)
    assert names["model"].evaluate(*held_out, verbose=0) < 0.6 * rows["nothing"]["loss"]


def test_kernels_that_have_grown_before_a_batch_norm_are_cut_back():
    x = np.random.default_rng(0).normal(size=(256, 30)).astype("float32")
    y = x[:, :3].argmax(axis=1)
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(4), keras.layers.BatchNormalization(momentum=0.5)]
    model = keras.Sequential([keras.Input((30,)), *hidden, keras.layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    hidden[0].kernel.assign(1000 * hidden[0].kernel)
    assert "WeightCap(cut_back=True)" in kp.diagnose(model, x, y, steps=50).advice[1]
    found = kp.diagnose(model, x, y, steps=50, validation_data=(x, y), remedy_seconds=600)
    losses = {row["name"]: row["loss"] for row in found.remedies}
    assert losses["cut back"] < 0.5 * losses["nothing"]


def test_a_budget_that_is_too_short_is_kept_and_the_command_holds_data_out(tmp_path, capsys):
    with pytest.raises(ValueError, match="Pass `validation_data`"):
        kp.diagnose(dead(), X, LABELS, remedy_seconds=1)
    path = str(tmp_path / "m.keras")
    dead().save(path)
    data = str(tmp_path / "d.npz")
    np.savez(data, x=X, y=LABELS)
    assert main(["diagnose", path, data, "--steps=25", "--remedy-seconds=1e-6", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [row["name"] for row in found["remedies"]] == ["fresh start", "nothing"]
    assert found["settings"]["examples"] == 52
    assert "'ReDo' was not tried" in " ".join(found["notes"])


def test_seeds_are_added_only_while_the_verdict_is_open():
    options = {"steps": 25, "seeds": 2}
    clear = kp.diagnose(dead(), X, LABELS, **options, tolerance=50, most_seeds=3)
    assert (clear.verdict, len(clear.losses["twin"])) == ("healthy", 2)
    close = kp.diagnose(dead(), X, LABELS, **options, tolerance=clear.gap, most_seeds=3)
    assert (close.settings["seeds"], close.losses["twin"][:2]) == (3, clear.losses["twin"])
