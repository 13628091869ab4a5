import dataclasses
import json

import numpy as np
import pytest
from experiments.test_report import write_run
from helpers import assert_same_run

import keras_plastic as kp
from keras_plastic._stored.status import statuses
from keras_plastic.experiments._config import read_config
from keras_plastic.experiments._grid import expand
from keras_plastic.experiments._tuning import Tuning

TINY = {
    "data": {"subset": 40},
    "stream": {"name": "random_labels", "tasks": 2, "batch_size": 8},
    "model": {"width": 4, "depth": 1},
    "optimizer": "sgd",
}
TROUBLE = """
import os
import keras_plastic as kp

class Raises(kp.methods.Method):
    def build(self, setup):
        raise KeyError("no such unit")

class Crashes(kp.methods.Method):
    def build(self, setup):
        if not os.path.exists("mended"):
            os.kill(os.getpid(), 9)
"""


def planned(config):
    return expand(*read_config(config, None))


def test_the_grid_crosses_shared_and_own_axes_with_seeds():
    variants = {
        "a/..": {},
        "A/..": {"methods": "l2", "grid": {"methods.l2": [1, 2, 3]}, "optimizer": "adam"},
    }
    runs = planned(
        {
            "optimizer": {"name": "sgd", "momentum": 0.9},
            "grid": {"optimizer": {"learning_rate": [0.1, 0.2]}},
            "variants": variants,
            "seeds": [4, 7],
        }
    )
    assert [run.seed for run in runs] == [4] * 8 + [7] * 8
    assert len({run.folder.lower() for run in runs}) == 16
    assert all(run.folder.count("/") == 1 and ".." not in run.folder for run in runs)
    assert runs[0].config["optimizer"] == {"name": "sgd", "momentum": 0.9, "learning_rate": 0.1}
    assert runs[-1].config["optimizer"] == {"name": "adam", "learning_rate": 0.2}
    assert (runs[-1].config["methods"], runs[-1].config["seed"]) == ([{"name": "l2", "l2": 3}], 7)


