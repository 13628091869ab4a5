"""What a sweep finds out before its first run starts, so that it fails once and not in each."""

import functools
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from keras_plastic import zoo
from keras_plastic._base.hardware import take_memory_on_demand, usable_gpus
from keras_plastic._base.text import differences
from keras_plastic.data import Dataset
from keras_plastic.experiments._experiment import Experiment, imports_code, takes_data
from keras_plastic.experiments._grid import PlannedRun
from keras_plastic.experiments._manifest import Manifest
from keras_plastic.streams import Stream
from keras_plastic.training.internal import (
    RunFolder,
    data_checksum,
    describe_stream,
    model_and_stream,
)


def preflight(
    asked: list[PlannedRun], left: list[PlannedRun], out: Path, root: Path, *, here: bool
) -> None:
    """Build what the runs that were `asked` for will. Check the data of all that are `left`.

    A user's own code is left to its runs. So are models, unless they run `here` on the CPU:
    building one would claim a GPU's memory.
    """

    @functools.lru_cache(1)
    def load(table: str) -> Dataset:
        return Experiment({"data": json.loads(table)}, root).load_data()

    def stream_of(config: dict[str, Any]) -> Stream:
        return Experiment(config, root).stream(lambda: load(_text(config["data"])))

    if gpus := usable_gpus():  # reading data or making an augmentation may start a backend
        take_memory_on_demand("tensorflow", "jax")
    models = here and not gpus
    parts = "data", "stream", *["model", "optimizer"] * models
    distinct = {_text([run.config[part] for part in parts]): run for run in asked}
    for _, run in sorted(distinct.items()):
        if not imports_code({key: run.config[key] for key in ("stream", "model", "optimizer")}):
            _build(run, root, stream_of, models)
        elif takes_data(run.config["stream"], root):
            load(_text(run.config["data"]))
    _refuse_changed_data({_text(run.config["data"]) for run in left}, out, stream_of)


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _build(
    run: PlannedRun, root: Path, stream_of: Callable[[dict[str, Any]], Stream], model: bool
) -> None:
    try:
        stream, table = stream_of(run.config), run.config["model"]
        experiment = Experiment(run.config, root)
        if model and table["name"] in zoo.__all__:
            shapes = {"input_shape": stream.data.input_shape, "num_classes": stream.num_classes}
            model_and_stream(experiment.build("model", table, **shapes, seed=0), stream, 0)
        if model:
            experiment.build("optimizer", run.config["optimizer"])
    except (ValueError, TypeError) as error:
        raise ValueError(f"In the variant {run.label!r}: {error}") from None


def _refuse_changed_data(
    sources: set[str], out: Path, stream_of: Callable[[dict[str, Any]], Stream]
) -> None:
    """One earlier run of each source stands for the others, which passed this check themselves."""
    for run in manifest.runs if (manifest := Manifest.read(out)) else []:
        folder, source = RunFolder(out / run.folder), _text(run.config["data"])
        if source in sources and folder.has_work() and (stored := folder.config()):
            sources.remove(source)
            with warnings.catch_warnings(action="ignore"):  # they have been given
                stream = stream_of(run.config)
            then, now = stored["settings"]["data"], describe_stream(stream)["data"]
            if stored.get("data_checksum") is not None:
                then["checksum"], now["checksum"] = stored["data_checksum"], data_checksum(stream)
            if changes := differences(then, now, shared_keys_only=True):
                raise ValueError(
                    f"{run.config['data']['name']} has changed since {folder.path} ran on it "
                    f"({'; '.join(changes)}), so new runs could not be compared with the old. "
                    "Restore it, or use another folder."
                )
