import itertools
import json
import math
import re
import runpy
import sys

import numpy as np
import pytest
import scipy.stats
from helpers import ROOT

import keras_plastic as kp
from keras_plastic.experiments._board import Entry, Standings, table_of
from keras_plastic.experiments._entries import own_entries
from keras_plastic.experiments._recipes import find_recipe

OWN = """
import keras
import keras_plastic as kp

class Ramp(keras.layers.Layer):
    def __init__(self, slope=0.1, **kwargs):
        super().__init__(**kwargs)
        self.slope = slope

    def call(self, z):
        return keras.ops.leaky_relu(z, self.slope)

class Broken(kp.methods.Method):
    def after_step(self, step):
        step.no_such_thing

class Plain:
    pass

class Erase(kp.methods.Method):
    def build(self, setup):
        self.head = setup.parameters[-2].variable

    def after_step(self, step):
        self.head.assign(0 * self.head)
"""


def test_ranks_ignore_leads_within_the_noise_and_put_a_divergence_last():
    def entry(label, a, b, incomplete=(), seconds=(2, 2)):
        scores = {"a": dict(enumerate(a)), "b": dict(enumerate(b))}
        return Entry(label, scores, set(incomplete), dict(zip("ab", seconds, strict=True)))

    field = [
        entry("even", [0.50, 0.51, 0.52], [210, 200, 190]),
        entry("lopsided", [0.70, 0.72, 0.71], [400, 401, 402], seconds=(2, 8)),
        entry("near", [0.69, 0.70, 0.72], [100, 101, 105]),
        entry("unsound", [0.10, 0.11, 0.13], [1, 2], "b"),
        entry("erratic", [0.10, 0.70, 0.10], [100, 103, 101]),
    ]
    columns = {"a": {"metric": "test_accuracy"}, "b": {"metric": "error", "better": "lower"}}
    standings = Standings(field, columns)
    intervals = [
        scipy.stats.ttest_rel(one.values("a"), other.values("a")).confidence_interval()
        for one, other in itertools.combinations(field, 2)
    ]
    assert standings.noise["a"] == pytest.approx(np.median([(b - a) / 2 for a, b in intervals]))
    assert [standings.ranks(e) for e in field] == [[3, 3], [1, 4], [1, 1], [5, 5], [4, 1]]
    cells = table_of(standings, {"a": [0, 1, 2], "b": [0, 1, 2]}, ranked=True).cells
    assert [row[0] for row in cells] == ["near", "lopsided", "erratic", "even", "unsound", "Noise"]
    assert cells[1] == ["lopsided", "▸ 71.0 ± 2.5", "401 ± 2", "2.5", "4", "2.0×"]
    assert cells[4][2] == "2 ± 6†"


def run(monkeypatch, name, *flags):
    monkeypatch.setattr(sys, "argv", [name, *flags])
    runpy.run_path(ROOT / "recipes" / f"{name}.py", run_name="__main__")


