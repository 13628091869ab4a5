"""The methods' state, and how it is stored among a model's weights."""

import dataclasses
import json
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from keras_plastic._base._types import Array
from keras_plastic._base._versions import check_version
from keras_plastic._engine import Engine
from keras_plastic._keras._internals import SavedWithWeights

_VERSION = 2
_ARRAYS = "values", "unprepared"


@dataclasses.dataclass(frozen=True)
class Gathered:
    """A copy of everything that the methods have gathered.

    Attributes:
        values: Of the variables, by name.
        unprepared: What the last `prepare` replaced, in case `fit` carries on with that task.
        trainable: For each of the model's parameters, whether it was being trained.
        task: The index of the present task.
        task_start: The step count when it began.
        batch_spec: As in `Runner`.
        prepared_at: The step count when `prepare` last ran.
        stepped_alone: As in `Runner`.
    """

    values: dict[str, Array]
    unprepared: dict[str, Array]
    trainable: list[bool]
    task: int
    task_start: int
    batch_spec: Any
    prepared_at: int | None = None
    stepped_alone: bool = False


class _Owner(Protocol):
    engine: Engine

    def gathered(self) -> Gathered: ...

    def restore(self, gathered: Gathered) -> None: ...


class SavedState(SavedWithWeights):
    """Has a place of its own in the file, so that the model without methods can load it too."""

    def __init__(self, owner: _Owner) -> None:
        self._owner = owner

    def save_own_variables(self, store: Any) -> None:
        parts = vars(self._owner.gathered())
        header = {"format_version": _VERSION, **parts, **{k: list(parts[k]) for k in _ARRAYS}}
        store["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
        for part in _ARRAYS:
            for name, value in parts[part].items():
                store[_key(part, name)] = value

    def load_own_variables(self, store: Any) -> None:
        if "header" not in store.keys():  # noqa: SIM118 - not a dict
            return
        header = json.loads(np.array(store["header"]).tobytes())
        check_version(Path("method_state"), header, _VERSION)
        if header.pop("format_version") == 1:
            values = self._from_version_1(store, header.pop("groups"))
            header |= {"values": values, "unprepared": {}, "batch_spec": None}
        else:
            header |= {k: {n: np.array(store[_key(k, n)]) for n in header[k]} for k in _ARRAYS}
        self._owner.restore(Gathered(**header))

    def _from_version_1(self, store: Any, sizes: dict[str, int]) -> dict[str, Array]:
        """Its arrays went by position. A group that does not fit gets names that fit nothing."""
        order = self._owner.engine.state.in_order(together=True)
        order["loop"] = ["loop/step", "loop/seeds"]
        values = {}
        for group, size in sizes.items():
            fits = len(order.get(group, [])) == size
            for position in range(size):
                if name := order[group][position] if fits else f"methods/{group}/{position}":
                    values[name] = np.array(store[f"{group}.{position}"])
        return values


def _key(part: str, name: str) -> str:
    return f"{part}.{name.replace('/', '.')}"
