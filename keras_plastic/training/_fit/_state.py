"""The methods' state, and how it is stored among a model's weights."""

import dataclasses
import json
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from keras_plastic._keras_internals import SavedWithWeights
from keras_plastic._types import Array
from keras_plastic._versions import check_version

_VERSION = 1


@dataclasses.dataclass(frozen=True)
class State:
    """A copy of everything that the methods have gathered.

    Attributes:
        groups: The values of the variables of "loop", and of each method by its name.
        trainable: For each of the model's parameters, whether it was being trained.
        task: The index of the present task.
        task_start: The step count when it began.
    """

    groups: dict[str, list[Array]]
    trainable: list[bool]
    task: int
    task_start: int


class _Owner(Protocol):
    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


class SavedState(SavedWithWeights):
    """Has a place of its own in the file, so that the model without methods can load it too."""

    def __init__(self, owner: _Owner) -> None:
        self._owner = owner

    def save_own_variables(self, store: Any) -> None:
        state = self._owner.state()
        sizes = {name: len(values) for name, values in state.groups.items()}
        header = {"format_version": _VERSION, **vars(state), "groups": sizes}
        store["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
        for name, values in state.groups.items():
            for position, value in enumerate(values):
                store[f"{name}.{position}"] = value

    def load_own_variables(self, store: Any) -> None:
        if "header" not in store.keys():  # noqa: SIM118 - not a dict
            return
        header = json.loads(np.array(store["header"]).tobytes())
        check_version(Path("method_state"), header, _VERSION)
        groups = {
            name: [np.array(store[f"{name}.{position}"]) for position in range(size)]
            for name, size in header["groups"].items()
        }
        self._owner.restore(
            State(groups, header["trainable"], header["task"], header["task_start"])
        )
