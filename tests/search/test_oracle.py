"""The oracle alone, driven as a tuner drives it, with a made-up reward."""

import itertools
import shutil
import zlib

import keras_tuner
import numpy as np
import pytest

import keras_plastic as kp
from keras_plastic._base import file_io

SMALL = {"max_trials": 12, "max_flops": 2e4, "max_features": 64, "max_depth": 1, "space": "paper"}


class Tuner(keras_tuner.Tuner):
    def __init__(self, folder, fails=lambda text: False, **options):
        oracle = kp.search.DeepPriorOracle((6, 6, 1), **SMALL | options)
        super().__init__(oracle, directory=folder.parent, project_name=folder.name)
        self.fails, self.ran = fails, []

    def run_trial(self, trial, **_):
        text = trial.hyperparameters["architecture"]
        self.ran.append(text)
        if self.fails(text):
            raise RuntimeError("made to fail")
        return zlib.crc32(text.encode()) / 2**32

    def finished(self):
        self.search(verbose=0)
        return self


def outcome(tuner):
    """The trials, and what the learner would propose next."""
    return kp.search.results(tuner.project_dir).trials, tuner.oracle.populate_space("1")


@pytest.mark.slow
@pytest.mark.parametrize("space", ["paper", "extended"])
def test_a_kill_after_any_write_changes_nothing(space, tmp_path, monkeypatch):
    write, copies = file_io.write_text, (tmp_path / f"copy{i}" for i in itertools.count())

    def write_and_copy(path, text):
        write(path, text)
        shutil.copytree(tmp_path / "unbroken", next(copies))

    monkeypatch.setattr(file_io, "write_text", write_and_copy)
    unbroken = Tuner(tmp_path / "unbroken", max_trials=8, space=space).finished()
    monkeypatch.undo()
    assert len(set(unbroken.ran)) < 8  # so a duplicate or a promotion is among the kill points
    for number, folder in enumerate(tmp_path.glob("copy*")):
        if number % 3 == 0:
            (folder / "tuner0.json").write_text("")
        assert outcome(Tuner(folder, max_trials=8, space=space).finished()) == outcome(unbroken)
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
    after = Tuner(tmp_path / "a", max_trials=11).finished()
    trials, _ = outcome(after)
    assert [trial["trial"] for trial in trials] == list(np.arange(11))
    assert trials[8]["epsilon"] == 0.2
    assert not set(after.ran) & set(before.ran)


def test_the_best_of_the_cheap_scores_are_promoted_and_lead(tmp_path):
    class Cheap(Tuner):
        def run_trial(self, trial, **_):
            return super().run_trial(trial) * (1 if trial.hyperparameters["share"] < 1 else 0.5)

    tuner = Cheap(tmp_path / "a", max_trials=20, space="extended").finished()
    found = kp.search.results(tmp_path / "a")
    cheap, full = ([t for t in found.trials if t["share"] == share] for share in (0.25, 1))
    assert [trial["trial"] for trial in full] == [7, 15, 19]
    assert len({trial["architecture"] for trial in cheap}) == 17
    for number, trial in enumerate(full):
        done = [t["architecture"] for t in full[:number]]
        waiting = [
            t for t in cheap if t["trial"] < trial["trial"] and t["architecture"] not in done
        ]
        assert trial["architecture"] == max(waiting, key=lambda t: t["reward"])["architecture"]
    assert found.best[:3] == sorted(full, key=lambda trial: -trial["reward"])
    assert [t.trial_id for t in tuner.oracle.get_best_trials(9)] == [
        f"{trial['trial']:02}" for trial in found.best[:9]
    ]
    assert np.isnan(found.best_so_far[6])
    assert found.best_so_far[-1] == found.best[0]["reward"]
    assert min(found.seconds) > 0


def test_the_winner_is_offered_at_full_width(tmp_path):
    Tuner(tmp_path / "a", max_trials=2, space="extended").finished()
    found = kp.search.results(tmp_path / "a")
    assert str(found).endswith(found.widened())
    cost = kp.zoo.prior_cost(found.widened(max_features=5000), input_shape=(6, 6, 1))
    assert 4900 < cost.features <= 5000
    with pytest.raises(ValueError, match="has scored 1 priors"):
        found.widened(rank=1)
    with pytest.raises(ValueError, match="Even with one filter"):
        found.widened(max_flops=10)


def test_a_folder_keeps_its_learner_and_its_space(tmp_path):
    Tuner(tmp_path / "a", max_trials=3, space="layers", learner="paper").finished()
    Tuner(tmp_path / "a", max_trials=6, space=None).finished()
    with pytest.raises(ValueError, match="space: 'layers' -> 'extended'"):
        Tuner(tmp_path / "a", space="extended")
    trials = kp.search.results(tmp_path / "a").trials
    assert not any("gridpool" in trial["architecture"] or "share" in trial for trial in trials)
    with pytest.raises(ValueError, match="learner: 'paper' -> 'progressive'"):
        Tuner(tmp_path / "a", space="extended", learner="progressive").finished()


def test_a_full_disk_under_the_oracles_own_files_stops_the_search(tmp_path, monkeypatch):
    write = file_io.write_text

    def full_once(path, text):
        if path.parent.name == "trial_1" and '"observations"' in text:
            monkeypatch.undo()
            raise OSError(28, "No space left on device")
        write(path, text)

    monkeypatch.setattr(file_io, "write_text", full_once)
    with pytest.raises(OSError, match="no prior is blamed.*No space left"):
        Tuner(tmp_path / "a", max_trials=4).finished()
    mended, whole = (Tuner(tmp_path / name, max_trials=4).finished() for name in "ab")
    assert outcome(mended) == outcome(whole)


@pytest.mark.parametrize("space", ["paper", "extended"])
def test_of_equal_rewards_the_lowest_loss_wins(space, tmp_path):
    class Saturated(Tuner):
        def run_trial(self, trial, **_):
            return {"val_accuracy": 1.0, "val_loss": 1 - super().run_trial(trial)}

    tuner = Saturated(tmp_path / "search", space=space).finished()
    best = max(tuner.ran, key=lambda text: zlib.crc32(text.encode()))
    assert best != tuner.ran[0]
    reopened = Saturated(tmp_path / "search", space=None)
    for oracle in (tuner.oracle, reopened.oracle):
        assert oracle.get_best_trials()[0].hyperparameters["architecture"] == best
    assert kp.search.results(tmp_path / "search").best[0]["architecture"] == best
