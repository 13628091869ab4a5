"""Reading a search folder, and showing what it found."""

import contextlib
import dataclasses
import itertools
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic.search import _folder
from keras_plastic.search._widening import widened
from keras_plastic.zoo import prior_cost
from keras_plastic.zoo.internal import image_shape, layers_of, text_of

_FULL_FEATURES, _FULL_FLOPS = 12288, 4e8


@dataclasses.dataclass(frozen=True)
class SearchResult:
    """What a search has found; printing it shows the ten best priors.

    Get one from `run` or `results`.

    Attributes:
        trials: A dict for each trial that has ended, in order: "trial", "architecture", "reward"
            (None if it failed), "epsilon", "flops" and "features". With the progressive learner
            also "share", of the examples that it was scored on.
        folder: The search's folder.
        seconds: What each of those trials took; 0 where that was not recorded.
        losses: Their validation losses, which break ties; infinite where there is none.
    """

    trials: list[dict[str, Any]] = dataclasses.field(repr=False)
    folder: Path
    seconds: list[float] = dataclasses.field(default_factory=list, repr=False, compare=False)
    losses: list[float] = dataclasses.field(default_factory=list, repr=False, compare=False)

    @property
    def best(self) -> list[dict[str, Any]]:
        """A trial of each architecture, the best first. Those scored on all the examples lead."""
        pairs = zip(self.trials, self.losses or [math.inf] * len(self.trials), strict=True)
        done = [(trial, loss) for trial, loss in pairs if trial["reward"] is not None]
        done.sort(key=lambda pair: (-_share(pair[0]), -pair[0]["reward"], pair[1]))
        firsts: dict[str, dict[str, Any]] = {}
        for trial, _ in done:
            firsts.setdefault(trial["architecture"], trial)
        return list(firsts.values())

    @property
    def best_so_far(self) -> list[float]:
        """After each trial, the best reward on all the examples; NaN until there is one."""
        rewards = [trial["reward"] if _share(trial) == 1 else None for trial in self.trials]
        best: list[float] = np.fmax.accumulate(np.array(rewards, float)).tolist()
        return best

    def widened(
        self, *, max_features: int = _FULL_FEATURES, max_flops: float = _FULL_FLOPS, rank: int = 0
    ) -> str:
        """The best prior, with as many filters in its last convolution as a larger budget allows.

        With the defaults, the exact head learns 50,000 small images in minutes on two cores.

        Args:
            max_features: The largest embedding.
            max_flops: For one image.
            rank: Its place in `best`.
        """
        if checks.integer("rank", rank, minimum=0) >= len(best := self.best):
            raise ValueError(f"The search has scored {len(best)} priors. Received: {rank=}")
        budget = (
            checks.integer("max_features", max_features),
            checks.number("max_flops", max_flops),
        )
        shape = image_shape(_settings(self.folder)["input_shape"])
        return text_of(widened(layers_of(best[rank]["architecture"]), shape, *budget))

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the reward of each trial, as in the paper's figure 2, and the best against time.

        Args:
            path: "figure", "figure.png" and "figure.pdf" all write both of those files.
        """
        import matplotlib

        from keras_plastic._base.plotting import STYLE, panels, save

        stem = Path(path).expanduser()
        stem = stem.with_suffix("") if stem.suffix in (".png", ".pdf") else stem
        if not stem.parent.is_dir():
            raise FileNotFoundError(f"There is no folder {stem.parent}.")
        with matplotlib.rc_context(STYLE):
            figure, (rewards, *others) = panels(1 + any(self.seconds))
            self._draw_rewards(rewards)
            for axes in others:
                best = 100 * np.array(self.best_so_far)
                axes.step(np.cumsum(self.seconds), best, where="post", color="black")
                axes.set(xlabel="Seconds", ylabel="Best validation accuracy so far (%)", xlim=0)
            save(figure, stem)

    def _draw_rewards(self, axes: Any) -> None:
        """The mean is of new priors, since a repeat says nothing of what has been learned."""
        firsts: dict[str, dict[str, Any]] = {}
        done = [trial for trial in self.trials if trial["reward"] is not None]
        for trial in done:
            firsts.setdefault(trial["architecture"], trial)
        x, y = _points([*firsts.values()])
        axes.scatter(x, y, s=9, c=y, cmap="viridis", linewidths=0)
        window = max(5, len(y) // 25)
        means = [y[max(0, end - window) : end].mean() for end in range(1, len(y) + 1)]
        axes.plot(x, means, color="black", label=f"mean of the last {window} new priors")
        if promoted := [t for t in done if _share(t) > _share(firsts[t["architecture"]])]:
            axes.plot(*_points(promoted), "r+", label="again, on all the examples")
        for before, trial in itertools.pairwise(done):
            if trial["epsilon"] != before["epsilon"]:
                axes.axvline(trial["trial"] - 0.5, color="0.6", linestyle="--", linewidth=0.6)
        axes.set(xlabel="Trial (dashed lines: ε changes)", ylabel="Validation accuracy (%)")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), fontsize="small", borderaxespad=0.2)

    def __str__(self) -> str:
        best = self.best
        lines = [
            f"{100 * t['reward']:8.2f}%{t['trial']:7}{t['flops'] / 1e6:9.1f}{t['features']:10}"
            f"  {t['architecture']}"
            for t in best[:10]
            if _share(t) == _share(best[0])
        ]
        failed = sum(trial["reward"] is None for trial in self.trials)
        lines += ["", f"{len(self.trials)} trials, {len(best)} different priors, {failed} failed."]
        if (
            best
            and 2 * best[0]["features"] <= _FULL_FEATURES
            and 2 * best[0]["flops"] <= _FULL_FLOPS
        ):
            with contextlib.suppress(ValueError, OSError):
                lines.append(f"The best at full width, not yet scored: {self.widened()}")
        return "\n".join([" Accuracy  Trial    MFLOP  Features  Architecture", *lines])


def _share(trial: dict[str, Any]) -> float:
    return float(trial.get(_folder.SHARE, 1))


def _points(trials: list[dict[str, Any]]) -> Any:
    return np.array([(t["trial"], 100 * t["reward"]) for t in trials]).reshape(-1, 2).T


def _settings(folder: Path) -> dict[str, Any]:
    if not (state := _folder.read_oracle(folder)):
        raise FileNotFoundError(f"There is no search in {folder}.")
    return dict(state["settings"])


def results(folder: str | os.PathLike[str]) -> SearchResult:
    """What a search has found so far.

    Args:
        folder: The `out` of `run`, or Keras Tuner's `directory/project_name`.
    """
    folder = Path(folder).expanduser()
    shape, trials, seconds, losses = _settings(folder)["input_shape"], [], [], []
    for stored in _folder.read_trials(folder):
        if stored["status"] in _folder.ENDED:
            values = stored["hyperparameters"]["values"]
            cost = prior_cost(text := values[_folder.ARCHITECTURE], input_shape=shape)
            reward = stored["score"] if stored["status"] == "COMPLETED" else None
            row = {"trial": int(stored["trial_id"]), "architecture": text, "reward": reward}
            row |= {"epsilon": stored["epsilon"], "flops": cost.flops, "features": cost.features}
            trials.append(row | {key: values[key] for key in values.keys() & {_folder.SHARE}})
            seconds.append(stored.get("seconds", 0.0))
            losses.append(_folder.loss_of(stored))
    return SearchResult(trials, folder, seconds, losses)
