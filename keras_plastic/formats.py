"""The version of every stored format, and all migrations. docs/formats.md describes the formats.

What is read is brought up to date once, in memory, so the rest of the package knows only today's
formats. The file itself changes only when it is written again.
"""

import itertools
import json
import numbers
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from keras_plastic._base import file_io

Content: TypeAlias = dict[str, Any]

VERSIONS = {
    "board": 1,
    "checkpoint": 3,
    "classifier": 3,
    "export": 1,
    "method_state": 3,
    "methods": 2,
    "online": 1,
    "reward": 1,
    "run": 3,
    "search": 2,
    "sweep": 2,
    "trial": 1,
}


def stamp(kind: str) -> Content:
    """Return the keys by which stored content names its format."""
    return {"format": f"keras_plastic.{kind}", "format_version": VERSIONS[kind]}


def check_version(kind: str, header: object, source: object) -> int:
    """Return the version. Refuse what a later release has stored, and what has no version."""
    version = header.get("format_version") if isinstance(header, dict) else None
    if not isinstance(version, numbers.Integral) or int(version) < 1:
        raise ValueError(f"{source} is damaged: its format version is {version!r:.40}.")
    if int(version) > VERSIONS[kind]:
        raise ValueError(
            f"{source} has format version {version}, and this release reads up to "
            f"{VERSIONS[kind]}. Upgrade keras-plastic."
        )
    return int(version)


def upgrade(kind: str, content: Content, source: object) -> None:
    """Bring `content`, which was read from `source`, up to today's version in place."""
    for version in range(check_version(kind, content, source), VERSIONS[kind]):
        UPGRADES[kind, version](content)
    content["format_version"] = VERSIONS[kind]


