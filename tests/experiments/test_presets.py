import re
import runpy
import shutil

import pytest
from hatchling.builders.wheel import WheelBuilder
from helpers import ROOT, run_python

import keras_plastic as kp
from keras_plastic.experiments._config import read_config
from keras_plastic.experiments._experiment import Experiment
from keras_plastic.experiments._grid import expand
from keras_plastic.experiments._manifest import Board, sweeps_of
from keras_plastic.experiments._recipes import shipped_recipes

RECIPES = shipped_recipes()
BOARDS = ["der_table", "leaderboard", "long_runs"]
FUNCTIONS = ["multi_head", "single_head", "prior_baselines", "prior_lottery", "prior_search"]
OWN_PRESETS = [
    name for name in RECIPES if list(RECIPES[name].presets) != ["quick", "medium", "paper"]
]
PRESETS = [name for name in RECIPES if name not in (*BOARDS, *FUNCTIONS, *OWN_PRESETS)]


def planned(name, size, dataset=None):
    return expand(*read_config(kp.experiments.preset(name, size=size, dataset=dataset), None))


@pytest.mark.parametrize("size", ["quick", "medium", "paper"])
@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_is_a_valid_comparison(name, size):
    runs = planned(name, size, None if size == "paper" else "fashion_mnist_small")
    assert len({run.label for run in runs}) >= 2
    assert len({run.seed for run in runs} - {100}) == {"quick": 2, "medium": 3, "paper": 10}[size]


@pytest.mark.parametrize(
    ("name", "size"),
    [
        (name, size)
        for name in (*BOARDS, *FUNCTIONS, *OWN_PRESETS)
        for size in RECIPES[name].presets
    ],
)
def test_every_other_preset_is_a_valid_sweep_or_board(name, size, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fashion_mnist_small").touch()  # for those that read a file of their own
    changes = {"photos": "fashion_mnist_small", "streams": "."} if name == "leaderboard" else {}
    config = RECIPES[name].configure(size, "fashion_mnist_small", changes).config
    sweeps = sweeps_of(config) if name in BOARDS else {name: config}
    sweeps = {test: read_config(sweep, None)[0] for test, sweep in sweeps.items()}
    assert all(expand(sweep, tmp_path) for sweep in sweeps.values())
    assert name not in BOARDS or len(Board.planned(config, sweeps).columns) >= 3


@pytest.mark.parametrize(
    ("name", "size", "count"),
    [
        *((name, "paper", 9) for name in ("label_noise", "class_incremental", "every_method")),
        *((name, "paper", 9) for name in ("unit_resets", "warm_start")),
        ("wrn_widths", "paper", 4 * 9),
        ("spectral_strength", "paper", 6 * 3),
        *((name, "medium", 4) for name in ("label_noise", "class_incremental")),
    ],
)
def test_every_contender_gets_as_many_settings(name, size, count):
    runs = [run for run in planned(name, size, "fashion_mnist_small") if run.seed == 100]
    labels = [run.label for run in runs]
    assert {labels.count(label) for label in labels} == {count}
    assert name == "every_method" or all("learning_rate" in str(r.settings) for r in runs)


def test_the_paper_preset_holds_the_papers_settings():
    runs = planned("class_incremental", "paper", "cifar100")
    config = next(run.config for run in runs if run.label == "Fourier + spectral")
    assert config["data"] == {"name": "cifar100", "validation": 1000, "validation_from": "test"}
    assert config["stream"] == {
        "name": "class_incremental",
        "classes_per_task": 5,
        "tasks": 80,
        "steps_per_task": 6000,
        "batch_size": 250,
    }
    assert config["model"] == {"name": "resnet18", "width": 64, "activation": "fourier"}
    assert {"name": "adam", "learning_rate": 5e-4} in [run.config["optimizer"] for run in runs]


def test_every_preset_is_defined_once_and_has_a_line_in_the_manual():
    files = [runpy.run_path(str(path)) for path in ROOT.glob("recipes/*.py")]
    assert sorted(name for file in files for name in file["EXPERIMENTS"]) == sorted(RECIPES)
    manual = (ROOT / "docs" / "recipes.md").read_text("utf-8")
    table = manual.partition("| Experiment |")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(RECIPES)
    assert len(PRESETS) >= 17


def test_a_preset_is_the_callers_to_change():
    kp.experiments.preset("class_incremental", size="paper")["variants"]["ReLU"]["grid"].clear()
    config = kp.experiments.preset("class_incremental", size="paper")
    config["variants"]["ReLU"]["grid"].clear()
    assert config["variants"]["Deep Fourier"]["grid"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("    seeds: int\n", "    seed: int\n", "unexpected keyword argument 'seeds'"),
        ("PRESETS = {", "PRESETS = {'own': 16,", "A preset is a dataclass .* Received: own=16"),
        ("PRESETS =", "SIZES =", "mine.py needs a dict `PRESETS`"),
        (": class_incremental}", ": 'text'}", "function of .* Received: class_incremental='text'"),
        ('"quick":', '"short":', "must be one of short, medium, paper"),
    ],
)
def test_a_slip_in_a_recipe_is_named(old, new, message, tmp_path):
    text = (ROOT / "recipes" / "class_incremental.py").read_text("utf-8")
    (tmp_path / "mine.py").write_text(text.replace(old, new), "utf-8")
    with pytest.raises((ValueError, TypeError), match=message):
        kp.experiments.preset(str(tmp_path / "mine.py"), size="quick")


