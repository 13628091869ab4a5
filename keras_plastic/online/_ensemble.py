"""`Ensemble`: from rows and labels to the program's events, and all that is done now and then.

Whatever it does happens after a certain number of labels, and never when a block happens to be
full. So rows give the same results one at a time and in blocks, and none depends on a later row.
"""

import collections
import contextlib
import copy
import itertools
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.data.internal import CellReader, Feature, Row, RowCoder, Values, blank
from keras_plastic.online._answers import Answer, Units, Waiting
from keras_plastic.online._labels import Classes, Outputs
from keras_plastic.online._network import Network
from keras_plastic.online._program import Program
from keras_plastic.online._queue import Queue
from keras_plastic.online._refit import add_gap_flags, fitted_scale, note_seen, refitted
from keras_plastic.online._scale import LATEST_ROWS, Scale
from keras_plastic.online._schedule import Schedule
from keras_plastic.online._settings import Settings, building
from keras_plastic.online._step import REMEMBERED, Step, answer_rows


class Ensemble:
    """The voters, their mixer and their memory.

    Attributes:
        lock: Callers hold it.
        notes: What `keras-plastic stream` keeps with the learner, as JSON.
        memory: The last rows that were learned: the values of the features and of the label.
        previous: In a regression, the last label of each output.
        waiting: Answers without a label.
        program, scale, queue: From the first label on. The scale is that of the memory's values.
    """

    program: Program
    scale: Scale
    queue: Queue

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
        self._attended: Answer | None = None  # the program's latest query, if it can be learned
        self._attended_features = b""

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
        features = values.tobytes()
        answer = Answer(
            features, is_complete, self.schedule.learned, previous, self._units, self.labels.names
        )
        if previous:
            for slot, label in zip(self._previous_slots, previous, strict=False):
                values[slot] = label
            features = values.tobytes()
        self._attended, self._attended_features = answer, features
        self.queue.query(features, answer, lag)
        return answer

    def flush(self) -> None:
        """Has every answer filled in."""
        if self.schedule.learned:
            self.queue.flush()

    # Learning.

    def teach(self, row: Row, label: Any, answer: Answer | None = None) -> None:
        """Learns a label that has been parsed. `answer` is the row's, if the caller has it."""
        is_new_label = self.labels.is_new(label)
        if answer is None or answer is not self._attended or not answer.is_complete or is_new_label:
            values, lacking = self.coder.code(row)
            answer = answer or self.waiting.pop(values.tobytes())
            if answer is None and self.waiting.by_key:
                answer = self.waiting.pop(self.coder.identity(row))
            if is_new_label or lacking or not self.schedule.learned:
                self.extend([label] if is_new_label else [], lacking)
                values = self.coder.code(row)[0]
            if not self.schedule.learned:
                self._remember(values.tobytes(), self.labels.values(label))
                return
            if answer is None or answer is not self._attended:
                self._ask_again(values, answer)

        # The program now attends to this row.
        lateness = self.schedule.learned - answer.learned if answer else 0
        if answer and lateness:
            if answer.rows is None:
                self.flush()
            issued = answer.in_units(self._units, has_classes=self.has_classes)
            self.queue.judge_by(issued, lateness)
        numbers = self.labels.values(label)
        has_gaps = not self.has_classes and math.isnan(sum(numbers))
        self.queue.label(numbers, has_gaps=has_gaps)
        self._attended = None
        self._remember(self._attended_features, numbers, has_gaps=has_gaps, lateness=lateness)

    def _ask_again(self, values: Values, answer: Answer | None) -> None:
        """Has the program attend to a row, as nearly as it can as it did for that answer."""
        if answer is None:
            self._query(values, self.previous, is_complete=True)
            return
        lag = min(self.schedule.learned - answer.learned, REMEMBERED // 2, answer.learned)
        self._query(values, answer.previous, is_complete=True, lag=lag)

    def _remember(
        self, features: bytes, numbers: Values, *, has_gaps: bool = False, lateness: int = 0
    ) -> None:
        self.memory.append(features + numbers.tobytes())
        schedule = self.schedule
        schedule.learned += 1
        if not self.has_classes:
            ranges = zip(numbers, self._label_ranges, strict=True)
            is_far = any(y < low or y > high for y, (low, high) in ranges)
            schedule.note_label(is_far=is_far, lateness=lateness)
            if has_gaps:
                for slot, earlier in enumerate(self.previous):
                    numbers[slot] = earlier if math.isnan(numbers[slot]) else numbers[slot]
            self.previous = numbers
        if schedule.learned >= schedule.next_pause:
            self._pause()

    # What is done now and then.

    def _pause(self) -> None:
        schedule = self.schedule
        self.queue.catch_up(self.labels.names)
        if self.scale.is_outgrown_by(self.rows(LATEST_ROWS)):
            schedule.unsettle(now=True)
        is_refitting = schedule.refit_is_due()
        if is_refitting:
            with self._all_or_nothing():
                add_gap_flags(self.coder, self.rows(), schedule.learned)
                self._resize()
                self._refit()
            schedule.note_refit(len(self.coder.features))
        if self.network and schedule.update_is_due(after_refit=is_refitting):
            self.network.train(self.program.memory, schedule.learned, len(self.labels.names))
        schedule.note_pause()

    def extend(self, labels: list[Any], features: Sequence[Feature]) -> None:
        """Gives slots to new classes or outputs, and to new features."""
        learned = self.schedule.learned
        if learned and not labels and self.coder.is_full(learned):
            return
        self._attended = None
        if learned:
            self.queue.catch_up(self.labels.names)
        with self._all_or_nothing():
            for label in labels:
                self.labels.add(label, learned)
            if not self.has_classes:
                wanted = [_previous(name) for name in self.labels.names]
                features = [one for one in wanted if one not in self.coder.slots] + list(features)
            self.coder.add(features, learned)
            if self._resize() and learned:
                self._refit()
            self.use_scale(self.scale)
        if any(feature.part != "category" for feature in features):
            self.schedule.unsettle(now=False)

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Around a change of the slots. Building takes long enough to be interrupted."""
        before = dict(vars(self))
        self.coder, self.labels = self.coder.copy(), copy.copy(self.labels)
        try:
            yield
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise

    def rows(self, count: int = REMEMBERED) -> Array:
        """Returns the last rows of the memory, as values."""
        latest = list(itertools.islice(reversed(self.memory), count))[::-1]
        return np.frombuffer(b"".join(latest)).reshape(len(latest), len(self.scale.centre))

    def _refit(self) -> None:
        """Fits the scale and the linear voter to the memory, and gives the program all anew."""
        rows, earlier = self.rows(), self._units
        note_seen(self.coder, self.labels, rows, self.schedule.learned)
        self.use_scale(fitted_scale(self.coder, rows, has_classes=self.has_classes))
        ratios = earlier.spread / self._units.spread
        refitted(self.program, self.scale, rows, self.schedule.learned, ratios)

    def _resize(self) -> bool:
        """Makes the models as wide as the slots now are. Returns whether that changed them."""
        features, outputs = len(self.coder.features), self.labels.capacity
        old, old_network = getattr(self, "program", None), self.network
        if old and (old.step.features, old.step.outputs) == (features, outputs):
            return False
        self.build()
        if old is None or not self.schedule.learned:
            self.use_scale(Scale.unit(features + outputs))
            return True
        # Where the old slots of the features, and those of the labels, are now.
        places = np.r_[: old.step.features, features : features + old.step.outputs]
        rows = np.full((len(self.memory), features + outputs), np.nan)
        rows[:, places] = self.rows()
        self.memory = collections.deque((row.tobytes() for row in rows), REMEMBERED)
        self.use_scale(self.scale.widened(places, features + outputs))
        self.program.take_over(old)
        if self.network and old_network:
            self.network.write(old_network.read())
        return True

    def build(self) -> None:
        """Makes a new network and program, for the present slots."""
        settings = self.settings
        features = len(self.coder.features)
        step = Step(features, self.labels.capacity, settings.voters, settings.coverage)
        with building():
            self.network = Network(settings, step) if "network" in settings.voters else None
            self.program = Program(step, self.network)

    def use_scale(self, scale: Scale) -> None:
        """Takes a scale, when no event is waiting, and works out what each row needs at hand."""
        outputs = self.labels.capacity
        self.scale = scale
        self.queue = Queue(self.program, scale)
        self._units = Units(scale.centre[-outputs:], scale.spread[-outputs:])
        if not self.has_classes:
            lows, highs = scale.low[-outputs:].tolist(), scale.high[-outputs:].tolist()
            self._label_ranges = list(zip(lows, highs, strict=True))
            slots = [self.coder.slots.get(_previous(name)) for name in self.labels.names]
            self._previous_slots = [slot for slot in slots if slot is not None]


def _previous(output: Any) -> Feature:
    return Feature(str(output), "previous")
