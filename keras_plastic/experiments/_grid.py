"""Expanding a sweep's configuration into its runs."""

import dataclasses
import hashlib
import itertools
import json
import re
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from keras_plastic._base import checks
from keras_plastic.experiments._classifier import is_classifier
from keras_plastic.experiments._config import (
    SECTIONS,
    check_keys,
    drop_length,
    full_key,
    with_tables,
    with_value,
)
from keras_plastic.experiments._experiment import KEYS, Experiment
from keras_plastic.experiments._registry import folded

_RUN_KEYS = [key for key in KEYS if key != "seed"]
_SWEEP_KEYS = ["seeds", "tuning_seeds", "variants", "grid", "extend", "threads", "slurm", "report"]
_UNSET = object()


@dataclasses.dataclass(frozen=True)
class PlannedRun:
    """One run of a sweep.

    Attributes:
        label: The name of its variant.
        settings: Its point on the grid.
        folder: Relative to the sweep's folder.
        config: The run's whole configuration.
    """

    label: str
    settings: dict[str, Any]
    seed: int
    folder: str
    config: dict[str, Any]

    @property
    def title(self) -> str:
        return ", ".join(
            filter(None, [self.label, settings_text(self.settings), f"seed {self.seed}"])
        )


def settings_text(settings: dict[str, Any]) -> str:
    """With each key cut to its last part, where that is unambiguous."""
    short = [key.rpartition(".")[2] for key in settings]
    keys = [
        s if short.count(s) == 1 and s != "name" else k
        for s, k in zip(short, settings, strict=True)
    ]
    return ", ".join(f"{k}={_value_text(v)}" for k, v in zip(keys, settings.values(), strict=True))


def _value_text(value: Any) -> str:
    if isinstance(value, dict) and "name" in value:
        return f"{value['name']}({settings_text({k: v for k, v in value.items() if k != 'name'})})"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def shared_part(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key in _RUN_KEYS}


def expand(
    config: dict[str, Any],
    root: Path,
    overrides: Mapping[str, Any] | None = None,
    added: Sequence[tuple[str, str, float]] = (),
) -> list[PlannedRun]:
    """Seed by seed, so that a sweep that is cut short still compares every variant.

    `overrides` are in `config` already, and every run must keep them. `added` has more values
    for the grids, as (label, key, value).
    """
    check_keys(config, [*_RUN_KEYS, *_SWEEP_KEYS], "the sweep")
    seeds, points = [*tuning_seeds_of(config), *_seeds(config.get("seeds", 1))], []
    if len(seeds) > 1 and (
        fixed := [k for k in ("stream", "model") if "seed" in config.get(k, {})]
    ):
        warnings.warn(f"`{fixed[0]}.seed` is set, so it is the same for every seed.", stacklevel=3)
    shared_grid, variants = _variants(config)
    keys = [full_key(key, value) for key, value in (overrides or {}).items()]
    flags = {key: _at(shared_part(config), key) for key in keys}
    flags = {key: value for key, value in flags.items() if value is not _UNSET}
    for label, variant in variants.items():
        check_keys(variant, [*_RUN_KEYS, "grid"], f"the variant {label!r}")
        own = with_tables({key: value for key, value in variant.items() if key != "grid"})
        merged = _merged(shared_part(config), own)
        grid = {k: v for k, v in shared_grid.items() if _at(own, full_key(k, v[0])) is _UNSET}
        if is_classifier(merged):  # it has no optimizer to tune
            grid = {k: v for k, v in grid.items() if k.partition(".")[0] != "optimizer"}
        grid |= _axes(variant.get("grid", {}))
        grid = {k: v + [x for *where, x in added if where == [label, k]] for k, v in grid.items()}
        for values in itertools.product(*grid.values()):
            settings = dict(zip(grid, values, strict=True))
            try:
                point = _point(merged, settings, flags)
                points.append((label, settings, Experiment.checked(point, root).config))
            except ValueError as error:
                raise ValueError(f"In the variant {label!r}: {error}") from None
    return [
        PlannedRun(label, settings, seed, _folder(label, settings, seed), point | {"seed": seed})
        for seed in seeds
        for label, settings, point in points
    ]


def _point(
    config: dict[str, Any], settings: dict[str, Any], flags: dict[str, Any]
) -> dict[str, Any]:
    """`config` with the settings of one point of the grid. No setting or flag is lost in it."""
    for key in sorted(settings, key=lambda key: key.count(".")):  # a table before its keys
        config = with_value(config, key, settings[key])
    for key, value in settings.items():
        if not _holds(config, key, value):
            raise ValueError(f"The grid sets {key} twice, under two keys: {', '.join(settings)}.")
    for key, value in flags.items():
        if not _holds(config, key, value):
            raise ValueError(
                f"Cannot override {key}: the variant or its grid replaces it. Change it there."
            )
    return config


