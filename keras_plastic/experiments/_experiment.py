"""One run's configuration: checking it, and building what it describes."""

import copy
import dataclasses
import inspect
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

import keras

from keras_plastic import data, zoo
from keras_plastic._base import checks
from keras_plastic._engine import PLANS
from keras_plastic._keras.objective import Objective
from keras_plastic.experiments._config import SECTIONS, check_keys
from keras_plastic.experiments._registry import (
    canonical,
    is_built_in,
    is_shipped,
    named_parameters,
    normalized_name,
    resolve,
    takes_any_keyword,
)
from keras_plastic.methods.internal import as_methods
from keras_plastic.streams import Stream
from keras_plastic.training.internal import check_matrix
from keras_plastic.zoo.internal import Parts

EXECUTION_KEYS = ("plan", "steps_per_call", "checkpoint_every")
"""These may change when a run resumes."""
MEASURING_KEYS = ("eval_every", "diagnostics", "accuracy_matrix")
KEYS = (*SECTIONS, "methods", "loss", "precision", *MEASURING_KEYS, "seed", *EXECUTION_KEYS)
FUNCTION_KEYS = ("function", "data", "stream", "precision", "seed")
"""The keys of a run that calls a user's function. It may also have `methods`."""
DEFAULT_NAMES = {
    "data": "fashion_mnist_small",
    "stream": "class_incremental",
    "model": "mlp",
    "optimizer": "adam",
}
_SUPPLIED_ARGUMENTS = {  # the run passes these itself, so they are no keys of a configuration
    "stream": ("data",),
    "model": ("input_shape", "num_classes"),
    "optimizer": ("name",),
    "function": ("run", "methods"),
}
_PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")
_ONE_TASK = {"name": "stationary", "steps_per_task": 1, "batch_size": 1}


