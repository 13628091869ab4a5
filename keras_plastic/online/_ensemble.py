"""`Ensemble`: from rows and labels to the program's events, and all that is done now and then.

Whatever it does happens after a certain number of labels, and never when a block happens to be
full. So rows give the same results one at a time and in blocks, and none depends on a later row.
"""

import collections
import contextlib
import itertools
import math
import struct
import threading
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_plastic._base.types import Array
from keras_plastic._keras.devices import has_accelerator
from keras_plastic.data.internal import CellReader, Feature, Row, RowCoder, Values, blank
from keras_plastic.online._answers import Answer, Units, Waiting
from keras_plastic.online._labels import Classes, Outputs
from keras_plastic.online._network import Network
from keras_plastic.online._program import BLOCK, CONTROLS, Program
from keras_plastic.online._refit import add_gap_flags, fitted_scale, note_seen, refitted
from keras_plastic.online._scale import LATEST_ROWS, Scale
from keras_plastic.online._schedule import Schedule
from keras_plastic.online._settings import Settings, building
from keras_plastic.online._step import HALF_WIDTH, PREDICTION, REMEMBERED, Step, answer_rows

_CONTROLS = struct.Struct(f"{CONTROLS}d")


class Ensemble:
    """The voters, their mixer and their memory.

    Attributes:
        lock: Callers hold it.
        notes: What `keras-plastic stream` keeps with the learner, as JSON.
        memory: The last rows that were learned: the values of the features and of the label.
        scale: For those values.
        previous: In a regression, the last label.
        waiting: Answers without a label.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.lock = threading.RLock()
        self.notes: dict[str, Any] = {}
        self.has_classes = settings.coverage is None
        self.coder = RowCoder(CellReader(settings.reading))
        self.labels: Classes | Outputs = Classes() if self.has_classes else Outputs()
        self.schedule = Schedule(settings.update_every if "network" in settings.voters else None)
        self.memory: collections.deque[bytes] = collections.deque(maxlen=REMEMBERED)
        self.previous = blank(0)
        self.waiting = Waiting()
        self.network: Network | None = None
        self.program: Program  # these two exist from the first label on
        self.scale: Scale

        self._events: list[bytes] = []
        self._asked: list[Answer] = []  # for each event
        self._unsent: bytes | None = None  # the next one's label
        self._lateness = 0  # as in `Event`
        self._issued: Array  # the answer that a late label judges
        self._attended: Answer | None = None  # the program's latest query, if it can be learned
        self._attended_features = b""
        self._previous_slots: list[int] = []
        # A row is too little work for an accelerator, whose products also have fewer digits.
        self._device: Any = contextlib.nullcontext
        if has_accelerator():
            self._device = lambda: keras.device("cpu:0")

    # Asking.

    def ask(self, row: Row) -> Answer:
        """Returns the answer, which `flush` fills in at the latest."""
        values, lacking = self.coder.code(row)
        if self.schedule.learned:
            answer = self._query(values, self.previous, is_complete=not lacking)
        else:
            rows = answer_rows(self.settings.voters, has_classes=self.has_classes)
            answer = Answer.empty(values.tobytes(), rows)
        if lacking:  # its values will be others by the time that its label comes
            answer.features = self.coder.identity(row)
        return answer

    def _query(
        self, values: Values, previous: Values, *, is_complete: bool, lag: int = 0
    ) -> Answer:
        names = self.labels.names
        answer = Answer(
            values.tobytes(), is_complete, self.schedule.learned, previous, self.units, names
        )
        features = self._with_previous(values, previous) if previous else answer.features
        label, lateness = self._unsent, self._lateness
        self._unsent, self._lateness = None, 0
        if lateness:
            self.program.issued[len(self._events)] = self._issued
        controls = _CONTROLS.pack(label is not None, lateness, lag, len(names))
        self._events.append(features + (label or self._no_label) + controls)
        self._asked.append(answer)
        self._attended = answer
        self._attended_features = features
        if len(self._events) == BLOCK:
            self.flush()
        return answer

    def _with_previous(self, values: Values, previous: Values) -> bytes:
        for slot, label in zip(self._previous_slots, previous, strict=False):
            values[slot] = label
        return values.tobytes()

    def flush(self) -> None:
        """Runs the program, so that every answer is filled in."""
        if not self._events:
            return
        events, asked = self._events, self._asked
        self._events, self._asked = [], []
        values = np.frombuffer(b"".join(events))
        if len(events) == 1:  # NumPy is quicker without the second axis
            self.program.events[0] = self._event_scale.apply(values)
        else:
            scaled = self._event_scale.apply(values.reshape(len(events), -1))
            self.program.events[: len(events)] = scaled
        with self._device():
            answers = self.program.run(len(events))
        for answer, rows in zip(asked, answers, strict=False):
            answer.rows = rows

    def catch_up(self) -> None:
        """Like `flush`, and the program has then learned every label too."""
        if self._unsent:
            self._query(blank(len(self.coder.features)), blank(0), is_complete=False)
            self._attended = None
        self.flush()

    # Learning.

    def unsent(self) -> dict[str, Array]:
        """Returns the label that the program is yet to get. Sending it now may change rounding."""
        self.flush()
        if self._unsent is None:
            return {}
        late = (
            {"lateness": np.array(self._lateness), "issued": self._issued} if self._lateness else {}
        )
        return {"label": np.frombuffer(self._unsent), **late}

    def restore_unsent(self, arrays: dict[str, Array]) -> None:
        if "label" in arrays:
            self._unsent = arrays["label"].tobytes()
        if "issued" in arrays:
            self._lateness, self._issued = int(arrays["lateness"]), arrays["issued"]

    def teach(self, row: Row, label: Any, answer: Answer | None = None) -> None:
        """Learns a label that has been parsed. `answer` is the row's, if the caller has it."""
        is_new_label = self.labels.is_new(label)
        if answer is None or answer is not self._attended or not answer.is_complete or is_new_label:
            values, lacking = self.coder.code(row)
            answer = answer or self.waiting.pop(values.tobytes())
            if answer is None and self.waiting.by_key:
                answer = self.waiting.pop(self.coder.identity(row))
            if is_new_label or lacking:
                self.extend([label] if is_new_label else [], lacking)
                values = self.coder.code(row)[0]
            if not self.schedule.learned:
                self._remember(values.tobytes(), self.labels.values(label))
                return
            if answer is None or answer is not self._attended:
                self._ask_again(values, answer)

        # The program now attends to this row.
        numbers = self.labels.values(label)
        labels_since = self.schedule.learned - answer.learned if answer else 0
        if labels_since or (not self.has_classes and math.isnan(sum(numbers))):
            self._issued = self._as_issued(answer if labels_since else self._attended, numbers)
            self._lateness = 1 + labels_since
        self._unsent = numbers.tobytes()
        self._attended = None
        self._remember(self._attended_features, numbers)

    def _ask_again(self, values: Values, answer: Answer | None) -> None:
        """Has the program attend to a row, as nearly as it can as it did for that answer."""
        if answer is None:
            self._query(values, self.previous, is_complete=True)
            return
        lag = min(self.schedule.learned - answer.learned, REMEMBERED // 2, answer.learned)
        self._query(values, answer.previous, is_complete=True, lag=lag)

    def _as_issued(self, answer: Answer | None, numbers: Values) -> Array:
        """Returns the answer in today's units, and fills the label's missing outputs from it."""
        assert answer
        if answer.rows is None:
            self.flush()
        issued = answer.in_units(self.units, has_classes=self.has_classes)
        if not self.has_classes:
            labels = np.frombuffer(numbers)
            is_missing = np.isnan(labels)
            predicted = self.units.centre + self.units.spread * issued[PREDICTION]
            labels[is_missing] = predicted[is_missing]
            issued[HALF_WIDTH, is_missing] = 0
        return issued

    def _remember(self, features: bytes, numbers: Values) -> None:
        self.memory.append(features + numbers.tobytes())
        schedule = self.schedule
        schedule.learned += 1
        if not self.has_classes:
            self.previous = numbers
            ranges = zip(numbers, self._label_ranges, strict=True)
            schedule.note_label(is_far=any(not low <= y <= high for y, (low, high) in ranges))
        if schedule.learned >= schedule.next_pause:
            self._pause()

    # What is done now and then.

    def _pause(self) -> None:
        schedule = self.schedule
        self.catch_up()
        if not schedule.refit_is_due() and self.scale.is_outgrown_by(self.rows(LATEST_ROWS)):
            schedule.unsettle(now=True)
        is_refitting = schedule.refit_is_due()
        if is_refitting:
            add_gap_flags(self.coder, self.rows(), schedule.learned)
            self._resize()
            self._refit()
            schedule.note_refit(len(self.coder.features))
        if self.network and schedule.update_is_due(after_refit=is_refitting):
            with self._device():
                self.network.train(self.program.memory, schedule.learned, len(self.labels.names))
        schedule.note_pause()

    def extend(self, labels: list[Any], features: Sequence[Feature]) -> None:
        """Gives slots to new classes or outputs, and to new features."""
        learned = self.schedule.learned
        if not labels and self.coder.is_full(learned):
            return
        self.catch_up()
        for label in labels:
            self.labels.add(label, learned)
        if not self.has_classes:
            wanted = [_previous(name) for name in self.labels.names]
            features = [one for one in wanted if one not in self.coder.slots] + list(features)
        self.coder.add(features, learned)
        if any(feature.part != "category" for feature in features):
            self.schedule.unsettle(now=False)
        self._attended = None
        if self._resize() and learned:
            self._refit()
        self.index()

    def rows(self, count: int = REMEMBERED) -> Array:
        """Returns the last rows of the memory, as values."""
        latest = list(itertools.islice(reversed(self.memory), count))[::-1]
        return np.frombuffer(b"".join(latest)).reshape(len(latest), len(self.scale.centre))

    def _refit(self) -> None:
        """Fits the scale and the linear voter to the memory, and gives the program all anew."""
        rows, earlier = self.rows(), self.units
        note_seen(self.coder, self.labels, rows, self.schedule.learned)
        self.scale = fitted_scale(self.coder, rows, has_classes=self.has_classes)
        self.index()
        with self._device():
            ratios = earlier.spread / self.units.spread
            refitted(self.program, self.scale.apply(rows), self.schedule.learned, ratios)

    def _resize(self) -> bool:
        """Makes the models as wide as the slots now are. Returns whether that changed them."""
        features, outputs = len(self.coder.features), self.labels.capacity
        old = getattr(self, "program", None)
        if old and (old.step.features, old.step.outputs) == (features, outputs):
            return False
        old_network = self.network
        self.build()
        if old is None:
            self.scale = Scale.unit(features + outputs)
            self.index()
            return True
        # Where the old slots of the features, and those of the labels, are now.
        places = np.r_[: old.step.features, features : features + old.step.outputs]
        rows = np.full((len(self.memory), features + outputs), np.nan)
        rows[:, places] = self.rows()
        self.memory = collections.deque((row.tobytes() for row in rows), REMEMBERED)
        self.scale = self.scale.widened(places, features + outputs)
        self.index()
        with self._device():
            self.program.take_over(old)
            if self.network and old_network:
                self.network.write(old_network.read())
        return True

    def build(self) -> None:
        """Makes a new network and program, for the present slots."""
        settings = self.settings
        features = len(self.coder.features)
        step = Step(features, self.labels.capacity, settings.voters, settings.coverage)
        with building(), self._device():
            network = Network(settings, step) if "network" in settings.voters else None
            self.program, self.network = Program(step, network), network

    def index(self) -> None:
        """Works out, from the slots and the scale, what each row needs at hand."""
        outputs = self.labels.capacity
        self.units = Units(self.scale.centre[-outputs:], self.scale.spread[-outputs:])
        self._event_scale = self.scale.passing(CONTROLS)
        self._no_label = blank(outputs).tobytes()
        if not self.has_classes:
            lows, highs = self.scale.low[-outputs:].tolist(), self.scale.high[-outputs:].tolist()
            self._label_ranges = list(zip(lows, highs, strict=True))
            slots = [self.coder.slots.get(_previous(name)) for name in self.labels.names]
            self._previous_slots = [slot for slot in slots if slot is not None]


def _previous(output: Any) -> Feature:
    return Feature(str(output), "previous")
