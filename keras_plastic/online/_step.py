"""What is compiled for each row: learn the label of the last query, and answer the next one.

All values here are scaled. A class is a one-hot label.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_plastic._base.types import Tensor
from keras_plastic.methods.internal import MASKED
from keras_plastic.online._linear import Linear
from keras_plastic.online._mixer import LEAST_ERROR, Intervals, Mixer
from keras_plastic.online._neighbours import Neighbours

VOTERS = ("network", "neighbours", "linear", "last", "average")
REMEMBERED = 1024
"""Rows."""
HUBER = 0.5
"""An error beyond about so many standard deviations of the label pulls no harder."""
PREDICTION, HALF_WIDTH = -1, -2
"""The rows of an answer, after one for each voter. A classifier's has only the prediction."""
AVERAGE_RATE = 0.1
_LEAST_PROBABILITY = 0.01  # in a vote
_LEAST_SHARE = 1e-20  # of the attention
_MOST_OUTPUT = 3000
_MOST_PULL = 2  # on the mixer, in usual errors


class Event(NamedTuple):
    """The input of one step.

    Attributes:
        query: The features of the row to answer.
        label: That of the query before.
        gaps: In a regression, 1 for each output that the label lacks, and otherwise 0.
        gate: 1 if there is such a label, and otherwise 0.
        lateness: How many labels have come since the answer that this one judges. Unless that is 0,
            the answer is `issued`.
        lag: So many of the latest rows are hidden from the query, which was first asked before
            them.
        known: How many classes there are.
        issued: The answer that the user was given.
    """

    query: Tensor
    label: Tensor
    gaps: Tensor
    gate: Tensor
    lateness: Tensor
    lag: Tensor
    known: Tensor
    issued: Tensor


class Memory(NamedTuple):
    """The last rows, with a column for each. Row i is in column i % REMEMBERED.

    Attributes:
        inputs: Their features.
        labels: Their labels. In a regression two more blocks follow: the absolute errors of the
            predictions, and 1 where there was a label. Without one, all three are 0.
    """

    inputs: Tensor
    labels: Tensor


class State(NamedTuple):
    """All that a step changes, apart from the memory.

    Attributes:
        position: How many rows have been learned, less a multiple of `REMEMBERED` once that is
            exceeded twice.
        query, lag, answer: The latest.
        shares: In a regression, how much of its attention was on rows that had each output.
        last, average: Of the labels.
    """

    position: Tensor
    query: Tensor
    lag: Tensor
    answer: Tensor
    shares: Tensor
    last: Tensor
    average: Tensor
    neighbours: Neighbours
    linear: Linear
    mixer: Mixer
    intervals: Intervals


