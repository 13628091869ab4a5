import json
import re

import keras
import numpy as np
import pytest
import scipy.stats
from helpers import numpy
from keras import layers
from own_models import (
    DICT_X,
    LABELS,
    LOGITS,
    TARGETS,
    TWO_LOSSES,
    TWO_TARGETS,
    Subclassed,
    X,
    kill,
    sequential,
    subclassed,
    with_backbone,
)
from PIL import Image

import keras_plastic as kp
from keras_plastic._diagnose import _trials
from keras_plastic._diagnose._verdict import compare, confirmed
from keras_plastic_launcher import main


def diagnose(model, x=X, y=LABELS, **options):
    defaults = {"steps": 30, "batch_size": 64, "optimizer": keras.optimizers.Adam(0.05)}
    return kp.diagnose(model, x, y, **defaults | options)


def values(model):
    optimizer = getattr(model, "optimizer", None)
    return [v.numpy().tobytes() for v in [*model.variables, *getattr(optimizer, "variables", [])]]


def test_a_dead_model_has_lost_plasticity_and_the_figures_add_up():
    model = sequential()
    kill(model.get_layer("hidden"))
    found = diagnose(model, validation_data=(X, LABELS))
    shares = np.bincount(LABELS) / len(LABELS)
    losses = found.losses
    assert found.verdict == "lost_plasticity"
    assert losses["start"] == pytest.approx(np.log(3))
    assert losses["model"] == pytest.approx([-shares @ np.log(shares)] * 3, abs=0.01)
    assert losses["twin_validation"] == pytest.approx(losses["twin"])
    assert len(set(losses["twin"])) == 3
    interval = scipy.stats.ttest_rel(losses["model"], losses["twin"]).confidence_interval(0.9)
    progress = losses["baseline"] - np.mean(losses["twin"])
    assert found.interval == pytest.approx(np.divide(interval, progress))
    assert found.gap == pytest.approx(1, abs=0.1)
    assert "100% of the units are dormant" in found.advice[1]
    assert "ContinualBackprop" in found.advice[2]
    assert "activation='stable_fourier'" in found.advice[2]
    assert re.search(r"\nhidden +100% \(\d+%\)", str(found))


@pytest.mark.slow
def test_a_copy_trains_as_fit_would_and_the_model_is_untouched(monkeypatch):
    monkeypatch.setattr(_trials, "_MAX_TRAINING_BYTES", 1)  # batch by batch, as large inputs go
    model, weights = with_backbone(), np.linspace(0, 2, len(X))
    model.compile(keras.optimizers.SGD(0.1), **TWO_LOSSES)
    before = values(model)
    found = kp.diagnose(
        model, DICT_X, [LABELS, TARGETS], sample_weight=weights, steps=10, batch_size=64, seeds=2
    )
    assert values(model) == before
    assert sorted(found.touched_layers) == ["backbone/inner", "backbone/norm", "kind", "size"]
    assert "backbone/frozen" in found.look_alikes["frozen_layers"]
    # Each step's logged loss is from before the update, and has the batch's statistics.
    fit = model.fit(
        DICT_X, [LABELS, TARGETS], sample_weight=weights, epochs=11, batch_size=64, verbose=0
    )
    assert found.losses["start"] == pytest.approx(fit.history["loss"][0], rel=1e-4)
    assert found.losses["model"] == pytest.approx([fit.history["loss"][-1]] * 2, rel=1e-3)


def test_a_spent_schedule_and_stale_normalization_are_named_and_not_blamed():
    stale = layers.BatchNormalization(momentum=0.9999, name="stale")
    scaling = layers.Normalization(name="fine")
    scaling.adapt(X)
    model = keras.Sequential([keras.Input((6,)), scaling, stale, *sequential(16).layers])
    stale.moving_mean.assign(np.full(6, 5.0))
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.05, 9)), LOGITS)
    model.optimizer.iterations.assign(9)
    found = diagnose(kp.with_methods(model, [kp.methods.UPGD()], verbose=False), optimizer=None)
    assert found.verdict == "healthy"
    assert list(found.look_alikes) == ["spent_learning_rate", "stale_normalization"]
    assert "this data's in stale." in found.look_alikes["stale_normalization"]
    assert found.settings["learning_rate"] == pytest.approx(0.05)
    assert "without the model's methods" in found.notes[0]


