"""What a stream builder says of each task: how it differs from the data set."""

import dataclasses
from collections.abc import Callable

from keras_plastic._base.types import Array
from keras_plastic.streams._schedule import Schedule


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Change:
    """How a task differs from its data set. The defaults change nothing.

    Attributes:
        classes: The only classes that it has; None for all.
        relabel: A function from a split's name and its labels to the task's labels.
        transform: A function from a batch of stored inputs to the task's inputs.
        examples: By split, the only examples that it has, in place of all those of `classes`.
        labels_other_classes: Whether `relabel` means anything outside `classes`.
        schedule: A schedule in place of the stream's, with the same batch size.
        added: Those of `classes` that no earlier task has, if it also has earlier ones.
        scrambles: Whether `transform` leaves no image, so that augmentation must come before it.
    """

    classes: tuple[int, ...] | None = None
    relabel: Callable[[str, Array], Array] | None = None
    transform: Callable[[Array], Array] | None = None
    examples: dict[str, Array] = dataclasses.field(default_factory=dict)
    labels_other_classes: bool = True
    schedule: Schedule | None = None
    added: tuple[int, ...] | None = None
    scrambles: bool = False

    def inputs(self, stored: Array, augment: Callable[[Array], Array] | None = None) -> Array:
        """Returns the task's inputs for stored ones: transformed, and augmented if asked."""
        if augment is None:
            return stored if self.transform is None else self.transform(stored)
        if self.transform is None:
            return augment(stored)
        if self.scrambles:
            return self.transform(augment(stored))
        return augment(self.transform(stored))