@pytest.mark.slow
def test_a_users_method_joins_the_leaderboard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(OWN)
    rows = np.random.default_rng(0).normal(size=(1200, 2))
    lines = [f"{a},{b},{int(a > 0)}" for a, b in rows]
    (tmp_path / "elec.csv").write_text("\n".join(["a,b,target", *lines]))
    flags = ["--tests", "random_labels", "electricity", "--streams", ".", "--seeds", "1"]
    run(monkeypatch, "leaderboard", "--out=out", "--method", "mine.py:Erase", "--only", *flags)
    lines = (tmp_path / "out" / "report" / "table.md").read_text("utf-8").splitlines()
    relu, mine = ([cell.strip("▸ ") for cell in line.split("|")[1:-1]] for line in lines[2:4])
    assert (relu[0], relu[3], mine[0], mine[3]) == ("ReLU", "1.0", "Erase", "2.0")
    assert float(mine[1]) < 15
    assert float(mine[2]) < 60 < 90 < float(relu[2])
    runs = kp.experiments.status("out/random_labels")
    folder = next(run.folder for run in runs if (run.label, run.seed) == ("ReLU", 0))
    rows = list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))
    wanted = np.mean([row["train_accuracy"] for row in rows[5:8]])
    assert float(relu[1]) == pytest.approx(100 * wanted, abs=0.051)
    page = (tmp_path / "out" / "report" / "report.html").read_text("utf-8")
    links = re.findall('href="(.*?)"', page)
    assert [(tmp_path / "out" / "report" / link).is_file() for link in links] == [True, True]
    assert (tmp_path / "out" / "report" / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_own_entries_have_their_labels_settings_and_grids(tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    (tmp_path / "mine.toml").write_text("""
        [variants."My ramp"]
        model.activation = { name = "mine.py:Ramp", slope = 0.3 }
        grid.model.activation.slope = [0.1, 0.2]
    """)

    def entries():
        return own_entries([f"{tmp_path / 'mine.py'}:Erase"], [], str(tmp_path / "mine.toml"))

    first = entries()
    assert [label.rpartition(" #")[0] for label in first] == ["Erase", "My ramp"]
    assert list(first.values())[1] == {
        "model": {"activation": {"name": f"{tmp_path / 'mine.py'}:Ramp", "slope": 0.3}},
        "grid": {"model.activation.slope": [0.1, 0.2]},
    }
    assert entries() == first
    (tmp_path / "mine.py").write_text(OWN.replace("0 *", "0.5 *"))
    assert not set(entries()) & set(first)


@pytest.mark.slow
def test_a_board_marks_what_did_nothing_and_hides_checksums(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(OWN)
    stream = {"name": "stationary", "steps_per_task": 4, "batch_size": 8}
    config = {
        "data": {"subset": 64},
        "model": {"name": "mlp", "width": 8, "depth": 1},
        "tuning_seeds": [100],
        "variants": {
            "ReLU": {"grid": {"optimizer.learning_rate": [1e-6, 2e-6, 0.01]}},
            "Too late": {"methods": ["redo"]},
            "In time": {"methods": [{"name": "redo", "threshold": 1, "period": 2, "examples": 1}]},
            "No tasks": {
                "methods": ["fresh_network"],
                "grid": {"optimizer.learning_rate": [1e-6, 2e-6]},
            },
            **own_entries([], ["mine.py:Ramp"], None),
        },
        "tests": {"one": {"stream": stream}},
        "columns": {"One": {"test": "one", "metric": "test_accuracy"}},
    }
    kp.experiments.sweep(config, "out", cores=1, verbose=False)
    lines = str(kp.experiments.report("out")).splitlines()
    marked = {
        label: "*" in line
        for label in ("ReLU", "Too late", "In time", "No tasks", "Ramp")
        for line in lines
        if line.startswith(f"{label}  ")
    }
    assert marked == {"ReLU": 0, "Too late": 1, "In time": 0, "No tasks": 1, "Ramp": 0}
    assert "| Ramp  " in (tmp_path / "out" / "one" / "report" / "table.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--only", "Fire"], "no entry 'Fire'"),
        (["--method", "other.py:Mine"], "There is no file"),
        (["--method", "mine.py:Ramp"], "Ramp is a layer, and not a method"),
        (["--method", "mine.py:Plain"], "must list instances of methods or regularizers"),
        (["--activation", "mine.py:Erase"], "must be a `keras.Layer`"),
        (["--method", "mine.py:Erase", "mine.py:Erase"], "Two of your entries are called 'Erase'"),
        pytest.param(
            ["--method", "mine.py:Broken"], "Broken fails: AttributeError", marks=pytest.mark.slow
        ),
    ],
)
def test_a_slip_is_named_before_anything_runs(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(OWN)
    with pytest.raises(SystemExit):
        run(monkeypatch, "leaderboard", "--out=out", *flags)
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_every_method_for_plasticity_is_an_entry():
    entries = runpy.run_path(ROOT / "recipes" / "leaderboard.py")["ENTRIES"].values()
    names = {m["name"].replace("_", "") for entry in entries for m in entry.get("methods", [])}
    public = {name.lower() for name in (*kp.methods.__all__, *kp.regularizers.__all__)}
    others = {"method", "setup", "step", "taskdata", "unitreset", "attach", "zerohead"}
    forgetting = {"replay", "darkreplay", "erace", "agem", "icarl", "lwf", "ewc", "si", "joint"}
    assert public - names == others | forgetting


def test_every_entry_has_as_many_trials_and_tunes_the_rate():
    recipe = find_recipe("leaderboard")
    changes = {"streams": "folder", "photos": "fashion_mnist_small"}
    config = recipe.configure("medium", "fashion_mnist_small", changes).config
    assert len(config["tests"]) == len(config["columns"]) == 8
    for test in config["tests"].values():
        grids = [variant["grid"] for variant in test["variants"].values()]
        trials = {math.prod(map(len, grid.values())) for grid in grids}
        assert trials == {9}
        for grid in grids:
            (rates,) = (grid[key] for key in grid if key.endswith("learning_rate"))
            assert rates[-1] / rates[0] == pytest.approx(16, rel=0.06)


def test_a_stream_is_standardized_without_its_future(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "recipes" / "functions")
    module = runpy.run_path(ROOT / "recipes" / "functions" / "stream_networks.py")
    rows = np.random.default_rng(0).normal(1e6, 2, size=(30, 3))
    wanted = [(rows[n] - rows[: n + 1].mean(0)) / rows[: n + 1].std(0) for n in range(1, 30)]
    np.testing.assert_allclose(module["standardized"](rows)[1:], wanted, atol=1e-4)
