"""The events that wait for the program's next call."""

import struct

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.data.internal import Values, blank
from keras_plastic.online._answers import Answer
from keras_plastic.online._program import BLOCK, CONTROLS, Program
from keras_plastic.online._scale import Scale

_CONTROLS = struct.Struct(f"{CONTROLS}d")


class Queue:
    """Joins each label with the next query into an event. All values are given before scaling."""

    def __init__(self, program: Program, scale: Scale) -> None:
        step = program.step
        self._program = program
        self._scale = scale.passing(step.gap_slots + CONTROLS)
        self._no_gaps = np.zeros(step.gap_slots).tobytes()
        self._no_label = blank(step.outputs).tobytes() + self._no_gaps
        self._events: list[bytes] = []
        self._answers: list[Answer] = []  # for each event
        self._label: bytes | None = None  # of the next one, with its gaps
        self._lateness = 0  # as in `Event`
        self._issued = np.empty(0)

    def query(self, features: bytes, answer: Answer, lag: int) -> None:
        """Adds an event, whose result `flush` puts into `answer`."""
        label, lateness = self._label, self._lateness
        if lateness:
            self._program.issued[len(self._events)] = self._issued
        controls = _CONTROLS.pack(label is not None, lateness, lag, len(answer.names))
        self._label, self._lateness = None, 0
        self._answers.append(answer)
        self._events.append(features + (label or self._no_label) + controls)
        if len(self._events) >= BLOCK:
            self.flush()

    def label(self, numbers: Values, *, has_gaps: bool) -> None:
        """Takes that of the latest query."""
        gaps = np.isnan(numbers).astype(float).tobytes() if has_gaps else self._no_gaps
        self._label = numbers.tobytes() + gaps

    def judge_by(self, issued: Array, labels_since: int) -> None:
        """Has that label compared with an earlier answer, in place of the latest."""
        self._issued, self._lateness = issued, labels_since

    def flush(self) -> None:
        """Runs the program, so that every answer is filled in."""
        count = len(self._events)
        if not count:
            return
        values = np.frombuffer(b"".join(self._events))
        if count == 1:  # NumPy is quicker without the second axis
            self._program.events[0] = self._scale.apply(values)
        else:
            self._program.events[:count] = self._scale.apply(values.reshape(count, -1))
        results = self._program.run(count)
        answers, self._answers, self._events = self._answers, [], []
        for answer, rows in zip(answers, results, strict=False):
            answer.rows = rows

    def catch_up(self, known: tuple[object, ...]) -> None:
        """Like `flush`, and the program has then learned the last label too."""
        if self._label:
            unread = Answer.empty(b"", 0)
            unread.names = known
            self.query(blank(self._program.step.features).tobytes(), unread, 0)
        self.flush()

    def arrays(self) -> dict[str, Array]:
        """Returns the label that has no event yet. Learning it now might change the rounding."""
        self.flush()
        if self._label is None:
            return {}
        label = np.frombuffer(self._label)
        return {"label": label, "lateness": np.array(self._lateness), "issued": self._issued}

    def restore(self, arrays: dict[str, Array]) -> None:
        if arrays:
            self._label = arrays["label"].tobytes()
            self.judge_by(arrays["issued"], int(arrays["lateness"]))
