import json
import re
import runpy
import sys

import numpy as np
import pytest
from helpers import ROOT, blobs

PRIOR = "--prior=conv 8 3x3 whitened, avgpool 2/2"
OWN = """
import numpy as np
from keras_plastic_launcher import run_recipe

SIZES = {"data": ("a", "b", "c"), "seeds": (1, 1, 1)}

def own(data, size, flags):
    variants = {"Curve": lambda _: np.array([0.1, 0.75]), "Point": lambda _: np.float32(0.5)}
    return {"stream": "s", "model": "m", "optimizer": "o", "variants": variants}

run_recipe(globals())
"""


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Runs one on four classes that are easy to tell apart, and returns its table's figures."""

    def run(name, *flags, side=6):
        data = blobs(400, shape=(side, side, 1), classes=4)
        (x, y), (x_test, y_test) = data.train.arrays(), data.test.arrays()
        np.savez("d.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
        shared = ["--dataset=d.npz", f"--out={name}", "--seeds=1"]
        monkeypatch.setattr(sys, "argv", [name, *shared, *flags])
        runpy.run_path(ROOT / "recipes" / f"{name}.py", run_name="__main__")
        assert (tmp_path / name / "figure.png").read_bytes().startswith(b"\x89PNG")
        setup, table, _ = (tmp_path / name / "table.txt").read_text("utf-8").split("\n\n")
        assert re.fullmatch(
            r"Data: +d.npz\nStream.*\nModel.*\nOptimizer.*\nCommand.*seeds=1.*", setup
        )
        rows = (line.rsplit(None, 1) for line in table.splitlines()[2:])
        return {label.strip(): float(value) for label, value in rows}

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.slow
def test_baselines(recipe):
    table = recipe("prior_baselines", side=28)
    assert len(table) == 7
    assert min(table["Linear"], table["Random CNN-2L, exact head"], table["Trained CNN-2L"]) > 90


@pytest.mark.slow
def test_a_search_on_two_classes_and_its_lottery(recipe):
    assert len(recipe("prior_search", "--trials=4", "--classes", "0", "1")) == 6
    table = recipe("prior_lottery", "--search=prior_search/random-search-0", "--trained")
    assert [label.split(":")[0] for label in table][2:4] == ["2 random", "0 trained"]


@pytest.mark.slow
def test_heads_and_resuming(recipe, tmp_path):
    assert recipe("multi_head", PRIOR)["Mean"] > 80
    table = recipe("single_head", PRIOR)
    assert table["0 a task"] < table["Exact, none stored"] > 90

    stored = json.loads((file := tmp_path / "multi_head" / "results.json").read_text())
    file.write_text(json.dumps({key: {"Mean": 0.5} for key in stored}))
    assert recipe("multi_head", PRIOR)["Mean"] == 50
    assert recipe("multi_head", PRIOR, "--preset=medium")["Mean"] > 80


def test_a_recipe_of_ones_own_may_return_numpy_values_and_curves(recipe, tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    assert recipe(tmp_path / "own") == {"Curve": 75, "Point": 50}