def write_json(path: Path, kind: str, content: Content) -> None:
    file_io.write_text(path, json.dumps(stamp(kind) | content, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path, kind: str) -> Content | None:
    """Return what `write_json` stored, in today's version, or None if there is no such file."""
    try:
        content: Content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    if not isinstance(content, dict) or content.get("format") != f"keras_plastic.{kind}":
        raise FileExistsError(f"{path} does not describe a keras-plastic {kind}.")
    upgrade(kind, content, path)
    return content


# The settings of methods: in a model's config, in a run's config.json, and in sweep.json.

_REMOVED_ARGUMENTS = {
    "ContinualBackprop": ("every_kind", "own_step_count"),
    "ReDo": ("every_kind",),
    "UPGD": ("corrected_maximum",),
}
_ADDED_ARGUMENTS: dict[str, Content] = {  # each with the value that does what was done before
    "ICaRL": {"reduction": "sum"},
    "ReDo": {"examples": 1},
}
_CLASS_NAMES = {"continual_backprop": "ContinualBackprop", "redo": "ReDo", "upgd": "UPGD"}


def _upgrade_arguments(class_name: str, arguments: Content) -> None:
    for name in _REMOVED_ARGUMENTS.get(class_name, ()):
        arguments.pop(name, None)
    arguments |= _ADDED_ARGUMENTS.get(class_name, {})
    if class_name == "ShrinkAndPerturb":  # None stood for a default; only 0.1.0 left 1e-4 open
        defaults = {"step": (1 - 1e-4, 1e-4), "task": (0.4, 0.1)}[arguments["every"]]
        for name, default in zip(("shrink", "perturb"), defaults, strict=True):
            if arguments[name] is None:
                arguments[name] = default


def _drop_removed_keys(experiment: Content) -> None:
    """Drop removed arguments from a configuration's `methods`, which may also be bare names."""
    for table in experiment.get("methods", ()):
        if isinstance(table, dict):
            for name in _REMOVED_ARGUMENTS.get(_CLASS_NAMES.get(table["name"], ""), ()):
                table.pop(name, None)


def _methods_from_1(content: Content) -> None:
    """Upgrade each method's arguments. The reader adds `constructors`: whose `__init__` it has."""
    for class_name, method in zip(content["constructors"], content["methods"], strict=True):
        _upgrade_arguments(class_name, method["config"])


def _run_from_1(content: Content) -> None:
    content |= {"command": None, "names": {}}


def _run_from_2(content: Content) -> None:
    for method in content["settings"].get("methods", ()):
        _upgrade_arguments(method["class"], method)
    content["settings"]["raw_pixels"] = False
    _drop_removed_keys(content.get("experiment") or {})


def _sweep_from_1(content: Content) -> None:
    content.setdefault("commands", [])
    for experiment in (content["shared"], *(run["config"] for run in content["runs"])):
        _drop_removed_keys(experiment)


def replayed_apart(config: Content) -> bool:
    """Return whether a run began when a replayed batch had a forward pass of its own.

    It goes on in that way, so that it stays one experiment.
    """
    return config["environment"]["keras_plastic"] in ("0.1.0", "0.2.0")


# The state of training: in a checkpoint, and in a model's weights file. The reader gives `arrays`
# by their stored names, and `state`, the engine's `NamedState` that they are assigned to.


def _checkpoint_from_1(content: Content) -> None:
    """Name the arrays, which were called "GROUP/POSITION"."""
    state = content["state"]
    groups = {f"noise{i}": list(noise.variables.values()) for i, noise in enumerate(state.noises)}
    groups |= {f"method{i}": method.variables for i, method in enumerate(state.methods)}
    names = _names_by_group(state, groups)
    names["loss_scale"] = ["loss_scale/scale", "loss_scale/good_steps"]
    names["loop"] = [f"loop/{n}" for n in ("step", "diverged_at", "sums", "rounding", "seeds")]
    stored: dict[str, list[Any]] = {}
    for key, array in content["arrays"].items():
        stored.setdefault(key.rpartition("/")[0], []).append(array)
    content["arrays"] = _named_arrays(stored, names)


def _method_state_from_1(content: Content) -> None:
    """Name the arrays, which were called "GROUP.POSITION". A method's group had its noise too."""
    state = content["state"]
    arrays = content["arrays"]
    methods = zip(state.method_names, state.methods, state.noises, strict=True)
    groups = {
        name: [*noise.variables.values(), *method.variables] for name, method, noise in methods
    }
    names = _names_by_group(state, groups)
    names["loop"] = ["loop/step", "loop/seeds"]
    stored = {
        group: [arrays[f"{group}.{position}"] for position in range(size)]
        for group, size in content.pop("groups").items()
    }
    values = _named_arrays(stored, names)
    content |= {"values": list(values), "unprepared": [], "batch_spec": None}
    content["arrays"] = {state_key("values", name): array for name, array in values.items()}


def _names_by_group(state: Any, groups: dict[str, list[Any]]) -> dict[str, list[str | None]]:
    """Return today's names of each group's variables. None marks one that is stored no more.

    Each variable was in the first group that had it. A count of reset units was its method's last.
    """
    groups = {"model": state.model.variables, "optimizer": state.optimizer.variables} | groups
    names = {id(variable): name for name, variable in state.named.items()}
    counts = {id(method.resets) for method in state.methods if method.reset_metric == "units_reset"}
    by_group: dict[str, list[str | None]] = {}
    seen: set[int] = set()
    for group, variables in groups.items():
        new = dict.fromkeys(id(variable) for variable in variables if id(variable) not in seen)
        by_group[group] = [names.get(key) for key in sorted(new, key=lambda key: key in counts)]
        seen |= set(new)
    return by_group


def _named_arrays(stored: dict[str, list[Any]], names: dict[str, list[str | None]]) -> Content:
    """Return the arrays that were `stored` by group and position, by their names.

    A group that does not fit gets names that fit nothing, so that the reader reports it.
    """
    arrays: Content = {}
    for group, values in stored.items():
        keys = names.get(group, [])
        if group == "anchors":
            keys = [f"anchors/{position}" for position in range(len(values))]
        if len(values) < len(keys):
            keys = _for_fewer_layers(keys, missing=len(keys) - len(values))
        if len(keys) != len(values):
            keys = [f"methods/{group}/{position}" for position in range(len(values))]
        arrays |= {name: value for name, value in zip(keys, values, strict=True) if name}
    return arrays


def _for_fewer_layers(names: list[str | None], missing: int) -> list[str | None]:
    """Return a method's names, with stand-ins for a state of its layers that lacks some arrays.

    `_with_every_layer` later finds the layers that they belong to.
    """
    matches = [_LAYER.match(name or "") for name in names]
    prefixes = {position: match[1] for position, match in enumerate(matches) if match}
    if not prefixes:
        return names
    first, last = min(prefixes), max(prefixes)
    stand_ins = [f"{prefixes[first]}0/{i}" for i in range(len(prefixes) - missing)]
    return [*names[:first], *stand_ins, *names[last + 1 :]]


_LAYER = re.compile(r"(methods/[^/]+/layers/)(\d+)/")


def _with_every_layer(arrays: Content, state: Any) -> Content:
    """Add the initial state of the layers that a method which resets units had none for.

    ReDo kept none at all, and continual backprop could leave some kinds of layer out. The stored
    layers are in the model's order, so each goes to the next layer whose state has its shapes.
    """
    result = dict(arrays)
    for name, method in zip(state.method_names, state.methods, strict=True):
        prefix = f"methods/{name}/layers/"
        if method.reset_metric != "units_reset" or f"methods/{name}/resets" not in arrays:
            continue
        waiting = [value for key, value in arrays.items() if key.startswith(prefix)]
        wanted = [key for key in state.named if key.startswith(prefix)]
        filled: Content = {}
        for _, keys in itertools.groupby(wanted, lambda key: key.split("/")[3]):
            layer = {key: state.named[key].numpy() for key in keys}
            if [v.shape for v in waiting[: len(layer)]] == [v.shape for v in layer.values()]:
                layer = dict(zip(layer, waiting, strict=False))
                waiting = waiting[len(layer) :]
            else:  # its units have never been reset, so they are as old as the run
                ages = [key for key in layer if key.endswith("/age")]
                layer |= {key: np.full_like(layer[key], arrays["loop/step"]) for key in ages}
            filled |= layer
        if not waiting:
            result = {key: v for key, v in result.items() if not key.startswith(prefix)} | filled
    return result


def _checkpoint_from_2(content: Content) -> None:
    content["arrays"] = _with_every_layer(content["arrays"], content["state"])


def _method_state_from_2(content: Content) -> None:
    stored = {name: content["arrays"][state_key("values", name)] for name in content["values"]}
    values = _with_every_layer(stored, content["state"])
    content |= {"values": list(values), "replaced": [], "frozen": []}
    content["arrays"] |= {state_key("values", name): array for name, array in values.items()}


def state_key(part: str, name: str) -> str:
    """Return the key of an array of the methods' state, without the slashes that start a group."""
    return f"{part}.{name.replace('/', '.')}"


# Classifiers. The reader adds `arrays` to the header.


def _classifier_from_1(content: Content) -> None:
    content |= {"has_encoder": True, "scales_uint8": True, "pixel_range": {}}
    content |= {"ranges_differ": False, "columns": None, "label_column": None}
    arrays = content["arrays"]
    arrays["rows"] = np.empty(0, [("hash", "<u8"), ("class", "<u4"), ("weight", "<f4")])
    arrays["tables"] = np.empty(0, [("hash", "<u8"), ("rows", "<u8")])
    if content["head"] == "exact":
        content["settings"] |= {"standardize": False, "expansion": 0}
        arrays["examples"], arrays["unowned"] = arrays["counts"], np.array(0)
        arrays["rounding"] = np.zeros(arrays["totals"].shape[1])


def _classifier_from_2(content: Content) -> None:
    """Image files reached the encoder in [0, 1]. Of arrays, the range was not recorded."""
    content["input_range"] = "unit" if len(content["arrays"]["photos"]) else None
    content["label_sets"] = None
    content["arrays"].pop("first_rule", None)
    if content["head"] == "exact":
        _exact_head_from_2(content["arrays"])
    content["arrays"]["sheets"] = np.empty(0, [("hash", "<u8"), ("name", "<u8")])
    # Every column of a table was a number. A text encoder, whose inputs have no axis, took one.
    names, label_column = content.pop("columns"), content.pop("label_column")
    content["schema"] = None
    if names:
        is_text = content["input_shape"] in ([], [None])
        content["schema"] = {
            "columns": [{"name": name, "kind": "text" if is_text else "number"} for name in names],
            "features": [] if is_text else [[place, "value"] for place in range(len(names))],
            "ignored": [],
            "label_column": label_column,
            "id_column": None,
            "weight_column": None,
            "decimal": ".",
            "label_columns": [],
            "label_separator": None,
        }


def _exact_head_from_2(arrays: Content) -> None:
    """Its logits were the regression's scores times a factor, and go on being so until it learns.

    The hashes of tables give forgotten rows away. So does `rounding`, which is not stored again.
    """
    counts, totals = arrays["counts"].astype(np.float64), arrays["totals"]
    weight, total, features = counts.sum(), totals.sum(axis=0), totals.shape[1]
    arrays |= {"counts": counts, "weight": np.array(weight), "total": total}
    arrays |= {"coarse": np.zeros(len(counts)), "nonzero": np.full(features, weight)}

    if arrays["rounding"].any():
        arrays["tables"] = arrays["tables"][:0]

    factor = float(arrays["linear.bias"].sum(dtype=np.float64)) or 1.0  # the scores sum to 1
    arrays["scores.kernel"] = arrays["linear.kernel"] / factor
    arrays["scores.bias"] = arrays["linear.bias"] / factor
    arrays["scores.classes"] = arrays["linear.classes"]
    arrays |= _novelty_from_2(arrays)
    arrays["count"] = np.array(float(arrays["examples"].sum()))
    arrays["damping"] = np.array(2)
    if "sharpness" in arrays:  # it suits these logits only, so it goes with them
        sharpness = float(arrays.pop("sharpness"))
        arrays |= {name: arrays[name] * sharpness for name in ("linear.kernel", "linear.bias")}
        arrays |= {"confidence": np.array([1, np.inf]), "calibrated_at": arrays["count"]}


def _novelty_from_2(arrays: Content) -> Content:
    """Return the units in which it measured novelty, and what they lead one to expect."""
    counts, weight, features = arrays["counts"], arrays["weight"], len(arrays["total"])
    mean = arrays["total"] / weight
    means = arrays["totals"] / counts[:, None] - mean
    squares = arrays["scatter"][np.cumsum([0, *range(features, 1, -1)])].astype(np.float64)
    varies = squares > arrays["rounding"] + weight * (1e-12 * mean) ** 2
    within = np.maximum(squares - counts @ means**2, 0) / weight
    variances = (within + squares / weight / 10) * varies.sum()
    scale = np.where(varies, variances, np.inf) ** -0.5
    explained = np.vdot(arrays["scores.kernel"].T, counts[:, None] * means)
    error = max(1 - (counts @ counts / weight + explained) / weight, 0)
    usual = arrays["novelties"].mean() if "novelties" in arrays else error + within @ scale**2
    return {"novelty_scale": scale, "usual_novelty": np.array(float(usual) or 1.0)}


# The results of the deep-prior recipes, before they were sweeps.


def read_study(folder: Path) -> dict[tuple[str, int], list[Content]]:
    """Return, by variant and seed, the rows of a deep-prior recipe's folder from before 0.3.0.

    Its results.json has no version. A key is "SCOPE: LABEL, seed N", where the scope stood for the
    recipe and its flags. A value is an accuracy, a list of them, or a dict of those by their
    labels. Only the scope that was measured last is read. Without such a file there are no rows.
    """
    try:
        results = json.loads((folder / "results.json").read_bytes())
    except (OSError, ValueError):
        return {}
    if not isinstance(results, dict):
        return {}
    scopes: dict[str, dict[tuple[str, int], list[Content]]] = {}
    runs: dict[tuple[str, int], list[Content]] = {}
    for key, result in results.items():
        match = re.fullmatch(r"(.+?): (.+), seed (\d+)", key)
        if not match:  # some other program's file
            return {}
        scope, variant, seed = match.groups()
        runs = scopes.setdefault(scope, {})
        by_label = result if isinstance(result, dict) else {variant: result}
        for label, accuracies in by_label.items():
            steps = enumerate(np.ravel(accuracies).tolist(), start=1)
            runs[label, int(seed)] = [{"step": step, "accuracy": value} for step, value in steps]
    return runs


# Searches.


def _search_from_1(content: Content) -> None:
    settings = content["settings"]
    settings["learner"] = "paper"
    if settings["space"] == "extended":
        settings["space"] = "layers"


UPGRADES: dict[tuple[str, int], Callable[[Content], None]] = {
    ("checkpoint", 1): _checkpoint_from_1,
    ("checkpoint", 2): _checkpoint_from_2,
    ("classifier", 1): _classifier_from_1,
    ("classifier", 2): _classifier_from_2,
    ("method_state", 1): _method_state_from_1,
    ("method_state", 2): _method_state_from_2,
    ("methods", 1): _methods_from_1,
    ("run", 1): _run_from_1,
    ("run", 2): _run_from_2,
    ("search", 1): _search_from_1,
    ("sweep", 1): _sweep_from_1,
}
"""By (kind, version), what changes content of that version, in place, into the next."""