@dataclasses.dataclass(frozen=True)
class Step:
    """The step for rows of one size.

    Attributes:
        features, outputs: The numbers of slots.
        voters: Some of `VOTERS`.
        coverage: Of the intervals. None for classes.
    """

    features: int
    outputs: int
    voters: tuple[str, ...]
    coverage: float | None

    @property
    def has_classes(self) -> bool:
        return self.coverage is None

    @property
    def answer_shape(self) -> tuple[int, int]:
        return answer_rows(self.voters, has_classes=self.has_classes), self.outputs

    @property
    def gap_slots(self) -> int:
        return 0 if self.has_classes else self.outputs

    def empty_memory(self) -> Memory:
        labels = self.outputs * (1 if self.has_classes else 3)
        return Memory(
            *(np.zeros((size, REMEMBERED), "float32") for size in (self.features, labels))
        )

    def initial(self) -> State:
        """Returns the state before any row, in NumPy."""
        return State(
            position=np.zeros(()),
            query=np.zeros(self.features),
            lag=np.zeros(()),
            answer=np.zeros(self.answer_shape),
            shares=np.ones(self.outputs),
            last=np.zeros(self.outputs),
            average=np.zeros(self.outputs),
            neighbours=Neighbours.initial(self.features, REMEMBERED),
            linear=Linear.initial(self.features, self.outputs),
            mixer=Mixer.initial(len(self.voters), 1 if self.has_classes else self.outputs),
            intervals=Intervals.initial(self.outputs, self.coverage or 0.5),
        )

    def __call__(
        self, state: State, memory: Memory, event: Event, network: Callable[[Tensor], Tensor]
    ) -> tuple[State, Memory]:
        """Returns the state and the memory after the event. The state has the new answer."""
        state, memory = self._judged(state, memory, event)
        event = _waiting_for(state.mixer.weights, event)
        state = self._learned(state, memory, event)
        event = _waiting_for(state.position + state.neighbours.squares, event)
        return self._answered(state, memory, event, network), memory

    # Answering.

    def _answered(
        self, state: State, memory: Memory, event: Event, network: Callable[[Tensor], Tensor]
    ) -> State:
        state = state._replace(query=event.query, lag=event.lag)
        votes = {"last": state.last, "average": state.average}
        expected_error = state.intervals.error
        if "network" in self.voters:
            outputs = network(event.query)  # if it diverges, it is renewed only after its update
            outputs = ops.where(ops.abs(outputs) < _MOST_OUTPUT, outputs, 0)
            votes["network"] = self._softmax(outputs, event) if self.has_classes else outputs
        if "linear" in self.voters:
            votes["linear"] = state.linear.vote(event.query)
        if "neighbours" in self.voters:
            neighbours = state.neighbours.attending(event.query, memory.inputs, *_log_ages(state))
            state = state._replace(neighbours=neighbours)
            attended = ops.matmul(memory.labels, neighbours.attention)
            if self.has_classes:
                votes["neighbours"] = attended
            else:  # for each output, only the rows that had it count
                labels, errors, shares = ops.split(attended, 3)
                state = state._replace(shares=shares + _LEAST_SHARE)
                votes["neighbours"] = labels / state.shares
                expected_error = (expected_error + errors / state.shares) / 2

        stacked = ops.stack([votes[name] for name in self.voters])
        rows = [self._mixed(state.mixer, stacked, event)]
        if not self.has_classes:
            rows.insert(0, (expected_error + LEAST_ERROR) * ops.exp(state.intervals.log_factor))
        return state._replace(answer=ops.concatenate([stacked, ops.stack(rows)]))

    def _mixed(self, mixer: Mixer, votes: Tensor, event: Event) -> Tensor:
        mixed = ops.sum(mixer.weights * self._evidence(votes), axis=0)
        return self._softmax(mixed, event) if self.has_classes else ops.mean(votes, axis=0) + mixed

    def _evidence(self, votes: Tensor) -> Tensor:
        """Returns what the mixer weighs. For numbers it does not depend on the label's level."""
        if self.has_classes:
            return ops.log(ops.clip(votes, 0, 1) + _LEAST_PROBABILITY)
        return votes - ops.mean(votes, axis=0)

    def _softmax(self, logits: Tensor, event: Event) -> Tensor:
        is_known = ops.arange(self.outputs, dtype="float32") < event.known
        return ops.softmax(ops.where(is_known, logits, MASKED))

    # Learning.

    def _judged(self, state: State, memory: Memory, event: Event) -> tuple[State, Memory]:
        """Compares the label with the answer that the user got, and remembers the row."""
        label, gates, count = event.label, self._gates(event), state.position + 1
        issued = ops.where(event.lateness > 0, event.issued, state.answer)
        column = [label]
        if self.coverage is not None:
            error = ops.abs(label - issued[PREDICTION])
            half_width = issued[HALF_WIDTH]  # 0 for an output that had no answer
            intervals = state.intervals.after(
                error,
                half_width,
                self.coverage,
                count=count,
                lateness=event.lateness,
                gate=gates * ops.cast(half_width > 0, "float32"),
            )
            state = state._replace(intervals=intervals)
            column += [gates * ops.where(half_width > 0, error, intervals.error), gates]

        # No query reads the column that the position points to. So it is written even without a
        # label, and before the memory is read again, which would otherwise need a copy.
        start = ops.stack([0, ops.cast(state.position, "int32") % REMEMBERED])
        memory = Memory(
            ops.slice_update(memory.inputs, start, state.query[:, None]),
            ops.slice_update(memory.labels, start, ops.concatenate(column)[:, None]),
        )

        gradient = self._for_mixer(state, issued[: len(self.voters)], event)
        return state._replace(mixer=state.mixer.after(gradient, gate=gates)), memory

    def _learned(self, state: State, memory: Memory, event: Event) -> State:
        """Has each voter learn the label."""
        label, gate, gates = event.label, event.gate, self._gates(event)
        count = state.position + 1
        if "linear" in self.voters:
            error = gates * (label - state.answer[self.voters.index("linear")])
            state = state._replace(linear=state.linear.after(state.query, error, gate=gate))
        if "neighbours" in self.voters:
            neighbours = state.neighbours.after(
                state.query,
                memory.inputs,
                _log_ages(state)[0],
                self._for_scores(state, memory, event),
                count=count,
                gate=gate,
            )
            state = state._replace(neighbours=neighbours)

        position = state.position + gate
        rate = gates * ops.maximum(AVERAGE_RATE, 1 / count)
        return state._replace(
            position=ops.where(position < 2 * REMEMBERED, position, float(REMEMBERED)),
            last=ops.where(gates > 0, label, state.last),
            average=state.average + rate * (label - state.average),
        )

    def _gates(self, event: Event) -> Tensor:
        """Returns 1 for each output that has a label, or for classes just the event's `gate`."""
        return event.gate if self.has_classes else event.gate * (1 - event.gaps)

    def _for_mixer(self, state: State, votes: Tensor, event: Event) -> Tensor:
        """Returns the gradient of the cross-entropy, or of Huber's loss in usual errors."""
        error = self._mixed(state.mixer, votes, event) - event.label
        if self.has_classes:
            return ops.sum(self._evidence(votes) * error, axis=1, keepdims=True)
        usual = state.intervals.error + LEAST_ERROR
        return self._evidence(votes) * (ops.clip(error / usual, -_MOST_PULL, _MOST_PULL) / usual)

    def _for_scores(self, state: State, memory: Memory, event: Event) -> Tensor:
        """Returns the gradient of the neighbours' own loss, for the score of each row."""
        vote = state.answer[self.voters.index("neighbours")]
        if self.has_classes:
            for_vote = -event.label / (vote + _LEAST_PROBABILITY)
            pulls = ops.matmul(for_vote, memory.labels) - ops.sum(for_vote * vote)
        else:
            error = self._gates(event) * (vote - event.label)
            for_sum = error * ops.rsqrt(ops.square(error) + HUBER**2) / state.shares
            for_blocks = ops.concatenate([for_sum, 0 * for_sum, -for_sum * vote])
            pulls = ops.matmul(for_blocks, memory.labels)
        return state.neighbours.attention * pulls


def answer_rows(voters: tuple[str, ...], *, has_classes: bool) -> int:
    return len(voters) + (1 if has_classes else 2)


def _waiting_for(earlier: Tensor, event: Event) -> Event:
    """Returns the event as it is, but so that what reads it comes after `earlier`.

    With more than nine operations ready at once, XLA wakes a second thread. For one row that takes
    up to ten times as long as the step.
    """
    zero = 0 * ops.sum(earlier)
    return Event(*(part + zero for part in event))


def _log_ages(state: State) -> tuple[Tensor, Tensor]:
    """Returns log(1 + age) for each column of the memory, and which of them the query may use."""
    ages = state.position - 1 - ops.arange(REMEMBERED, dtype="float32")
    ages = ages - REMEMBERED * ops.floor(ages / REMEMBERED)
    usable = (ages >= state.lag) & (ages < ops.minimum(state.position, REMEMBERED - 1))
    return ops.log(ops.maximum(ages - state.lag, 0) + 1), usable