class WithoutConfig(Subclassed):
    def __init__(self, body):
        super().__init__()
        self.hidden = body

    def get_config(self):
        raise NotImplementedError


@pytest.mark.parametrize("copied", [True, False])
def test_a_subclassed_regression_with_a_large_mean(copied):
    body = layers.Dense(8, activation="relu")
    model = subclassed() if copied else subclassed(WithoutConfig, body)
    kill(model.hidden)
    model.hidden.name = "renamed"
    before = values(model)
    batches = iter([(X[:40], TARGETS[:40] + 5), (X[40:], TARGETS[40:] + 5)])
    optimizer = keras.optimizers.SGD(0.05)
    found = diagnose(model, batches, None, loss="mse", optimizer=optimizer, seeds=2)
    assert found.verdict == "lost_plasticity"
    assert found.diagnostics["layers"]["renamed"]["dead_fraction"] == 1
    assert found.losses["baseline"] == pytest.approx(TARGETS.var(), rel=0.05)
    assert any("put back" in note for note in found.notes) != copied
    assert values(model) == before


@pytest.mark.jax  # nothing here depends on the backend, and this one is quicker
def test_shuffled_targets_take_away_a_head_start():
    model = keras.Sequential([keras.Input((6,)), layers.Dense(3)])
    model.set_weights([9 * np.eye(6, 3), np.zeros(3)])
    real, shuffled = (
        diagnose(model, steps=10, seeds=2, shuffle_targets=flag) for flag in (False, True)
    )
    assert (real.verdict, real.look_alikes) == ("healthy", {})
    assert "shuffle_targets" in real.advice[0]
    assert real.losses["start"] == pytest.approx(float(LOGITS(LABELS, model(X))), rel=1e-4)
    assert shuffled.losses["start"] > np.log(3)


@pytest.mark.parametrize(
    ("model", "twin", "verdict", "doubt"),
    [
        ([1.5, 1.51, 1.49], [1, 1, 1], "lost_plasticity", None),
        ([1.05, 1.06, 1.04], [1, 1, 1], "healthy", None),
        ([1.0, 2.0, 1.5], [1, 1, 1], "inconclusive", "noise"),
        ([0.5, 1.3, 0.9], [1, 1, 1], "inconclusive", "noise"),
        ([3, 3, 3], [1.99, 1.99, 1.99], "inconclusive", "twin_learned_nothing"),
        ([1, np.nan, 1], [1, 1, 1], "inconclusive", "diverged"),
    ],
)
def test_verdicts(model, twin, verdict, doubt):
    found = compare(model, twin, baseline=2, tolerance=0.1)
    assert (found.verdict, found.doubt) == (verdict, doubt)


