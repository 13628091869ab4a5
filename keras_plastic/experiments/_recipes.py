"""Finding the experiment that a file of recipes/ defines, and running it at one of its sizes."""

import argparse
import inspect
import os
import re
import runpy
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

from keras_plastic._base import checks
from keras_plastic.experiments._board import board
from keras_plastic.experiments._recipe_data import RecipeData
from keras_plastic.experiments._report import report
from keras_plastic.experiments._study import study
from keras_plastic.experiments._sweep import sweep

Recipe: TypeAlias = dict[str, Any]
"""The globals of such a file."""
_SIZES = ("quick", "medium", "paper")
_IN_A_WHEEL = Path(__file__).with_name("recipes")
_FOLDER = _IN_A_WHEEL if _IN_A_WHEEL.is_dir() else Path(__file__).parents[2] / "recipes"


def preset(
    name: str, *, size: str = "quick", dataset: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """The configuration of a recipe's sweep, to run or to change.

    Args:
        name: One of those in docs/recipes.md, such as "class_incremental" or "random_labels", or
            the path of a recipe of your own, which ends in ".py".
        size: On two cores "quick" takes minutes, and "medium" up to an hour. "paper" has the
            paper's settings, and needs GPUs.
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
    flags = argparse.Namespace(preset=checks.choice("size", size, _SIZES), dataset=dataset)
    own = isinstance(name, str) and name.endswith(".py")
    recipe, function = _find(runpy.run_path(name), None) if own else _find({}, name)
    if not _is_sweep(function):
        raise ValueError(f"{name} is no sweep. Run it as `python {name}`.")
    config: dict[str, Any] = _without_none(function(*_sized(recipe, flags)))
    return config


def run_recipe(recipe: Recipe, flags: argparse.Namespace) -> int:
    """Run it to its report, and return an exit status."""
    recipe, function = _find(recipe, flags.experiment)
    data, size = _sized(recipe, flags)
    seeds = flags.seeds or [size.seeds]
    if min(seeds) < 0 or len(set(seeds)) < len(seeds):
        raise ValueError(f"--seeds takes a count, or distinct seeds from 0. Received: {seeds}")
    seeds = list(range(seeds[0])) if len(seeds) == 1 and seeds[0] else seeds
    kinds = [*filter(None, [vars(flags).get("protocol")]), *(vars(flags).get("classes") or [])]
    name = "-".join(map(str, [function.__name__, *kinds, size.name, *Path(data.name).parts[-1:]]))
    out = flags.out = Path(flags.out or Path("runs", name)).expanduser()
    if not _is_sweep(function):
        if not len(data.loaded.test):
            raise ValueError(
                f"This recipe reports test accuracy, and {data.name} has no test split."
            )
        config = function(data, size, flags) | {"seeds": seeds}
        if "tests" in config:
            return board(_without_none(config), data.name, out)
        study(config, data, flags, Path(recipe["__file__"]))
        return 0
    runs = sweep(_without_none(function(data, size)) | {"seeds": seeds}, out)
    print(f"\n{report(out)}")
    print(f"Each run's metrics.jsonl and model.keras are in a folder below {out}")
    return int(any(run.state == "failed" for run in runs))


def shipped_sweeps() -> dict[str, Path]:
    """The file of each, by its name."""
    return {
        name: path
        for path in sorted(_FOLDER.glob("*.py"))
        for name in re.findall(r"^def (\w+)\(data[^,]*, size[^,]*\)", path.read_text("utf-8"), re.M)
    }


def _find(recipe: Recipe, name: str | None) -> tuple[Recipe, Callable[..., Any]]:
    """The recipe's first experiment, or the one of that name, there or in a shipped recipe."""
    own = {
        key: value
        for key, value in recipe.items()
        if inspect.isfunction(value) and value.__code__.co_varnames[:2] == ("data", "size")
    }
    if recipe and not (own and "data" in recipe.get("SIZES", {})):
        raise ValueError(
            f"{recipe['__file__']} needs a table `SIZES` with the row 'data', and a function of "
            "(data, size). Start from a copy of a recipe."
        )
    if name in own or (own and name is None):
        return recipe, own[name or next(iter(own))]
    files = shipped_sweeps()
    path = files[checks.choice("name", name, [*own, *files])]
    return _find(runpy.run_path(str(path)), name)


def _is_sweep(function: Callable[..., Any]) -> bool:
    return "flags" not in inspect.signature(function).parameters


def _sized(recipe: Recipe, flags: argparse.Namespace) -> tuple[RecipeData, SimpleNamespace]:
    """(`data`, `size`) for its function."""
    size = SimpleNamespace(name=flags.preset)
    for key, row in recipe["SIZES"].items():
        if not isinstance(row, tuple) or len(row) != len(_SIZES):
            raise ValueError(f"A row of `SIZES` is (quick, medium, paper). Received: {key}={row!r}")
        value = row[_SIZES.index(flags.preset)]
        setattr(size, key, value(flags) if callable(value) else value)
    return RecipeData(size.data, flags.dataset, paper=flags.preset == "paper"), size


def _without_none(value: Any) -> Any:
    """None leaves a setting at its default. The copy shares no list or table with the recipe."""
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    return list(map(_without_none, value)) if isinstance(value, list) else value