def test_methods_in_a_grid_are_compared_not_tuned():
    runs = planned({"grid": {"methods": [[], "spectral", ["l2", "l2_init"]]}})
    assert [run.label for run in runs] == ["no method", "spectral", "l2 + l2_init"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"seed": 1}, "Did you mean 'seeds'"),
        ({"seeds": [1, 1]}, "without repeats"),
        ({"grid": {"model.width": 8}}, "needs a list"),
        ({"grid": {"model.widht": [8]}}, "Did you mean 'width'"),
        ({"variants": {"a": {"method": "l2"}}}, "Did you mean 'methods'"),
        ({"variants": {"a\nb": {}}}, "one line"),
        ({"report": {"baseline": "none"}}, "baseline='none'"),
        ({"report": {"select": "test_accuracy"}}, "never chosen on test data"),
        ({"slurm": {"partiton": "a"}}, "Did you mean 'partition'"),
        ({"model": {"activation": "fouier"}}, "Did you mean 'fourier'"),
        ({"methods": {"name": "redo", "period": 0}}, "period=0"),
        ({"report": {"metric": "test_acuracy"}}, "Did you mean 'test_accuracy'"),
        ({"seeds": 3, "tuning_seeds": [2]}, "Seed 2 is in both"),
        ({"tuning_seeds": 2}, "must be a list"),
        ({"report": {"along": "model.depth"}}, "there is none"),
        ({"data": "./absent"}, "no file or folder"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(config, message, tmp_path):
    with pytest.raises((ValueError, OSError), match=message):
        kp.experiments.sweep(config, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_bad_runs_do_not_stop_the_rest_and_only_they_are_retried(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trouble.py").write_text(TROUBLE)
    variants = {
        "raises": {"methods": "trouble:Raises"},
        "crashes": {"methods": "trouble.py:Crashes"},
        "diverges": {"methods": "l2", "optimizer": {"learning_rate": 1e30}},
        "fine": {},
    }
    runs = kp.experiments.sweep(TINY | {"variants": variants}, "out")
    assert [run.state for run in runs] == ["failed", "failed", "diverged", "done"]
    assert "no such unit" in runs[0].message
    assert "signal 9" in runs[1].message
    assert runs == kp.experiments.status("out")

    (tmp_path / "mended").touch()
    del variants["raises"], variants["fine"]
    capsys.readouterr()
    crashed, _ = kp.experiments.sweep(TINY | {"variants": variants}, "out", cores=1)
    assert "1 of 2 runs to do" in capsys.readouterr().out
    assert [run.state for run in kp.experiments.status("out")] == ["done", "diverged", "done"]
    # One seed gives every variant the same weights and batches, and `Crashes` does nothing.
    metrics = [(run.folder / "metrics.jsonl").read_text() for run in (crashed, runs[3])]
    assert metrics[0] == metrics[1]
    assert json.loads((crashed.folder / "config.json").read_text())["environment"]["threads"] == 1

    for after_a_pilot in ({"new": {}}, {"fine": {"grid": {"model.depth": [2]}}}):
        with pytest.raises(ValueError, match="stream.tasks: 2 -> 9"):
            kp.experiments.sweep(
                TINY | {"variants": after_a_pilot}, "out", overrides={"stream.tasks": 9}
            )
    with pytest.raises(ValueError, match="model.width: 4 -> 6"):
        kp.experiments.sweep(
            TINY | {"variants": variants, "seeds": [5]},
            "out",
            overrides={"model.width": np.int8(6)},
        )


def test_the_more_specific_value_wins_and_a_flag_is_never_ignored(tmp_path):
    config = {
        "optimizer": {"name": "adam", "beta_1": 0.5},
        "grid": {"optimizer.learning_rate": [0.1, 0.2]},
        "variants": {"own": {"optimizer": {"name": "Adam", "learning_rate": 0.3}}},
    }
    (run,) = planned(config)
    assert run.config["optimizer"] == {"name": "adam", "beta_1": 0.5, "learning_rate": 0.3}
    with pytest.raises(ValueError, match="Cannot override optimizer.learning_rate"):
        kp.experiments.sweep(config, tmp_path, overrides={"optimizer.learning_rate": 1})


@pytest.mark.slow
def test_only_the_best_setting_gets_the_reported_seeds(tmp_path):
    grid = {"optimizer.learning_rate": [1e-9, 0.05]}
    config = TINY | {"stream": {"name": "stationary", "steps_per_task": 40, "batch_size": 8}}
    config |= {"variants": {"tuned": {"grid": grid}}, "tuning_seeds": [9], "seeds": [3]}
    *trials, final = kp.experiments.sweep(config, tmp_path / "out", cores=1)
    assert [(run.seed, run.state) for run in trials] == [(9, "done")] * 2
    assert (final.seed, final.settings) == (3, {"optimizer.learning_rate": 0.05})
    assert kp.experiments.sweep(config, tmp_path / "out") == [*trials, final]
    untuned = {"tuned": {"grid": {"optimizer.learning_rate": [0.3]}}}
    for change in ({"tuning_seeds": [8]}, {"variants": untuned}):
        with pytest.raises(ValueError, match="can only be added"):
            kp.experiments.sweep(config | change, tmp_path / "out")

    # The second trial shared its process with the first, which must leave no trace in it.
    stored = json.loads((trials[1].folder / "config.json").read_text())
    kp.experiments.run(stored["experiment"], tmp_path / "alone")
    assert_same_run(trials[1].folder, tmp_path / "alone")


@pytest.mark.slow
@pytest.mark.parametrize(("tuned", "seed"), [("first", 3), ("second", 5)])
def test_the_first_variant_is_the_baseline_whichever_is_tuned(tuned, seed, tmp_path):
    variants = {"first": {}, "second": {"methods": "l2"}}
    variants[tuned]["grid"] = {"optimizer.learning_rate": [0.01, 0.05]}
    config = TINY | {"variants": variants, "tuning_seeds": [4], "seeds": [seed]}
    kp.experiments.sweep(config, tmp_path, cores=1)
    assert [row["method"] for row in kp.experiments.report(tmp_path).rows] == ["first", "second"]


@pytest.mark.slow
def test_a_grid_grows_towards_its_best_and_no_further_than_asked(tmp_path, capsys):
    config = TINY | {"stream": {"name": "stationary", "steps_per_task": 5, "batch_size": 8}}
    config |= {
        "grid": {"optimizer.learning_rate": [1e-4, 1e-5]},
        "report": {"select": "train_loss"},
    }
    config |= {"tuning_seeds": [9], "seeds": [3], "extend": 2}
    runs = kp.experiments.sweep(config, tmp_path, cores=1)
    tried = [(run.seed, run.settings["optimizer.learning_rate"]) for run in runs]
    assert tried == [(9, 1e-4), (9, 1e-5), (9, 1e-3), (9, 1e-2), (3, 1e-2)]
    capsys.readouterr()
    assert kp.experiments.sweep(config, tmp_path) == runs
    assert "0 of 4 runs to do" in capsys.readouterr().out
    assert "At an edge" in " ".join(str(kp.experiments.report(tmp_path)).split())
    config["grid"] = {"optimizer.learning_rate": [1e-4, 1e-5, 5e-5]}
    assert kp.experiments.sweep(config, tmp_path, cores=1)[-1] == runs[-1]


def test_whole_numbers_extend_by_their_ratio_and_a_failure_holds_nothing_up(tmp_path):
    grid = {"methods.l2": [1, 10], "model.width": [4, 6]}
    config, root = read_config({"methods": ["l2"], "grid": grid, "tuning_seeds": [9]}, None)
    tuning = Tuning(lambda added: expand(config, root, None, added), [9], {}, 2)

    def outcomes():
        for run in (runs := tuning.first_round()):
            strength, width = run.settings.values()
            if width != 9 and not (tmp_path / run.folder).exists():
                write_run(tmp_path / run.folder, (width / 100 + 0.01 / strength, 0.5))
        return [
            dataclasses.replace(run, state="failed") if run.state == "missing" else run
            for run in statuses(tmp_path, runs)
        ]

    while tuning.extend(outcomes()):
        pass
    (chosen,), undecided = tuning.second_round(outcomes())
    assert (chosen.settings, undecided) == ({"methods.l2": 0.01, "model.width": 6}, [])
