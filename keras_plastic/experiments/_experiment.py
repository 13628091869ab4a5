"""One run's configuration: checking it, and building what it describes."""

import copy
import dataclasses
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from keras_plastic import data, zoo
from keras_plastic._base import checks
from keras_plastic._keras.objective import Objective
from keras_plastic.experiments._classifier import check_classifier, is_classifier
from keras_plastic.experiments._config import SECTIONS, check_keys
from keras_plastic.experiments._registry import canonical, parameters_of, resolve
from keras_plastic.streams import Stream
from keras_plastic.training.internal import PLANS, check_matrix
from keras_plastic.zoo.internal import Parts

EXECUTION_KEYS = ("plan", "steps_per_call", "checkpoint_every")
"""These may change when a run resumes."""
MEASURING_KEYS = ("eval_every", "diagnostics", "accuracy_matrix")
KEYS = (*SECTIONS, "methods", "loss", "precision", *MEASURING_KEYS, "seed", *EXECUTION_KEYS)
_DEFAULT_NAMES = {
    "data": "fashion_mnist_small",
    "stream": "class_incremental",
    "model": "mlp",
    "optimizer": "adam",
}
_USUAL_DATA = {"name": _DEFAULT_NAMES["data"]}
_SUPPLIED = {"stream": ("data",), "model": ("input_shape", "num_classes"), "optimizer": ("name",)}
_PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Attributes hold plain data, with every name and key checked. Paths are relative to `root`."""

    config: dict[str, Any]
    root: Path

    @classmethod
    def checked(cls, given: dict[str, Any], root: Path) -> "Experiment":
        check_keys(given, KEYS, "the configuration")
        config: dict[str, Any] = {"methods": [], "seed": 0, "precision": "float32"}
        config |= copy.deepcopy(given)
        checks.integer("seed", config["seed"], minimum=0)
        checks.choice("precision", config["precision"], _PRECISIONS)
        for section, name in _DEFAULT_NAMES.items():
            config[section] = {"name": name} | config.get(section, {})
        experiment = cls({key: config[key] for key in KEYS if config.get(key) is not None}, root)
        options = [key for key in parameters_of(data.load)[0] if key != "source"]
        check_keys(experiment.config["data"], ["name", "subset", *options], "data")
        for section in ("stream", "model", "optimizer"):
            experiment._check(section, experiment.config[section])
        for method in experiment.config["methods"]:
            experiment._check("method", method)
        experiment._check_values()
        return experiment

    def _check_values(self) -> None:
        """Those that can be checked without data, and without claiming a device's memory."""
        config, model = self.config, self.config["model"]
        checks.choice("plan", config.get("plan", "auto"), ["auto", *PLANS])
        for key in ("eval_every", "checkpoint_every", "steps_per_call"):
            checks.integer(key, config.get(key, 1))
        checks.flag("diagnostics", config.get("diagnostics", False))
        check_matrix(config.get("accuracy_matrix", False))
        Objective(self.loss())
        unused = not takes_data(config["stream"], self.root)
        if unused and config["stream"]["name"].isidentifier() and config["data"] != _USUAL_DATA:
            raise ValueError(f"{config['stream']['name']} makes its own data, so leave `data` out.")
        if is_classifier(config):
            check_classifier(config, self.root)
        if model["name"] in zoo.__all__ and isinstance(model.get("activation", ""), str):
            Parts(model.get("activation", "relu"), model.get("normalization"), None)
        for method in config["methods"]:
            if method["name"].isidentifier():  # one of ours
                self.build("method", method)
        if config["optimizer"]["name"].isidentifier():
            self._check_optimizer(config["optimizer"])

    def _check_optimizer(self, table: dict[str, Any]) -> None:
        """Keras takes a negative rate, and counts the text "false" as true."""
        named, _ = parameters_of(resolve("optimizer", table["name"], self.root))
        for key, value in table.items():
            if key == "name" or value is None or _is_object(value):
                continue
            if isinstance(named[key].default, bool):
                checks.flag(key, value)
            elif key == "learning_rate" or isinstance(value, str | bool):
                checks.number(key, value)

    def _check(self, kind: str, table: dict[str, Any]) -> None:
        named, open_ended = parameters_of(resolve(kind, table.get("name"), self.root))
        table["name"] = canonical(kind, table["name"])
        valid = [key for key in named if key not in _SUPPLIED.get(kind, ())]
        where = f"the {kind} {table['name']}"
        if not open_ended:
            check_keys((key for key in table if key != "name"), valid, where)
        for key in valid:
            if named[key].default is inspect.Parameter.empty and key not in (*table, "seed"):
                raise ValueError(f"The key {key!r} is missing from {where}.")
        for value in table.values():
            if _is_object(value):
                self._check("object", value)

    def stream(self, load: Callable[[], data.Dataset] | None = None) -> Stream:
        table = self.config["stream"]
        offered = {"data": (load or self.load_data)()} if takes_data(table, self.root) else {}
        stream: Stream = self.build("stream", table, **offered, seed=self.config["seed"])
        return stream

    def load_data(self) -> data.Dataset:
        options = dict(self.config["data"])
        name, subset = options.pop("name"), options.pop("subset", None)
        if isinstance(name, str) and name != _DEFAULT_NAMES["data"]:
            path = self.root / Path(name).expanduser()
            if name and path.exists():
                name = path
            elif "\\" in name or not name.isprintable():  # TOML reads "a\train" with a tab
                raise FileNotFoundError(
                    f"There is no file or folder {name!r} in {self.root}. Write the path with "
                    "forward slashes, which work on Windows too."
                )
        dataset = data.load(name, **options)
        return dataset if subset is None else dataset.subset(subset)

    def build(self, kind: str, table: dict[str, Any], **offered: Any) -> Any:
        """Call what `table` names, with those of the `offered` arguments that it takes."""
        function = resolve(kind, table["name"], self.root)
        named, _ = parameters_of(function)
        arguments = {key: value for key, value in offered.items() if key in named}
        for key, value in table.items():
            if key != "name":
                arguments[key] = self.build("object", value) if _is_object(value) else value
        if type(arguments.get("learning_rate")) is int:  # Keras insists on a float
            arguments["learning_rate"] = float(arguments["learning_rate"])
        if kind == "stream" and isinstance(own := arguments.get("augment"), str) and ":" in own:
            arguments["augment"] = resolve("augmentation", own, self.root)
        return function(**arguments)

    def loss(self) -> str | Callable[..., Any] | None:
        loss: str | None = self.config.get("loss")
        return resolve("loss", loss, self.root) if isinstance(loss, str) and ":" in loss else loss


def takes_data(stream: dict[str, Any], root: Path) -> bool:
    return "data" in parameters_of(resolve("stream", stream["name"], root))[0]


def _is_object(value: Any) -> bool:
    return isinstance(value, dict) and "name" in value


def imports_code(config: dict[str, Any]) -> bool:
    """Whether a checked configuration names anything by its import path."""

    def names(value: Any) -> list[Any]:
        own = [value["name"]] if _is_object(value) else []
        parts = (
            value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
        )
        return own + [name for part in parts for name in names(part)]

    found = [config.get("loss", "none"), *names(config | {"data": None})]
    texts = config["stream"].get("augment"), config["model"].get("encoder")
    found += [text for text in texts if isinstance(text, str) and ":" in text]
    return not all(str(name).isidentifier() for name in found)


def essence(config: dict[str, Any], *also_without: str) -> dict[str, Any]:
    """The part of a configuration that decides the result."""
    return {k: v for k, v in config.items() if k not in (*EXECUTION_KEYS, *also_without)}
