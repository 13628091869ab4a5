"""A user's own function as a run, as a variant of a sweep, and in a board."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

import keras_plastic as kp
from keras_plastic_launcher import main

LOOPS = """
import pathlib
import numpy as np

def line(run, slope=1.0, steps=3):
    with open("calls.txt", "a") as calls:
        calls.write(f"{slope} {run.seed}\\n")
    for step in range(1, steps + 1):
        run.log({"reward": np.float32(slope * step + run.seed)}, step=10 * step)
    return {"regret": (slope - 2) ** 2 + run.seed, "kind": "odd" if run.seed % 2 else "even"}

def draws(seed):
    return {"draw": np.random.rand(), "own_seed": seed}

def counts(run, resumes):
    checkpoint, start = run.folder / "checkpoint.txt", 0
    if resumes and checkpoint.exists():
        start = int(checkpoint.read_text())
        run.resume_from(start)
    for step in range(start + 1, 6):
        run.log({"step_squared": step**2, "started_at": start})
        if step == 2:
            checkpoint.write_text("2")
        if step == 3 and not pathlib.Path("mended").exists():
            raise KeyboardInterrupt

def commonest_class(run):
    for task in run.stream:
        commonest = np.bincount(task.arrays()[1]).argmax()
        run.log({"test_accuracy": np.mean(task.arrays("test")[1] == commonest)})

def mean_input(run):
    return {"mean": run.data.train.arrays()[0].mean()}

def rising(run, top):
    for task in range(1, 5):
        run.log({"accuracy": top * task / 4 + run.seed / 100})

def strengths(run, methods=()):
    return {"total": sum(method.strength for method in methods) + 0.0}

def evaluates(run, code):
    return eval(code)
