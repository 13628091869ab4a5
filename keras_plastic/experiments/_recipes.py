"""Recipes: files that declare their presets and experiments, each of which is a sweep."""

import argparse
import copy
import dataclasses
import os
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from keras_plastic._base import checks
from keras_plastic._stored.status import ENDED, summary
from keras_plastic.experiments._recipe_data import RecipeData
from keras_plastic.experiments._registry import RECIPE_FOLDER
from keras_plastic.experiments._report import report
from keras_plastic.experiments._sweep import sweep


def preset(
    name: str, *, size: str | None = None, dataset: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """The configuration of a recipe's sweep, to run or to change.

    Args:
        name: One of those in docs/recipes.md, such as "class_incremental" or "random_labels", or
            the path of a recipe of your own, which ends in ".py".
        size: One of the recipe's presets; by default its first, which is usually "quick". That
            takes minutes on two cores, and "medium" an hour or more. "paper" has the paper's
            settings, and needs GPUs.
        dataset: As for `kp.data.load`. By default the bundled sample, Fashion-MNIST, or the
            paper's data set.

    Example:

    >>> kp.experiments.preset("class_incremental", size="paper")["stream"]["steps_per_task"]
    6000
    """
    if not isinstance(dataset, str | os.PathLike | None):
        raise TypeError(
            f"`dataset` must be a name or a path. Received: dataset={checks.shown(dataset)}"
        )
    recipe = find_recipe(name)
    if size is not None:
        checks.choice("size", size, recipe.presets)
    return recipe.configure(size, dataset).config


class ConfiguredSweep(NamedTuple):
    """A sweep's configuration, and the folder that it gets if the user names none."""

    config: dict[str, Any]
    folder: Path


@dataclasses.dataclass(frozen=True)
class Recipe:
    """One experiment of a recipe's file.

    Attributes:
        name: The start of its folder's name.
        experiment: Returns the sweep's configuration, given a preset's settings and the data.
        presets: The settings of each preset, as a dataclass. The first is the default.
        folder_settings: The settings whose values are part of its folder's name.
    """

    name: str
    experiment: Callable[[Any, RecipeData], dict[str, Any]]
    presets: dict[str, Any]
    folder_settings: list[str]

    def configure(
        self,
        preset: str | None,
        dataset: str | os.PathLike[str] | None,
        changes: Mapping[str, Any] | None = None,
    ) -> ConfiguredSweep:
        """Returns the sweep of one preset, with `changes` in place of some of its settings."""
        if preset is None:
            preset = next(iter(self.presets))
        settings = self.presets[checks.choice("preset", preset, self.presets)]
        settings = dataclasses.replace(settings, **(changes or {}))
        data = RecipeData(settings.dataset, dataset, paper=getattr(settings, "paper_splits", False))
        config = {"seeds": settings.seeds, **_without_none(self.experiment(settings, data))}
        words = [self.name]
        for name in self.folder_settings:
            value = getattr(settings, name)
            if isinstance(value, list):
                words += value
            elif value:
                words.append(name if value is True else value)
        words.append(preset)
        if data.name:
            words.append(Path(data.name).name)
        return ConfiguredSweep(config, Path("runs", "-".join(map(str, words))))


def _recipes_in(names: dict[str, Any]) -> dict[str, Recipe]:
    """Returns the experiments that a file declares, from its global `names`."""
    for table in ("PRESETS", "EXPERIMENTS"):
        if not (isinstance(names.get(table), dict) and names[table]):
            raise ValueError(
                f"{names['__file__']} needs a dict `{table}`. Start from a copy of a recipe."
            )
    for preset, settings in names["PRESETS"].items():
        declared = hasattr(settings, "dataset") and hasattr(settings, "seeds")
        if not (dataclasses.is_dataclass(settings) and declared):
            raise ValueError(
                "A preset is a dataclass with a `dataset` and `seeds`. "
                f"Received: {preset}={checks.shown(settings)}"
            )
    for name, experiment in names["EXPERIMENTS"].items():
        if not callable(experiment):
            raise ValueError(
                "An experiment is a function of (settings, data). "
                f"Received: {name}={checks.shown(experiment)}"
            )
    return {
        name: Recipe(name, experiment, names["PRESETS"], names.get("FOLDER_SETTINGS", []))
        for name, experiment in names["EXPERIMENTS"].items()
    }


def shipped_recipes() -> dict[str, Recipe]:
    """Returns every experiment in recipes/, by its name."""
    recipes: dict[str, Recipe] = {}
    for path in sorted(RECIPE_FOLDER.glob("*.py")):
        recipes |= _recipes_in(runpy.run_path(str(path)))
    return recipes


def find_recipe(name: str) -> Recipe:
    """Returns the shipped experiment of that name, or the first one of a file that ends in .py."""
    if isinstance(name, str) and name.endswith(".py"):
        first = next(iter(_recipes_in(runpy.run_path(name)).values()))
        return dataclasses.replace(first, name=Path(name).stem)
    recipes = shipped_recipes()
    return recipes[checks.choice("name", name, recipes)]


def run_recipe(names: dict[str, Any], flags: argparse.Namespace) -> int:
    """Runs a recipe's sweep to its report, and returns an exit status.

    Args:
        names: The global names of its file.
        flags: The launcher's. Each other one that was given replaces the setting of its name.
    """
    changes = {key: value for key, value in vars(flags).items() if value is not None}
    preset = changes.pop("preset", None)
    dataset = changes.pop("dataset", None)
    out = changes.pop("out", None)
    if "seeds" in changes:
        changes["seeds"] = seeds_from_flag(changes["seeds"])
    recipes = _recipes_in(names)
    name = changes.pop("experiment", next(iter(recipes)))
    config, folder = recipes[name].configure(preset, dataset, changes)
    if out:
        folder = Path(out).expanduser()
    runs = sweep(config, folder)
    if not any(run.state in ENDED for run in runs):
        raise RuntimeError(f"No run has ended ({summary(runs)}). The first says: {runs[0].message}")
    print(f"\n{report(folder)}")
    print(f"Each run's metrics.jsonl and other files are in a folder below {folder}")
    return int(any(run.state == "failed" for run in runs))


def seeds_from_flag(numbers: list[int]) -> list[int]:
    """Returns the seeds that `--seeds` stands for. One number is a count, unless it is 0."""
    if min(numbers) < 0 or len(set(numbers)) < len(numbers):
        raise ValueError(f"--seeds takes a count, or distinct seeds from 0. Received: {numbers}")
    if len(numbers) == 1 and numbers[0]:
        return list(range(numbers[0]))
    return numbers


def _without_none(value: Any) -> Any:
    """Returns a copy without the keys that are None, so that those settings keep their defaults.

    The copy shares no list or table with the recipe. A function's arguments may be None.
    """
    if isinstance(value, list | tuple):
        return [_without_none(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: copy.deepcopy(item) if key == "function" else _without_none(item)
        for key, item in value.items()
        if item is not None
    }
