"""Expanding a sweep's configuration into its runs."""

import hashlib
import itertools
import json
import re
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from keras_plastic._base import checks
from keras_plastic._stored.listing import PlannedRun, settings_text
from keras_plastic.experiments._config import (
    SECTIONS,
    check_keys,
    full_key,
    has_length,
    remove_length,
    with_tables,
    with_value,
)
from keras_plastic.experiments._experiment import FUNCTION_KEYS, KEYS, Experiment, is_classifier
from keras_plastic.experiments._registry import normalized_name

_RUN_KEYS = [key for key in KEYS if key != "seed"]
_SWEEP_KEYS = ["seeds", "tuning_seeds", "variants", "grid", "extend", "threads", "slurm", "report"]
_UNSET = object()
# Of a folder's name. A stored sweep finds its runs by those names, so these must never change.
_MOST_WORDS = 12
_LONGEST_PREFIX = 60


class AddedValue(NamedTuple):
    """A value by which `extend` has widened one variant's grid."""

    label: str
    key: str
    value: float


def shared_part(config: dict[str, Any]) -> dict[str, Any]:
    """Returns the keys of a sweep that describe its runs, outside the variants and the grid."""
    return {key: value for key, value in config.items() if key in _RUN_KEYS}


def expand(
    config: dict[str, Any],
    root: Path,
    overrides: Mapping[str, Any] | None = None,
    added: Sequence[AddedValue] = (),
) -> list[PlannedRun]:
    """Returns every run of a sweep, with its configuration checked.

    They come seed by seed, so that a sweep that is cut short still compares every variant.

    Args:
        config: The sweep's configuration.
        root: The folder that its paths are relative to.
        overrides: They are in `config` already, and every run must keep them.
        added: More values for the grids.
    """
    check_keys(config, [*_RUN_KEYS, *_SWEEP_KEYS], "the sweep")
    seeds = [*tuning_seeds_of(config), *seeds_of(config)]
    for section in ("stream", "model", "function"):
        if len(seeds) > 1 and "seed" in config.get(section, {}):
            message = f"`{section}.seed` is set, so it is the same for every seed."
            warnings.warn(message, stacklevel=3)
    shared = shared_part(config)
    shared_grid, variants = _grid_and_variants(config)
    flags = {}
    for key, value in (overrides or {}).items():
        key = full_key(key, value)
        if _at(shared, key) is not _UNSET:
            flags[key] = _at(shared, key)

    points = []
    for label, variant in variants.items():
        check_keys(variant, [*_RUN_KEYS, "grid"], f"the variant {label!r}")
        sections = with_tables({key: value for key, value in variant.items() if key != "grid"})
        merged = _merged(shared, sections)
        grid = {}
        for key, values in shared_grid.items():
            set_by_variant = _at(sections, full_key(key, values[0])) is not _UNSET
            if _applies(key, merged, tuned=True) and not set_by_variant:
                grid[key] = values
        grid |= grid_axes(variant.get("grid", {}))
        for extra in added:
            if extra.label == label and extra.key in grid:
                grid[extra.key] = [*grid[extra.key], extra.value]
        own_flags = {key: value for key, value in flags.items() if _applies(key, merged)}
        for combination in itertools.product(*grid.values()):
            settings = dict(zip(grid, combination, strict=True))
            try:
                point = Experiment.checked(_point(merged, settings, own_flags), root).config
            except ValueError as error:
                raise ValueError(f"In the variant {label!r}: {error}") from None
            points.append((label, settings, point))
    return [
        PlannedRun(
            label=label,
            settings=settings,
            seed=seed,
            folder=_folder(label, settings, seed),
            config=point | {"seed": seed},
        )
        for seed in seeds
        for label, settings, point in points
    ]


def _applies(key: str, config: dict[str, Any], *, tuned: bool = False) -> bool:
    """Returns whether a dotted key that the variants share concerns the one with this `config`."""
    section = key.partition(".")[0]
    if "function" in config:
        if section == "methods":
            return "methods" in config
        # A key that no run has is kept, so that it is reported as a mistake.
        return section in FUNCTION_KEYS or section not in KEYS
    if tuned and section == "optimizer":
        return not is_classifier(config)
    return True


def _point(
    config: dict[str, Any], settings: dict[str, Any], flags: dict[str, Any]
) -> dict[str, Any]:
    """Returns `config` at one point of the grid, and checks that no setting or flag is lost."""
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
    """Returns whether `config` has `value` at `key`. Its tables may have gained keys."""

    def within(part: Any, whole: Any) -> bool:
        if isinstance(part, list) and isinstance(whole, list) and len(part) == len(whole):
            return all(map(within, part, whole))
        if isinstance(part, dict) and isinstance(whole, dict):
            return all(within(item, whole.get(k, _UNSET)) for k, item in part.items())
        return part is whole or bool(part == whole)

    key = full_key(key, value)
    return within(with_tables({key: value})[key], _at(config, key))