"""


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("loops.py").write_text(LOOPS)
    write_data(0)


@pytest.fixture
def in_this_process(monkeypatch):
    def run_jobs(jobs, *_):
        for job in jobs:
            job()

    monkeypatch.setattr("keras_plastic.experiments._sweep.run_locally", run_jobs)


def write_data(shift):
    x, y = np.arange(80.0).reshape(40, 2) / 80 + shift, (np.arange(40) % 4 == 0).astype(int)
    np.savez("d.npz", x=x, y=y, x_test=x[:8], y_test=y[:8])


def run(name, out="out", **arguments):
    config = {"function": {"name": f"loops.py:{name}", **arguments}, "seed": 1}
    return kp.experiments.run(config, out, verbose=False)


def calls():
    return Path("calls.txt").read_text().splitlines()


def test_a_run_stores_its_rows_is_made_once_and_notices_a_changed_setting():
    wanted = [{"step": 10 * step, "reward": 3 * step + 1} for step in (1, 2, 3)]
    wanted.append({"step": 31, "final": True, "regret": 2, "kind": "odd"})
    assert run("line", slope=3).history == run("line", slope=3).history == wanted
    assert list(map(json.loads, Path("out/metrics.jsonl").read_text().splitlines())) == wanted
    assert [(r.state, r.step, r.steps) for r in kp.experiments.status("out")] == [("done", 31, 31)]
    with pytest.raises(ValueError, match="function.slope: 3 -> 4"):
        run("line", slope=4)
    with pytest.raises(ValueError, match="function.name: 'loops.py:line' -> 'loops.py:draws'"):
        run("draws")
    Path("moved").mkdir()
    shutil.move("loops.py", "moved")
    kp.experiments.run({"function": {"name": "moved/loops.py:line", "slope": 3}, "seed": 1}, "out")
    assert calls() == ["3 1"]


def test_the_seed_is_set_and_passed():
    (final,) = run("draws").history
    assert (final["draw"], final["own_seed"]) == (np.random.RandomState(1).rand(), 1)


@pytest.mark.parametrize(("resumes", "starts"), [(False, [0] * 5), (True, [0, 0, 2, 2, 2])])
def test_an_interrupted_run_starts_anew_or_from_its_own_checkpoint(resumes, starts):
    with pytest.raises(KeyboardInterrupt):
        run("counts", resumes=resumes)
    assert kp.experiments.status("out")[0].state == "stopped"
    Path("mended").touch()
    history = run("counts", resumes=resumes).history
    assert [(row["step"], row["step_squared"]) for row in history] == [
        (n, n * n) for n in range(1, 6)
    ]
    assert [row["started_at"] for row in history] == starts


def test_a_run_whose_rows_are_cut_is_made_again():
    whole = run("line").history
    lines = Path("out/metrics.jsonl").read_text()
    Path("out/metrics.jsonl").write_text(lines[:-10])  # only the final metrics are lost
    assert kp.experiments.status("out")[0].state == "damaged"
    with pytest.warns(UserWarning, match="made again"):
        assert run("line").history == whole


@pytest.mark.parametrize(
    ("code", "state", "message"),
    [
        ("0.5", "failed", "must be a dict"),
        ("{'curve': [1, 2]}", "failed", "one number. Received: curve="),
        ("run.log({'kind': 'text'})", "failed", "one number. Received: kind="),
        ("{'step': 1}", "failed", "none of"),
        ("None", "failed", "loops.py:evaluates measured nothing"),
        ("[run.log({'a': 1}, step=5) for run in [run] * 2]", "failed", "step=5"),
        ("[run.log({'a': 1}), run.resume_from(1)]", "failed", "before the first `log`"),
        ("run.data", "failed", "has no `data`"),
        ("run.stream", "failed", "has no `stream`"),
        ("run.log({'loss': float('nan')})", "diverged", "loss is not finite at step 1"),
    ],
)
def test_a_functions_mistake_is_named_and_recorded(code, state, message):
    with pytest.raises((ValueError, TypeError, FloatingPointError), match=message):
        run("evaluates", code=code)
    (status,) = kp.experiments.status("out")
    assert (status.state, message in status.message) == (state, True)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"function": "line"}, "as 'file.py:name'"),
        ({"function": "loops.py:lines"}, "Did you mean 'line'"),
        ({"function": {"name": "loops.py:line", "slop": 1}}, "Did you mean 'slope'"),
        ({"function": "loops.py:rising"}, "'top' is missing"),
        ({"function": "loops.py:line", "model": "mlp"}, "has no `model`"),
        ({"variants": {"a": {"function": "loops.py:line", "methods": "l2"}}}, "has no `methods`"),
        ({"function": "loops.py:line", "grid": {"functoin.slope": [1]}}, "Did you mean 'function'"),
        (
            {"function": "loops.py:line", "report": {"select": "test_reward"}},
            "never chosen on test",
        ),
    ],
)
def test_a_mistake_in_the_configuration_is_named_before_anything_runs(config, message):
    with pytest.raises(ValueError, match=message):
        kp.experiments.sweep(config, "out")
    assert not Path("out").exists()


@pytest.mark.usefixtures("in_this_process")
def test_a_sweep_tunes_compares_and_does_only_what_is_left():
    config = {
        "function": "loops.py:line",
        "variants": {
            "Flat": {"function": {"slope": 0}},
            "Tuned": {"grid": {"function.slope": [1, 2, 4]}},
        },
        "tuning_seeds": [9],
        "seeds": 2,
        "report": {"select": "regret", "minimize": True, "baseline": "Flat"},
    }
    kp.experiments.sweep(config, "out")
    before = calls()
    kp.experiments.sweep(config | {"seeds": 3}, "out")
    assert calls() == [*before, "0 2", "2 2"]

    report = kp.experiments.report("out")
    flat, tuned = sorted(report.rows, key=lambda row: row["method"])
    assert (report.metric, flat["mean"], tuned["mean"]) == ("regret", 5, 1)
    assert (tuned["settings"], tuned["difference"]) == ({"function.slope": 2}, -4)
    assert tuned["standard_error"] == pytest.approx(scipy.stats.sem([0, 1, 2]))
    assert "Function:  loops.py:line, with varied slope" in str(report)
    with (report.folder / "table.csv").open() as file:
        assert next(csv.DictReader(file))["kind"] == "even (n = 2); odd (n = 1)"
    by_reward = [kp.experiments.report("out", metric="reward", over=o) for o in ("last", "mean")]
    assert [max(row["mean"] for row in one.rows) for one in by_reward] == [2 * 3 + 1, 2 * 2 + 1]
    with pytest.raises(ValueError, match="Did you mean 'reward'"):
        kp.experiments.report("out", metric="rewards")
    with pytest.raises(ValueError, match="function.steps: not set -> 4"):
        kp.experiments.sweep(config, "out", overrides={"function.steps": 4})


@pytest.mark.usefixtures("in_this_process")
def test_runs_that_all_diverge_at_once_are_reported():
    function = {"name": "loops.py:evaluates", "code": "{'reward': float('inf')}"}
    kp.experiments.sweep({"function": function, "report": {"metric": "reward"}}, "out")
    (row,) = kp.experiments.report("out").rows
    assert (row["mean"], row["diverged"]) == (None, [0])


@pytest.mark.usefixtures("in_this_process")
def test_a_function_gets_the_data_and_a_change_of_it_is_noticed():
    config = {"function": "loops.py:mean_input", "data": {"name": "d.npz", "validation": 0}}
    kp.experiments.sweep(config, "out")
    assert kp.experiments.report("out").rows[0]["mean"] == pytest.approx(79 / 160)
    write_data(1)
    with pytest.raises(ValueError, match="d.npz has changed"):
        kp.experiments.sweep(config | {"seeds": 2}, "out")


@pytest.mark.slow
def test_a_function_stands_beside_a_network_on_the_same_tasks():
    config = {
        "data": "d.npz",
        "stream": {"name": "permuted_pixels", "tasks": 2, "steps_per_task": 2, "batch_size": 4},
        "model": {"width": 4, "depth": 1},
        "plan": "eager",
        "grid": {"optimizer.learning_rate": [0.1, 0.01]},
        "variants": {"MLP": {}, "Commonest": {"function": "loops.py:commonest_class"}},
    }
    runs = kp.experiments.sweep(config, "out", overrides={"model.width": 3}, cores=1)
    assert [(run.label, run.state) for run in runs] == [
        *[("MLP", "done")] * 2,
        ("Commonest", "done"),
    ]
    report = kp.experiments.report("out")
    network, commonest = report.rows
    assert (report.metric, commonest["mean"]) == ("test_accuracy", 6 / 8)
    assert commonest["difference"] == pytest.approx(6 / 8 - network["mean"])
    assert "Caution" not in str(report)


def test_the_command_runs_a_function(capsys):
    assert main(["run", "--function", "loops.py:line", "--function.slope", "5"]) == 0
    assert "At the end: regret 9.0, kind even" in capsys.readouterr().out


BOARD = {
    "seeds": 2,
    "function": "loops.py:rising",
    "variants": {"Low": {"function": {"top": 0.4}}, "High": {"function": {"top": 0.8}}},
    "tests": {"a": {}, "b": {"seeds": 1}},
    "columns": {
        "Early": {"test": "a", "metric": "accuracy", "start": 0, "stop": 2},
        "Last": {"test": "b", "metric": "accuracy"},
    },
}


@pytest.mark.usefixtures("in_this_process")
def test_a_board_is_a_report_over_its_sweeps():
    runs = kp.experiments.sweep(BOARD, "out")
    assert len(runs) == 6
    assert runs == kp.experiments.status("out")
    high, low = kp.experiments.report("out").rows
    assert high == {
        "method": "High",
        "columns": {"Early": pytest.approx((0.305, 0.005)), "Last": (pytest.approx(0.8), None)},
    }
    assert low["method"] == "Low"
    assert Path("out/a/report/curves.png").exists()
    assert "30.5 ± 6.4" in Path("out/report/table.md").read_text("utf-8")  # t is 12.7 for 2 seeds
    with pytest.raises(ValueError, match="Give `metric` for one of its sweeps"):
        kp.experiments.report("out", metric="accuracy")

    # Before 0.3.0 a board's folder had only its sweeps.
    Path("out/board.json").unlink()
    fewer = BOARD | {"variants": {"Low": BOARD["variants"]["Low"]}}
    written = [(run.folder / "status.json").read_text() for run in runs]
    kp.experiments.sweep(fewer, "out")
    assert [(run.folder / "status.json").read_text() for run in runs] == written
    assert kp.experiments.report("out").rows == [low]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tests": {"../a": {}}}, "is its folder"),
        ({"tests": ["a"]}, "one table for each sweep"),
        ({"tests": {"a": {}, "b": {"seeds": 0}}}, "seeds=0"),
        ({"columns": {}}, "needs a table `columns`"),
        ({"columns": {"C": {"test": "c", "metric": "accuracy"}}}, "test='c'"),
        ({"columns": {"C": {"test": "a", "metric": "loss"}}}, "needs an accuracy"),
        ({"columns": {"C": {"test": "a", "metric": "accuracy", "start": "0"}}}, "integers"),
    ],
)
def test_a_mistake_in_a_board_is_named_before_anything_runs(changes, message):
    with pytest.raises(ValueError, match=message):
        kp.experiments.sweep(BOARD | changes, "out")
    assert not Path("out").exists()


def test_a_checkpoint_from_before_the_first_row_is_not_resumed_with_other_arguments():
    Path("early.py").write_text("def f(run, a):\n    (run.folder / 'mine').touch()\n    1 / 0\n")
    with pytest.raises(ZeroDivisionError):
        kp.experiments.run({"function": {"name": "early.py:f", "a": 1}}, "run")
    with pytest.raises(ValueError, match="function.a: 1 -> 2"):
        kp.experiments.run({"function": {"name": "early.py:f", "a": 2}}, "run")


@pytest.mark.slow
def test_another_file_of_the_same_name_adds_no_seed():
    for version in (1, 2):
        Path(f"v{version}").mkdir()
        Path(f"v{version}/m.py").write_text(f"def g():\n    return {{'score': {version}}}\n")
    kp.experiments.sweep({"seeds": 1, "function": "v1/m.py:g"}, "out", cores=1)
    with pytest.raises(ValueError, match="'v1/m.py:g' -> 'v2/m.py:g'"):
        kp.experiments.sweep({"seeds": 2, "function": "v2/m.py:g"}, "out", cores=1)


@pytest.mark.slow
def test_minimize_holds_only_for_its_own_figure_and_tuning_runs_are_never_reported():
    Path("two.py").write_text("def f(rate):\n    return {'error': rate, 'reward': 1 - rate}\n")
    config = {"function": "two.py:f", "grid": {"function.rate": [0.25, 0.75]}, "seeds": 1}
    config |= {"tuning_seeds": [9], "report": {"minimize": True}}
    kp.experiments.sweep(config, "above/out", cores=1)
    for metric, mean in (("error", 0.25), ("reward", 0.75)):
        assert kp.experiments.report("above/out", metric=metric).rows[0]["mean"] == mean
    with pytest.raises(ValueError, match="holds tuned sweeps"):
        kp.experiments.report("above")


@pytest.mark.slow
def test_a_board_shows_what_a_function_returns_and_survives_a_refused_change():
    Path("r.py").write_text(
        "def f(run, top):\n    run.log({'test_accuracy': 0.1})\n    return {'test_accuracy': top}\n"
    )
    board = {"tests": {"t": {}}, "columns": {"C": {"test": "t", "metric": "test_accuracy"}}}
    first = board | {"function": {"name": "r.py:f", "top": 0.75}, "seeds": [0]}
    kp.experiments.sweep(first, "out", cores=1)
    with pytest.raises(ValueError, match="other settings"):
        kp.experiments.sweep(
            first | {"function": {"name": "r.py:f", "top": 1}, "seeds": [5]}, "out"
        )
    with pytest.raises(ValueError, match="in the order of the 1 columns"):
        kp.experiments.sweep(first | {"published": {"A": 71.2}}, "out")
    assert kp.experiments.report("out").rows[0]["columns"]["C"][0] == 0.75


@pytest.mark.usefixtures("in_this_process")
def test_a_function_that_takes_methods_gets_them_built_and_tuned():
    config = {
        "function": "loops.py:strengths",
        "methods": [{"name": "l2_init", "strength": 0.25}],
        "variants": {
            "Shared": {"function": {}},
            "None": {"methods": []},
            "Tuned": {"methods": ["spectral"], "grid": {"methods.strength": [0.5, 0.75]}},
        },
    }
    kp.experiments.sweep(config, "out")
    assert [row["mean"] for row in kp.experiments.report("out").rows] == [0.25, 0, 0.75]
    one = {"function": "loops.py:strengths"}
    kp.experiments.run(one, "one", verbose=False)
    with pytest.raises(ValueError, match="methods"):
        kp.experiments.run(one | {"methods": ["l2_init"]}, "one", verbose=False)
