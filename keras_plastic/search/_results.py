"""Reading a search folder, and showing what it found."""

import dataclasses
import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np

from keras_plastic.search import _folder
from keras_plastic.zoo import prior_cost


@dataclasses.dataclass(frozen=True)
class SearchResult:
    """What a search has found; printing it shows the ten best priors.

    Get one from `run` or `results`.

    Attributes:
        trials: A dict for each trial that has ended, in order: "trial", "architecture", "reward"
            (None if it failed), "epsilon", "flops" and "features".
        folder: The search's folder.
    """

    trials: list[dict[str, Any]] = dataclasses.field(repr=False)
    folder: Path

    @property
    def best(self) -> list[dict[str, Any]]:
        """The first trial of each architecture, the best first."""
        firsts: dict[str, dict[str, Any]] = {}
        for trial in self.trials:
            if trial["reward"] is not None:
                firsts.setdefault(trial["architecture"], trial)
        return sorted(firsts.values(), key=lambda trial: -trial["reward"])

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the reward of each trial, as in the paper's figure 2.

        Args:
            path: "figure", "figure.png" and "figure.pdf" all write both of those files.
        """
        import matplotlib

        from keras_plastic._base._figures import STYLE, panels, save

        stem = Path(path).expanduser()
        stem = stem.with_suffix("") if stem.suffix in (".png", ".pdf") else stem
        if not stem.parent.is_dir():
            raise FileNotFoundError(f"There is no folder {stem.parent}.")
        done = [trial for trial in self.trials if trial["reward"] is not None]
        x, y = np.array([(t["trial"], 100 * t["reward"]) for t in done]).reshape(-1, 2).T
        window = max(5, len(done) // 25)
        with matplotlib.rc_context(STYLE):
            figure, (axes,) = panels(1)
            axes.scatter(x, y, s=9, c=y, cmap="viridis", linewidths=0)
            means = [y[max(0, end - window) : end].mean() for end in range(1, len(y) + 1)]
            axes.plot(x, means, color="black", label=f"mean of the last {window}")
            for before, trial in itertools.pairwise(done):
                if trial["epsilon"] != before["epsilon"]:
                    axes.axvline(trial["trial"] - 0.5, color="0.6", linestyle="--", linewidth=0.6)
            axes.set(xlabel="Trial (dashed lines: ε changes)", ylabel="Validation accuracy (%)")
            axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
            axes.legend(loc="lower right")
            save(figure, stem)

    def __str__(self) -> str:
        lines = [
            f"{100 * t['reward']:8.2f}%{t['trial']:7}{t['flops'] / 1e6:9.1f}{t['features']:10}"
            f"  {t['architecture']}"
            for t in self.best[:10]
        ]
        failed = sum(trial["reward"] is None for trial in self.trials)
        total = f"{len(self.trials)} trials, {len(self.best)} different priors, {failed} failed."
        return "\n".join([" Accuracy  Trial    MFLOP  Features  Architecture", *lines, "", total])


def results(folder: str | os.PathLike[str]) -> SearchResult:
    """What a search has found so far.

    Args:
        folder: The `out` of `run`, or Keras Tuner's `directory/project_name`.
    """
    folder = Path(folder).expanduser()
    if not (state := _folder.read_oracle(folder)):
        raise FileNotFoundError(f"There is no search in {folder}.")
    trials = []
    for stored in _folder.read_trials(folder):
        if stored["status"] in _folder.ENDED:
            text = stored["hyperparameters"]["values"][_folder.ARCHITECTURE]
            cost = prior_cost(text, input_shape=state["settings"]["input_shape"])
            reward = stored["score"] if stored["status"] == "COMPLETED" else None
            row = {"trial": int(stored["trial_id"]), "architecture": text, "reward": reward}
            row |= {"epsilon": stored["epsilon"], "flops": cost.flops, "features": cost.features}
            trials.append(row)
    return SearchResult(trials, folder)
