"""The oracle alone, driven as a tuner drives it, with a made-up reward."""

import itertools
import shutil
import zlib

import keras_tuner
import numpy as np
import pytest

import keras_plastic as kp
from keras_plastic._base import _files

SMALL = {"max_trials": 12, "max_flops": 2e4, "max_features": 64, "max_depth": 1, "space": "paper"}


class Tuner(keras_tuner.Tuner):
    def __init__(self, folder, fails=lambda text: False, **options):
        oracle = kp.search.DeepPriorOracle((6, 6, 1), **SMALL | options)
        super().__init__(oracle, directory=folder.parent, project_name=folder.name)
        self.fails, self.ran = fails, []

    def run_trial(self, trial, **_):
        self.ran.append(text := trial.hyperparameters["architecture"])
        if self.fails(text):
            raise RuntimeError("made to fail")
        return zlib.crc32(text.encode()) / 2**32

    def finished(self):
        self.search(verbose=0)
        return self


def outcome(tuner):
    learned = tuner.oracle._updated_learner().table
    table = {state: values.tolist() for state, values in learned.items()}
    return kp.search.results(tuner.project_dir).trials, table


@pytest.mark.slow
def test_a_kill_after_any_write_changes_nothing(tmp_path, monkeypatch):
    write, copies = _files.write_text, (tmp_path / f"copy{i}" for i in itertools.count())

    def write_and_copy(path, text):
        write(path, text)
        shutil.copytree(tmp_path / "unbroken", next(copies))

    monkeypatch.setattr(_files, "write_text", write_and_copy)
    unbroken = Tuner(tmp_path / "unbroken", max_trials=8).finished()
    monkeypatch.undo()
    assert len(unbroken.ran) < 8  # so a duplicate is among the kill points
    for number, folder in enumerate(tmp_path.glob("copy*")):
        if number % 3 == 0:
            (folder / "tuner0.json").write_text("")
        assert outcome(Tuner(folder, max_trials=8).finished()) == outcome(unbroken)
    assert number > 40


def test_duplicates_are_not_run_and_failures_are_never_the_best(tmp_path):
    options = {"max_trials": 40, "max_consecutive_failed_trials": 40}
    tuner = Tuner(tmp_path / "a", lambda text: "1x1" in text, **options).finished()
    found, worked = kp.search.results(tmp_path / "a"), [t for t in tuner.ran if "1x1" not in t]
    assert len(set(worked)) == len(worked) < len(tuner.ran) < len(found.trials) == 40
    best = [hp["architecture"] for hp in tuner.get_best_hyperparameters(40)]
    assert best == [trial["architecture"] for trial in found.best]
    assert best == sorted(worked, key=lambda text: -zlib.crc32(text.encode()))


def test_seeds_and_epsilon(tmp_path):
    first, again, other = (
        Tuner(tmp_path / name, seed=seed, epsilon=1).finished().ran
        for name, seed in zip("abc", (0, 0, 1), strict=True)
    )
    assert first == again != other
    assert {trial["epsilon"] for trial in kp.search.results(tmp_path / "a").trials} == {1}


def test_a_search_can_grow_but_not_change(tmp_path):
    before = Tuner(tmp_path / "a", max_trials=9).finished()
    (tmp_path / "a" / "tuner0.json").rename(tmp_path / "a" / "chief.json")
    with pytest.raises(ValueError, match="max_features: 64 -> 32"):
        Tuner(tmp_path / "a", max_features=32).finished()
    trials, _ = outcome(after := Tuner(tmp_path / "a", max_trials=11).finished())
    assert [trial["trial"] for trial in trials] == list(np.arange(11))
    assert trials[8]["epsilon"] == 0.2
    assert not set(after.ran) & set(before.ran)
