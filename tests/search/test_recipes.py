"""The recipes whose variants are functions, on little data."""

import csv
import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, blobs

PRIOR = "--prior=conv 8 3x3 whitened, avgpool 2/2"
OWN = """
import dataclasses
import numpy as np
from keras_plastic_launcher import run_recipe

@dataclasses.dataclass
class Settings:
    dataset: str = "a"
    seeds: int = 1

def curve(run):
    for value in np.array([0.1, 0.75]):
        run.log({"accuracy": value})

def point():
    return {"accuracy": np.float32(0.5)}

def own(settings, data):
    functions = {"Curve": f"{__file__}:curve", "Point": f"{__file__}:point"}
    variants = {label: {"function": name} for label, name in functions.items()}
    return {"data": data.table(), "variants": variants}

PRESETS = {"quick": Settings()}
EXPERIMENTS = {"own": own}

if __name__ == "__main__":
    run_recipe(globals())
"""


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Runs one on four classes that are easy to tell apart, and returns its table's figures.

    The runs take place in this process, which spares each the start of a new one.
    """

    def run_jobs(jobs, *_):
        assert [job() for job in jobs] == [0] * len(jobs)

    def run(name, *flags, side=6):
        data = blobs(400, shape=(side, side, 1), classes=4)
        (x, y), (x_test, y_test) = data.train.arrays(), data.test.arrays()
        np.savez("d.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
        shared = ["--dataset=d.npz", f"--out={name}", "--seeds=1"]
        monkeypatch.setattr(sys, "argv", [str(name), *shared, *flags])
        runpy.run_path(str(ROOT / "recipes" / f"{name}.py"), run_name="__main__")
        report = tmp_path / name / "report"
        assert (report / "curves.png").read_bytes().startswith(b"\x89PNG")
        setup = (report / "setup.txt").read_text("utf-8")
        assert re.fullmatch(r"Data: +d.npz\(.*\nFunction.*\nCommand.*seeds=1.*\n", setup)
        return {row["method"]: 100 * float(row["mean"]) for row in rows_of(name)}

    monkeypatch.setattr("keras_plastic.experiments._sweep.run_locally", run_jobs)
    monkeypatch.chdir(tmp_path)
    return run


def rows_of(name):
    with Path(name, "report", "table.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_baselines(recipe):
    table = recipe("prior_baselines", side=28)
    assert len(table) == 7
    assert min(table["Linear"], table["Random CNN-2L, exact head"], table["Trained CNN-2L"]) > 90


@pytest.mark.slow
def test_a_search_on_two_classes_and_its_lottery(recipe):
    recipe("prior_search", "--trials=4", "--classes", "0", "1")
    figures = [v for row in rows_of("prior_search") for k, v in row.items() if k.endswith("mean")]
    assert len(figures) == 6
    assert all(0 <= float(figure) <= 1 for figure in figures)
    table = recipe("prior_lottery", "--search=prior_search/q-learning-0", "--trained")
    assert list(table)[2:4] == ["2 random", "0 trained"]
    priors = [row["prior"] for row in rows_of("prior_lottery")]
    assert (len(set(priors)), priors[:3]) == (3, priors[3:])


@pytest.mark.slow
def test_heads_and_resuming(recipe, tmp_path, capsys):
    assert recipe("multi_head", PRIOR)["A head a task"] > 80
    table = recipe("single_head", PRIOR)
    assert table["0 a task"] < table["Exact, none stored"] > 90

    (file,) = tmp_path.glob("multi_head/*/seed-0/metrics.jsonl")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"test_accuracy": 0.5}) + "\n")
    assert recipe("multi_head", PRIOR)["A head a task"] == 50
    with pytest.raises(SystemExit):
        recipe("multi_head", PRIOR, "--preset=medium")
    assert "function.search.max_trials: 25 -> 200" in capsys.readouterr().err
    (tmp_path / "multi_head").rename("earlier")
    assert recipe("multi_head", PRIOR, "--preset=medium")["A head a task"] > 80


def test_a_recipe_of_ones_own_may_return_numpy_values_and_curves(recipe, tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    assert recipe(tmp_path / "own") == {"Curve": 75, "Point": 50}