@dataclasses.dataclass(frozen=True)
class Experiment:
    """The configuration of one run.

    Attributes:
        config: Plain data, with every name and key checked.
        root: The folder that its paths are relative to.
    """

    config: dict[str, Any]
    root: Path

    @classmethod
    def checked(cls, config: dict[str, Any], root: Path) -> "Experiment":
        """Returns the experiment with its defaults filled in, or names the first mistake.

        It reads no data and builds no model, so it claims no device's memory.
        """
        check_keys(config, KEYS, "the configuration")
        experiment = cls(_with_defaults(config), root)
        config = experiment.config
        checks.integer("seed", config.get("seed"), minimum=0)
        checks.choice("precision", config.get("precision"), _PRECISIONS)
        if "data" in config:
            options = [key for key in named_parameters(data.load) if key != "source"]
            check_keys(config["data"], ["name", "subset", *options], "data")
        for section in ("stream", "model", "optimizer", "function"):
            if section in config:
                experiment._check_table(section, config[section])
        if "stream" in config:
            experiment._check_that_the_data_is_used()
        if "function" not in config:
            experiment._check_training()
        elif "methods" in config:
            experiment._check_that_the_function_takes_methods()
            experiment._check_methods()
        return experiment

    def _check_table(self, kind: str, table: dict[str, Any]) -> None:
        """Checks its keys against the parameters of what it names, and respells that name."""
        function = resolve(kind, table.get("name"), self.root)
        parameters = named_parameters(function)
        table["name"] = canonical(kind, table["name"])
        valid = [key for key in parameters if key not in _SUPPLIED_ARGUMENTS.get(kind, ())]
        where = f"the {kind} {table['name']}"
        if not takes_any_keyword(function):
            check_keys((key for key in table if key != "name"), valid, where)
        for key in valid:
            required = parameters[key].default is inspect.Parameter.empty and key != "seed"
            if required and key not in table:
                raise ValueError(f"The key {key!r} is missing from {where}.")
        for value in table.values():
            if _is_object(value):
                self._check_table("object", value)

    def _check_that_the_data_is_used(self) -> None:
        name = self.config["stream"]["name"]
        data_was_chosen = self.config["data"] != {"name": DEFAULT_NAMES["data"]}
        if data_was_chosen and is_built_in(name) and not self.reads_data():
            raise ValueError(f"{name} makes its own data, so leave `data` out.")

    def _check_that_the_function_takes_methods(self) -> None:
        name = self.config["function"]["name"]
        if "methods" not in named_parameters(resolve("function", name, self.root)):
            raise ValueError(
                "A run with a `function` has no `methods`, unless that has such a parameter. "
                f"{name} has none."
            )

    def _check_methods(self) -> None:
        for method in self.config["methods"]:
            maker = resolve("method", method.get("name"), self.root)
            if inspect.isclass(maker) and issubclass(maker, keras.Layer):
                raise ValueError(
                    f"{method['name']} is a layer, and not a method. Give an activation as "
                    f"`model.activation = {{ name = {method['name']!r} }}`."
                )
            self._check_table("method", method)
            try:  # its constructor checks its arguments
                as_methods([self.build("method", method)])
            except TypeError as error:
                raise ValueError(f"In the method {method['name']}: {error}") from error

    def _check_training(self) -> None:
        config = self.config
        self._check_methods()
        checks.choice("plan", config.get("plan", "auto"), ["auto", *PLANS])
        for key in ("eval_every", "checkpoint_every", "steps_per_call"):
            checks.integer(key, config.get(key, 1))
        checks.flag("diagnostics", config.get("diagnostics", False))
        check_matrix(config.get("accuracy_matrix", False))
        if is_classifier(config):
            self._check_classifier()
        # The constructors check their own arguments, so what is cheap to build is built here.
        Objective(self.loss())
        model = config["model"]
        if model["name"] in zoo.__all__ and isinstance(model.get("activation", ""), str):
            Parts(model.get("activation", "relu"), model.get("normalization"), None)
        elif model["name"] in zoo.__all__ and _is_object(model["activation"]):
            self._check_activation(model["activation"]["name"])
        if is_built_in(config["optimizer"]["name"]):
            self._check_optimizer(config["optimizer"])

    def _check_activation(self, name: str) -> None:
        maker = resolve("object", name, self.root)
        if inspect.isclass(maker) and not issubclass(maker, keras.Layer):
            raise ValueError(f"An activation must be a `keras.Layer`, and {name} is none.")

    def _check_classifier(self) -> None:
        model = self.config["model"]
        encoders = [model[key] for key in ("prior", "encoder") if key in model]
        if len(encoders) != 1 or not isinstance(encoders[0], str):
            raise ValueError(
                "An incremental_classifier needs either `prior`, a deep prior's name or string, or "
                f"`encoder`, a .keras file or 'file.py:function'. Received: {model}"
            )
        head = model.get("head", "exact")
        head_name = head["name"] if isinstance(head, dict) else head
        checks.choice("head", str(head_name).removesuffix("_head"), ["exact", "softmax"])
        if ":" in model.get("encoder", ""):
            resolve("encoder", model["encoder"], self.root)
        for key in ("methods", "loss", "eval_every", "diagnostics"):
            if self.config.get(key):
                raise ValueError(
                    f"An incremental_classifier takes no gradient steps, so it has no `{key}`. Set "
                    "that in the other variants alone."
                )

    def _check_optimizer(self, table: dict[str, Any]) -> None:
        """Refuses what Keras would take: a negative rate, and the text "false" as true."""
        parameters = named_parameters(resolve("optimizer", table["name"], self.root))
        for key, value in table.items():
            if key == "name" or value is None or _is_object(value):
                continue
            if isinstance(parameters[key].default, bool):
                checks.flag(key, value)
            elif key == "learning_rate" or isinstance(value, str | bool):
                checks.number(key, value)

    def reads_data(self) -> bool:
        """Returns False if its stream makes its own data, or if it is a function without any."""
        if "stream" not in self.config:
            return "data" in self.config
        builder = resolve("stream", self.config["stream"]["name"], self.root)
        return "data" in named_parameters(builder)

    def stream(self, dataset: data.Dataset | None = None) -> Stream:
        """Builds its stream, on `dataset` if that has been loaded already.

        A function's run that has data and no stream gets one task of that data. So its data is
        described, and compared with an earlier run's, as every other run's is.
        """
        offered: dict[str, Any] = {"seed": self.config["seed"]}
        if self.reads_data():
            offered["data"] = self.load_data() if dataset is None else dataset
        stream: Stream = self.build("stream", self.config.get("stream", _ONE_TASK), **offered)
        return stream

    def model(self, stream: Stream, seed: int) -> keras.Model:
        """Builds its network, in the shapes of the stream's data."""
        return self.build(
            "model",
            self.config["model"],
            input_shape=stream.data.input_shape,
            num_classes=stream.num_classes,
            seed=seed,
        )

    def load_data(self) -> data.Dataset:
        options = dict(self.config["data"])
        name = options.pop("name")
        subset = options.pop("subset", None)
        if isinstance(name, str) and name != DEFAULT_NAMES["data"]:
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
        """Calls what `table` names, with its keys and those `offered` arguments that it takes."""
        function = resolve(kind, table["name"], self.root)
        parameters = named_parameters(function)
        arguments = {key: value for key, value in offered.items() if key in parameters}
        for key, value in table.items():
            if key != "name":
                arguments[key] = self.build("object", value) if _is_object(value) else value
        if type(arguments.get("learning_rate")) is int:  # Keras insists on a float
            arguments["learning_rate"] = float(arguments["learning_rate"])
        if kind == "stream" and _is_import_path(arguments.get("augment")):
            arguments["augment"] = resolve("augmentation", arguments["augment"], self.root)
        return function(**arguments)

    def loss(self) -> str | Callable[..., Any] | None:
        loss: str | None = self.config.get("loss")
        return resolve("loss", loss, self.root) if _is_import_path(loss) else loss


