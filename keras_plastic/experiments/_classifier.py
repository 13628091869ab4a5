"""The model `incremental_classifier` of a configuration."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic import zoo
from keras_plastic._base import checks
from keras_plastic._base.example_arrays import scaled
from keras_plastic._base.seeds import derive_seed, seeded
from keras_plastic._keras.batches import sample_of
from keras_plastic._keras.models import read_model
from keras_plastic.experiments._registry import folded, parameters_of, resolve
from keras_plastic.streams import Task

_CALIBRATION_IMAGES = 512


def is_classifier(config: dict[str, Any]) -> bool:
    return folded(config.get("model", {}).get("name")) == "incrementalclassifier"


def check_classifier(config: dict[str, Any], root: Path) -> None:
    table = config["model"]
    given = [table[key] for key in ("prior", "encoder") if key in table]
    if len(given) != 1 or not isinstance(given[0], str):
        raise ValueError(
            "An incremental_classifier needs either `prior`, a deep prior's name or string, or "
            f"`encoder`, a .keras file or 'file.py:function'. Received: {table}"
        )
    head = table.get("head", "exact")
    name = head["name"] if isinstance(head, dict) else head
    checks.choice("head", str(name).removesuffix("_head"), ["exact", "softmax"])
    if ":" in table.get("encoder", ""):
        resolve("encoder", table["encoder"], root)
    if unused := [
        key for key in ("methods", "loss", "eval_every", "diagnostics") if config.get(key)
    ]:
        raise ValueError(
            f"An incremental_classifier takes no gradient steps, so it has no `{unused[0]}`. Set "
            "that in the other variants alone."
        )


def encoder_for(table: dict[str, Any], root: Path, first: Task, seed: int) -> keras.Model:
    """A prior that needs calibrating sees only the `first` task."""
    shape = first._data._one_shape("An incremental_classifier")
    if "prior" in table:
        x, _ = first._read(first._train, np.sort(sample_of(len(first._train), _CALIBRATION_IMAGES)))
        return zoo.deep_prior(table["prior"], seed=seed, input_shape=shape, calibration=scaled(x))
    if ":" not in table["encoder"]:
        return read_model(root / Path(table["encoder"]).expanduser())
    function = resolve("encoder", table["encoder"], root)
    offered = {"input_shape": shape, "seed": seed}
    with seeded(derive_seed(seed, "model")):
        return function(**{k: v for k, v in offered.items() if k in parameters_of(function)[0]})
