"""All that a classifier holds, and learning into it."""

import dataclasses
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.incremental import _columns
from keras_plastic.incremental._calibration import Calibration
from keras_plastic.incremental._encoder import FrozenEncoder
from keras_plastic.incremental._exact_head import ExactHead
from keras_plastic.incremental._head import Head
from keras_plastic.incremental._labels import checked_labels, numbered
from keras_plastic.incremental._ledger import Ledger
from keras_plastic.incremental._readout import Readout
from keras_plastic.incremental._softmax_heads import MultiHead
from keras_plastic.incremental._sources import Examples
from keras_plastic.incremental._sums import Sums


@dataclasses.dataclass
class State:
    """A change works out all its results first, and assigns them last."""

    frozen: FrozenEncoder
    head: Head
    classes: list[Any] = dataclasses.field(default_factory=list)
    ledger: Ledger = dataclasses.field(default_factory=Ledger)
    calibration: Calibration | None = None

    def readouts(self) -> list[Readout]:
        self._check_learned()
        sharpness = self.calibration.sharpness if self.calibration else 1
        return [dataclasses.replace(one, sharpness=sharpness) for one in self.head._readouts()]

    def readout(self, task: int | None) -> Readout:
        readouts = self.readouts()
        if not isinstance(self.head, MultiHead):
            if task is not None:
                raise ValueError(f"Only a `MultiHead` takes a `task`. Received: {task=}")
        elif task is None or checks.integer("task", task, minimum=0) >= len(readouts):
            raise ValueError(
                f"A `MultiHead` needs the `task`, from 0 to {len(readouts) - 1}. Received: {task=}"
            )
        return readouts[task or 0]

    def exact(self, purpose: str) -> ExactHead:
        if not isinstance(self.head, ExactHead):
            raise ValueError(
                f"{purpose} needs an `ExactHead`, and this classifier has a "
                f"`{type(self.head).__name__}`."
            )
        return self.head

    def sums(self, purpose: str) -> Sums:
        sums = self.exact(purpose)._sums
        self._check_learned()
        assert sums
        return sums

    def answers(
        self, readout: Readout, false_alarms: float | None, unknown: Any
    ) -> tuple[list[Any], float | None]:
        """(the name of each output, the novelty beyond which the last one is the answer)."""
        names = [self.classes[index] for index in readout.linear.classes]
        if false_alarms is None:
            if unknown is not None:
                raise ValueError("`unknown` is answered only at a rate of `false_alarms`.")
            return names, None
        self.sums("`false_alarms`")
        if not self.calibration:
            raise ValueError(
                "A false-alarm rate needs held-out examples. Run `calibrate` with some, after the "
                "last change to the classifier."
            )
        if unknown is None:
            unknown = "unknown" if isinstance(names[0], str) else -1
        if checked_labels([unknown], 1, names, "unknown").item() in names:
            raise ValueError(f"{unknown!r} is a class. Choose another answer with `unknown`.")
        return [*names, unknown], self.calibration.threshold(false_alarms)

    def counts(self) -> dict[Any, int | None]:
        """The examples of each class. Only the exact head knows."""
        if isinstance(self.head, ExactHead) and self.head._sums:
            return dict(zip(self.classes, self.head._sums.examples.tolist(), strict=True))
        return dict.fromkeys(self.classes)

    def typical_rows(self) -> Array | None:
        """For a table, some between the classes' means, where the head is not saturated."""
        head = self.head
        if not (self.frozen.is_table and isinstance(head, ExactHead) and head._sums) or head._width:
            return None
        if self.frozen.shape != (self.frozen.features,):
            return None
        shares = np.random.RandomState(0).dirichlet(np.full(len(self.classes), 0.5), 6)
        rows: Array = shares @ (head._sums.totals / head._sums.counts[:, None])
        return rows.astype(np.float32)

    def _check_learned(self) -> None:
        if not self.classes:
            raise ValueError("This classifier has learned nothing yet. Call `learn` first.")

    def learn(self, examples: Examples) -> None:
        if examples.labels is None:
            raise ValueError(
                "An array of examples needs its labels: `learn(x, y)`. A data set must hold them."
            )
        weights = np.ones(len(examples.labels), np.float32)
        if examples.weights is not None and (examples.weights != 1).any():
            self.exact("`sample_weight`")
            weights = examples.weights
        if not (kept := weights > 0).any():
            raise ValueError("Every weight is zero, so there is nothing to learn.")
        head, (_, first) = self.head, next(examples.inputs())
        exact = isinstance(head, ExactHead)
        if self.frozen.is_table:
            earlier = head._sums if isinstance(head, ExactHead) and not head._width else None
            _columns.warn_of_outliers(first, self.frozen.columns or examples.columns, earlier)
        frozen = self.frozen.fitted(first, pool=isinstance(head, ExactHead) and not head._width)
        frozen = dataclasses.replace(frozen, columns=frozen.columns or examples.columns)
        classes, indices = numbered(examples.labels[kept], self.classes)
        ledger, batches = self.ledger, examples.embedded(frozen, kept)
        if exact or examples.photos:
            hashes = examples.hashes()[kept]
            ledger = ledger.added(hashes, indices, weights[kept], photos=examples.photos)
        if isinstance(head, ExactHead):
            head._learn(batches, indices, len(classes), weights[kept])
        else:
            head._learn(batches, indices, len(classes))
        self.frozen, self.classes, self.ledger, self.calibration = frozen, classes, ledger, None
