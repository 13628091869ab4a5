"""Running the step for a block of events in one compiled call.

A call costs 2 µs for each variable that it writes, and a step about 5 µs. So all of `State` is in
one variable, and all events are in one array.
"""

import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base.types import Array, Tensor
from keras_plastic._engine import backend_for
from keras_plastic.online._network import Network, overlaid
from keras_plastic.online._settings import on_the_cpu
from keras_plastic.online._step import Event, Memory, State, Step

BLOCK = 65
"""The most events in one call. The same program runs any number, so no result depends on that."""
CONTROLS = 4
"""An event's `gate`, `lateness`, `lag` and `known`."""


class Program:
    """A step with its state and its memory.

    Attributes:
        memory: The variables that hold it.
        events: For the caller to fill. A row is the features, the label, its gaps and the controls.
        issued: Likewise, the earlier answer of each event that has a `lateness`.
    """

    def __init__(self, step: Step, network: Network | None) -> None:
        self.step = step
        self._network = network
        self._layout = step.initial()
        self._state = _variable(_packed(self._layout, np))
        self.memory = Memory(*map(_variable, step.empty_memory()))

        self._width = step.features + step.outputs + step.gap_slots + CONTROLS
        self._input = np.zeros(1 + BLOCK * (self._width + math.prod(step.answer_shape)), "float32")
        self.events, self.issued = self._parts(self._input, np)
        backend = backend_for(None)
        backend.variables = [
            self._state,
            *self.memory,
            *(network.model.variables if network else ()),
        ]
        self._call = on_the_cpu(backend.compile_lean(self._run, network.mode if network else "xla"))

    def run(self, count: int) -> Array:
        """Takes the first `count` events, and returns a block that starts with their answers."""
        self._input[0] = count
        return self._call(self._input)

    def read(self) -> State:
        return _unpacked(np.array(self._state.numpy()), self._layout, np)

    def write(self, state: State) -> None:
        self._state.assign(_packed(state, np).astype("float32"))

    def read_memory(self) -> Memory:
        return Memory(*(np.array(variable.numpy()) for variable in self.memory))

    def write_memory(self, memory: Memory) -> None:
        for variable, values in zip(self.memory, memory, strict=True):
            variable.assign(values)

    def take_over(self, narrow: "Program") -> None:
        """Takes the state of a program with fewer slots, and of its memory only the errors."""
        self.write(keras.tree.map_structure(overlaid, self.step.initial(), narrow.read()))
        if not self.step.has_classes:
            memory = self.step.empty_memory()
            errors = np.split(narrow.read_memory().labels, 3)[1]
            overlaid(np.split(memory.labels, 3)[1], errors)
            self.write_memory(memory)

    def arrays(self) -> dict[str, Array]:
        """Returns each part of the state and of the memory, by name."""
        return dict(_named(self.read())) | dict(_named(self.read_memory(), "memory/"))

    def restore(self, arrays: dict[str, Array]) -> None:
        parts = [arrays[name] for name, _ in _named(self._layout)]
        self.write(keras.tree.pack_sequence_as(self._layout, parts))
        self.write_memory(Memory(arrays["memory/inputs"], arrays["memory/labels"]))

    def _parts(self, values: Any, functions: Any) -> tuple[Any, Any]:
        end = 1 + BLOCK * self._width
        events = functions.reshape(values[1:end], (BLOCK, self._width))
        return events, functions.reshape(values[end:], (BLOCK, *self.step.answer_shape))

    def _run(self, values: Tensor) -> Tensor:
        events, issued = self._parts(values, ops)
        features = self.step.features
        end = features + self.step.outputs
        count = ops.cast(values[0], "int32")

        def take_event(index: Tensor, packed: Tensor, memory: Memory, answers: Tensor) -> Any:
            row = _row(events, index)
            gate, lateness, lag, known = ops.unstack(row[-CONTROLS:])
            query, label, gaps = row[:features], row[features:end], row[end:-CONTROLS]
            event = Event(query, label, gaps, gate, lateness, lag, known, _row(issued, index))
            state = _unpacked(packed, self._layout, ops)
            state, memory = self.step(state, memory, event, self._outputs)
            answers = ops.slice_update(answers, ops.stack([index, 0, 0]), state.answer[None])
            return index + 1, _packed(state, ops), memory, answers

        start = (
            ops.convert_to_tensor(0, "int32"),
            ops.convert_to_tensor(self._state),
            Memory(*map(ops.convert_to_tensor, self.memory)),
            ops.zeros(issued.shape, "float32"),
        )
        _, packed, memory, answers = ops.while_loop(lambda i, *_: i < count, take_event, start)
        self._state.assign(packed)
        self.write_memory(memory)
        return answers

    def _outputs(self, query: Tensor) -> Tensor:
        assert self._network
        return self._network.outputs(query[None])[0]


def _named(parts: Any, prefix: str = "") -> Iterator[tuple[str, Array]]:
    for name, part in parts._asdict().items():
        if isinstance(part, tuple):
            yield from _named(part, f"{prefix}{name}/")
        else:
            yield prefix + name, part


def _variable(value: Array) -> keras.Variable:
    return keras.Variable(value, dtype="float32", trainable=False, autocast=False)


def _row(array: Tensor, index: Tensor) -> Tensor:
    rest = tuple(array.shape[1:])
    start = ops.stack([index, *[0] * len(rest)])
    return ops.reshape(ops.slice(array, start, (1, *rest)), rest)


def _packed(state: State, functions: Any) -> Any:
    parts = [functions.reshape(part, (-1,)) for part in keras.tree.flatten(state)]
    return functions.concatenate(parts)


def _unpacked(vector: Any, layout: State, functions: Any) -> State:
    parts = []
    start = 0
    for like in keras.tree.flatten(layout):
        parts.append(functions.reshape(vector[start : start + like.size], like.shape))
        start += like.size
    state: State = keras.tree.pack_sequence_as(layout, parts)
    return state
