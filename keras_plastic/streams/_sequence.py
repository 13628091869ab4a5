"""The order in which a task trains on its examples, from which its batches are cut."""

import functools
from collections.abc import Callable

import numpy as np

from keras_plastic._base.seeds import derive_seed, generator
from keras_plastic._base.types import Array
from keras_plastic.data import Split
from keras_plastic.data.internal import stored_inputs
from keras_plastic.streams._augment import augmented_rows, crop_and_flip, draw_moves, shift_of
from keras_plastic.streams._change import Change
from keras_plastic.streams._schedule import Schedule

_MAX_TRANSFORMED_BYTES = 2**26
"""The largest training set whose transformed inputs are kept in memory."""
_VALUES_PER_CHUNK = 2**18
"""About so many input values go through the user's augmentation at once."""


class TrainingSequence:
    """A task's training examples as one shuffled epoch after another.

    Any range of it follows from (seed, task, position) alone, so nothing is replayed on resuming.
    Inputs have their stored type, unless the user's augmentation has scaled them.

    Attributes:
        task: The task's index in its stream.
        seed: The stream's seed.
        length: The number of examples in all of the task's batches.
    """

    def __init__(
        self,
        train: Split,
        *,
        task: int,
        schedule: Schedule,
        change: Change,
        values_per_example: int,
        blur: "Blur | None",
    ) -> None:
        self.task = task
        self.seed = schedule.seed
        self.length = schedule.steps(task, len(train)) * schedule.batch_size
        self._train = train
        self._augment = schedule.augment
        self._shift = shift_of(schedule.augment)
        self._change = change
        self._blur = blur
        batches_per_chunk = max(1, _VALUES_PER_CHUNK // (schedule.batch_size * values_per_example))
        self._chunk_size = batches_per_chunk * schedule.batch_size
        # Training reads in order, so the last epoch and chunk are kept, each with its number.
        self._last_epoch: tuple[int, Array] = (-1, np.zeros(0))
        self._last_chunk: tuple[int, Array] = (-1, np.zeros(0))

    def read(self, start: int, stop: int, *, plain: bool = False) -> tuple[Array, Array]:
        """Returns (x, y) from `start` to `stop`. If `plain`, they are not augmented."""
        x, y = self.read_unblurred(start, stop, plain=plain)
        if self._blur is not None:
            self._blur.swap_in(self, start, x, y, plain=plain)
        return x, y

    def read_unblurred(self, start: int, stop: int, *, plain: bool) -> tuple[Array, Array]:
        """Returns (x, y) of the task's own examples, without any of its neighbours'."""
        draws = self._draws(start, stop)
        positions = draws[:, 0]
        if self._augment is False and self._transformed_inputs is not None:
            x = self._transformed_inputs[positions]
        elif self._augment is False or plain:
            x = self._change.inputs(stored_inputs(self._train, positions))
        elif self._shift:
            augment = functools.partial(crop_and_flip, moves=draws[:, 1:], shift=self._shift)
            x = self._change.inputs(stored_inputs(self._train, positions), augment)
        else:
            x = _rows_between(self._augmented_chunk, self._chunk_size, start, stop)
        return x, self._train.labels[positions]

    def _draws(self, start: int, stop: int) -> Array:
        return _rows_between(self._epoch, len(self._train), start, stop)

    def _epoch(self, epoch: int) -> Array:
        """Returns a row for each example of an epoch: its position, and any crop and flip."""
        number, draws = self._last_epoch
        if number != epoch:
            random = generator(self.seed, "epoch", self.task, epoch)
            draws = random.permutation(len(self._train))[:, None]
            if self._shift:
                draws = np.column_stack([draws, draw_moves(random, len(draws), self._shift)])
            self._last_epoch = (epoch, draws)
        return draws

    def _augmented_chunk(self, chunk: int) -> Array:
        """Returns the inputs of one chunk of the sequence, after the user's augmentation.

        That gets fixed chunks, so that no batch depends on how many are read at a time.
        """
        number, x = self._last_chunk
        if number != chunk:
            draws = self._draws(chunk * self._chunk_size, (chunk + 1) * self._chunk_size)
            seed = derive_seed(self.seed, "augment", self.task, chunk)
            augment = functools.partial(augmented_rows, self._augment, seed=seed)
            x = self._change.inputs(stored_inputs(self._train, draws[:, 0]), augment)
            self._last_chunk = (chunk, x)
        return x

    @functools.cached_property
    def _transformed_inputs(self) -> Array | None:
        """All the training inputs, if transforming them once saves work and they are small."""
        repeats = self.length >= 2 * len(self._train)
        if self._change.transform is None or not repeats:
            return None
        if len(self._train) * stored_inputs(self._train, slice(1)).nbytes > _MAX_TRANSFORMED_BYTES:
            return None
        return self._change.inputs(stored_inputs(self._train, slice(None)))


def _rows_between(piece: Callable[[int], Array], size: int, start: int, stop: int) -> Array:
    """Returns the rows from `start` to `stop` of pieces 0, 1, ..., which have `size` rows each."""
    parts = []
    for number in range(start // size, (stop - 1) // size + 1):
        offset = number * size
        parts.append(piece(number)[max(start - offset, 0) : stop - offset])
    return np.concatenate(parts)


class Blur:
    """Fades a task into its neighbours. Each example is still trained on exactly as often.

    Examples at the same distance before and after a boundary may change places. The chance is a
    half at the boundary, and falls to none over `share` / 2 of the shorter task.
    """

    def __init__(
        self, share: float, task_count: int, sequence_of: Callable[[int], TrainingSequence]
    ) -> None:
        self._share = share
        self._task_count = task_count
        self._sequence_of = sequence_of
        self._neighbours: dict[int, TrainingSequence] = {}

    def swap_in(
        self, sequence: TrainingSequence, start: int, x: Array, y: Array, *, plain: bool
    ) -> None:
        """Puts the neighbours' examples into `x` and `y`, which were read from `start` on."""
        from_start = np.arange(start, start + len(x))
        from_end = sequence.length - 1 - from_start
        for task, distances in ((sequence.task - 1, from_start), (sequence.task + 1, from_end)):
            is_near = distances.min() < self._share / 2 * sequence.length
            if not (is_near and 0 <= task < self._task_count):
                continue
            neighbour = self._neighbour(task)
            swapped = np.isin(distances, self._swapped_distances(sequence, neighbour))
            if not swapped.any():
                continue
            places = distances[swapped]
            if task < sequence.task:  # the boundary is at that neighbour's end
                places = neighbour.length - 1 - places
            first = places.min()
            other_x, other_y = neighbour.read_unblurred(first, places.max() + 1, plain=plain)
            x[swapped] = other_x[places - first]
            y[swapped] = other_y[places - first]

    def _neighbour(self, task: int) -> TrainingSequence:
        if task not in self._neighbours:
            self._neighbours[task] = self._sequence_of(task)
        return self._neighbours[task]

    def _swapped_distances(self, first: TrainingSequence, second: TrainingSequence) -> Array:
        """Returns the distances from their boundary at which two tasks trade examples.

        Both draw the same ones, so no example is lost or doubled.
        """
        width = int(self._share / 2 * min(first.length, second.length))
        chances = (1 - np.arange(width) / max(1, width)) / 2
        random = generator(first.seed, "blur", min(first.task, second.task))
        return np.flatnonzero(random.random(width) < chances)