def _with_defaults(config: dict[str, Any]) -> dict[str, Any]:
    """Returns a copy with the keys in their usual order, and none that is None."""
    full: dict[str, Any] = {"seed": 0, "precision": "float32", **copy.deepcopy(config)}
    if "function" not in full:
        full.setdefault("methods", [])
        sections = list(DEFAULT_NAMES)
    else:
        for key in full:
            if key not in (*FUNCTION_KEYS, "methods"):
                raise ValueError(
                    f"A run with a `function` has no `{key}`. Give what the function needs as "
                    "keys of the table `function`."
                )
        sections = [section for section in ("data", "stream") if section in full]
        if sections == ["stream"]:
            sections.append("data")
    for section in sections:
        full[section] = {"name": DEFAULT_NAMES[section], **full.get(section, {})}
    return {key: full[key] for key in KEYS if full.get(key) is not None}


def is_classifier(config: dict[str, Any]) -> bool:
    return normalized_name(config.get("model", {}).get("name")) == "incrementalclassifier"


def _is_object(value: Any) -> bool:
    """Returns whether a value inside a section is itself to be built, as a schedule is."""
    return isinstance(value, dict) and "name" in value


def _is_import_path(value: Any) -> bool:
    return isinstance(value, str) and ":" in value


def imports_code(config: dict[str, Any]) -> bool:
    """Returns whether a checked configuration names any code of the user's."""
    names = _names_in({key: value for key, value in config.items() if key != "data"})
    if "loss" in config:
        names.append(config["loss"])
    if not all(is_built_in(str(name)) or is_shipped(str(name)) for name in names):
        return True
    augment = config.get("stream", {}).get("augment")
    encoder = config.get("model", {}).get("encoder")
    return _is_import_path(augment) or _is_import_path(encoder)


def _names_in(value: Any) -> list[Any]:
    """Returns the `name` of every table in `value`, however deep."""
    names = []
    if _is_object(value):
        names.append(value["name"])
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for part in value:
            names += _names_in(part)
    return names


def result_settings(config: dict[str, Any], *, seed: bool = True) -> dict[str, Any]:
    """Returns the part of a configuration that decides the result, with or without the seed.

    A function's file goes by its name alone, so that a run resumes after its code has moved.
    """
    settings = {key: value for key, value in config.items() if key not in EXECUTION_KEYS}
    if not seed:
        settings.pop("seed", None)
    function = settings.get("function")
    if isinstance(function, dict) and "name" in function:
        settings["function"] = function | {"name": _without_folder(function["name"])}
    return settings


def _without_folder(import_path: str) -> str:
    return PureWindowsPath(import_path).name  # which splits at either kind of slash
