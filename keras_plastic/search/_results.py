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
from keras_plastic._base.types import Array
from keras_plastic.search import _folder
from keras_plastic.search._widening import widened
from keras_plastic.zoo import prior_cost
from keras_plastic.zoo.internal import ImageShape, image_shape, layers_of, text_of

# The budget to which the best prior is widened by default.
_FULL_FEATURES = 12288
_FULL_FLOPS = 4e8
_PRINTED_PRIORS = 10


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
        losses = self.losses if self.losses else [math.inf] * len(self.trials)
        scored = [
            (trial, loss)
            for trial, loss in zip(self.trials, losses, strict=True)
            if trial["reward"] is not None
        ]
        scored.sort(key=lambda pair: _standing(*pair))
        return list(_first_by_architecture([trial for trial, _ in scored]).values())

    @property
    def best_so_far(self) -> list[float]:
        """After each trial, the best reward on all the examples; NaN until there is one."""
        rewards = [trial["reward"] if _share(trial) == 1 else None for trial in self.trials]
        best: list[float] = np.fmax.accumulate(np.array(rewards, float)).tolist()
        return best

    def widened(
        self, *, max_features: int = _FULL_FEATURES, max_flops: float = _FULL_FLOPS, rank: int = 0
    ) -> str:
        """Return the best prior, with its last convolution as wide as a larger budget allows.

        With the defaults, the exact head learns 50,000 small images in minutes on two cores.

        Args:
            max_features: The largest embedding.
            max_flops: For one image.
            rank: Its place in `best`.
        """
        best = self.best
        if checks.integer("rank", rank, minimum=0) >= len(best):
            raise ValueError(f"The search has scored {len(best)} priors. Received: {rank=}")
        layers = widened(
            layers_of(best[rank]["architecture"]),
            _input_shape(self.folder),
            max_features=checks.integer("max_features", max_features),
            max_flops=checks.number("max_flops", max_flops),
        )
        return text_of(layers)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the reward of each trial, as in the paper's figure 2, and the best against time.

        Args:
            path: "figure", "figure.png" and "figure.pdf" all write both of those files.
        """
        import matplotlib

        from keras_plastic._base.plotting import STYLE, panels, save

        stem = Path(path).expanduser()
        if stem.suffix in (".png", ".pdf"):
            stem = stem.with_suffix("")
        if not stem.parent.is_dir():
            raise FileNotFoundError(f"There is no folder {stem.parent}.")
        has_times = any(self.seconds)
        with matplotlib.rc_context(STYLE):
            figure, axes = panels(2 if has_times else 1)
            self._draw_rewards(axes[0])
            if has_times:
                self._draw_best_against_time(axes[1])
            save(figure, stem)

    def _draw_rewards(self, axes: Any) -> None:
        scored = [trial for trial in self.trials if trial["reward"] is not None]
        firsts = _first_by_architecture(scored)
        # The mean is of new priors, since a repeat says nothing of what has been learned.
        x, y = _numbers_and_percents(list(firsts.values()))
        axes.scatter(x, y, s=9, c=y, cmap="viridis", linewidths=0)
        window = max(5, len(y) // 25)
        means = [y[max(0, end - window) : end].mean() for end in range(1, len(y) + 1)]
        axes.plot(x, means, color="black", label=f"mean of the last {window} new priors")
        promoted = [t for t in scored if _share(t) > _share(firsts[t["architecture"]])]
        if promoted:
            axes.plot(*_numbers_and_percents(promoted), "r+", label="again, on all the examples")
        for before, trial in itertools.pairwise(scored):
            if trial["epsilon"] != before["epsilon"]:
                axes.axvline(trial["trial"] - 0.5, color="0.6", linestyle="--", linewidth=0.6)
        axes.set(xlabel="Trial (dashed lines: ε changes)", ylabel="Validation accuracy (%)")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), fontsize="small", borderaxespad=0.2)

    def _draw_best_against_time(self, axes: Any) -> None:
        percents = 100 * np.array(self.best_so_far)
        axes.step(np.cumsum(self.seconds), percents, where="post", color="black")
        axes.set(xlabel="Seconds", ylabel="Best validation accuracy so far (%)", xlim=0)

    def __str__(self) -> str:
        best = self.best
        lines = [" Accuracy  Trial    MFLOP  Features  Architecture"]
        for trial in best[:_PRINTED_PRIORS]:
            if _share(trial) == _share(best[0]):  # rewards on fewer examples are not comparable
                lines.append(
                    f"{100 * trial['reward']:8.2f}%{trial['trial']:7}{trial['flops'] / 1e6:9.1f}"
                    f"{trial['features']:10}  {trial['architecture']}"
                )
        failed = sum(trial["reward"] is None for trial in self.trials)
        lines += ["", f"{len(self.trials)} trials, {len(best)} different priors, {failed} failed."]
        if best and _could_double(best[0]):
            with contextlib.suppress(ValueError, OSError):  # the folder may be gone
                lines.append(f"The best at full width, not yet scored: {self.widened()}")
        return "\n".join(lines)


def _share(trial: dict[str, Any]) -> float:
    return float(trial.get(_folder.SHARE, 1))


def _standing(trial: dict[str, Any], loss: float) -> tuple[float, float, float]:
    """The sort key of scored trials: those on more of the examples first, and then the best."""
    return -_share(trial), -trial["reward"], loss


def _could_double(trial: dict[str, Any]) -> bool:
    """Returns whether a prior of twice the size is within the full budget."""
    return bool(2 * trial["features"] <= _FULL_FEATURES and 2 * trial["flops"] <= _FULL_FLOPS)


def _first_by_architecture(trials: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    firsts: dict[str, dict[str, Any]] = {}
    for trial in trials:
        firsts.setdefault(trial["architecture"], trial)
    return firsts


def _numbers_and_percents(trials: list[dict[str, Any]]) -> tuple[Array, Array]:
    numbers = np.array([trial["trial"] for trial in trials])
    return numbers, 100 * np.array([trial["reward"] for trial in trials])


def _input_shape(folder: Path) -> ImageShape:
    state = _folder.read_oracle(folder)
    if state is None:
        raise FileNotFoundError(f"There is no search in {folder}.")
    return image_shape(state["settings"]["input_shape"])


def results(folder: str | os.PathLike[str]) -> SearchResult:
    """What a search has found so far.

    Args:
        folder: The `out` of `run`, or Keras Tuner's `directory/project_name`.
    """
    folder = Path(folder).expanduser()
    shape = _input_shape(folder)
    ended = [stored for stored in _folder.read_trials(folder) if stored["status"] in _folder.ENDED]
    return SearchResult(
        trials=[_trial_row(stored, shape) for stored in ended],
        folder=folder,
        seconds=[stored.get("seconds", 0.0) for stored in ended],
        losses=[_folder.loss_of(stored) for stored in ended],
    )


def _trial_row(stored: dict[str, Any], shape: ImageShape) -> dict[str, Any]:
    """Returns the entry of `SearchResult.trials` for a trial's stored state."""
    values = stored["hyperparameters"]["values"]
    architecture = values[_folder.ARCHITECTURE]
    cost = prior_cost(architecture, input_shape=shape)
    row = {
        "trial": int(stored["trial_id"]),
        "architecture": architecture,
        "reward": stored["score"] if stored["status"] == "COMPLETED" else None,
        "epsilon": stored["epsilon"],
        "flops": cost.flops,
        "features": cost.features,
    }
    if _folder.SHARE in values:
        row[_folder.SHARE] = values[_folder.SHARE]
    return row
