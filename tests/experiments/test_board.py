import json
import runpy
import sys

import numpy as np
import pytest
from helpers import ROOT

import keras_plastic as kp
from keras_plastic.experiments._board import Entry, standing, table_of
from keras_plastic.experiments._entries import own_entries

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


def test_ranks_ignore_small_leads_and_put_a_divergence_last():
    def entry(label, a, b, incomplete=(), seconds=2):
        return Entry(label, {"a": [a - 0.1, a + 0.1], "b": [b]}, set(incomplete), seconds)

    field = [
        entry("even", 0.5, 0.795),
        entry("lopsided", 0.7, 0.2, seconds=3),
        entry("near", 0.505, 0.8),
        entry("unsound", 0.1, 0.9, "b"),
    ]
    assert [standing(e, field) for e in field] == [
        (rank, pytest.approx(gap)) for rank, gap in [(2, 0.2), (3, 0.6), (2, 0.195), (4, 0.8)]
    ]
    cells = table_of(field, field[0], [0, 1], ranked=True).cells
    assert cells[1] == ["lopsided", "70.0 ± 10.0", "20.0", "3", "60.0", "1.5×"]
    assert cells[3][2] == "90.0†"


def run(monkeypatch, name, *flags):
    monkeypatch.setattr(sys, "argv", [name, *flags])
    runpy.run_path(ROOT / "recipes" / f"{name}.py", run_name="__main__")


@pytest.mark.slow
def test_a_users_method_joins_the_leaderboard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(OWN)
    run(monkeypatch, "leaderboard", "--out=out", "--method", "mine.py:Erase", "--only")
    lines = (tmp_path / "out" / "report" / "table.md").read_text("utf-8").splitlines()
    relu, mine = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:4])
    assert (relu[0], relu[7], mine[0], mine[7]) == ("ReLU", "1", "Erase", "2")
    assert max(map(float, mine[1:7])) < 15
    folder = kp.experiments.status("out/recovery")[0].folder
    rows = list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))
    wanted = np.mean([row["train_accuracy"] for row in rows[5:8]]), rows[8]["test_accuracy"]
    assert list(map(float, relu[2:4])) == pytest.approx(100 * np.array(wanted), abs=0.051)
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
        "variants": {
            "ReLU": {},
            "Too late": {"methods": ["redo"]},
            "In time": {"methods": [{"name": "redo", "threshold": 1, "period": 2, "examples": 1}]},
            "No tasks": {"methods": ["fresh_network"]},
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
    entries = runpy.run_path(ROOT / "recipes" / "leaderboard.py")["METHODS"].values()
    names = {name.replace("_", "") for name, *_ in entries}
    public = {name.lower() for name in (*kp.methods.__all__, *kp.regularizers.__all__)}
    others = {"method", "setup", "step", "taskdata", "unitreset", "attach", "zerohead"}
    forgetting = {"replay", "darkreplay", "erace", "agem", "icarl", "lwf", "ewc", "si", "joint"}
    assert public - names == others | forgetting
