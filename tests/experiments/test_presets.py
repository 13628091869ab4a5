import re

import pytest
from helpers import ROOT

import keras_plastic as kp
from keras_plastic.experiments._config import read_config
from keras_plastic.experiments._grid import expand
from keras_plastic.experiments._presets import PRESETS


def planned(name, size, dataset=None):
    return expand(*read_config(kp.experiments.preset(name, size=size, dataset=dataset), None))


@pytest.mark.parametrize("size", ["quick", "medium", "paper"])
@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_is_a_valid_comparison(name, size):
    runs = planned(name, size, None if size == "paper" else "fashion_mnist_small")
    assert len({run.label for run in runs}) >= 2
    assert len({run.seed for run in runs} - {100}) == {"quick": 2, "medium": 3, "paper": 10}[size]


@pytest.mark.parametrize("name", ["every_method", "label_noise", "class_incremental"])
def test_every_contender_gets_as_many_settings(name):
    labels = [run.label for run in planned(name, "paper") if run.seed == 100]
    assert {labels.count(label) for label in labels} == {3}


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
    assert config["optimizer"] == {"name": "adam", "learning_rate": 5e-4}


def test_every_preset_has_one_recipe_and_a_line_in_the_manual():
    scripts = "".join(path.read_text("utf-8") for path in ROOT.glob("recipes/[!_]*.py"))
    offered = re.findall(r'"(\w+)"', "".join(re.findall(r"run_sweep\(.*", scripts)))
    assert sorted(offered) == sorted(PRESETS)
    manual = (ROOT / "docs" / "recipes.md").read_text("utf-8")
    assert [name for name in PRESETS if f"`{name}`" not in manual] == []


def test_a_flag_can_set_a_quick_presets_rate():
    flags = {"optimizer.learning_rate": 3e-4}
    runs = expand(*read_config(kp.experiments.preset("class_incremental"), flags), flags)
    assert {run.config["optimizer"]["learning_rate"] for run in runs} == {3e-4}