def _holds(config: dict[str, Any], key: str, value: Any) -> bool:
    """Whether `config` has `value` at `key`. Its tables may have gained keys."""

    def within(part: Any, whole: Any) -> bool:
        if isinstance(part, list) and isinstance(whole, list) and len(part) == len(whole):
            return all(map(within, part, whole))
        if isinstance(part, dict) and isinstance(whole, dict):
            return all(within(item, whole.get(k, _UNSET)) for k, item in part.items())
        return part is whole or bool(part == whole)

    key = full_key(key, value)
    return within(with_tables({key: value})[key], _at(config, key))


def _at(place: Any, key: str) -> Any:
    """The value at a dotted key, or `_UNSET`."""
    for part in key.split("."):
        if isinstance(place, list) and not part.isdigit() and len(place) == 1:
            place = place[0]
        place = {str(i): item for i, item in enumerate(place)} if isinstance(place, list) else place
        if not isinstance(place, dict) or part not in place:
            return _UNSET
        place = place[part]
    return place


def _variants(config: dict[str, Any]) -> tuple[dict[str, list[Any]], dict[str, dict[str, Any]]]:
    """(the grid that they share, each variant by its label)."""
    grid, variants = _axes(config.get("grid", {})), config.get("variants")
    if variants is None and "methods" not in grid:
        return grid, {_methods_label(config.get("methods", [])): {}}
    if variants is None:  # each method that the grid lists is a variant, not a setting to tune
        listed = [with_tables({"methods": option}) for option in grid.pop("methods")]
        labels = [_methods_label(variant["methods"]) for variant in listed]
        return grid, {
            label if labels.count(label) == 1 else f"{label} {labels[:i].count(label) + 1}": variant
            for i, (label, variant) in enumerate(zip(labels, listed, strict=True))
        }
    if not (
        variants
        and isinstance(variants, dict)
        and all(isinstance(v, dict) for v in variants.values())
    ):
        raise ValueError(
            '`variants` must hold one table for each, as in [variants."My method"]. '
            f"Received: variants={checks.shown(variants)}"
        )
    for label in variants:
        if not label.strip() or any(unicodedata.category(c) == "Cc" for c in label):
            raise ValueError(f"A variant's name must be one line of text. Received: {label!r}")
    return grid, variants


def _methods_label(methods: list[dict[str, Any]]) -> str:
    names = (str(method.get("name")).rpartition(":")[2] for method in methods)
    return " + ".join(names) or "no method"


def _merged(base: dict[str, Any], variant: dict[str, Any]) -> dict[str, Any]:
    """A variant's section adds to the shared one, unless it names something else."""
    merged = base | variant
    for key in SECTIONS:
        if key in base and key in variant:
            name = base[key].get("name")
            if key == "model" and is_classifier(variant) and not is_classifier(base):
                continue
            if name is None or folded(variant[key].get("name", name)) == folded(name):
                shared = dict(base[key])
                if key == "stream" and drop_length(dict(variant[key])):
                    drop_length(shared)
                merged[key] = shared | variant[key]
    return merged


def _axes(grid: Any, prefix: str = "") -> dict[str, list[Any]]:
    """TOML reads an unquoted dotted key as nested tables, which are flattened again here."""
    if isinstance(grid, dict):
        nested = [_axes(value, f"{prefix}.{key}" if prefix else key) for key, value in grid.items()]
        return {key: values for axes in nested for key, values in axes.items()}
    if not prefix or not isinstance(grid, list) or not grid:
        raise ValueError(f"Each key of a grid needs a list of values. Received: {prefix}={grid!r}")
    if prefix == "seed":
        raise ValueError("Seeds are not tuned, so list them in `seeds`, not in the grid.")
    if any(value in grid[:i] for i, value in enumerate(grid)):
        raise ValueError(f"The grid repeats a value. Received: {prefix}={grid!r}")
    return {prefix: grid}


def tuning_seeds_of(config: dict[str, Any]) -> list[int]:
    if (listed := config.get("tuning_seeds", [])) == []:
        return []
    if not isinstance(listed, list):
        raise ValueError(f"`tuning_seeds` must be a list. Received: tuning_seeds={listed!r}")
    if both := set(_seeds(listed)) & set(_seeds(config.get("seeds", 1))):
        raise ValueError(f"Seed {min(both)} is in both `seeds` and `tuning_seeds`.")
    return _seeds(listed)


def _seeds(seeds: Any) -> list[int]:
    if not isinstance(seeds, list):
        return list(range(checks.integer("seeds", seeds)))
    checked = [checks.integer("seeds", seed, minimum=0) for seed in seeds]
    if not checked or len(set(checked)) != len(checked):
        raise ValueError(f"`seeds` must be a count, or a list without repeats. Received: {seeds=}")
    return checked


def _folder(label: str, settings: dict[str, Any], seed: int) -> str:
    """Readable, safe on every file system, and distinct even where names differ only in case."""
    identity = json.dumps([label, settings], sort_keys=True)
    words = re.findall(r"[a-z0-9]+(?:\.[0-9]+)?", f"{label} {settings_text(settings)}".lower())
    name = "-".join([*words[:12], ""])[-60:] + hashlib.sha256(identity.encode()).hexdigest()[:6]
    return f"{name.lstrip('.-')}/seed-{seed}"