@pytest.mark.slow
def test_a_wheel_has_the_recipes(tmp_path):
    """Unpacked as an installer would, and with nothing of the checkout on the path."""
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    code = """
        import keras_plastic as kp
        print(kp.__file__, kp.experiments.preset("depth")["grid"])
        print(kp.experiments._registry.RECIPE_FOLDER)
        import os
        print(os.path.isfile(kp.experiments.preset("add_classes")["function"].rpartition(":")[0]))
    """
    printed = run_python(code, cwd=tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert printed.count(str(tmp_path / "site")) == 2
    assert "{'model.depth': [1, 2, 4, 8]}" in printed
    assert printed.endswith("True\n")


def test_a_flag_can_set_a_quick_presets_rate():
    flags = {"optimizer.learning_rate": 3e-4}
    runs = expand(*read_config(kp.experiments.preset("label_noise"), flags), flags)
    assert {run.config["optimizer"]["learning_rate"] for run in runs} == {3e-4}


def test_the_main_recipe_has_the_recommended_layer_and_its_controls():
    runs = {run.label: run.config for run in planned("class_incremental", "quick")}
    assert runs["Stable Fourier"]["model"]["activation"] == "stable_fourier"
    assert runs["ReLU"]["model"]["normalization"] == "none"
    assert runs["Batch norm"]["model"]["normalization"] == "batch"
    assert runs["ReLU"]["stream"]["classes_per_task"] == 1
    at_once = runs["ReLU"]["stream"] | {"classes_per_task": 10, "tasks": 10}
    assert runs["All classes from the start"]["stream"] == at_once


@pytest.mark.parametrize("name", ["cifar_noise", "cifar_classes"])
def test_every_rows_rate_falls_from_its_top_to_zero_in_the_last_task(name):
    for run in planned(name, "medium", "fashion_mnist_small"):
        *earlier, last = run.config["stream"]["steps_per_task"]
        table = run.config["optimizer"]["learning_rate"]
        rate = Experiment(run.config, ROOT).build("object", table)
        start = 0 if run.label == "Fresh network" else sum(earlier)  # its optimizer is new
        assert last == 1000
        assert float(rate(start + 1)) == pytest.approx(table["initial_learning_rate"], rel=1e-3)
        assert float(rate(start + last - 1)) < 1e-6