def _at(place: Any, key: str) -> Any:
    """Returns the value at a dotted key, or `_UNSET`."""
    for part in key.split("."):
        if isinstance(place, list) and not part.isdigit() and len(place) == 1:
            place = place[0]
        if isinstance(place, list):
            place = {str(i): item for i, item in enumerate(place)}
        if not isinstance(place, dict) or part not in place:
            return _UNSET
        place = place[part]
    return place


def _grid_and_variants(
    config: dict[str, Any],
) -> tuple[dict[str, list[Any]], dict[str, dict[str, Any]]]:
    """Returns the grid that the variants share, and each variant by its label."""
    grid = grid_axes(config.get("grid", {}))
    variants = config.get("variants")
    if variants is None and "function" in config and "methods" not in grid:
        return grid, {str(config["function"].get("name")).rpartition(":")[2]: {}}
    if variants is None and "methods" not in grid:
        return grid, {_methods_label(config.get("methods", [])): {}}
    if variants is None:  # each method that the grid lists is a variant, not a setting to tune
        listed = [with_tables({"methods": option}) for option in grid.pop("methods")]
        labels = [_methods_label(variant["methods"]) for variant in listed]
        variants = {}
        for i, (label, variant) in enumerate(zip(labels, listed, strict=True)):
            if labels.count(label) > 1:
                label = f"{label} {labels[:i].count(label) + 1}"
            variants[label] = variant
        return grid, variants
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


def variant_labels(config: dict[str, Any]) -> list[str]:
    _, variants = _grid_and_variants(config)
    return list(variants)


def _methods_label(methods: list[dict[str, Any]]) -> str:
    names = (str(method.get("name")).rpartition(":")[2] for method in methods)
    return " + ".join(names) or "no method"


def _merged(shared: dict[str, Any], variant: dict[str, Any]) -> dict[str, Any]:
    """Returns a variant's whole configuration.

    Its section adds to the shared one, unless it names something else.
    """
    if "function" in variant:  # the rest is there for the variants that train a network
        kept = (*FUNCTION_KEYS, "methods") if "function" in shared else FUNCTION_KEYS
        shared = {key: value for key, value in shared.items() if key in kept}
    merged = shared | variant
    for key in SECTIONS:
        if key not in shared or key not in variant:
            continue
        if key == "model" and is_classifier(variant) and not is_classifier(shared):
            continue
        name = shared[key].get("name")
        if name is None or normalized_name(variant[key].get("name", name)) == normalized_name(name):
            inherited = dict(shared[key])
            if key == "stream" and has_length(variant[key]):
                remove_length(inherited)
            merged[key] = inherited | variant[key]
    return merged


def grid_axes(grid: Any, prefix: str = "") -> dict[str, list[Any]]:
    """Returns a grid's lists by their dotted keys, which TOML nests if they are not quoted."""
    if isinstance(grid, dict):
        nested = [
            grid_axes(value, f"{prefix}.{key}" if prefix else key) for key, value in grid.items()
        ]
        return {key: values for axes in nested for key, values in axes.items()}
    if not prefix or not isinstance(grid, list) or not grid:
        raise ValueError(f"Each key of a grid needs a list of values. Received: {prefix}={grid!r}")
    if prefix == "seed":
        raise ValueError("Seeds are not tuned, so list them in `seeds`, not in the grid.")
    if any(value in grid[:i] for i, value in enumerate(grid)):
        raise ValueError(f"The grid repeats a value. Received: {prefix}={grid!r}")
    return {prefix: grid}


def seeds_of(config: dict[str, Any]) -> list[int]:
    """Returns the seeds that are reported."""
    return _seeds(config.get("seeds", 1))


def tuning_seeds_of(config: dict[str, Any]) -> list[int]:
    listed = config.get("tuning_seeds", [])
    if not isinstance(listed, list):
        raise ValueError(f"`tuning_seeds` must be a list. Received: tuning_seeds={listed!r}")
    if not listed:
        return []
    both = set(_seeds(listed)) & set(seeds_of(config))
    if both:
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
    """Returns a run's folder: readable, safe on every file system, and distinct in any case."""
    identity = json.dumps([label, settings], sort_keys=True)
    digest = hashlib.sha256(identity.encode()).hexdigest()[:6]
    words = re.findall(r"[a-z0-9]+(?:\.[0-9]+)?", f"{label} {settings_text(settings)}".lower())
    prefix = "".join(f"{word}-" for word in words[:_MOST_WORDS])[-_LONGEST_PREFIX:]
    return f"{prefix.lstrip('.-')}{digest}/seed-{seed}"