@pytest.mark.parametrize(("loss", "verdict"), [(1.05, "inconclusive"), (1.2, "lost_plasticity")])
def test_a_loss_must_show_on_validation_data_too(loss, verdict):
    training, held_out = (
        compare([final, final], [1, 1], baseline=2, tolerance=0.1) for final in (1.5, loss)
    )
    assert confirmed(training, held_out, 0.1).verdict == verdict


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 1}, "seeds=1"),
        ({"y": LABELS[:5]}, r"x=\(64, 6\), y=\(5,\)"),
        ({"y": LABELS + 1}, "labels from 1 to 3"),
        ({"y": TARGETS}, "has no loss"),
        ({"y": LABELS.astype(str)}, "must be class indices"),
        ({"y": None, "loss": "mse"}, "needs targets"),
        ({"x": X[:, :5]}, r"have the shape \(5,\)"),
        ({"x": X * np.nan}, "`x` holds NaN"),
        ({"x": "photos"}, "Received: x='photos'"),
        ({"loss": "sparse_categorical_crossentropy"}, "outputs logits"),
        ({"loss": "mes"}, "no such loss"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        diagnose(sequential(), **options)


@pytest.mark.slow
def test_one_hot_labels_give_the_same_losses():
    model = sequential()
    one_hot, sparse = (diagnose(model, y=y, steps=3).losses for y in (np.eye(3)[LABELS], LABELS))
    assert one_hot["model"] == pytest.approx(sparse["model"], rel=1e-4)
    assert one_hot["baseline"] == pytest.approx(sparse["baseline"], rel=1e-4)


one_backend = pytest.mark.tensorflow  # reading files is the same on every backend


def run(capsys, *arguments):
    assert main(["diagnose", *map(str, arguments), "--steps", "3", "--seeds", "2"]) == 0
    return capsys.readouterr().out


@pytest.mark.slow
@one_backend
def test_the_command_on_named_arrays(tmp_path, capsys):
    model = with_backbone()
    model.compile("adam", **TWO_LOSSES)
    path = tmp_path / "model.keras"
    model.save(path)
    saved = path.read_bytes()
    np.savez(tmp_path / "week.npz", **DICT_X, **TWO_TARGETS)
    found = json.loads(run(capsys, path, tmp_path / "week.npz", "--json", "--learning-rate=1e-9"))
    assert (found["verdict"], found["gap"]) == ("inconclusive", None)
    kind, size = model(DICT_X, training=True)
    start = float(LOGITS(LABELS, kind)) + 0.3 * np.mean((numpy(size) - TARGETS) ** 2)
    assert found["losses"]["start"] == pytest.approx(start, rel=1e-4)
    assert path.read_bytes() == saved


@one_backend
def test_the_command_on_photos_with_a_custom_layer(tmp_path, capsys):
    (tmp_path / "own.py").write_text("import keras\nclass Flat(keras.layers.Flatten): pass\n")
    flat = type("Flat", (layers.Flatten,), {})()
    head = layers.Dense(2, activation="softmax")
    model = keras.Sequential([keras.Input((4, 4, 3)), layers.Rescaling(1 / 255), flat, head])
    model.compile("adam", "categorical_crossentropy")
    path = tmp_path / "model.keras"
    model.save(path)
    for name, level in (("dark", 20), ("light", 200)):
        for split in ("train", "val"):
            folder = tmp_path / "photos" / split / name
            folder.mkdir(parents=True)
            Image.new("L", (9, 9), level).save(folder / "0.png")
    outputs = numpy(model(np.multiply.outer([20, 200], np.ones((4, 4, 3)))))
    report = run(capsys, path, tmp_path / "photos", "--import", tmp_path / "own.py")
    assert f"went from {-np.log(np.diag(outputs)).mean():.4g}" in report
    assert "outputs: dark, light." in report

    np.savez(tmp_path / "week.npz", inputs=X)
    for arguments, message in (
        ([path, "photos"], "Could not locate class 'Flat'"),
        ([path, tmp_path / "week.npz", "--import", tmp_path / "own.py"], "It holds: inputs"),
        (["absent.keras", "photos"], "There is no file absent.keras"),
    ):
        with pytest.raises(SystemExit):
            run(capsys, *arguments)
        assert message in capsys.readouterr().err


def test_a_rate_that_a_callback_lowered_is_named_and_not_used():
    model = sequential(16)
    model.compile(keras.optimizers.Adam(1e-5), LOGITS)
    found = diagnose(model, optimizer=None, seeds=2)
    assert "1e-05" in found.look_alikes["spent_learning_rate"]
    twin = kp.convert(model, verbose=False)
    rates = found.settings["learning_rate"], float(numpy(twin.optimizer.learning_rate))
    assert rates == pytest.approx((1e-3, 1e-3))
