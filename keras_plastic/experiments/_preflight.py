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
from keras_plastic._stored.listing import PlannedRun
from keras_plastic._stored.run_folder import RunFolder
from keras_plastic.data import Dataset
from keras_plastic.experiments._experiment import Experiment, imports_code
from keras_plastic.experiments._manifest import Manifest
from keras_plastic.streams import Stream
from keras_plastic.training.internal import data_checksum, describe_stream, model_and_stream

_BUILT_SECTIONS = ("stream", "model", "optimizer")


def preflight(
    asked: list[PlannedRun], left: list[PlannedRun], out: Path, root: Path, *, here: bool
) -> None:
    """Builds what the runs that were `asked` for will, and checks the data of all that are `left`.

    A user's own code is left to its runs. So are models, unless they run `here` on the CPU:
    building one would claim a GPU's memory.
    """

    @functools.lru_cache(1)  # the runs are sorted by their data
    def load(table: str) -> Dataset:
        return Experiment({"data": json.loads(table)}, root).load_data()

    def stream_of(config: dict[str, Any]) -> Stream:
        experiment = Experiment(config, root)
        return experiment.stream(load(_text(config["data"])) if experiment.reads_data() else None)

    gpus = usable_gpus()
    if gpus:  # reading data or making an augmentation may start a backend
        take_memory_on_demand("tensorflow", "jax")
    with_models = here and not gpus
    sections = ["data", "stream", "model", "optimizer"] if with_models else ["data", "stream"]
    distinct = {
        _text([run.config.get(section) for section in sections]): run
        for run in asked
        if "data" in run.config  # a function may have none
    }
    for _, run in sorted(distinct.items()):
        experiment = Experiment(run.config, root)
        if not imports_code({key: run.config.get(key, {}) for key in _BUILT_SECTIONS}):
            try:
                stream = stream_of(run.config)
                if with_models and "function" not in run.config:
                    _build_network(experiment, stream)
            except (ValueError, TypeError) as error:
                raise ValueError(f"In the variant {run.label!r}: {error}") from None
        elif experiment.reads_data():
            load(_text(run.config["data"]))
    sources = {_text(run.config["data"]) for run in left if "data" in run.config}
    _refuse_changed_data(sources, out, stream_of)


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _build_network(experiment: Experiment, stream: Stream) -> None:
    if experiment.config["model"]["name"] in zoo.__all__:
        model_and_stream(experiment.model(stream, seed=0), stream, 0)
    experiment.build("optimizer", experiment.config["optimizer"])


def _refuse_changed_data(
    sources: set[str], out: Path, stream_of: Callable[[dict[str, Any]], Stream]
) -> None:
    """Compares each of the `sources` with what an earlier run found in it.

    One run stands for the others of its source, which passed this check themselves.
    """
    manifest = Manifest.read(out)
    if manifest is None:
        return
    for run in manifest.runs:
        folder = RunFolder(out / run.folder)
        source = _text(run.config.get("data"))
        stored = folder.config() if source in sources and folder.has_work() else None
        if stored is None:
            continue
        sources.remove(source)
        with warnings.catch_warnings(action="ignore"):  # they have been given
            stream = stream_of(run.config)
        then = stored["settings"]["data"]
        now = describe_stream(stream)["data"]
        if stored.get("data_checksum") is not None:
            then["checksum"] = stored["data_checksum"]
            now["checksum"] = data_checksum(stream)
        changes = differences(then, now, shared_keys_only=True)
        if changes:
            raise ValueError(
                f"{run.config['data']['name']} has changed since {folder.path} ran on it "
                f"({'; '.join(changes)}), so new runs could not be compared with the old. "
                "Restore it, or use another folder."
            )
