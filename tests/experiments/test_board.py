import json
import runpy
import sys

import numpy as np
import pytest
from helpers import ROOT

import keras_plastic as kp
from keras_plastic.experiments._board import Entry, standing, table_of

OWN = """
import keras_plastic as kp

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
    assert (relu[0], relu[7], mine[0][:15], mine[7]) == ("ReLU", "1", "mine.py:Erase #", "2")
    assert max(map(float, mine[1:7])) < 15
    folder = kp.experiments.status("out/recovery")[0].folder
    rows = list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))
    wanted = np.mean([row["train_accuracy"] for row in rows[5:8]]), rows[8]["test_accuracy"]
    assert list(map(float, relu[2:4])) == pytest.approx(100 * np.array(wanted), abs=0.051)
    assert (tmp_path / "out" / "report" / "figure.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--only", "Fire"], "no entry 'Fire'"), (["--method", "mine.py:Mine"], "There is no file")],
)
def test_a_slip_is_named_before_anything_runs(flags, message, tmp_path, monkeypatch, capsys):
    with pytest.raises(SystemExit):
        run(monkeypatch, "leaderboard", f"--out={tmp_path / 'out'}", *flags)
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_every_method_for_plasticity_is_an_entry():
    entries = runpy.run_path(ROOT / "recipes" / "leaderboard.py")["METHODS"].values()
    names = {name.replace("_", "") for name, *_ in entries}
    public = {name.lower() for name in (*kp.methods.__all__, *kp.regularizers.__all__)}
    others = {"method", "setup", "step", "taskdata", "attach", "zerohead"}
    forgetting = {"replay", "darkreplay", "erace", "agem", "icarl", "lwf", "ewc", "si", "joint"}
    assert public - names == others | forgetting
